"""When Winograd's method is as good as the direct one.

Its transforms spread the rounding error of a tile's largest input over all the tile's outputs, and
they divide, so that nothing comes out exact. The weights are looked at once, and the data as it
comes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from onnx_lower.dialects.dtypes import F32, Array
from onnx_lower.native.llvm.assembly import Value, Variable, sums_of
from onnx_lower.native.llvm.kernel import KernelCode
from onnx_lower.native.schedule.exactness import Scrutiny

_MAX_SPREAD = 32  # of a tile: how much larger its largest inputs may be than its quietest pixel
_MAX_UNEVENNESS = 128  # of the filters, in how much they draw on each channel
_MAX_WEIGHT = 1e12  # with inputs whose squares are finite, no transform can overflow
_LEAST_SQUARE = 1e-30
# Weights with this few significant bits are there to count or to select.
_COARSE_BITS, _FLOAT_BITS = 12, 24
_LINE = 8  # pixels at most


def _has_filter_of(bits: int, w: Array) -> bool:
    """Whether some filter is whole numbers of that width, times a power of two."""
    filters = w.reshape(len(w), -1)
    peaks = np.abs(filters).max(1, keepdims=True)
    shifts = bits - np.frexp(peaks)[1]
    suspects = peaks[:, 0] > 0
    for part in filters[:, :16], filters:  # the first few weights clear most trained filters
        scaled = np.ldexp(part[suspects], shifts[suspects])
        suspects[suspects] = (scaled == np.rint(scaled)).all(1)
    return bool(suspects.any())


def channel_bounds(w: Array, scrutiny: Scrutiny) -> Array | None:
    """For `Guard`: the most and the least weight that any filter gives each channel's square.

    None if these weights, or whatever looks at the result, need the direct method.
    """
    if scrutiny == Scrutiny.COMPARED or not np.abs(w).max() < _MAX_WEIGHT:
        return None
    if _has_filter_of(_FLOAT_BITS if scrutiny else _COARSE_BITS, w):
        return None
    kernels = w.reshape(*w.shape[:2], -1)
    energies = np.einsum("fct,fct->fc", kernels, kernels, dtype=float)
    totals = energies.sum(1)
    if not totals.any():
        return None
    shares = energies[totals > 0] / totals[totals > 0, None]
    most, least = shares.max(0), shares.min(0)
    if most.sum() > _MAX_UNEVENNESS**2 * least.sum():
        return None
    return np.stack([most / most.sum(), least / least.sum() * _MAX_SPREAD**2]).astype(F32)


class Guard:
    """Whether each pixel of a tile is large enough to bear the error from all the others."""

    def __init__(self, f: KernelCode) -> None:
        self.f = f
        self.error = Variable(f.constant(_LEAST_SQUARE, "float", f.lanes))
        self.allowed = Variable(f.constant(math.inf, "float", _LINE))
        self.poison = Variable(f.constant(0, "float", _LINE))

    def add_line(self, pixels: Sequence[Value], ahead: Value) -> None:
        """Each pixel points to its channels, or to the padding. The next tile lies `ahead`."""
        f, channels, zero = self.f, self.f["channels"], self.f.constant(0, "float", self.f.lanes)
        error, sums = Variable(zero), [Variable(zero) for _ in pixels]
        with f.loop(0, channels, f.lanes) as channel:
            bounds = f.pointer("bounds").at(channel)
            most, least = (start.load("float", f.lanes) for start in (bounds, bounds.at(channels)))
            values = [pixel.at(channel).load("float", f.lanes) for pixel in pixels]
            for pixel in pixels[2:]:
                pixel.at(channel + ahead).prefetch()
            squares = [value * value for value in values]
            error.set(reduce(Value.max, squares).times_plus(most, error.get()))
            for total, square in zip(sums, squares):
                total.set(square.times_plus(least, total.get()))
        self.error.set(self.error.get().max(error.get()))
        ample = zero.like(1e30)
        inside = [pixel.ne(f.pointer("outside")) for pixel in pixels]
        vectors = [real.select(total.get(), ample) for real, total in zip(inside, sums)]
        totals = sums_of([*vectors, *[ample] * (_LINE - len(pixels))])
        self.allowed.set(self.allowed.get().min(totals))
        self.poison.set(totals.times_plus(0, self.poison.get()))  # NaN unless all are finite

    def passes(self) -> Value:
        error = self.error.get().fold(operator.add)
        return ~(~(self.allowed.get() + self.poison.get() > error)).any()
