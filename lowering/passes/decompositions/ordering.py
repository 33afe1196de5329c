"""The pieces of the ops that rank elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I32, I64, Array
from onnx_lower.dialects.sizes import Size, maximum, product, same
from onnx_lower.dialects.torch.operands import OnAxis, Position, TopK
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.calls import outlined
from onnx_lower.lowering.ir.context import op, require, results_of
from onnx_lower.lowering.ir.control import repeat
from onnx_lower.lowering.ir.functions import arange, positions, where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.scans import MAX_DOUBLINGS, count_up_to, doublings
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

_MAX_COUNTED = 64  # elements that are ranked by comparing all pairs

# Takes two tensors of positions, and gives keys that tell which of each pair goes first.
Keys: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def ordering_keys(x: Tensor, nan_is_largest: bool = True) -> Tensor:
    """Signed integers in the order of `x`, for whatever can rank only those correctly."""
    if dtypes.kind(x.dtype) == "i":
        return x
    if not dtypes.is_float(x.dtype):
        return x.to(I64) ^ -(2**63) if x.dtype == dtypes.U64 else x.to(I64)
    x = x.widen()
    whole = I64 if x.dtype == dtypes.F64 else I32
    lowest, largest = dtypes.finite_range(whole)
    magnitude = op(aten.view_dtype, x, whole) & largest
    keys = where(x < 0, -magnitude, magnitude)
    return where(x.ne(x), largest if nan_is_largest else lowest, keys)


def _first_position(position: Position[Tensor], extreme: Callable[..., Tensor]) -> Tensor:
    """A NaN is the extreme, and equals nothing."""
    x, axis = position.input, position.input.axis(position.dim)
    require(x.shape[axis] > 0, "the axis is empty")
    hits = x.eq(extreme(x, axis, keep=True))
    hits = hits | x.ne(x) if dtypes.is_float(x.dtype) else hits
    return where(hits, positions(x, axis), x.shape[axis]).min(axis, position.keepdim)


DECOMPOSITIONS.on(aten.argmax)(lambda position, _: _first_position(position, Tensor.max))
DECOMPOSITIONS.on(aten.argmin)(lambda position, _: _first_position(position, Tensor.min))


@cache
def _partner_masks(stages: int) -> Array:
    """A bitonic network in which every exchange puts the lesser first, so any length will do."""
    return np.array(
        [
            mask
            for stage in range(1, stages + 1)
            for mask in (2**stage - 1, *(2**bit for bit in reversed(range(stage - 1))))
        ],
        I64,
    )


def _goes_first(a: Tensor, b: Tensor, key_a: Tensor, key_b: Tensor) -> Tensor:
    """A NaN is larger than any number."""
    is_less, is_equal = key_a < key_b, key_a.eq(key_b)
    if dtypes.is_float(key_a.dtype):
        is_less |= key_a.eq(key_a) & key_b.ne(key_b)
        is_equal |= key_a.ne(key_a) & key_b.ne(key_b)
    return is_less | (is_equal & (a < b))


def _sorted_positions(shape: Sequence[Size], keys_of: Keys) -> Tensor:
    size, stages = shape[-1], doublings(shape[-1])
    masks = constant(_partner_masks(stages if isinstance(stages, int) else MAX_DOUBLINGS), I64)

    def exchange(round_: Size, state: Sequence[Tensor]) -> list[Tensor]:
        (own,) = state
        here = arange(size)
        there = here ^ masks.take(constant(round_, I64))
        other = own.take(where(there < size, there, here), -1)
        return [where(_goes_first(other, own, *keys_of(other, own)) ^ (there < here), other, own)]

    return repeat(stages * (stages + 1) // 2, [arange(size).expand(*shape)], exchange, 1)[0]


def _sorting_network(keys: Tensor) -> Tensor:
    return _sorted_positions(keys.shape, lambda a, b: (keys.gather(a, -1), keys.gather(b, -1)))


def stable_order(keys: Tensor) -> Tensor:
    """The positions that sort along the last axis."""
    size = keys.shape[-1]
    if not isinstance(size, int) or size > _MAX_COUNTED:
        return outlined(_sorting_network, keys, shape=keys.shape)
    across, down = arange(size), arange(size).unsqueeze(1)
    ranks = _goes_first(across, down, keys.unsqueeze(-2), keys.unsqueeze(-1)).to(I64).sum(-1)
    return where(ranks.unsqueeze(-2).eq(down), across, 0).sum(-1)


@DECOMPOSITIONS.on(aten.topk)
def _top_k(top: TopK[Tensor], _: Tensor) -> list[Tensor]:
    x, count, axis = top.input, top.k, top.input.axis(top.dim)
    require((count >= 0) & (count <= x.shape[axis]), "k must be between 0 and the size of the axis")
    keys, size = x.widen().move_axis(axis, -1), x.shape[axis]
    if same(count, 1) and (top.largest or not dtypes.is_float(x.dtype)):
        order = op(aten.argmax if top.largest else aten.argmin, keys, -1, True)
    elif top.largest:  # of equal elements, the earlier one still goes first
        order = size - 1 - stable_order(keys.flip(-1)).flip(-1)
    else:
        order = stable_order(keys)
    indices = order.narrow(-1, 0, count).move_axis(-1, axis)
    return [x.gather(indices, axis), indices]


def _deciding_keys(rows: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Of each two rows, the first elements in which they differ."""
    first, second = rows.take(a), rows.take(b)
    if not same(rows.shape[1], 1):
        column = where(first.ne(second), positions(first, 1), rows.shape[1] - 1).min(1, keep=True)
        first, second = first.gather(column, 1), second.gather(column, 1)
    return first.flatten(), second.flatten()


def _ascending(keys: Tensor) -> Tensor:
    """As an op of its own, for the targets that can sort."""
    order: Tensor = results_of(aten.topk, keys, keys.shape[0], 0, False)[1]
    return order


@DECOMPOSITIONS.on(aten.unique)
def _unique(unique: OnAxis[Tensor], _: Tensor) -> list[Tensor] | None:
    x, axis = unique.input, unique.input.axis(unique.dim)
    if x.dtype == dtypes.STRING:
        return None
    size, width = x.shape[axis], product(replaced(x.shape, axis))
    rows = ordering_keys(x).move_axis(axis, 0).view(size, width).pad([(0, maximum(1 - width, 0))])
    if same(width, 1):
        order = _ascending(rows.flatten())
    else:
        order = _sorted_positions([size], lambda a, b: _deciding_keys(rows, a, b))
    own, before = _deciding_keys(rows, order, order.take((arange(size) - 1).relu()))
    starts = (own.ne(before) | arange(size).eq(0)).to(I64)
    groups, count = starts.cumsum(0) - 1, maximum(starts.sum(0).item(), 0)
    firsts, ends = (count_up_to(groups, arange(count) + shift) for shift in (-1, 0))
    return [x.take(order.take(firsts), axis), groups.take(_ascending(order)), ends - firsts]
