"""Finds the results whose last bits can be seen, as a step in some later op magnifies them."""

from __future__ import annotations

from collections import defaultdict
from enum import IntEnum
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Block, Graph, Node, values_in
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.ops import LEAVES, NARROW_MATMUL, RECUR, SUPPRESS

_COMPARISONS = {aten.eq, aten.ne, aten.lt, aten.le}
_RANKINGS: set[AnyOp] = {aten.argmax, aten.argmin, aten.topk, aten.sign, aten.nonzero, aten.unique}
_RANKINGS |= {LEAVES, SUPPRESS}
_ROUNDINGS = {aten.floor, aten.ceil, aten.round, aten.fmod, aten.remainder}
_PRODUCTS = {aten.convolution, aten.matmul, aten.attention, NARROW_MATMUL, RECUR}


class Scrutiny(IntEnum):
    NONE = 0
    ROUNDED = 1  # what could be exact must be
    COMPARED = 2  # and equal sums must give equal results


def _is_activation(node: Node) -> bool:
    """Such as `where(x < 0, x * alpha, x)`, which has no step."""
    where = node.operands_of(aten.where)
    less = where.condition.made_by(aten.lt) if where else None
    return bool(where and less and less.input is where.other and less.other.scalar() == 0)


def _own_scrutiny(node: Node, deciding: set[Any]) -> Scrutiny:
    if node.op in _RANKINGS or (node.op in _COMPARISONS and node.results[0] in deciding):
        return Scrutiny.COMPARED
    if (cast := node.operands_of(aten.to_dtype)) and not dtypes.is_float(cast.dtype):
        return Scrutiny.COMPARED if cast.dtype == dtypes.BOOL else Scrutiny.ROUNDED
    return Scrutiny.ROUNDED if node.op in _ROUNDINGS else Scrutiny.NONE


def scrutiny(graph: Graph) -> dict[Tensor, Scrutiny]:
    """It reaches back to the nearest product, whose own rounding hides any before it."""
    found: dict[Any, Scrutiny] = defaultdict(lambda: Scrutiny.NONE)
    deciding: set[Any] = set()  # values with a use other than as an activation's condition

    def visit(block: Block, of_results: Scrutiny) -> None:
        for value in values_in(block.results, sizes=False):
            found[value] = max(found[value], of_results)
            deciding.add(value)
        for node in reversed(block.nodes):
            level = max((found[result] for result in node.results), default=Scrutiny.NONE)
            if node.op in _PRODUCTS or node.op in _COMPARISONS:
                level = Scrutiny.NONE
            level = max(level, _own_scrutiny(node, deciding))
            for inner in node.blocks:
                visit(inner, level)
                level = max([level, *(found[argument] for argument in inner.args)])
            operands = list(values_in(node.args, sizes=False))
            deciding.update(operands[1:] if _is_activation(node) else operands)
            for value in operands if level else ():
                found[value] = max(found[value], level)

    visit(graph.body, Scrutiny.NONE)
    return found
