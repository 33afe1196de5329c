"""Ops that read, write or find elements by index. Indices are int64 and never negative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import I64, STRING, Array, widened
from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import (
    Arrays,
    Int,
    TensorInfo,
    broadcast_shapes,
    check,
    common_dtype,
    replaced,
    torch_op,
)

_COMBINERS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def in_range(indices: Array, size: int) -> Array:
    if indices.size and indices.view(np.uint64).max() >= size:
        index = int(indices[(indices < 0) | (indices >= size)][0])
        # The lowering has added the size to negative indices.
        raise Invalid(f"index {index - size * (index < 0)} is out of range for size {size}")
    return indices


def _check_indices(indices: TensorInfo, rank: int) -> None:
    check(indices.dtype == I64 and indices.rank == rank, f"indices must be int64 of rank {rank}")


def _selected_type(x: TensorInfo, axis: int, indices: TensorInfo) -> TensorInfo:
    _check_indices(indices, 1)
    return TensorInfo(replaced(x.shape, axis, indices.shape[0]), x.dtype)


@torch_op("aten.index_select", operands.Gather, _selected_type, moves_only=True)
def index_select(x: Array, axis: int, indices: Array) -> Array:
    in_range(indices, x.shape[axis])
    if not indices.size:
        return np.empty(replaced(x.shape, axis, 0), x.dtype)
    return x.take(indices, axis, mode="wrap")


def _gathered_type(x: TensorInfo, axis: int, indices: TensorInfo) -> TensorInfo:
    _check_indices(indices, x.rank)
    for have, needed in zip(replaced(x.shape, axis), replaced(indices.shape, axis)):
        check(needed <= have, "the indices are larger than the data")
    return TensorInfo(indices.shape, x.dtype)


def _offsets(shape: Sequence[int], axis: int, indices: Array) -> Array:
    """Flat positions: `indices` on `axis`, and each element's own position on the other axes."""
    axis %= len(shape)
    others: Any = 0
    grids: Sequence[Array] = np.indices(indices.shape, sparse=True)
    for position, grid in enumerate(grids):
        if position != axis:
            check(grid.size <= shape[position], "the indices are larger than the data")
            others = others + grid * math.prod(shape[position + 1 :])
    return np.asarray(in_range(indices, shape[axis]) * math.prod(shape[axis + 1 :]) + others)


@torch_op("aten.gather", operands.Gather, _gathered_type, fixed=(False,), moves_only=True)
def gather(x: Array, axis: int, indices: Array) -> Array:
    rank = x.ndim  # trailing axes along which the indices only repeat move as whole rows
    while (
        rank - 1 > axis % x.ndim
        and not indices.strides[rank - 1]
        and indices.shape[rank - 1] == x.shape[rank - 1] > 0
    ):
        rank -= 1
    first_of_rows: Any = (..., *[0] * (x.ndim - rank))
    offsets = _offsets(x.shape[:rank], axis % x.ndim, indices[first_of_rows])
    return np.asarray(x.reshape(math.prod(x.shape[:rank]), *x.shape[rank:]).take(offsets, 0))


def _scattered_type(
    x: TensorInfo, axis: int, indices: TensorInfo, updates: TensorInfo, reduce: str = "sum"
) -> TensorInfo:
    _gathered_type(x, axis, indices)
    check(updates.rank == x.rank, "the updates must have the rank of the data")
    check(reduce in _COMBINERS, f"unknown reduction {reduce}")
    return TensorInfo(x.shape, common_dtype(x, updates))


@torch_op("aten.scatter.src", operands.Scatter, _scattered_type)
def scatter(x: Array, axis: int, indices: Array, updates: Array) -> Array:
    result = x.copy()
    result.reshape(-1)[_offsets(x.shape, axis, indices)] = updates
    return result


@torch_op("aten.scatter_reduce.two", operands.ScatterReduce, _scattered_type, fixed=(True,))
def scatter_reduce(x: Array, axis: int, indices: Array, updates: Array, reduce: str) -> Array:
    result = x.copy()
    offsets = _offsets(x.shape, axis, indices).reshape(-1)
    _COMBINERS[reduce].at(result.reshape(-1), offsets, updates.reshape(-1))
    return result


def _indexed_type(x: TensorInfo, indices: Sequence[TensorInfo]) -> TensorInfo:
    check(isinstance(indices, tuple) and 0 < len(indices) <= x.rank, "too many or too few indices")
    check(all(index.dtype == I64 for index in indices), "indices must be int64")
    places = broadcast_shapes(*[index.shape for index in indices])
    return TensorInfo(places + x.shape[len(indices) :], x.dtype)


@torch_op("aten.index.Tensor_hacked_twin", operands.Index, _indexed_type)
def index(x: Array, indices: Arrays) -> Any:
    return x[tuple(map(in_range, indices, x.shape))]


def _put_type(x: TensorInfo, indices: Sequence[TensorInfo], updates: TensorInfo) -> TensorInfo:
    broadcast_shapes(_indexed_type(x, indices).shape, updates.shape)
    return TensorInfo(x.shape, common_dtype(x, updates))


@torch_op("aten.index_put.hacked_twin", operands.IndexPut, _put_type, fixed=(False,))
def index_put(x: Array, indices: Arrays, updates: Array) -> Array:
    result = x.copy()
    result[tuple(map(in_range, indices, x.shape))] = updates
    return result


@torch_op("aten.nonzero", operands.Unary, lambda x: TensorInfo((None, x.rank), I64))
def nonzero(x: Array) -> Array:
    flags = x != "" if x.dtype == STRING else widened(x) != 0
    return np.argwhere(flags)


def _sort_keys(x: Array, descending: bool) -> Array:
    """Integers whose ascending order is the order wanted. NaN is the largest value."""
    x = widened(x)
    if x.dtype.kind == "f":
        bits = np.where(x != x, np.nan, x + 0).view(f"i{x.itemsize}")
        x = bits ^ ((bits >> (8 * x.itemsize - 1)) & np.iinfo(bits.dtype).max)
    return ~x if descending else x


def _stable_order(x: Array, axis: int, descending: bool, count: int) -> tuple[Array, Array]:
    keys = np.moveaxis(_sort_keys(x, descending), axis, -1)
    size = keys.shape[-1]
    if keys.itemsize > 4 or size >= 2**31:
        order = np.argsort(keys, kind="stable")[..., :count]
    else:
        # With its position packed in, each key is unique, so NumPy's SIMD sorts may be used.
        packed = keys.astype(I64, order="C")
        packed <<= 31
        packed |= np.arange(size)
        if 0 < count < size:
            packed.partition(count - 1)
        order = np.sort(packed[..., :count]) & (2**31 - 1)
    order = np.moveaxis(order, -1, axis)
    return np.take_along_axis(x, order, axis), order


def _top_type(x: TensorInfo, count: Size, axis: int, largest: bool) -> tuple[TensorInfo, ...]:
    shape = replaced(x.shape, axis, count)
    return TensorInfo(shape, common_dtype(x, kinds="biuf")), TensorInfo(shape, I64)


@torch_op("aten.topk", operands.TopK, _top_type, fixed=(True,))
def top_k(x: Array, count: Int, axis: int, largest: bool) -> tuple[Array, Array]:
    """Of equal elements, the earlier comes first."""
    check(0 <= count <= x.shape[axis], f"cannot take {count} of {x.shape[axis]} elements")
    return _stable_order(x, axis, largest, count)


def _unique_type(x: TensorInfo, axis: int) -> tuple[TensorInfo, ...]:
    values = TensorInfo(replaced(x.shape, axis, None), x.dtype)
    return values, TensorInfo((x.shape[axis],), I64), TensorInfo((None,), I64)


@torch_op("aten.unique_dim", operands.OnAxis, _unique_type, fixed=(True, True, True))
def unique(x: Array, axis: int) -> tuple[Array, Array, Array]:
    rows = np.moveaxis(widened(x), axis, 0).reshape(
        x.shape[axis], math.prod(replaced(x.shape, axis))
    )
    if x.dtype == STRING:
        rows = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
    keys = rows[:, 0] if rows.shape[1] == 1 else rows
    _, first, inverse, counts = np.unique(keys, True, True, True, axis=0 if keys is rows else None)
    return x.take(first, axis), inverse.reshape(-1).astype(I64), counts.astype(I64)
