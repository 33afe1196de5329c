"""The ops that only move elements, and so work on integers as they do on what those stand for."""

from __future__ import annotations

from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.graph import Node
from onnx_lower.lowering.ir.tensor import Tensor

_MOVES: set[AnyOp] = {
    *(aten.view, aten.flatten, aten.unflatten, aten.unsqueeze, aten.squeeze, aten.static_cast),
    *(aten.permute, aten.flip, aten.slice, aten.broadcast_to),
    *(aten.index_select, aten.gather, aten.index),
}


def move_of(x: Tensor) -> Node | None:
    """The node that gave `x` by moving its first operand's elements, or padding them with 0."""
    node = x.node
    if node is None or node.attributes:
        return None
    is_move = node.op in _MOVES or (node.op is aten.pad and node.args.value == 0)
    return node if is_move and isinstance(node.args[0], Tensor) else None


def moved(move: Node, x: Tensor, zero: int = 0) -> Tensor:
    """That move of other elements, among which `zero` stands for 0."""
    if move.op is aten.static_cast:
        return x.view(*move.results[0].shape)
    if move.op is aten.pad:
        return op(aten.pad, x, move.args.pad, zero)
    return op(move.op, x, *move.args[1:])
