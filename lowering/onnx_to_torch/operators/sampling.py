"""Operators that read an image at fractional coordinates."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, TypeAlias

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.sizes import maximum, product
from onnx_lower.lowering import (
    Size,
    Sizes,
    Tensor,
    arange,
    constant,
    full,
    lowers,
    require,
    stack,
    where,
)
from onnx_lower.lowering.onnx_to_torch.operators._windows import Ints, Window
from onnx_lower.lowering.onnx_to_torch.operators.convolution import check_filters
from onnx_lower.lowering.onnx_to_torch.operators.resize import cubic_weights

# Along one axis: whole coordinates, held as floats, each with its weight.
Taps: TypeAlias = list[tuple[Tensor, Tensor]]


def linear_taps(coordinates: Tensor) -> Taps:
    low = coordinates.floor()
    return [(low, 1 - (coordinates - low)), (low + 1, coordinates - low)]


def _sample(x: Tensor, taps: Sequence[Taps]) -> Tensor:
    """[N, C, *spatial] read at [N, P] points gives [N, C, P]. Outside the image, it is 0."""
    flat, axes = x.flatten(2), []
    for axis, (size, along) in enumerate(zip(x.shape[2:], taps)):
        stride = product(x.shape[3 + axis :])
        inside = [(at >= 0) & (at <= size - 1) for at, _ in along]
        axes.append(
            [
                (where(ok, at, 0).to(I64) * stride, where(ok, weight, 0))
                for ok, (at, weight) in zip(inside, along)
            ]
        )
    terms = []
    for corner in itertools.product(*axes):
        offsets, weights = zip(*corner)
        offset = reduce(Tensor.__add__, offsets).unsqueeze(1)
        values = flat.gather(offset.expand(*flat.shape[:2], offset.shape[2]), 2)
        terms.append(values * reduce(Tensor.__mul__, weights).unsqueeze(1))
    total: Tensor = reduce(Tensor.__add__, terms)
    return total


def _padding(mode: str, size: Size, align_corners: bool) -> Callable[[Tensor], Tensor]:
    def reflect(at: Tensor) -> Tensor:
        low = 0 if align_corners else -0.5
        period = constant(maximum(2 * (size - align_corners), 1), at.dtype)
        phase = (at - low) % period
        return (phase.minimum(period - phase) + low).clamp(0, size - 1)

    return {"border": lambda at: at.clamp(0, size - 1), "reflection": reflect}.get(
        mode, lambda at: at
    )


@lowers("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
    align_corners: bool,
) -> Tensor:
    rank = x.rank - 2
    batch, *points, count = grid.sizes(rank=x.rank)
    require(rank > 0 and (count == rank) & (batch == x.shape[0]), "the grid does not fit the input")
    real = x.widen() if dtypes.is_float(x.dtype) else x.to(dtypes.F64)
    flat, taps = grid.to(real.dtype).view(batch, product(points), rank), []
    for axis, size in enumerate(x.shape[2:]):
        unit, padded = flat.at(2, rank - 1 - axis) + 1, _padding(padding_mode, size, align_corners)
        at = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if mode == "nearest":
            taps.append([(padded(at.round()), full(at.shape, 1, at.dtype))])
        elif mode.endswith("linear"):
            taps.append(linear_taps(padded(at)))
        else:
            near = [at.floor() + step for step in (-1, 0, 1, 2)]
            taps.append([(padded(tap), cubic_weights((tap - at).abs(), -0.75)) for tap in near])
    return _sample(real, taps).unflatten(2, *points).to(x.dtype)


@lowers("AffineGrid", widen=True)
def affine_grid(theta: Tensor, size: Sizes, *, align_corners: bool) -> Tensor:
    batch, _, *spatial = size
    rank = len(spatial)
    for actual, expected in zip(theta.sizes(rank=3), (batch, rank, rank + 1)):
        require(actual == expected, "theta does not fit the size")
    theta, points = theta.transpose(), [full([1], 1, theta.dtype)]
    for axis, count in enumerate(spatial):
        steps = arange(count, theta.dtype) * 2
        unit = steps / maximum(count - 1, 1) - 1 if align_corners else (steps + 1) / count - 1
        points.insert(0, unit.along(axis, rank))
    grid = stack([point.expand(*spatial) for point in points], rank).flatten(0, rank - 1)
    return (grid @ theta).unflatten(1, *spatial)


@lowers("DeformConv", widen=True)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints | None,
    strides: Ints | None,
    dilations: Ints | None,
    pads: Ints | None,
) -> Tensor:
    check_filters(x, w, kernel_shape, group)
    (batch, channels, *sizes), (filters, _, *kernel) = x.shape, w.shape
    window, rank = Window.over(sizes, kernel, strides, dilations, pads), len(sizes)
    require(channels == w.shape[1] * group, "the input and the weights differ in channels")
    require(
        offset_group > 0 and channels % offset_group == 0, "offset_group must divide the channels"
    )
    images, points = batch * offset_group, product(kernel) * product(window.counts)
    require(offset.numel == images * rank * points, "the offsets have the wrong shape")
    shifts, taps = offset.view(images, *kernel, rank, *window.counts), []
    for axis in range(rank):
        regular = (window.coordinates(axis) - window.pads[axis][0]).transpose().to(x.dtype)
        shape = [n if i % rank == axis else 1 for i, n in enumerate([*kernel, *window.counts])]
        taps.append(
            linear_taps((shifts.at(1 + rank, axis) + regular.view(*shape)).view(images, points))
        )
    columns = _sample(x.view(images, channels // offset_group, *sizes), taps)
    if mask is not None:
        columns = columns * mask.view(images, 1, points)
    depth = w.shape[1] * product(kernel)
    y = w.view(group, filters // group, depth) @ columns.view(
        batch, group, depth, product(window.counts)
    )
    y = y.view(batch, filters, *window.counts)
    return y if bias is None else y + bias.along(1, y.rank)
