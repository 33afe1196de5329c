"""Functions that NumPy lacks, computed a cache-sized piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from onnx_lower.dialects.dtypes import F32, Array, widened

_PIECE = 1 << 15

# erf(x) = tanh(x * P(x**2)) in float32. P is a minimax fit on [0, 4] with a relative error of 1e-7,
# lowest power first. It keeps rising beyond, so no clamp is needed.
ERF_COEFFICIENTS = (
    1.12837923,
    0.102769469,
    -1.92684652e-4,
    -6.19121274e-4,
    8.74147887e-5,
    -5.63648609e-6,
    1.40274564e-7,
)
GELU_TANH_COEFFICIENTS = (math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi))
_ERF_STEPS = 64  # float64 table entries per unit


def _in_pieces(function: Callable[[Array], Array], x: Array) -> Array:
    flat = x.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _PIECE):
        result[start : start + _PIECE] = function(widened(flat[start : start + _PIECE]))
    return result.reshape(x.shape)


def _tanh_of_odd_polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    square: Array = x * x
    total: Array = square * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= square
    total += coefficients[0]
    total *= x
    return np.asarray(np.tanh(total, out=total))


@cache
def _erf_table() -> Array:
    return np.array([math.erf(step / _ERF_STEPS) for step in range(6 * _ERF_STEPS + 1)])


def _erf(x: Array) -> Array:
    if x.dtype == F32:
        return _tanh_of_odd_polynomial(x, ERF_COEFFICIENTS)
    # Taylor's series around the nearest table entry; the derivatives are Hermite polynomials.
    magnitude = np.minimum(np.abs(x), 6)
    entry = np.rint(np.nan_to_num(magnitude) * _ERF_STEPS)
    centre = entry / _ERF_STEPS
    step = magnitude - centre
    before, hermite, power, total = 0.0, 1.0, step, step
    for order in range(1, 8):
        before, hermite = hermite, 2 * centre * hermite - 2 * (order - 1) * before
        power = power * step / -(order + 1)
        total = total + hermite * power
    slope = np.exp(-centre * centre) * (2 / math.sqrt(math.pi))
    return np.asarray(np.copysign(_erf_table()[entry.astype(np.intp)] + slope * total, x))


def erf(x: Array) -> Array:
    return _in_pieces(_erf, x)


def gelu(x: Array, approximate: str) -> Array:
    def piece(x: Array) -> Array:
        if approximate == "tanh":
            gate = _tanh_of_odd_polynomial(x, GELU_TANH_COEFFICIENTS)
        else:
            gate = _erf(x * math.sqrt(0.5))
        gate += 1
        gate *= 0.5
        gate *= x
        return gate

    return _in_pieces(piece, x)


def sigmoid(x: Array) -> Array:
    def piece(x: Array) -> Array:
        denominator: Array = np.exp(-x)
        denominator += 1
        return np.asarray(np.divide(1, denominator, out=denominator))

    return _in_pieces(piece, x)
