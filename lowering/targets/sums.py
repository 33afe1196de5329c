"""Long sums of float32 as sums of partial sums, as a back end that adds in turn would drift."""

from __future__ import annotations

import math

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import Size, Term, ceil_div, maximum, product
from onnx_lower.dialects.torch.operands import Reduction, Sum
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor

_LONG_SUM = 1 << 16  # terms that may be added one after the other
_BLOCK = 1 << 12  # terms of a partial sum along an axis of unknown size


def _block_sums(x: Tensor, axis: int, count: Size, block: Size) -> Tensor:
    later_axes: list[tuple[Size, Size]] = [(0, 0)] * (x.rank - axis - 1)
    padded = x.pad([(0, count * block - x.shape[axis]), *later_axes])
    return padded.unflatten(axis, count, block).sum(axis + 1)


def in_two_steps(total: Sum[Tensor]) -> Tensor | None:
    x, axes = total.input, total.input.axes(total.dim)
    sizes = [x.static_shape[axis] or 1 for axis in axes]
    if x.dtype != F32 or math.prod(sizes) <= _LONG_SUM:
        return None
    length, axis = max(zip(sizes, axes))
    if length <= _LONG_SUM:
        return x.sum(axis, keep=True).sum(axes, total.keepdim)
    block = 1 << length.bit_length() // 2
    return _block_sums(x, axis, -(-length // block), block).sum(axes, total.keepdim)


def _of_unknown_length(total: Sum[Tensor] | Reduction[Tensor]) -> Tensor | None:
    """Several unknown axes are summed one at a time, and a single one is cut into blocks."""
    x, axes = total.input, total.input.axes(total.dim)
    unknown = [axis for axis in axes if isinstance(x.shape[axis], Term)]
    if not unknown or x.widen().dtype != F32:
        return None
    x, size = x.widen(), x.shape[unknown[-1]]
    if len(unknown) > 1:
        return x.sum(unknown[-1], keep=True).sum(axes, total.keepdim)
    count = maximum(ceil_div(size, _BLOCK), 1)
    return _block_sums(x, unknown[0], count, ceil_div(size, count)).sum(axes, total.keepdim)


UNKNOWN_SUMS = Rewrites()


@UNKNOWN_SUMS.on(aten.sum)
def _sum(total: Sum[Tensor], result: Tensor) -> Tensor | None:
    y = _of_unknown_length(total)
    return None if y is None else y.to(result.dtype)


@UNKNOWN_SUMS.on(aten.mean)
def _mean(mean: Reduction[Tensor], result: Tensor) -> Tensor | None:
    y, count = _of_unknown_length(mean), product(mean.input.shape[axis] for axis in mean.dim)
    return None if y is None else (y / count).to(result.dtype)
