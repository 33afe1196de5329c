"""The passes, and the list of them that leads to each kind of output."""

from __future__ import annotations

import gc
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from onnx_lower import COMPILER_LOCK
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.onnx.ops import OPSETS
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.writing import write_graph
from onnx_lower.lowering.onnx_to_torch.walk import lower_module
from onnx_lower.lowering.passes.batch_norm import fold_batch_norm
from onnx_lower.lowering.passes.decompositions import NORMS, WHOLE_OPS, decompose
from onnx_lower.lowering.passes.quantization import fuse_quantization
from onnx_lower.lowering.passes.recognition import recognise_whole_ops
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.shapes import with_explicit_broadcasts
from onnx_lower.lowering.targets.torch_mlir import legalize_for_torch_mlir

if TYPE_CHECKING:
    from onnx_lower.lowering.targets.text import TargetText

Emit: TypeAlias = Literal["onnx", "torch", "linalg", "tosa", "stablehlo"]

# These two build a new graph. The first simplifies as it goes.
CONVERT, SIMPLIFY = "convert-onnx-to-torch", "torch-simplify"

# These change a graph in place, and say whether they did.
PASSES: dict[str, Callable[[Graph], bool]] = {
    "fold-batch-norm": fold_batch_norm,
    "recognise-whole-ops": recognise_whole_ops,
    "fuse-quantization": fuse_quantization,
    "decompose-norms": partial(decompose, unwanted=NORMS),
    "decompose-whole-ops": partial(decompose, unwanted=WHOLE_OPS),
    "legalize-for-torch-mlir": legalize_for_torch_mlir,
}

# What follows the conversion. A target gets the second list, and then the stages in its package.
FOR_INTERPRETER = ["fold-batch-norm", "recognise-whole-ops"]
FOR_HARDWARE = [*FOR_INTERPRETER, "fuse-quantization"]
FOR_TORCH_TEXT = [*FOR_INTERPRETER, "decompose-norms", "legalize-for-torch-mlir"]

# Called with the name of each pass that has run, and its result.
Observer: TypeAlias = Callable[[str, Graph], None]


def _ignore(name: str, graph: Graph) -> None:
    pass


def torch_text_passes(whole_ops: bool = False) -> list[str]:
    return [name for name in FOR_TORCH_TEXT if not (whole_ops and name == "decompose-norms")]


def lowered(
    module: ModuleOp,
    passes: Sequence[str],
    observe: Observer = _ignore,
    declared_ranks: bool = True,
) -> Graph:
    """Converts a module of the onnx dialect, and runs the passes."""
    graph = lower_module(module, RULES, declared_ranks)
    observe(CONVERT, graph)
    for name in passes:
        PASSES[name](graph)
        observe(name, graph)
    return graph


def as_lowered_here(graph: Graph) -> Graph:
    """Readies a graph that was read from the torch dialect for a target."""
    fuse_quantization(with_explicit_broadcasts(graph))
    return graph


def for_target(graph: Graph, target: str, observe: Observer = _ignore) -> TargetText:
    """Runs the target's own stages."""
    from onnx_lower.lowering.targets.text import TargetText

    package = importlib.import_module(f"onnx_lower.lowering.targets.{target}")
    for name, stage in package.STAGES.items():
        for each in graph.with_callees():
            stage(each)
        observe(name, graph)
    return TargetText(graph, package.WRITER)


def emitted(
    module: ModuleOp, emit: Emit, whole_ops: bool = False, observe: Observer = _ignore
) -> ModuleOp | TargetText:
    """Takes a module of the onnx dialect or, for a target, also one of the torch dialect."""
    is_lowered = OPSETS not in module.attributes
    if emit == "onnx" or (emit == "torch" and is_lowered):
        return module
    if emit == "torch":
        return write_graph(lowered(module, torch_text_passes(whole_ops), observe))
    if is_lowered:
        from onnx_lower.lowering.ir.reading import read_program

        return for_target(as_lowered_here(read_program(module, RULES)), emit, observe)
    return for_target(lowered(module, FOR_HARDWARE, observe), emit, observe)


@contextmanager
def compiling() -> Iterator[None]:
    """Pauses the garbage collector, whose scans of a growing module take quadratic time."""
    with COMPILER_LOCK:
        enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        except RecursionError:
            raise Error("the model nests too deeply") from None
        except MemoryError:
            raise Error("there is not enough memory for this model") from None
        finally:
            if enabled:
                gc.enable()
