"""Operators that read or change a shape and keep the elements in order."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.shapes import shape_text
from onnx_lower.dialects.sizes import exact_quotient, maximum, product, same, select
from onnx_lower.lowering import Size, Sizes, Tensor, constant, decide, lowers, require
from onnx_lower.lowering.ir.broadcasting import common_shape
from onnx_lower.lowering.onnx_to_torch.operators._axes import (
    checked_axes,
    membership,
    with_unit_axes,
    without_axes,
)


@lowers("Identity")
def identity(x: Any) -> Any:
    return x


@lowers("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None) -> Tensor:
    return constant(x.shape[start:end], I64)


@lowers("Size")
def size_of(x: Tensor) -> Tensor:
    return constant(x.numel, I64)


def _zero_copies(x: Tensor, axis: int, size: Size, exact: bool) -> Size:
    """What a size in a Reshape's target stands for, given that 0 copies the input's."""
    if axis >= x.rank:
        require(size != 0, f"a 0 on axis {axis} has no size to copy")
        return size
    own = x.shape[axis]
    if exact_quotient(own, size) is not None:
        return size  # if it is 0, so is the size that it copies
    if not exact and exact_quotient(x.numel, size) is not None:
        # A 0 would mean an empty input, and then a copied size could not fit.
        require((size != 0) | (own == 0), f"a 0 on axis {axis} copies a size that does not fit")
        return size
    return select(size == 0, own, size)


@lowers("Reshape")
def reshape(x: Tensor, shape: Sizes, *, allowzero: bool = False) -> Tensor:
    mismatch = f"cannot reshape {shape_text(x.shape)} to {shape_text(shape)}"
    free = [size == -1 for size in shape]
    for size in shape:
        require(size >= -1, "sizes cannot be below -1")
    require(sum(select(is_free, 1, 0) for is_free in free) <= 1, "only one size can be -1")
    infers = any(is_free is not False for is_free in free)
    if not allowzero:
        shape = [_zero_copies(x, axis, size, infers) for axis, size in enumerate(shape)]
    if infers:
        known = product(select(is_free, 1, size) for is_free, size in zip(free, shape))
        rest = exact_quotient(x.numel, known)
        rest = x.numel // maximum(known, 1) if rest is None else rest
        shape = [select(is_free, rest, size) for is_free, size in zip(free, shape)]
    require(product(shape) == x.numel, mismatch)
    return x.view(*shape)


@lowers("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return x.view(product(x.shape[:axis]), product(x.shape[axis:]))


@lowers("Squeeze")
def squeeze(x: Tensor, axes: Sizes | None) -> Tensor:
    if not axes:
        axes = [axis for axis, size in enumerate(x.shape) if decide(size == 1)]
    axes = checked_axes(list(dict.fromkeys(axes)), x.rank)
    for axis, (dropped, size) in enumerate(zip(membership(axes, x.rank), x.shape)):
        require(select(dropped, size, 1) == 1, f"axis {axis} must have size 1")
    return x.view(*without_axes(x.shape, axes))


@lowers("Unsqueeze")
def unsqueeze(x: Tensor, axes: Sizes) -> Tensor:
    return x.view(*with_unit_axes(x.shape, checked_axes(axes, x.rank + len(axes))))


@lowers("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    for size in shape:
        require(size >= 0, "sizes cannot be negative")
    return x.expand(*common_shape(x.shape, tuple(shape)))


@lowers("Tile", since=6)
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    require(len(repeats) == x.rank, f"there are {len(repeats)} repeats for {x.rank} axes")
    spread: Sizes = []
    copies: Sizes = []
    for size, count in zip(x.shape, repeats):
        require(count >= 0, "repeats cannot be negative")
        spread += [size] if same(count, 1) else [1, size]
        copies += [size] if same(count, 1) else [count, size]
    return x.view(*spread).expand(*copies).view(*(n * count for n, count in zip(x.shape, repeats)))
