"""Finds the results whose last bits can be seen, as a step in some later op magnifies them."""

from __future__ import annotations

from collections import defaultdict
from enum import IntEnum
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.lowering.graph import Block, Graph, Node, values_in
from onnx_lower.lowering.tensor import Tensor

_COMPARISONS = {f"aten.{name}.Tensor" for name in ("eq", "ne", "lt", "le")}
_RANKINGS = {
    f"aten.{name}" for name in ("argmax", "argmin", "topk", "sign", "nonzero", "unique_dim")
}
_ROUNDINGS = {
    f"aten.{name}" for name in ("floor", "ceil", "round", "fmod.Tensor", "remainder.Tensor")
}
_PRODUCTS = {"aten.convolution", "aten.matmul", "aten.scaled_dot_product_attention"}


class Scrutiny(IntEnum):
    NONE = 0
    ROUNDED = 1  # what could be exact must be
    COMPARED = 2  # and equal sums must give equal results


def _is_activation(node: Node) -> bool:
    """Such as `where(x < 0, x * alpha, x)`, which has no step."""
    if node.op.name != "aten.where.self" or not node.args[0].made_by("aten.lt.Tensor"):
        return False
    x, bound = node.args[0].node.args
    return bound.scalar() == 0 and x is node.args[2]


def _own_scrutiny(node: Node, deciding: set[Any]) -> Scrutiny:
    name = node.op.name
    if name in _RANKINGS or (name in _COMPARISONS and node.results[0] in deciding):
        return Scrutiny.COMPARED
    if name == "aten.to.dtype" and not dtypes.is_float(node.args[1]):
        return Scrutiny.COMPARED if node.args[1] == dtypes.BOOL else Scrutiny.ROUNDED
    return Scrutiny.ROUNDED if name in _ROUNDINGS else Scrutiny.NONE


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
            if node.op.name in _PRODUCTS or node.op.name in _COMPARISONS:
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
