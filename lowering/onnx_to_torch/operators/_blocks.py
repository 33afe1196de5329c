"""Finds the slices behind ScatterND's indices, which is how exporters spell `x[:, 1:3] = y`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.sizes import any_of, select
from onnx_lower.dialects.torch.movement import slice_bound
from onnx_lower.lowering import Size, Tensor, aten, op, require
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.passes.simplify import same_shape


class Run(NamedTuple):
    """Indices that rise evenly."""

    start: Size
    step: int
    length: Size


def _long_axes(x: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(x.static_shape) if size != 1]


def _constant_run(indices: Array) -> Run | None:
    """A single index may count from the end."""
    steps = set(np.diff(indices).tolist()) or {1}
    if not indices.size or len(steps) > 1 or min(steps) < 1 or (indices[0] < 0 < indices.size - 1):
        return None
    return Run(int(indices[0]), min(steps), indices.size)


def _run(x: Tensor) -> Run | None:
    """Of a tensor with at most one long axis."""
    if x.value is not None:
        return _constant_run(x.value.reshape(-1))
    if x.elements is not None and x.elements.size == 1:
        return Run(x.item(), 1, 1)
    if counting := x.made_by(aten.arange):
        is_natural = current().knows(counting.start >= 0)
        return Run(counting.start, counting.step, x.numel) if is_natural else None
    inner = x.made_by(aten.view) or x.made_by(aten.slice)
    whole = _run(inner.input) if inner and len(_long_axes(inner.input)) < 2 else None
    part = x.made_by(aten.slice)
    if not whole or not part:
        return whole
    if _long_axes(part.input) != [x.axis(part.dim)]:
        return None
    first = whole.start + slice_bound(part.start, whole.length, 0, whole.length) * whole.step
    return Run(first, whole.step * part.step, x.numel)


def _repeated_run(x: Tensor) -> tuple[Run, list[int]] | None:
    """The run that `x` repeats, and the axis that it lies along unless it is one index."""
    axes = _long_axes(x)
    if len(axes) < 2 and (run := _run(x)):
        return run, axes
    inner = x.made_by(aten.view) or x.made_by(aten.broadcast_to)
    if not inner or not (found := _repeated_run(inner.input)):
        return None
    source, (run, along) = inner.input, found
    if x.made_by(aten.broadcast_to):
        along = [axis + x.rank - source.rank for axis in along]
    elif same_shape([source.shape[at] for at in _long_axes(source)], [x.shape[at] for at in axes]):
        along = [axes[_long_axes(source).index(axis)] for axis in along]
    else:
        return None
    return (run, along) if all(same_shape([x.shape[at]], [run.length]) for at in along) else None


def _constant_block(tuples: Array) -> list[Run] | None:
    lines = [np.unique(column) for column in tuples.T]
    runs = [run for line in lines if (run := _constant_run(line))]
    if len(runs) < len(lines) or np.prod([line.size for line in lines], dtype=object) != len(
        tuples
    ):
        return None
    grid = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    return runs if np.array_equal(grid.reshape(tuples.shape), tuples) else None


def block_of(indices: Tensor) -> list[Run] | None:
    """A run for each axis, if the index tuples are all their combinations, in order."""
    if indices.value is not None:
        tuples = indices.value
        return _constant_block(tuples.reshape(-1, tuples.shape[-1])) if tuples.size else None
    joined = indices.made_by(aten.cat)
    is_tuple = joined and indices.axis(joined.dim) == indices.rank - 1
    parts = joined.tensors if joined and is_tuple else (indices,)
    if not isinstance(parts, tuple) or any(part.static_shape[-1] != 1 for part in parts):
        return None
    found = [line for part in parts if (line := _repeated_run(part))]
    if len(found) < len(parts) or [at for _, along in found for at in along] != _long_axes(
        parts[0]
    ):
        return None
    return [run for run, _ in found]


def with_block(x: Tensor, runs: Sequence[Run], updates: Tensor, axis: int = 0) -> Tensor:
    """`x` with that block replaced. The axes before `axis` are cut to it already."""
    if axis == len(runs):
        return updates.view(*x.shape)
    (start, step, length), size = runs[axis], x.shape[axis]
    start = select(start < 0, start + size, start)
    end = start + length * step
    fits = (start >= 0) & (end - step < size)
    require(fits | any_of(run.length == 0 for run in runs), "an index is out of range")
    part = x.slice(axis, start, end, step)
    patch = with_block(part, runs, updates, axis + 1)
    return patch if part is x else op(aten.slice_scatter, x, patch, axis, start, end, step)
