"""Convolutions as matrix products, and pools as slices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import Size, product
from onnx_lower.dialects.torch.operands import AveragePool, Convolution, MaxPool
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.functions import arange, full, stack
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions.matrices import untransposed
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

_MAX_SLICES = 16  # along one axis; a wider window is gathered


def taps_along(x: Tensor, axis: int, count: Size, width: int, step: int, gap: int) -> list[Tensor]:
    """For each place in a window, what the `count` windows have there."""
    span = extent(count, step)
    parts = (x.slice(axis, at, at + span, step) for at in range(0, width * gap, gap))
    return [part.view(*replaced(x.shape, axis, count)) for part in parts]


def _unfolded(x: Tensor, axis: int, count: Size, width: Size, step: int, gap: int) -> Tensor:
    """The axis becomes two: the place in a window, and the window."""
    if isinstance(width, int) and width <= _MAX_SLICES:
        return stack(taps_along(x, axis, count, width, step, gap), axis)
    return x.take(arange(width).unsqueeze(1) * gap + arange(count) * step, axis)


def with_unit_height(conv: Convolution[Tensor]) -> Convolution[Tensor]:
    return conv._replace(
        input=conv.input.unsqueeze(2),
        weight=conv.weight.unsqueeze(2),
        stride=(1, *conv.stride),
        padding=(0, *conv.padding),
        dilation=(1, *conv.dilation),
    )


@DECOMPOSITIONS.on(aten.convolution)
def _convolution(conv: Convolution[Tensor], result: Tensor) -> Tensor:
    if conv.transposed:
        return untransposed(conv, result.shape)
    (batch, filters, *counts), kernel, groups = result.shape, conv.weight.shape[2:], conv.groups
    x = conv.input.pad(list(zip(conv.padding, conv.padding)))
    for axis, *window in reversed(
        list(zip(range(2, x.rank), counts, kernel, conv.stride, conv.dilation))
    ):
        x = _unfolded(x, axis, *window)  # type: ignore[arg-type]
    depth = product(conv.weight.shape[1:])
    columns = x.permute(0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2))
    columns = columns.view(batch, groups, depth, product(counts)).widen()
    y = (conv.weight.view(groups, filters // groups, depth).widen() @ columns).view(*result.shape)
    return (y if conv.bias is None else y + conv.bias.widen().along(1, y.rank)).to(result.dtype)


def _pooled(
    pair: Callable[[Tensor, Tensor], Tensor],
    whole: Callable[[Tensor, int], Tensor],
    x: Tensor,
    *windows: Sequence[Size],
) -> Tensor:
    """One axis at a time. `windows` are the counts, the widths, the strides and the dilations."""
    for axis, window in enumerate(zip(*windows), 2):
        if window[1] <= _MAX_SLICES:
            x = reduce(pair, taps_along(x, axis, *window))
        else:
            x = whole(_unfolded(x, axis, *window), axis)
    return x


@DECOMPOSITIONS.on(aten.max_pool2d, aten.max_pool3d)
def _max_pool(pool: MaxPool[Tensor], result: Tensor) -> Tensor:
    x = pool.input.pad(list(zip(pool.padding, pool.padding)), dtypes.extremes(result.dtype)[0])
    windows = result.shape[2:], pool.kernel_size, pool.stride, pool.dilation
    return _pooled(Tensor.maximum, Tensor.max, x, *windows)


def averaged(pool: AveragePool[Tensor], window_sums: Callable[[Tensor], Tensor]) -> Tensor:
    x = pool.input.widen()
    counts: Tensor | Size = product(pool.kernel_size)
    if any(pool.padding) and not pool.count_include_pad:
        counts = window_sums(full((1, 1, *x.shape[2:]), 1, x.dtype))
    return (window_sums(x) / counts).to(pool.input.dtype)


@DECOMPOSITIONS.on(aten.avg_pool2d, aten.avg_pool3d)
def _average_pool(pool: AveragePool[Tensor], result: Tensor) -> Tensor:
    pads = list(zip(pool.padding, pool.padding))
    windows = result.shape[2:], pool.kernel_size, pool.stride, [1] * len(pads)
    return averaged(pool, lambda x: _pooled(Tensor.__add__, Tensor.sum, x.pad(pads), *windows))
