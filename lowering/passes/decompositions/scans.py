"""The pieces of the ops that run along an axis. Each takes a logarithmic number of whole steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I64
from onnx_lower.dialects.sizes import Size, maximum, product
from onnx_lower.dialects.torch.operands import Running, Unary
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.control import repeat
from onnx_lower.lowering.ir.functions import arange, positions, stack, where, zeros
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

MAX_DOUBLINGS = 40  # no axis is longer than this many bits can count


def doublings(size: Size) -> Size:
    """How often 1 must be doubled to reach `size`."""
    if isinstance(size, int):
        return max(size - 1, 0).bit_length()
    powers = constant([1 << bit for bit in range(MAX_DOUBLINGS)], I64)
    return maximum((powers < size).to(I64).sum(0).item(), 0)


def power_of_two(exponent: Size) -> Tensor:
    return constant(1, I64) << exponent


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


def _running_total(total: Running[Tensor], combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    return running(total.input.widen(), total.input.axis(total.dim), combine).to(total.dtype)


DECOMPOSITIONS.on(aten.cumsum)(lambda total, _: _running_total(total, Tensor.__add__))
DECOMPOSITIONS.on(aten.cumprod)(lambda total, _: _running_total(total, Tensor.__mul__))


def count_up_to(ascending: Tensor, values: Tensor) -> Tensor:
    """For each value, how many elements along the last axis do not exceed it: a binary search."""
    size = ascending.shape[-1]
    rounds = doublings(size + 1)

    def step(round_: Size, state: Sequence[Tensor]) -> list[Tensor]:
        (count,) = state
        more = (count + power_of_two(rounds - 1 - round_)).minimum(size)
        return [where(ascending.gather(more - 1, -1) <= values, more, count)]

    return repeat(rounds, [zeros((*ascending.shape[:-1], values.shape[-1]), I64)], step, 12)[0]


@DECOMPOSITIONS.on(aten.nonzero)
def _nonzero(nonzero: Unary[Tensor], _: Tensor) -> Tensor | None:
    x = nonzero.input
    if x.dtype == dtypes.STRING:
        return None
    flags = x.flatten().to(BOOL).to(I64)
    count = maximum(flags.sum(0).item(), 0)
    places = count_up_to(flags.cumsum(0), arange(count))
    if not x.rank:
        return zeros([count, 0], I64)
    coordinates = []
    for axis in range(x.rank):
        within = places.fmod(maximum(product(x.shape[axis:]), 1)) if axis else places
        coordinates.append(within.quotient(maximum(product(x.shape[axis + 1 :]), 1)))
    return stack(coordinates, 1)
