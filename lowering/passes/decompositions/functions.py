"""Elementwise functions in terms of simpler ones, accurate over the whole range of their type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, F64
from onnx_lower.dialects.sizes import Size, Truth
from onnx_lower.dialects.torch.operands import Binary, Unary
from onnx_lower.dialects.torch.record import TorchOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.control import loop
from onnx_lower.lowering.ir.functions import full, where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

_HUGE = 2.0**28  # x**2 + 1 is x**2 from here on, even in float64
_EXPONENT_BITS = 6  # a larger power overflows every integer type, unless the base is -1, 0 or 1


def _formula(
    record: TorchOp[..., Unary[Tensor]],
) -> Callable[[Callable[[Tensor], Tensor]], None]:
    """Registers a function of one float tensor, which gets float32 in place of a narrower type."""

    def register(formula: Callable[[Tensor], Tensor]) -> None:
        DECOMPOSITIONS.on(record)(lambda unary, y: formula(unary.input.widen()).to(y.dtype))

    return register


def _odd(x: Tensor, of_magnitude: Tensor) -> Tensor:
    return where(x < 0, -of_magnitude, where(x.eq(0), x, of_magnitude))


@_formula(aten.log1p)
def _log1p(x: Tensor) -> Tensor:
    """Corrects for the rounding of 1 + x."""
    u = x + 1
    return where(u.eq(1) | u.eq(math.inf), x, u.log() * (x / (u - 1)))


@_formula(aten.expm1)
def _expm1(x: Tensor) -> Tensor:
    """Near 0, the logarithm of the rounded power tells how it was rounded."""
    u = x.exp()
    return where(x.abs() < 0.5, where(u.eq(1), x, (u - 1) * (x / u.log())), u - 1)


def _half_exp(x: Tensor) -> Tensor:
    """exp(x) / 2, also where exp(x) overflows."""
    root = (x * 0.5).exp()
    return root * 0.5 * root


@_formula(aten.sinh)
def _sinh(x: Tensor) -> Tensor:
    t = x.abs().expm1()
    return _odd(x, where(x.abs() > 20, _half_exp(x.abs()), (t + t / (t + 1)) * 0.5))


@_formula(aten.cosh)
def _cosh(x: Tensor) -> Tensor:
    half = _half_exp(x.abs())
    return half + 0.25 / half


@_formula(aten.asinh)
def _asinh(x: Tensor) -> Tensor:
    a = x.abs()
    moderate = (a + a * a / ((a * a + 1).sqrt() + 1)).log1p()
    return _odd(x, where(a > _HUGE, a.log() + math.log(2), moderate))


@_formula(aten.acosh)
def _acosh(x: Tensor) -> Tensor:
    t = x - 1
    return where(x > _HUGE, x.log() + math.log(2), (t + t.sqrt() * (t + 2).sqrt()).log1p())


@_formula(aten.atanh)
def _atanh(x: Tensor) -> Tensor:
    a = x.abs()
    return _odd(x, (2 * a / (1 - a)).log1p() * 0.5)


@_formula(aten.tan)
def _tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


@_formula(aten.sigmoid)
def _sigmoid(x: Tensor) -> Tensor:
    return 1 / ((-x).exp() + 1)


DECOMPOSITIONS.on(aten.relu)(lambda relu, _: relu.input.maximum(0))


@DECOMPOSITIONS.on(aten.sign)
def _sign(sign: Unary[Tensor], _: Tensor) -> Tensor:
    x = sign.input
    return where(x > 0, 1, x if dtypes.kind(x.dtype) == "u" else where(x < 0, -1, x))


def _modulus(a: Tensor, b: Tensor) -> Tensor:
    """Of magnitudes, exactly: each round takes off the largest `b * 2**n` that fits."""
    facts = np.finfo(a.dtype)
    half = facts.maxexp // 2
    leaps = [half] * 4 + [half >> bit for bit in range(1, half.bit_length())]

    def round_(_: Size, state: Sequence[Tensor]) -> tuple[Truth, list[Tensor]]:
        (rest,), multiple = state, b
        for leap in leaps:
            multiple = where(multiple * 2.0**leap <= rest, multiple * 2.0**leap, multiple)
        rest = where(rest >= b, rest - multiple, rest)
        return (rest >= b).max(range(rest.rank)).truth(), [rest]

    is_defined = (a < math.inf) & (b > 0)
    b = where(b > 0, b, 1)
    rounds = facts.maxexp - facts.minexp + facts.nmant
    return where(is_defined, loop(rounds, True, [where(is_defined, a, 0)], round_)[0], math.nan)


@DECOMPOSITIONS.on(aten.remainder)
def _remainder(remainder: Binary[Tensor], result: Tensor) -> Tensor:
    a, b = remainder.input.widen(), remainder.other.widen()
    if not dtypes.is_float(a.dtype):
        rest = a.fmod(b)
        return where(rest.ne(0) & ((rest < 0) ^ (b < 0)), rest + b, rest).to(result.dtype)
    rest = _modulus(a.abs(), b.abs())
    rest = where(rest.ne(0) & ((a < 0) ^ (b < 0)), b.abs() - rest, rest)
    return where(b < 0, -rest, rest).to(result.dtype)


@DECOMPOSITIONS.on(aten.fmod)
def _fmod(fmod: Binary[Tensor], result: Tensor) -> Tensor:
    a, b = fmod
    if not dtypes.is_float(result.dtype):
        return a - a.quotient(b) * b
    a, b = a.widen(), b.widen()
    magnitude = a.abs() % b.abs()
    return where((a < 0) | (1 / a < 0), -magnitude, magnitude).to(result.dtype)


def signed_power(x: Tensor, y: Tensor, of_magnitude: Callable[[Tensor], Tensor]) -> Tensor:
    """`x ** y` for floats, given that power of `abs(x)` wherever neither makes it 1."""
    is_whole = y.floor().eq(y)
    is_odd = is_whole & (y * 0.5).floor().ne(y * 0.5)
    is_one = y.eq(0) | x.eq(1) | (x.eq(-1) & y.eq(y))
    magnitude = where(is_one, 1, of_magnitude(x.abs()))
    signed = where(is_odd & ((x < 0) | (1 / x < 0)), -magnitude, magnitude)
    return where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _integer_power(x: Tensor, y: Tensor, result: Tensor) -> Tensor:
    if (known := y.scalar()) is not None and 1 < known < 2**_EXPONENT_BITS and y.rank <= x.rank:
        half = x if known < 4 else x ** (known // 2)
        square = half * half
        return square * x if known % 2 else square
    top = 2**_EXPONENT_BITS - 2
    bits = where((y < 0) | (y > top), (y & 1) + top, y)
    power, square = full(result.shape, 1, x.dtype), x
    for bit in range(_EXPONENT_BITS):
        power = where((bits & (1 << bit)).to(BOOL), power * square, power)
        square = square * square
    return where((y < 0) & x.abs().ne(1), 0, power)  # a negative power truncates


@DECOMPOSITIONS.on(aten.pow)
def _power(power: Binary[Tensor], result: Tensor) -> Tensor:
    if not dtypes.is_float(result.dtype):
        return _integer_power(*power, result)
    x, y = power.input.widen(), power.other.widen()
    return signed_power(x, y, lambda base: (base.log() * y).exp()).to(result.dtype)


@_formula(aten.atan)
def _atan(x: Tensor) -> Tensor:
    """Three halvings bring the angle to where its series soon ends."""
    t = x.abs()
    t = where(t > 1, 1 / t, t)
    for _ in range(3):
        t = t / ((t * t + 1).sqrt() + 1)
    series = constant(0, x.dtype)
    for power in reversed(range(1, 19 if x.dtype == F64 else 9, 2)):
        series = 1 / power - series * (t * t)
    angle = series * t * 8
    return _odd(x, where(x.abs() > 1, math.pi / 2 - angle, angle))


@_formula(aten.asin)
def _asin(x: Tensor) -> Tensor:
    return op(aten.atan, x / ((1 - x) * (1 + x)).sqrt())


@_formula(aten.acos)
def _acos(x: Tensor) -> Tensor:
    return op(aten.atan, ((1 - x) / (1 + x)).sqrt()) * 2
