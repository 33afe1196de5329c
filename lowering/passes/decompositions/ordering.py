"""The pieces of the ops that rank elements, or that run along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I32, I64
from onnx_lower.dialects.sizes import Size, Truth
from onnx_lower.dialects.torch.operands import Running
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.control import loop
from onnx_lower.lowering.ir.functions import arange, where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS


def ordering_keys(x: Tensor, nan_is_largest: bool = True) -> Tensor:
    """Signed integers in the order of `x`, for whatever can rank only those correctly."""
    if dtypes.kind(x.dtype) == "i":
        return x
    if not dtypes.is_float(x.dtype):
        return x.to(I64) ^ -(2**63) if x.dtype == dtypes.U64 else x.to(I64)
    x = x.widen()
    whole = I64 if x.dtype == dtypes.F64 else I32
    lowest, largest = dtypes.finite_range(whole)
    magnitude = op(aten.view_dtype, x, whole) & largest
    keys = where(x < 0, -magnitude, magnitude)
    return where(x.ne(x), largest if nan_is_largest else lowest, keys)


def _doubling(
    running: Running[Tensor], combine: Callable[[Tensor, Tensor], Tensor], identity: int
) -> Tensor:
    """Each round takes in what lies twice as far back as the last did."""
    x = running.input.widen()
    axis = x.axis(running.dim)
    size = x.shape[axis]
    if isinstance(size, int):
        later_axes: list[tuple[Size, Size]] = [(0, 0)] * (x.rank - axis - 1)
        for step in (1 << power for power in range(max(size - 1, 0).bit_length())):
            x = combine(x, x.slice(axis, 0, size - step).pad([(step, 0), *later_axes], identity))
        return x.to(running.dtype)

    def round_(_: Size, state: Sequence[Tensor]) -> tuple[Truth, list[Tensor]]:
        y, step = state
        sources = arange(size) - step
        earlier = where((sources >= 0).along(axis, y.rank), y.take(sources.relu(), axis), identity)
        return 2 * step.item() < size, [combine(y, earlier), step * 2]

    total: Tensor = loop(size, True, [x, constant(1, I64)], round_)[0]
    return total.to(running.dtype)


DECOMPOSITIONS.on(aten.cumsum)(lambda running, _: _doubling(running, Tensor.__add__, 0))
DECOMPOSITIONS.on(aten.cumprod)(lambda running, _: _doubling(running, Tensor.__mul__, 1))
