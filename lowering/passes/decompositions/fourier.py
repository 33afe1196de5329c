"""The pieces of Fourier transforms, on signals of the shape [..., length, 2]."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.sizes import Size, maximum, product
from onnx_lower.dialects.torch.operands import Fft, Unary
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.control import if_else, repeat
from onnx_lower.lowering.ir.functions import arange, stack, where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.scans import doublings, power_of_two
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

_MAX_RADIX = 32
MAX_MATRIX = 128  # the longest transform that is one matrix product


def conjugate(x: Tensor) -> Tensor:
    return x * constant([1, -1], x.dtype)


def _times(x: Tensor, factors: Tensor) -> Tensor:
    real, imaginary = factors.narrow(-1, 0, 1), factors.narrow(-1, 1, 1)
    return x * real - conjugate(x.flip(-1)) * imaginary


def _angles(rows: int, columns: int, length: int) -> Array:
    return np.outer(range(rows), range(columns)) % length * (2 * np.pi / length)


def by_matrix(x: Tensor) -> Tensor:
    length = x.static_shape[-2]
    assert length is not None
    angles = _angles(length, length, length)
    blocks = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    basis = constant(blocks.transpose(2, 0, 3, 1).reshape(2 * length, 2 * length), x.dtype)
    return (x.flatten(-2) @ basis).view(*x.shape)


def _roots(numerators: Tensor, denominator: Tensor | Size, dtype: DType) -> Tensor:
    """`exp(-2 pi i * numerators / denominator)`."""
    turns = numerators.fmod(denominator).to(dtype)
    turns /= denominator.to(dtype) if isinstance(denominator, Tensor) else denominator
    turns = where(turns > 0.5, 1 - turns, -turns)
    # Each angle is taken from the nearest zero of its function, which so comes out exact.
    mirrored = where(turns > 0.25, 0.5 - turns, where(turns < -0.25, -0.5 - turns, turns))
    return (stack([0.25 - turns.abs(), mirrored], -1) * (2 * math.pi)).sin()


def _directly(x: Tensor) -> Tensor:
    places = arange(x.shape[-2])
    roots = _roots(places.unsqueeze(1) * places, maximum(x.shape[-2], 1), x.dtype)
    return _times(x.unsqueeze(-3), roots).sum(-2)


def _by_factors(x: Tensor, rows: int, columns: int) -> Tensor:
    """Cooley and Tukey's step."""
    angles = _angles(columns, rows, rows * columns)
    twiddles = constant(np.stack([np.cos(angles), -np.sin(angles)], -1), x.dtype)
    y = _times(_transform(x.unflatten(-2, rows, columns).transpose(-3, -2)), twiddles)
    return _transform(y.transpose(-3, -2)).transpose(-3, -2).view(*x.shape)


def _by_halves(x: Tensor) -> Tensor:
    """Stockham's form, for any power of two that is known only at run time."""
    length = x.shape[-2]

    def step(round_: Size, state: Sequence[Tensor]) -> list[Tensor]:
        (y,), span, places = state, power_of_two(round_), arange(length)
        even = ((places >> round_ + 1) << round_) + (places & (span - 1))
        odd = _times(y.take(even + length // 2, -2), _roots(places, span * 2, x.dtype))
        return [y.take(even, -2) + odd]

    return repeat(doublings(length), [x], step, 0)[0]


def _by_convolution(x: Tensor) -> Tensor:
    """Bluestein's form, for any length."""
    length = x.shape[-2]
    longer = maximum(power_of_two(doublings(2 * length)).item(), 2 * length)
    transform = _transform if isinstance(longer, int) else _by_halves
    places = arange(longer)
    distances = places.minimum(longer - places)
    chirp = _roots(distances * distances, maximum(2 * length, 1), x.dtype)
    head = chirp.narrow(0, 0, length)
    signal = _times(x, head).pad([(0, longer - length), (0, 0)])
    spectrum = _times(transform(signal.view(*x.shape[:-2], longer, 2)), transform(conjugate(chirp)))
    return _times(conjugate(transform(conjugate(spectrum))).narrow(-2, 0, length), head) / longer


def _transform(x: Tensor) -> Tensor:
    length = x.shape[-2]
    if not isinstance(length, int):
        y: Tensor = if_else(
            length <= _MAX_RADIX, lambda: [_directly(x)], lambda: [_by_convolution(x)]
        )[0]
        return y.view(*x.shape)
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length <= (_MAX_RADIX if rows > 1 else MAX_MATRIX):
        return by_matrix(x)
    return _by_factors(x, rows, length // rows) if rows > 1 else _by_convolution(x)


@DECOMPOSITIONS.on(aten.view_as_real)
def _pairs(pairs: Unary[Tensor], _: Tensor) -> Tensor | None:
    joined = pairs.input.made_by(aten.view_as_complex)
    return joined.input if joined else None


@DECOMPOSITIONS.on(aten.fft)
def _fft(fft: Fft[Tensor], _: Tensor) -> Tensor:
    axis = fft.input.axis(fft.dim)
    x = op(aten.view_as_real, fft.input).move_axis(axis, -2)
    y = _transform(x.view(product(x.shape[:-2]), *x.shape[-2:])).view(*x.shape)
    return op(aten.view_as_complex, y.move_axis(-2, axis))
