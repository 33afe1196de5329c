"""The functions that `onnx_lower` exports. Each imports what it needs: a library needs little."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast, get_args

from onnx_lower import COMPILER_LOCK
from onnx_lower.dialects.errors import Error
from onnx_lower.running.locking import compiling

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from onnx_lower.importer.files import ModelSource
    from onnx_lower.interpreter.profile import Profile
    from onnx_lower.pipeline import Emit
    from onnx_lower.running.program import Engine, Program

Dims: TypeAlias = Mapping[str, int] | None
InputShapes: TypeAlias = Mapping[str, Sequence[int | None]] | None
Names: TypeAlias = Sequence[str] | None


def is_ir_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".mlir")


def is_library_path(source: object) -> bool:
    """A library is code, so only a path that is named as one is ever loaded."""
    return isinstance(source, str | os.PathLike) and os.fspath(source).endswith(".so")


def _listed(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _module(
    source: ModelSource | ModuleOp,
    dims: Dims,
    shapes: InputShapes,
    outputs: Names,
    keep: Sequence[str] = (),
) -> ModuleOp:
    from xdsl.dialects.builtin import ModuleOp

    from onnx_lower.importer import import_model
    from onnx_lower.importer.files import LoadedModel
    from onnx_lower.importer.inputs import Surgery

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
    with compiling():
        from xdsl.dialects.builtin import ModuleOp

        from onnx_lower.pipeline import Choices, Emit, emitted

        if emit not in get_args(Emit):
            raise Error(f"emit must be one of {', '.join(get_args(Emit))}, not {emit!r}")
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
    """Makes a model, a .mlir file, a module or a .so library ready to run.

    `threads` is for the native engine; by default it uses every core that the process may use.
    """
    if engine not in ("native", "interpreter"):
        raise Error(f"the engine must be native or interpreter, not {engine!r}")
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 1024):
        raise Error(f"threads must be a number from 1 to 1024, not {threads!r}")

    if is_library_path(model):
        if engine != "native" or dims or shapes or outputs or profile:
            raise Error("a library has been compiled already, so only its threads can be chosen")
        with COMPILER_LOCK:
            from onnx_lower.running.library import LibraryProgram

        return cast("Program", LibraryProgram(Path(cast(str, model)), threads))

    with compiling():
        from xdsl.dialects.builtin import ModuleOp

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


def compile_library(
    model: ModelSource | ModuleOp,
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    cpu: str | None = None,
    dims: Dims = None,
    shapes: InputShapes = None,
    outputs: Names = None,
    show: Callable[[str, str], None] | None = None,
) -> None:
    """Writes a shared library (.so) or an object file (.o), and a C header beside it.

    `target` is a triple, and `cpu` a processor's name; by default, both are the host's. `show` is
    called with the name and the text of each stage.
    """
    with compiling():
        from onnx_lower.data.files import Ledger
        from onnx_lower.dialects.onnx.ops import OPSETS
        from onnx_lower.native.forms.shortcuts import NativeShortcuts
        from onnx_lower.native.library import LibraryWriter
        from onnx_lower.pipeline import FOR_INTERPRETER, lowered
        from onnx_lower.running.program import graph_of_lowered

        writer = LibraryWriter(Path(path), target, cpu)
        with Ledger().open():
            module = _module(model, dims, shapes, outputs)
            if OPSETS in module.attributes:
                writer.write(lowered(module, FOR_INTERPRETER, shortcuts=NativeShortcuts()), show)
            else:
                writer.write(graph_of_lowered(module, "native"), show)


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
