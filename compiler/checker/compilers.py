"""Other projects' tools as systems: IREE, Arm's reference model for TOSA, and XLA."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_lower import api
from onnx_lower.checker.runners import Feeds, failures_of, imported, save_model
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import Error, MissingPackage, quoted
from onnx_lower.lowering.targets.tosa.types import stored_type
from onnx_lower.pipeline import Emit

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
]
_TOSA_FLAGS = [
    "--tosa-attach-target=specification_version=1.0 profiles=pro_int,pro_fp level=none "
    "extensions=bf16,controlflow",
    "--tosa-validate=strict-op-spec-alignment",
]


def _call(*words: object) -> None:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr or done.stdout)


def _as_declared(arrays: Sequence[Any], model: onnx.ModelProto) -> list[Any]:
    """These tools' integers have no sign, and TOSA's are at most 32 bits wide."""
    codes = [y.type.tensor_type.elem_type for y in model.graph.output]
    return [
        y.astype(dtypes.from_onnx(code)) if code and y.dtype.kind in "iu" else y
        for y, code in zip(arrays, codes)
    ]


def iree(emit: Emit, model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    """With "onnx", IREE's own importer reads the model."""
    compiler, runtime = imported("iree.compiler"), imported("iree.runtime")
    with failures_of("IREE"), tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "model.mlir"
        if emit == "onnx":
            old = any(not opset.domain and opset.version < 17 for opset in model.opset_import)
            importer = sys.executable, "-Pm", "iree.compiler.tools.import_onnx"
            _call(
                *importer,
                save_model(model, Path(scratch)),
                *["--opset-version", "17"] * old,
                "-o",
                source,
            )
        else:
            api.save(api.lower(model, emit=emit), source)
        module = runtime.load_vm_flatbuffer(
            compiler.compile_file(str(source), extra_args=IREE_FLAGS), driver="local-task"
        )
        names = module.vm_module.function_names
        entry = next(name for name in names if "$" not in name and not name.startswith("__"))
        results = module[entry](*(feeds[value.name] for value in model.graph.input))
        results = results if isinstance(results, tuple | list) else [results]
        return _as_declared([np.array(y.to_host()) for y in results], model)


def _pinned_text(emit: Emit, model: onnx.ModelProto, feeds: Feeds, path: Path) -> list[Any]:
    """Writes the text for the feeds' shapes, and gives the feeds in order."""
    arrays = {x.name: feeds[x.name] for x in model.graph.input}
    shapes = {name: x.shape for name, x in arrays.items() if isinstance(x, np.ndarray)}
    api.save(api.lower(model, shapes=shapes, emit=emit), path)
    return list(arrays.values())


def tosa(model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    if not shutil.which("tosa_reference_model"):
        raise MissingPackage("this needs Arm's programs: pip install --no-deps tosa-tools")
    with failures_of("TOSA's reference model"), tempfile.TemporaryDirectory() as scratch:
        text, valid, binary = (Path(scratch, name) for name in ("a.mlir", "b.mlir", "a.tosa"))
        arrays = _pinned_text("tosa", model, feeds, text)
        _call("tosa-opt", text, *_TOSA_FLAGS, "-o", valid)
        _call("tosa-translate", "--serialize", valid, "-o", binary)
        inputs = [Path(scratch, f"input{at}.npy") for at in range(len(arrays))]
        outputs = [Path(scratch, f"output{at}.npy") for at in range(len(model.graph.output))]
        for file, x, declared in zip(inputs, arrays, model.graph.input):
            stored = x.astype(stored_type(x.dtype))
            if stored.itemsize < x.itemsize and (stored != x).any():
                raise Error(f"input {quoted(declared.name)} has a value beyond TOSA's int32")
            np.save(file, stored)
        options = []
        for flag, stem, files in ("ifm", "TosaInput", inputs), ("ofm", "TosaOutput", outputs):
            options += [f"--{flag}_name", ",".join(f"{stem}_{at}" for at in range(len(files)))]
            options += [f"--{flag}_file", ",".join(map(str, files))]
        _call("tosa_reference_model", "--tosa_file", binary, *options)
        return _as_declared([np.load(file) for file in outputs], model)


def xla(model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    jax, client = imported("jax"), imported("jaxlib.xla_client")
    with failures_of("XLA"), tempfile.TemporaryDirectory() as scratch, jax.enable_x64(True):
        arrays = _pinned_text("stablehlo", model, feeds, text := Path(scratch, "model.mlir"))
        device = jax.devices("cpu")[0]
        program = device.client.compile_and_load(
            text.read_text(), client.DeviceList((device,)), client.CompileOptions()
        )
        return [np.array(y) for y in program.execute([jax.device_put(x, device) for x in arrays])]
