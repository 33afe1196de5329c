"""The values of tensors that a few ops make from constants, however large those are."""

from __future__ import annotations

from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.torch import OPS
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.folding import evaluated
from onnx_lower.lowering.ir.graph import LITERAL, values_in, with_tensors
from onnx_lower.lowering.ir.tensor import Tensor

_MAX_OPS = 48


def _constant_ops(x: Tensor) -> list[Tensor] | None:
    """What `x` is made from, producers first. Nothing is evaluated until all is known constant."""
    order: dict[Tensor, None] = {}
    visits = iter(range(_MAX_OPS))

    def visit(x: object) -> bool:
        if not isinstance(x, Tensor) or None in x.static_shape:
            return False
        if x.value is not None or x in order:
            return True
        node = x.node
        if node is None or node.op.name not in OPS or node.op.random or node.attributes:
            return False
        if len(node.results) != 1 or next(visits, None) is None:
            return False
        is_constant = all(map(visit, values_in(node.args)))
        order[x] = None
        return is_constant

    return list(order) if visit(x) else None


def constant_value(x: Tensor) -> Array | None:
    if (order := _constant_ops(x)) is None:
        return None
    values: dict[Tensor, Array] = {}
    for y in order:
        assert y.node is not None
        operands = with_tensors(y.node.args, lambda x: values.get(x, x.value))
        values[y] = evaluated(y.node.op, operands, y)
    return values.get(x, x.value)


def weight_name(x: Tensor) -> str:
    """The name of the constant that first operands lead to, if any."""
    while (
        x.node and x.node.op is not LITERAL and x.node.args and isinstance(x.node.args[0], Tensor)
    ):
        x = x.node.args[0]
    return str(x.node.args.literal.name) if x.node and x.node.op is LITERAL and x.node.args else ""


def precomputed(x: Tensor) -> Tensor:
    """A constant in its place, if it is one."""
    value = None if x.value is not None else constant_value(x)
    return x if value is None else current().literal(Literal.of(value, weight_name(x)))
