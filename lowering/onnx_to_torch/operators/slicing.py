"""Operators that cut, join and pad."""

from __future__ import annotations

from itertools import accumulate
from typing import Literal

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import absolute, ceil_div, differ, maximum, minimum, same, select
from onnx_lower.dialects.torch.movement import SLICE_END, slice_bound
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering import (
    Size,
    Sizes,
    Tensor,
    arange,
    cat,
    if_else,
    lowers,
    positions,
    require,
    where,
    zeros,
)
from onnx_lower.lowering.ir.context import current, shortcuts
from onnx_lower.lowering.onnx_to_torch.operators._axes import checked_axes, per_axis
from onnx_lower.lowering.onnx_to_torch.registry import as_tensor

_PAST_ANY_AXIS = 2**62


def _slice_axis(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> Tensor:
    require(step != 0, "a step cannot be 0")
    if isinstance(step, int) and step > 0:
        return x.slice(axis, start, end, step)
    size, backwards = x.shape[axis], select(step < 0, 1, 0)
    first = slice_bound(start, size, 0, size - backwards)
    last = slice_bound(end, size, -backwards, size - backwards)
    if isinstance(step, int):
        return x.slice(axis, last + 1, first + 1).flip(axis).slice(axis, step=min(-step, SLICE_END))
    span = select(step < 0, first - last, last - first)
    count = select(span > 0, (span - 1) // absolute(step) + 1, 0)
    return x.take(arange(count) * step + first, axis)


def _within_reach(size: Size) -> Size:
    """A choice among constants is computed in int64, so they must not lie at its ends."""
    return max(-_PAST_ANY_AXIS, min(size, _PAST_ANY_AXIS)) if isinstance(size, int) else size


@lowers("Slice")
def slice_node(
    x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None, steps: Sizes | None
) -> Tensor:
    axes = checked_axes(range(len(starts)) if axes is None else axes, x.rank)
    given = [starts, ends, steps or [1] * len(axes)]
    whole = 0, SLICE_END, 1
    if not all(isinstance(axis, int) for axis in axes):
        given, whole = [list(map(_within_reach, sizes)) for sizes in given], (0, _PAST_ANY_AXIS, 1)
    spread = (per_axis(axes, sizes, [default] * x.rank) for sizes, default in zip(given, whole))
    for axis, cut in enumerate(zip(*spread)):
        if not all(map(same, cut, whole)):
            x = _slice_axis(x, axis, *cut)
    return x


def _joined_size(sizes: Sizes, lengths: Sizes) -> Size:
    """The result's size on another axis, given each operand's size there and its length."""
    for size, length in zip(sizes, lengths):
        if current().knows(length > 0):
            return size
    # ONNX's shape inference gives the result any size that an operand declares.
    declared = {size for size in sizes if isinstance(size, int)}
    if len(declared) == 1:
        return declared.pop()
    chosen = sizes[0]
    for size, length in zip(reversed(sizes), reversed(lengths)):
        chosen = select(length > 0, size, chosen)
    return chosen


def _fitted(part: Tensor, axis: int, shape: Sizes) -> Tensor:
    """The operand, unless it is empty and may lack the result's other sizes."""
    length = part.shape[axis]
    wanted = replaced(shape, axis, length)
    if all(current().knows(a == b) for a, b in zip(part.shape, wanted)):
        return part
    (fitted,) = if_else(length == 0, lambda: [zeros(wanted, part.dtype)], lambda: [part])
    return as_tensor(fitted)


@lowers("Concat")
def concat(*parts: Tensor, axis: int = 1) -> Tensor:
    # Exporters start from an empty tensor whose other sizes may be anything.
    filled = [part for part in parts if not same(part.shape[part.axis(axis)], 0)] or parts[:1]
    first = filled[0]
    for part in filled[1:]:
        require(part.rank == first.rank, "the tensors to join have different ranks")
        # Batch axes agree even in an empty cache, and what follows gains by knowing that.
        for batch in range(first.axis(axis) if first.rank > 2 else 0):
            if not differ(part.shape[batch], first.shape[batch]):
                require(
                    part.shape[batch] == first.shape[batch],
                    "the tensors to join differ in size on another axis",
                )
    sizes = [list(map(current().canonical, each)) for each in zip(*(x.shape for x in filled))]
    shape = [_joined_size(each, sizes[axis]) for each in sizes]
    return cat([_fitted(part, axis, shape) for part in filled], axis)


def split_into(x: Tensor, sizes: Sizes, axis: int) -> list[Tensor]:
    for size in sizes:
        require(size >= 0, "the parts cannot have negative sizes")
    require(sum(sizes) == x.shape[x.axis(axis)], "the parts do not add up to the size of the axis")
    starts = accumulate(sizes[:-1], initial=0)
    return [x.narrow(axis, start, size) for start, size in zip(starts, sizes)]


@lowers("Split")
def split_node(
    x: Tensor, split: Sizes | None, *, axis: int = 0, num_outputs: int | None, output_count: int
) -> list[Tensor]:
    require(
        (len(split) if split else num_outputs or output_count) == output_count,
        "the number of outputs differs",
    )
    if split:
        return split_into(x, split, axis)
    size = x.shape[x.axis(axis)]
    if num_outputs is None:
        return x.chunks(output_count, axis)
    part = ceil_div(size, num_outputs)
    return [x.slice(axis, part * index, part * (index + 1)) for index in range(num_outputs)]


def _pad_with(x: Tensor, pairs: list[tuple[Size, Size]], value: Tensor) -> Tensor:
    if value.value is not None and dtypes.kind(x.dtype) in "biuf":
        return x.pad(pairs, value.scalar())
    for axis, pair in enumerate(pairs):
        head, tail = (value.expand(*replaced(x.shape, axis, size)) for size in pair)
        x = cat([head, x, tail], axis)
    return x


def _padding_sources(size: Size, before: Size, after: Size, mode: str) -> Tensor:
    require((size > 0) | (before + after == 0), f"an empty axis cannot be padded in {mode} mode")
    source = arange(before + size + after) - before
    if mode == "edge":
        return source.clamp(0, size - 1)
    period = maximum(size if mode == "wrap" else 2 * size - 2, 1)
    source = source % period
    return source if mode == "wrap" else source.minimum(period - source)


@lowers("Pad", since=2)
def pad(
    x: Tensor,
    pads: Sizes,
    value: Tensor | None,
    axes: Sizes | None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Tensor:
    axes = checked_axes(range(x.rank) if axes is None else axes, x.rank)
    sides = (per_axis(axes, side, [0] * x.rank) for side in (pads[: len(axes)], pads[len(axes) :]))
    amounts = list(zip(*sides))
    pairs = [(maximum(before, 0), maximum(after, 0)) for before, after in amounts]
    if mode == "constant":
        given = value is not None and not same(value.numel, 0)
        x = _pad_with(
            x,
            pairs,
            value.view().to(x.dtype) if value is not None and given else zeros((), x.dtype),
        )
    margins = []
    for axis, (before, after) in enumerate(amounts):
        start, end = -minimum(before, 0), x.shape[axis] + minimum(after, 0)
        x = x.narrow(axis, start, end - start)
        if mode != "constant" and not same(sum(pairs[axis]), 0):
            sources = _padding_sources(x.shape[axis], *pairs[axis], mode)
            margins.append((axis, pairs[axis][0], sources))
    if margins and (whole := shortcuts().bordered(x, margins)) is not None:
        return whole
    for axis, _, sources in margins:
        x = x.take(sources, axis)
    return x


@lowers("Trilu")
def trilu(x: Tensor, k: Size = 0, *, upper: bool) -> Tensor:
    require(x.rank >= 2, "the input must be a matrix or a batch of matrices")
    offset = positions(x, -1) - positions(x, -2)
    return where(offset >= k if upper else offset <= k, x, zeros((), x.dtype))
