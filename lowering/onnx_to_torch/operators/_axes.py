"""Axes that may be known only at run time. Their number is known, so ranks still are."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from onnx_lower.dialects.sizes import Truth, any_of, negate, pick, select
from onnx_lower.lowering import Size, Sizes, require


def checked_axis(axis: Size, rank: int) -> Size:
    require((axis >= -rank) & (axis < rank), f"an axis is out of range for rank {rank}")
    return select(axis < 0, axis + rank, axis)


def checked_axes(axes: Sequence[Size], rank: int) -> Sizes:
    checked = [checked_axis(axis, rank) for axis in axes]
    for first, second in combinations(checked, 2):
        require(first != second, "an axis is repeated")
    return checked


def membership(axes: Sequence[Size], rank: int) -> list[Truth]:
    """For each axis of a tensor, whether it is among the checked `axes`."""
    return [any_of(axis == position for axis in axes) for position in range(rank)]


def per_axis(axes: Sequence[Size], values: Sequence[Size], defaults: Sequence[Size]) -> Sizes:
    """One value for every axis of a tensor, from values for the checked `axes`."""
    require(len(values) == len(axes), f"there are {len(values)} values for {len(axes)} axes")
    spread = list(defaults)
    for axis, value in zip(axes, values):
        spread = [select(axis == position, value, old) for position, old in enumerate(spread)]
    return spread


def without_axes(shape: Sequence[Size], axes: Sequence[Size]) -> Sizes:
    sources: Sizes = []  # for each axis, its position among those that are kept
    count: Size = 0
    for dropped in membership(axes, len(shape)):
        sources.append(select(dropped, -1, count))
        count = count + select(dropped, 0, 1)
    kept: Sizes = []
    for position in range(len(shape) - len(axes)):
        size = shape[position]
        for axis in range(position + 1, position + len(axes) + 1):
            size = select(sources[axis] == position, shape[axis], size)
        kept.append(size)
    return kept


def with_unit_axes(shape: Sequence[Size], axes: Sequence[Size]) -> Sizes:
    sizes: Sizes = []
    source: Size = 0
    for added in membership(axes, len(shape) + len(axes)):
        sizes.append(select(added, 1, pick(source, [*shape, 1])))
        source = source + select(negate(added), 1, 0)
    return sizes
