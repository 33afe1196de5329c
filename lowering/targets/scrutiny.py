"""Finds the floats whose last bit can change a whole number, for targets that round loosely."""

from __future__ import annotations

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.plain_attributes import plain
from onnx_lower.dialects.torch.elementwise import ELEMENTWISE
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Graph, values_in
from onnx_lower.lowering.ir.tensor import Tensor

_EXACT = "onnx_lower.exact"
_ROUNDINGS: set[AnyOp] = {aten.floor, aten.ceil, aten.round}
_PASSING_ON: set[AnyOp] = {aten.add, aten.sub, aten.mul, aten.div, aten.maximum, aten.minimum}
_PASSING_ON |= {aten.neg, aten.abs, aten.where, aten.to_dtype, aten.sqrt, aten.static_cast}


def mark_scrutinized(graph: Graph) -> None:
    """The quotients and roots that a rounding, a cast or a comparison sees."""
    seen: set[Tensor] = set()
    for node in reversed(list(graph.body.walk())):
        result = node.results[0] if node.results else None
        if not isinstance(result, Tensor):
            continue
        decides = node.op in _ROUNDINGS or (
            node.op in ELEMENTWISE and not dtypes.is_float(result.dtype)
        )
        if decides or (result in seen and (node.op in _PASSING_ON or node.op.moves_only)):
            seen.update(x for x in values_in(node.args) if dtypes.is_float(x.dtype))
        if result in seen and node.op in (aten.div, aten.sqrt):
            node.attributes = {**(node.attributes or {}), _EXACT: plain(True)}


def is_scrutinized(result: Tensor) -> bool:
    return result.node is not None and _EXACT in (result.node.attributes or ())
