"""The functions that `onnx_lower` exports."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, get_args

from xdsl.dialects.builtin import ModuleOp

from onnx_lower.dialects.errors import Error
from onnx_lower.importer import import_model
from onnx_lower.importer.files import LoadedModel, ModelSource
from onnx_lower.importer.inputs import Surgery
from onnx_lower.pipeline import Choices, Emit, compiling, emitted

if TYPE_CHECKING:
    from onnx_lower.interpreter.profile import Profile
    from onnx_lower.running.program import Engine, Program

Dims: TypeAlias = Mapping[str, int] | None
InputShapes: TypeAlias = Mapping[str, Sequence[int | None]] | None
Names: TypeAlias = Sequence[str] | None


def is_ir_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".mlir")


def _listed(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _module(
    source: ModelSource | ModuleOp,
    dims: Dims,
    shapes: InputShapes,
    outputs: Names,
    keep: Sequence[str] = (),
) -> ModuleOp:
    if not isinstance(source, ModuleOp) and not is_ir_path(source):
        surgery = Surgery(dims or {}, shapes or {}, _listed(outputs))
        return import_model(LoadedModel(source), surgery, keep)
    if dims or shapes or outputs:
        raise Error("dims, shapes and outputs apply to an ONNX model, not to IR")
    return source if isinstance(source, ModuleOp) else load(source)  # type: ignore[arg-type]


def lower(
    model: ModelSource,
    *,
    dims: Dims = None,
    shapes: InputShapes = None,
    outputs: Names = None,
    emit: Emit = "torch",
    whole_ops: bool = False,
    keep: Names = None,
    decompose: Names = None,
) -> ModuleOp:
    """Lowers a model, given as a path, bytes or a ModelProto, to the dialect `emit`.

    `dims` pins named dimensions; `shapes` sets whole input shapes, with None for a free size;
    `outputs` cuts the model at those tensors. `emit="onnx"` stops after the import.
    `whole_ops` keeps layer norms and means whole, which torch-mlir's linalg pipeline refuses.
    `keep` names operator types or nodes that become calls; `decompose`, torch ops to take apart.
    """
    if emit not in get_args(Emit):
        raise Error(f"emit must be one of {', '.join(get_args(Emit))}, not {emit!r}")
    with compiling():
        choices = Choices(emit, whole_ops, _listed(keep), _listed(decompose))
        result = emitted(_module(model, dims, shapes, outputs, choices.keep), choices)
        if isinstance(result, ModuleOp):
            return result
        from onnx_lower.text.parsing import parsed_target

        return parsed_target(result)


def compile(
    model: ModelSource | ModuleOp,
    engine: Engine = "native",
    *,
    threads: int | None = None,
    dims: Dims = None,
    shapes: InputShapes = None,
    outputs: Names = None,
    profile: Profile | None = None,
) -> Program:
    """Makes a model, a .mlir file or a module ready to run.

    `threads` is for the native engine; by default it uses every core that the process may use.
    """
    if engine not in ("native", "interpreter"):
        raise Error(f"the engine must be native or interpreter, not {engine!r}")
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 1024):
        raise Error(f"threads must be a number from 1 to 1024, not {threads!r}")

    with compiling():
        from onnx_lower.running.program import Program
        from onnx_lower.running.source import Source

        # Whatever the caller could change later is copied or pinned down now.
        if isinstance(model, ModuleOp):
            model = model.clone()
        elif isinstance(model, str | os.PathLike):
            model = Path(model).absolute() if os.path.isfile(model) else model
        read = partial(_module, model, *copy.deepcopy((dims, shapes, outputs)))
        rereads = isinstance(model, bytes) or (isinstance(model, Path) and model.is_file())
        return Program(Source(read, rereads), engine, threads, profile)


def load(path: str | os.PathLike[str]) -> ModuleOp:
    """Reads a .mlir file of either dialect, with the weights file that it names, if any."""
    with compiling():
        from onnx_lower.text.parsing import load_module

        return load_module(Path(path))


def save(
    module: ModuleOp, path: str | os.PathLike[str], weights: str | os.PathLike[str] = "inline"
) -> None:
    """Writes a module as text. `weights` is "inline", "elide" or a .safetensors path."""
    with compiling():
        from onnx_lower.text.saving import save_module

        save_module(module, Path(path), os.fspath(weights))
