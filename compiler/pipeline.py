"""The passes, and the list of them that leads to each kind of output."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.onnx.ops import OPSETS
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.shortcuts import NO_SHORTCUTS, Shortcuts
from onnx_lower.lowering.ir.writing import write_graph
from onnx_lower.lowering.onnx_to_torch.walk import lower_module
from onnx_lower.lowering.passes.batch_norm import fold_batch_norm
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS, NORMS, WHOLE_OPS, decompose
from onnx_lower.lowering.passes.decompositions.names import ops_named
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
DECOMPOSE = "decompose-ops"  # it takes the names of ops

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


class Choices(NamedTuple):
    """What a user asks of the output."""

    emit: Emit = "torch"
    whole_ops: bool = False
    keep: Sequence[str] = ()
    decompose: Sequence[str] = ()


def _ignore(name: str, graph: Graph) -> None:
    pass


def passes_for(choices: Choices) -> list[str]:
    passes = [*(FOR_TORCH_TEXT if choices.emit == "torch" else FOR_HARDWARE)]
    if choices.whole_ops and "decompose-norms" in passes:
        passes.remove("decompose-norms")
    if choices.decompose:
        passes.insert(len(passes) - (choices.emit == "torch"), DECOMPOSE)
    return passes


def _decompose_named(graph: Graph, ops: Set[AnyOp]) -> bool:
    graph.unwanted = DECOMPOSITIONS.only(ops)
    return decompose(graph, ops)


def lowered(
    module: ModuleOp,
    passes: Sequence[str],
    observe: Observer = _ignore,
    declared_ranks: bool = True,
    choices: Choices = Choices(),  # noqa: B008
    shortcuts: Shortcuts = NO_SHORTCUTS,
) -> Graph:
    """Converts a module of the onnx dialect, and runs the passes."""
    table = PASSES | {DECOMPOSE: partial(_decompose_named, ops=ops_named(choices.decompose))}
    graph = lower_module(module, RULES, declared_ranks, choices.keep, shortcuts)
    observe(CONVERT, graph)
    for name in passes:
        for each in graph.with_callees():
            table[name](each)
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
    module: ModuleOp, choices: Choices, observe: Observer = _ignore
) -> ModuleOp | TargetText:
    """Takes a module of the onnx dialect or, for a target, also one of the torch dialect."""
    emit, is_lowered = choices.emit, OPSETS not in module.attributes
    if (is_lowered or emit == "onnx") and (choices.keep or choices.decompose):
        raise Error("keep and decompose apply while an ONNX model is lowered")
    if emit == "onnx" or (emit == "torch" and is_lowered):
        return module
    if is_lowered:
        from onnx_lower.lowering.ir.reading import read_program

        return for_target(as_lowered_here(read_program(module, RULES)), emit, observe)
    graph = lowered(module, passes_for(choices), observe, choices=choices)
    return write_graph(graph) if emit == "torch" else for_target(graph, emit, observe)
