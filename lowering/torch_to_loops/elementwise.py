"""The loops of the ops that compute each element on its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnx_lower.dialects.loops.nest import Affine, Apply, Nest, Position, Shaped
from onnx_lower.dialects.torch.elementwise import ELEMENTWISE
from onnx_lower.dialects.torch.operands import Arange, Full
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.torch_to_loops.table import NESTS, broadcast_load, converted, number


def _elementwise(op: AnyOp, count: int, operands: Sequence[Any], result: Shaped) -> Nest:
    sizes = result.shape
    loads = tuple([broadcast_load(x, sizes) for x in operands[:count]])
    return Nest.map(sizes, Apply(op, result.dtype, loads))


for _op in ELEMENTWISE:
    NESTS[_op] = partial(_elementwise, _op, _op.kinds.count("Array"))


@NESTS.on(aten.full)
def _full(full: Full, result: Shaped) -> Nest:
    return Nest.map(result.shape, number(full.fill_value, full.dtype))


@NESTS.on(aten.arange)
def _arange(arange: Arange, result: Shaped) -> Nest:
    position = Position(Affine(((0, arange.step),), arange.start))
    return Nest.map(result.shape, converted(position, arange.dtype))
