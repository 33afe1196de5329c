"""Operators that read, write and find elements by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.sizes import maximum, product, select
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering import (
    Size,
    Tensor,
    Unsupported,
    arange,
    aten,
    full,
    lowers,
    op,
    positions,
    require,
    require_all,
    where,
    wrapped,
    zeros,
)
from onnx_lower.lowering.ir.context import results_of
from onnx_lower.lowering.onnx_to_torch.operators._blocks import block_of, with_block

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
_TORCH_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


@lowers("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    size = x.shape[x.axis(axis)]
    if indices.static_shape in ((), (1,)) and (
        indices.value is not None or indices.elements is not None
    ):
        index = indices.item()
        require((index >= -size) & (index < size), f"an index is out of range on axis {axis}")
        chosen = x.narrow(axis, select(index < 0, index + size, index), 1)
        return chosen.unflatten(axis, *indices.shape)
    return x.take(wrapped(indices, size), axis)


def _element_indices(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    require(indices.rank == x.rank, "the indices must have the rank of the data")
    for have, needed in zip(replaced(x.shape, axis), replaced(indices.shape, axis)):
        require(needed <= have, "the indices are larger than the data on another axis")
    return wrapped(indices, x.shape[axis])


@lowers("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.gather(_element_indices(x, indices, axis), axis)


def _coordinates(indices: Tensor, sizes: Sequence[Size]) -> list[Tensor]:
    require(indices.rank > 0, "the indices cannot be a scalar")
    # With one axis to index, a run-time length can only be 1.
    count = 1 if len(sizes) == 1 and not isinstance(indices.shape[-1], int) else indices.shape[-1]
    if not isinstance(count, int):
        raise Unsupported("the length of an index tuple decides the rank, so it must be known")
    require((indices.shape[-1] == count) & (count <= len(sizes)), "the index tuples are too long")
    return [wrapped(indices.at(-1, axis), sizes[axis]) for axis in range(count)]


@lowers("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(0 <= batch_dims < min(x.rank, indices.rank), "batch_dims is out of range")
    coordinates = _coordinates(indices, x.shape[batch_dims:])
    require(len(coordinates) > 0, "the index tuples are empty")
    first = coordinates[0]
    for axis in range(batch_dims):
        require(x.shape[axis] == first.shape[axis], "the batch sizes differ")
    batches = [positions(first, axis).expand(*first.shape) for axis in range(batch_dims)]
    return op(aten.index, x, (*batches, *coordinates))


def scatter(x: Tensor, axis: int, indices: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return op(aten.scatter, x, axis, indices, updates)
    if reduction != "mean":
        return op(aten.scatter_reduce, x, axis, indices, updates, _TORCH_REDUCTIONS[reduction])
    wide = dtypes.working(x.dtype) if dtypes.is_float(x.dtype) else I64
    total = scatter(x.to(wide), axis, indices, updates.to(wide), "add")
    count = scatter(full(x.shape, 1, wide), axis, indices, full(updates.shape, 1, wide), "add")
    mean = total / count if dtypes.is_float(wide) else (total - total % count).quotient(count)
    return mean.to(x.dtype)


def _check_updates(updates: Tensor, shape: Sequence[Size]) -> None:
    require(updates.rank == len(shape), f"the updates must have rank {len(shape)}")
    for size, expected in zip(updates.shape, shape):
        require(size == expected, "the updates do not have the shape that the indices ask for")


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: Reduction = "none"
) -> Tensor:
    _check_updates(updates, indices.shape)
    return scatter(x, x.axis(axis), _element_indices(x, indices, axis), updates, reduction)


@lowers("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    coordinates = tuple(index.flatten() for index in _coordinates(indices, x.shape))
    indexed, trailing = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    _check_updates(updates, indices.shape[:-1] + trailing)
    count = product(indices.shape[:-1])
    if reduction == "none" and coordinates:
        if runs := block_of(indices):
            return with_block(x, runs, updates)
        return op(aten.index_put, x, coordinates, updates.view(count, *trailing))
    rows = zeros([count], I64)
    if coordinates:
        rows = op(aten.index, arange(product(indexed)).view(*indexed), coordinates)
    width = product(trailing)
    rows, updates = rows.unsqueeze(1).expand(count, width), updates.view(count, width)
    return scatter(x.view(product(indexed), width), 0, rows, updates, reduction).view(*x.shape)


@lowers("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Tensor:
    require(cache.axis(axis) > 0, "axis cannot be the batch axis")
    _check_updates(update, replaced(cache.shape, axis, update.shape[axis]))
    targets = positions(update, axis)
    if starts is not None:
        targets = targets + starts.along(0, update.rank)
    if mode == "circular":
        targets = targets % maximum(cache.shape[axis], 1)
    return scatter(cache, cache.axis(axis), targets.expand(*update.shape), update, "none")


@lowers("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Tensor:
    require(x.rank >= 2 and batch_axis != time_axis, "it needs a batch axis and a time axis")
    require(lengths.numel == x.shape[batch_axis], "it needs one length for each batch entry")
    require_all((lengths >= 0) & (lengths <= x.shape[time_axis]), "a length is out of range")
    time, lengths = positions(x, time_axis), lengths.along(batch_axis, x.rank)
    return x.gather(where(time < lengths, lengths - 1 - time, time).expand(*x.shape), time_axis)


def true_positions(flags: Tensor) -> Tensor:
    return op(aten.nonzero, flags.flatten()).flatten()


@lowers("NonZero")
def non_zero(x: Tensor) -> Tensor:
    found = op(aten.nonzero, x if x.rank else x.view(1)).transpose()
    return found if x.rank else found.slice(0, 0, 0)


@lowers("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None) -> Tensor:
    condition.sizes(rank=1)
    return (x.flatten() if axis is None else x).take(true_positions(condition), axis or 0)


def top_k(x: Tensor, count: Size, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    values, indices = results_of(aten.topk, x, count, x.axis(axis), largest)
    return values, indices


@lowers("TopK")
def top_k_node(
    x: Tensor, k: Size, *, axis: int, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    require((k >= 0) & (k <= x.shape[x.axis(axis)]), "k must be between 0 and the size of the axis")
    return top_k(x, k, axis, largest)


@lowers("Unique")
def unique(x: Tensor, *, axis: int | None, sorted: bool) -> list[Tensor]:
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    values, inverse, counts = results_of(aten.unique, x, axis)
    count, size = counts.shape[0], x.shape[axis]
    require(values.shape[axis] == count, "the numbers of values and counts differ")
    firsts = scatter(full([count], size, I64), 0, inverse, arange(size), "min")
    if sorted:
        return [values, firsts, inverse, counts]
    firsts, order = top_k(firsts, count, 0, largest=False)
    ranks = scatter(order, 0, order, arange(count), "none")
    return [values.take(order, axis), firsts, ranks.take(inverse), counts.take(order)]
