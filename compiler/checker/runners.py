"""The systems and the references, behind one call: a model and its feeds give the outputs."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnx_lower import api
from onnx_lower.dialects.errors import Error, MissingPackage
from onnx_lower.pipeline import Emit

Feeds: TypeAlias = Mapping[str, Any]
Runner: TypeAlias = Callable[[onnx.ModelProto, Feeds], list[Any]]

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
]
_INSTALL = {
    "onnxruntime": ("onnxruntime", "check"),
    "iree": ("iree-base-compiler iree-base-runtime", "iree"),
}


def _imported(name: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return importlib.import_module(name)
    except ImportError:
        packages, extra = _INSTALL[name.partition(".")[0]]
        raise MissingPackage(
            f"this needs a package: pip install {packages} (the extra onnx-lower[{extra}])"
        ) from None


@contextmanager
def _failures_of(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    except Error:
        raise
    except Exception as error:  # other projects raise all sorts
        lines = [line for line in str(error).splitlines() if "error:" in line.lower()] or [
            str(error)
        ]
        raise Error(f"{name} could not run the model: {lines[0][:400]}") from error


def save_model(model: onnx.ModelProto, folder: Path) -> Path:
    """Weights go in a file of their own where protobuf could not hold them."""
    large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > 1 << 30
    if large:
        model, original = onnx.ModelProto(), model
        model.CopyFrom(original)
    onnx.save(model, folder / "model.onnx", save_as_external_data=large, location="weights.bin")
    return folder / "model.onnx"


def _onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    runtime = _imported("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = (
        runtime.GraphOptimizationLevel.ORT_DISABLE_ALL,
        4,
    )
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with _failures_of("onnxruntime"), tempfile.TemporaryDirectory() as scratch:
        session = runtime.InferenceSession(
            save_model(model, Path(scratch)), options, ["CPUExecutionProvider"]
        )
        return list(session.run(None, dict(feeds)))


def _onnx_reference(model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    with _failures_of("onnx.reference"):
        results: Any = ReferenceEvaluator(model).run(None, dict(feeds))
    return [y if y is None or isinstance(y, list) else np.asarray(y) for y in results]


def _own(engine: Any, model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    return api.compile(model, engine).run(feeds)


def _iree(emit: Emit, model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    """With "onnx", IREE's own importer reads the model."""
    compiler, runtime = _imported("iree.compiler"), _imported("iree.runtime")
    with _failures_of("IREE"), tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "model.mlir"
        if emit == "onnx":
            old = any(not opset.domain and opset.version < 17 for opset in model.opset_import)
            command = [
                sys.executable,
                "-Pm",
                "iree.compiler.tools.import_onnx",
                str(save_model(model, Path(scratch))),
            ]
            done = subprocess.run(
                [*command, *["--opset-version", "17"] * old, "-o", str(source)],
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise RuntimeError(done.stderr)
        else:
            api.save(api.lower(model, emit=emit), source)
        module = runtime.load_vm_flatbuffer(
            compiler.compile_file(str(source), extra_args=IREE_FLAGS), driver="local-task"
        )
        entry = next(
            name
            for name in module.vm_module.function_names
            if "$" not in name and not name.startswith("__")
        )
        results = module[entry](*(feeds[value.name] for value in model.graph.input))
        arrays = [
            np.array(y.to_host())
            for y in (results if isinstance(results, tuple | list) else [results])
        ]
    # IREE's integers have no sign.
    declared = [
        onnx.helper.tensor_dtype_to_np_dtype(y.type.tensor_type.elem_type or 1)
        for y in model.graph.output
    ]
    return [
        y.view(of) if y.dtype.kind in "iu" and of.kind in "iu" and of.itemsize == y.itemsize else y
        for y, of in zip(arrays, declared)
    ]


SYSTEMS: dict[str, Runner] = {
    "native": partial(_own, "native"),
    "interpreter": partial(_own, "interpreter"),
    "iree": partial(_iree, "torch"),
    "iree-linalg": partial(_iree, "linalg"),
    "iree-onnx": partial(_iree, "onnx"),
}
INPUT_DIALECTS: dict[str, Emit] = {"iree-linalg": "linalg", "iree-onnx": "onnx"}  # or else torch
REFERENCES: dict[str, Runner] = {"onnxruntime": _onnxruntime, "onnx.reference": _onnx_reference}
