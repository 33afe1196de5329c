"""The passes. Each works on a graph; `module_passes` wraps them for xDSL."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.passes.backend_forms import use_backend_forms
from onnx_lower.lowering.passes.batch_norm import fold_batch_norm
from onnx_lower.lowering.passes.whole_ops import recognise_whole_ops
from onnx_lower.lowering.writing import write_graph

CONVERT, SIMPLIFY, DECOMPOSE_NORMS = "convert-onnx-to-torch", "torch-simplify", "decompose-norms"

# What follows the conversion, in order. Simplification is part of the conversion's one walk.
PIPELINE: dict[str, Callable[[Graph], None]] = {
    "fold-batch-norm": fold_batch_norm,
    "recognise-whole-ops": recognise_whole_ops,
}


def to_module(graph: Graph) -> ModuleOp:
    """The graph is changed on the way, into the forms that back ends take."""
    use_backend_forms(graph)
    return write_graph(graph)
