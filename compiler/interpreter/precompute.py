"""Evaluates, once for a program, every op whose operands are all constants."""

from __future__ import annotations

from collections import Counter
from typing import Any

from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.sizes import Expression
from onnx_lower.dialects.torch import OPS
from onnx_lower.lowering.ir.folding import evaluated, static_size
from onnx_lower.lowering.ir.graph import LITERAL, Block, Graph, Node, values_in, with_tensors
from onnx_lower.lowering.ir.tensor import Tensor

_MAX_ELEMENTS = 1 << 28


def _has_size(arg: Any) -> bool:
    return any(map(_has_size, arg)) if isinstance(arg, tuple) else isinstance(arg, Expression)


def release(constant: Tensor, uses: Counter[Any]) -> None:
    """Counts one use as served. After the last, the constant's memory is let go."""
    uses[constant] -= 1
    if not uses[constant] and constant.node:
        constant.value, constant.node.args = None, ()


def _evaluate(node: Node) -> bool:
    if node.blocks or node.op.random or len(node.results) != 1 or _has_size(node.args):
        return False
    if node.op.name not in OPS:  # an engine's own op has no evaluation
        return False
    result, size = node.results[0], static_size(node.results[0])
    if (
        size is None
        or size > _MAX_ELEMENTS
        or any(getattr(x, "value", None) is None for x in values_in(node.args))
    ):
        return False
    try:
        result.value = evaluated(node.op, with_tensors(node.args, lambda x: x.value), result)
    except Error:
        return False  # it fails when it runs, if it ever does
    result.value.flags.writeable = False
    return True


def _precompute(block: Block, uses: Counter[Any]) -> None:
    kept = []
    for node in block.nodes:
        for inner in node.blocks:
            _precompute(inner, uses)
        if _evaluate(node):
            node.results[0].node = Node(LITERAL, (), node.origin, node.results)
            for operand in values_in(node.args):
                release(operand, uses)
        else:
            kept.append(node)
    block.nodes = kept


def precompute(graph: Graph) -> None:
    """The results become constants. Unlike folding, this has no text to keep small."""
    _precompute(graph.body, graph.use_counts())
