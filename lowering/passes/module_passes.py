"""The passes as xDSL knows them: each reads a graph from the module and writes it back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from onnx_lower.dialects.signature import replace_contents
from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.passes import CONVERT, DECOMPOSE_NORMS, PIPELINE, SIMPLIFY, to_module
from onnx_lower.lowering.passes.decomposition import decompose_norms, decompose_whole_ops
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.reading import read_graph
from onnx_lower.lowering.walk import lower_module


@dataclass(frozen=True)
class ConvertOnnxToTorch(ModulePass):
    """Lowers the onnx dialect. Without `simplify`, only integers that decide shapes are folded."""

    name = CONVERT
    simplify: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        replace_contents(op, to_module(lower_module(op, RULES if self.simplify else None)))


@dataclass(frozen=True)
class GraphPass(ModulePass):
    """Reading with the rules on is the simplifier, so every pass simplifies too."""

    name = SIMPLIFY
    changes: ClassVar[tuple[Callable[[Graph], None], ...]] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = read_graph(op, RULES)
        for change in self.changes:
            change(graph)
        replace_contents(op, to_module(graph))


PASSES: dict[str, type[ModulePass]] = {CONVERT: ConvertOnnxToTorch, SIMPLIFY: GraphPass}
PASSES |= {
    name: type(name.title().replace("-", ""), (GraphPass,), {"name": name, "changes": (change,)})
    for name, change in {
        **PIPELINE,
        DECOMPOSE_NORMS: decompose_norms,
        "decompose-whole-ops": decompose_whole_ops,
    }.items()
}
