"""Ops that rearrange elements without computing on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import STRING, Array
from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.shapes import shape_text
from onnx_lower.dialects.sizes import (
    Size,
    ceil_div,
    clamp,
    differ,
    maximum,
    product,
    same,
    select,
)
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import (
    Arrays,
    Constants,
    Int,
    Ints,
    Scalar,
    Shape,
    TensorInfo,
    ValueInfo,
    aligned,
    along,
    ask,
    check,
    check_axis,
    check_equal,
    common_dtype,
    replaced,
    stretches_to,
    torch_op,
)
from onnx_lower.dialects.transposition import reduce_transpose
from onnx_lower.dialects.types import NO_ELEMENTS, innermost, tensor_type

SLICE_END = 2**63 - 1
MAX_UNKNOWN_PARTS = 32  # of a concatenation whose size is still their sum


def _view_type(x: TensorInfo, sizes: Shape) -> TensorInfo:
    count = product(x.shape)
    if free := [axis for axis, size in enumerate(sizes) if same(size, -1)]:
        sizes = replaced(sizes, free[0], count // product(replaced(sizes, free[0])))
    if (fits := count == product(sizes)) is False or any(
        isinstance(n, int) and n < 0 for n in sizes
    ):
        raise Invalid(f"cannot view {shape_text(x.shape)} as {shape_text(sizes)}")
    check(fits, "the new shape has another number of elements")
    return TensorInfo(sizes, x.dtype)


@torch_op("aten.view", operands.Reshape, _view_type, moves_only=True)
def view(x: Array, sizes: Ints) -> Array:
    return x.reshape(sizes)


def _flattened_type(x: TensorInfo, first: int, last: int) -> TensorInfo:
    first, last = check_axis(first, x.rank), check_axis(last, x.rank) + 1
    check(first < last, "the axes are out of order")
    return TensorInfo((*x.shape[:first], product(x.shape[first:last]), *x.shape[last:]), x.dtype)


@torch_op("aten.flatten.using_ints", operands.Flatten, _flattened_type, moves_only=True)
def flatten(x: Array, first: int, last: int) -> Array:
    first, last = first % x.ndim, last % x.ndim + 1
    return x.reshape((*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:]))


@torch_op(
    "aten.unflatten.int",
    operands.Unflatten,
    lambda x, d, n: _view_type(x, replaced(x.shape, d, *n)),
    moves_only=True,
)
def unflatten(x: Array, axis: int, sizes: Ints) -> Array:
    return x.reshape(replaced(x.shape, axis, *sizes))


def _unsqueezed_type(x: TensorInfo, axis: int) -> TensorInfo:
    axis = check_axis(axis, x.rank + 1)
    return TensorInfo((*x.shape[:axis], 1, *x.shape[axis:]), x.dtype)


@torch_op("aten.unsqueeze", operands.OnAxis, _unsqueezed_type, moves_only=True)
def unsqueeze(x: Array, axis: int) -> Any:
    return x[along(axis, None)]


def _squeezed_type(x: TensorInfo, axis: int) -> TensorInfo:
    check(same(x.shape[check_axis(axis, x.rank)], 1), "the axis must be known to have size 1")
    return TensorInfo(replaced(x.shape, axis), x.dtype)


@torch_op("aten.squeeze.dim", operands.OnAxis, _squeezed_type, moves_only=True)
def squeeze(x: Array, axis: int) -> Array:
    return x.squeeze(axis)


def _permuted_type(x: TensorInfo, order: Constants) -> TensorInfo:
    if sorted(order) != list(range(x.rank)):
        raise Invalid(f"{list(order)} is not a permutation of {x.rank} axes")
    return TensorInfo([x.shape[axis] for axis in order], x.dtype)


@torch_op("aten.permute", operands.OnAxes, _permuted_type, moves_only=True)
def permute(x: Array, order: Constants) -> Array:
    moved = x.transpose(order)
    if x.size < 1 << 12 or not x.flags.c_contiguous:
        return moved
    sizes, reduced = reduce_transpose(x.shape, order)
    source = x.reshape(sizes).transpose(reduced)
    if source.ndim < 2 or source.shape[-1] > 4:
        return moved
    # NumPy copies the last axis innermost, which crawls when it is this short.
    result = np.empty(source.shape, x.dtype)
    for index in range(source.shape[-1]):
        result[..., index] = source[..., index]
    return result.reshape(moved.shape)


def _broadcast_type(x: TensorInfo, sizes: Shape) -> TensorInfo:
    own = aligned(x.shape, len(sizes))
    sizes = tuple(old if same(new, -1) else new for old, new in zip(own, sizes))
    if len(own) > len(sizes) or any(differ(a, 1) and differ(a, b) for a, b in zip(own, sizes)):
        raise Invalid(f"cannot broadcast {shape_text(x.shape)} to {shape_text(sizes)}")
    ask(stretches_to(own, sizes), "the sizes do not broadcast")
    check(all((size >= 0) is not False for size in sizes), "sizes cannot be negative")
    return TensorInfo(sizes, x.dtype)


@torch_op("aten.broadcast_to", operands.Reshape, _broadcast_type, moves_only=True)
def broadcast_to(x: Array, sizes: Ints) -> Array:
    if -1 in sizes:
        own = (1,) * (len(sizes) - x.ndim) + x.shape
        sizes = [old if new == -1 else new for old, new in zip(own, sizes)]
    return np.broadcast_to(x, sizes)


def slice_bound(index: Size, size: Size, low: Size, high: Size) -> Size:
    """An index that may count from the end, clamped. No axis is 2**62 long."""
    if isinstance(index, int) and abs(index) >= 2**62:
        return high if index > 0 else low
    return clamp(select(index < 0, index + size, index), low, high)


def _sliced_type(x: TensorInfo, axis: int, start: Size, end: Size, step: int) -> TensorInfo:
    check(step > 0, "the step must be positive")
    size = x.shape[check_axis(axis, x.rank)]
    span = slice_bound(end, size, 0, size) - slice_bound(start, size, 0, size)
    return TensorInfo(replaced(x.shape, axis, ceil_div(maximum(span, 0), step)), x.dtype)


@torch_op("aten.slice.Tensor", operands.Slice, _sliced_type, moves_only=True)
def slice_tensor(x: Array, axis: int, start: Int, end: Int, step: int) -> Any:
    return x[along(axis, slice(start, end, step))]


def _patched_type(
    x: TensorInfo, patch: TensorInfo, axis: int, start: Size, end: Size, step: int
) -> TensorInfo:
    check(patch.rank == x.rank, "the ranks differ")
    for size, expected in zip(patch.shape, _sliced_type(x, axis, start, end, step).shape):
        check_equal(size, expected, "the sizes of the slice and of its new values")
    return TensorInfo(x.shape, common_dtype(x, patch))


@torch_op("aten.slice_scatter", operands.SliceScatter, _patched_type, in_place=True)
def slice_scatter(
    x: Array, patch: Array, axis: int, start: Int, end: Int, step: int, *, out: Array | None = None
) -> Array:
    result = x if out is x else x.copy()
    result[along(axis, slice(start, end, step))] = patch
    return result


def _flipped_type(x: TensorInfo, axes: Constants) -> TensorInfo:
    check(len({check_axis(axis, x.rank) for axis in axes}) == len(axes), "an axis is repeated")
    return TensorInfo(x.shape, x.dtype)


@torch_op("aten.flip", operands.OnAxes, _flipped_type, moves_only=True)
def flip(x: Array, axes: Constants) -> Array:
    return np.flip(x, tuple(axes))


def _total(sizes: Sequence[Size]) -> Size | None:
    """A sum of very many unknown sizes would be slow to form and of no use."""
    return (
        None if sum(not isinstance(size, int) for size in sizes) > MAX_UNKNOWN_PARTS else sum(sizes)
    )


def _joined_type(parts: Sequence[TensorInfo] | ValueInfo, axis: int) -> Any:
    if isinstance(parts, ValueInfo):
        element = innermost(parts.type)
        if element.shape is None or element.shape == NO_ELEMENTS:
            return tensor_type(None, element.dtype)
        return TensorInfo(replaced(element.shape, axis, None), element.dtype)
    check(len(parts) > 0, "there is nothing to concatenate")
    axis = check_axis(axis, parts[0].rank)
    check(all(part.rank == parts[0].rank for part in parts), "the ranks differ")
    shape: list[Size | None] = []
    for position, column in enumerate(zip(*[part.shape for part in parts])):
        size = next((size for size in column if isinstance(size, int)), column[0])
        for other in column if position != axis else ():
            check_equal(size, other, f"sizes of axis {position}")
        shape.append(_total(column) if position == axis else size)
    return TensorInfo(shape, common_dtype(*parts))


@torch_op("aten.cat", operands.Cat, _joined_type, moves_only=True)
def cat(parts: Arrays, axis: int) -> Array:
    return np.concatenate(parts, axis)


def pad_pairs(pads: Sequence[Any], rank: int) -> list[tuple[Any, Any]]:
    """torch lists the last axis first."""
    return [(0, 0)] * (rank - len(pads) // 2) + list(zip(pads[-2::-2], pads[::-2]))


def _padded_type(x: TensorInfo, pads: Shape, value: Size | float) -> TensorInfo:
    check(len(pads) % 2 == 0 and len(pads) <= 2 * x.rank, "pads come in pairs, one per axis")
    for pad in pads:
        check(pad >= 0, "pads cannot be negative")
    check(x.dtype != STRING, "strings cannot be padded with a number")
    return TensorInfo([n + a + b for n, (a, b) in zip(x.shape, pad_pairs(pads, x.rank))], x.dtype)


def padded(x: Array, pairs: Sequence[tuple[int, int]], value: Any) -> Array:
    result = np.empty([size + sum(pair) for size, pair in zip(x.shape, pairs)], x.dtype)
    for axis, (size, (before, after)) in enumerate(zip(x.shape, pairs)):
        if before or after:
            result[along(axis, slice(before))] = value
            result[along(axis, slice(before + size, None))] = value
    result[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, pairs))] = x
    return result


@torch_op("aten.constant_pad_nd", operands.Pad, _padded_type)
def constant_pad(x: Array, pads: Ints, value: Scalar) -> Array:
    check(min(pads, default=0) >= 0, "pads cannot be negative")
    return padded(x, pad_pairs(pads, x.ndim), np.asarray(value).astype(x.dtype))
