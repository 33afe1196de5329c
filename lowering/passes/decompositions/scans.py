"""The pieces of the ops that run along an axis. Each takes a few steps on whole tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I64
from onnx_lower.dialects.sizes import Size, maximum, product
from onnx_lower.dialects.torch.operands import Running, Unary
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.calls import outlined
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.control import repeat
from onnx_lower.lowering.ir.functions import arange, positions, stack, where, zeros
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

MAX_DOUBLINGS = 40  # no axis is longer than this many bits can count
_BLOCK, _LEVELS = 32, 3  # with these, a scan takes linear time up to 2**30 elements


class Combination(NamedTuple):
    pair: Callable[[Tensor, Tensor], Tensor]
    axis: Callable[[Tensor, int], Tensor]
    identity: Callable[[dtypes.DType], float]


COMBINATIONS = {
    "sum": Combination(Tensor.__add__, Tensor.sum, lambda _: 0),
    "prod": Combination(
        Tensor.__mul__, lambda x, at: op(aten.prod, x, at, False, x.dtype), lambda _: 1
    ),
    "amax": Combination(Tensor.maximum, Tensor.max, lambda dtype: dtypes.extremes(dtype)[0]),
    "amin": Combination(Tensor.minimum, Tensor.min, lambda dtype: dtypes.extremes(dtype)[1]),
}


def doublings(size: Size) -> Size:
    """How often 1 must be doubled to reach `size`."""
    if isinstance(size, int):
        return max(size - 1, 0).bit_length()
    powers = constant([1 << bit for bit in range(MAX_DOUBLINGS)], I64)
    return maximum((powers < size).to(I64).sum(0).item(), 0)


def power_of_two(exponent: Size) -> Tensor:
    return constant(2**exponent, I64) if isinstance(exponent, int) else constant(1, I64) << exponent


def _earlier(x: Tensor, axis: int, round_: Size) -> Tensor:
    """Each element's value `2**round_` places before it. The first ones get any value."""
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(round_, int):
        later_axes: list[tuple[Size, Size]] = [(0, 0)] * (x.rank - axis - 1)
        return x.slice(axis, 0, size - 2**round_).pad([(2**round_, 0), *later_axes])
    return x.take((arange(size) - power_of_two(round_)).relu(), axis)


def running(
    x: Tensor,
    axis: int,
    combine: Callable[[Tensor, Tensor], Tensor],
    segments: Tensor | None = None,
) -> Tensor:
    """Each round takes in what lies twice as far back. It starts afresh where `segments` change."""

    def step(round_: Size, state: Sequence[Tensor]) -> list[Tensor]:
        (y,) = state
        reaches = positions(y, axis) >= power_of_two(round_)
        if segments is not None:
            reaches &= _earlier(segments, axis, round_).eq(segments)
        return [where(reaches, combine(_earlier(y, axis, round_), y), y)]

    return repeat(doublings(x.shape[axis]), [x], step, MAX_DOUBLINGS)[0]


def _running_in_blocks(x: Tensor, how: Combination, levels: int = _LEVELS) -> Tensor:
    """Along a last axis of unknown size, with no loop: within blocks, and then over the blocks."""
    *others, size = x.shape
    identity, count = how.identity(x.dtype), (size + _BLOCK - 1) // _BLOCK
    if not levels:
        counts = arange(size) <= arange(size).unsqueeze(1)
        return how.axis(where(counts, x.unsqueeze(-2), identity), x.rank)
    blocks = x.pad([(0, count * _BLOCK - size)], identity).view(*others, count, _BLOCK)
    within = _running_in_blocks(blocks, how, 0)
    totals = _running_in_blocks(within.at(-1, -1), how, levels - 1)
    before = totals.pad([(1, 0)], identity).slice(-1, 0, count).view(*others, count, 1)
    return how.pair(before, within).flatten(-2).narrow(-1, 0, size)


def _running_sum(x: Tensor) -> Tensor:
    return _running_in_blocks(x, COMBINATIONS["sum"])


def _running_product(x: Tensor) -> Tensor:
    return _running_in_blocks(x, COMBINATIONS["prod"])


def _running_total(total: Running[Tensor], name: str) -> Tensor:
    x, axis = total.input.widen(), total.input.axis(total.dim)
    if isinstance(x.shape[axis], int):
        return running(x, axis, COMBINATIONS[name].pair).to(total.dtype)
    x = x.move_axis(axis, -1)
    y = outlined(_running_sum if name == "sum" else _running_product, x, shape=x.shape)
    return y.move_axis(-1, axis).to(total.dtype)


DECOMPOSITIONS.on(aten.cumsum)(lambda total, _: _running_total(total, "sum"))
DECOMPOSITIONS.on(aten.cumprod)(lambda total, _: _running_total(total, "prod"))


def _binary_search(ascending: Tensor, values: Tensor) -> Tensor:
    size, padded = ascending.shape[-1], ascending.pad([(1, 0)])
    count = zeros((*ascending.shape[:-1], values.shape[-1]), I64)
    for bit in reversed(range(size.bit_length() if isinstance(size, int) else MAX_DOUBLINGS)):
        more = (count + 2**bit).minimum(size)
        count = where(padded.gather(more, -1) <= values, more, count)
    return count


def count_up_to(ascending: Tensor, values: Tensor) -> Tensor:
    """For each value, how many elements along the last axis do not exceed it."""
    shape = (*ascending.shape[:-1], values.shape[-1])
    return outlined(_binary_search, ascending, values, shape=shape)


def coordinates(places: Tensor, shape: Sequence[Size]) -> Tensor:
    """A row for each place in a flattened tensor of that shape."""
    if not shape:
        return zeros([places.shape[0], 0], I64)
    columns = []
    for axis in range(len(shape)):
        within = places.fmod(maximum(product(shape[axis:]), 1)) if axis else places
        columns.append(within.quotient(maximum(product(shape[axis + 1 :]), 1)))
    return stack(columns, 1)


@DECOMPOSITIONS.on(aten.nonzero)
def _nonzero(nonzero: Unary[Tensor], _: Tensor) -> Tensor | None:
    x = nonzero.input
    if x.dtype == dtypes.STRING:
        return None
    flags = x.flatten().to(BOOL).to(I64)
    count = maximum(flags.sum(0).item(), 0)
    return coordinates(count_up_to(flags.cumsum(0), arange(count)), x.shape)
