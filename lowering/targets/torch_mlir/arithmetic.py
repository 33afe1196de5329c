"""Forms of elementwise ops."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, F64, I32, I64, U64, Array
from onnx_lower.dialects.torch.operands import Binary, Conversion, Unary
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.passes.decompositions.functions import signed_power
from onnx_lower.lowering.targets.forms import (
    again,
    in_float32,
    in_pieces,
    is_narrow_float,
    legal,
    op_of,
)
from onnx_lower.lowering.targets.torch_mlir.table import FORMS

_SIGN_BIT = -(2**63)
_SMALL_ANGLE = 64
_BOUNDED = (aten.sin, aten.cos, aten.tanh, aten.sigmoid, aten.erf, aten.atan)
_SMALL_EXPONENT = 1024

# torch-mlir's own formulas for these cancel near 0 or overflow early.
FORMS.update(
    DECOMPOSITIONS.only({aten.sinh, aten.cosh, aten.asinh, aten.acosh, aten.atanh, aten.tan})
)
FORMS.update(dict.fromkeys([aten.asin, aten.acos, aten.gelu], in_float32))


@FORMS.on(aten.expm1, aten.log1p)
def _near_zero(unary: Unary[Tensor], result: Tensor) -> Tensor | None:
    """In float64, IREE adds or subtracts the 1 as written."""
    return in_pieces(unary, result) if result.dtype == F64 else None


@cache
def _turns_per_unit() -> Array:
    """By a float32's exponent: the fraction of a turn in its last place, in units of 2**-64."""
    one = 1 << 256

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(60))

    turn = 8 * (4 * arccot(5) - arccot(239))  # Machin's formula, times `one`
    fractions = [(one << exponent + 64 >> 150) // turn % 2**64 for exponent in range(256)]
    return np.array(fractions, U64).view(I64)


def within_a_turn(x: Tensor) -> Tensor:
    """The same angles, which are float32 and not negative.

    Whole turns overflow out of a fixed-point product.
    """
    bits = op(aten.view_dtype, x, I32).to(I64)
    significand, exponent = (bits & 0x7FFFFF) | 0x800000, (bits >> 23) & 255
    fraction = significand * constant(_turns_per_unit(), I64).take(exponent)
    angle = (fraction >> 32).to(F32) * (2 * math.pi / 2**32)
    return where((x > _SMALL_ANGLE) & (x < math.inf), angle, x)


@FORMS.on(aten.sin, aten.cos)
def _sine(unary: Unary[Tensor], result: Tensor) -> Tensor | None:
    """IREE takes off whole turns in float32, which swamps a large or a tiny negative angle."""
    if result.dtype != F32:
        return in_float32(unary, result)
    x = unary.input
    is_small = any(map(x.made_by, _BOUNDED))
    y = legal(op_of(result), x.abs() if is_small else within_a_turn(x.abs()))
    return where(x < 0, -y, y) if op_of(result) is aten.sin else y


def _passes_nan_on(a: Tensor, b: Tensor) -> bool:
    """Whether `b` is NaN wherever `a` is."""
    if a.value is not None and a.value.size <= 1 << 16 and (a.value == a.value).all():
        return True
    for _ in range(2):
        if b is not a and (arithmetic := b.made_by(aten.mul) or b.made_by(aten.add)):
            b = arithmetic.input
    return b is a


@FORMS.on(aten.maximum, aten.minimum)
def _extreme(extreme: Binary[Tensor], result: Tensor) -> Tensor | None:
    """torch-mlir keeps a NaN only from the second operand."""
    a, b = extreme
    if not dtypes.is_float(a.dtype) or _passes_nan_on(a, b):
        return None
    if _passes_nan_on(b, a):
        return again(result, b, a)
    return op(aten.where, a.ne(a), a, legal(op_of(result), a, b))


@FORMS.on(aten.sign)
def _sign(sign: Unary[Tensor], _: Tensor) -> Tensor | None:
    """torch-mlir gives 0 for NaN."""
    x = sign.input
    return op(aten.where, x.ne(x), x, legal(aten.sign, x)) if dtypes.is_float(x.dtype) else None


@FORMS.on(aten.neg)
def _negation(negation: Unary[Tensor], result: Tensor) -> Tensor | None:
    """torch-mlir negates integers in float32."""
    return None if dtypes.is_float(result.dtype) else 0 - negation.input


@FORMS.on(aten.eq)
def _equal(equal: Binary[Tensor], _: Tensor) -> Tensor | None:
    """torch-mlir takes a tensor to equal itself, also where it is NaN."""
    a, b = equal
    may_be_one = dtypes.is_float(a.dtype) and a.value is None and b.value is None
    return ~op(aten.ne, a, b) if may_be_one else None


def unsigned_quotient(a: Tensor, b: Tensor) -> Tensor:
    """Of uint64, by a signed division of half the dividend, and one correction."""
    n, d = a.to(I64), b.to(I64)
    half = (n >> 1) & (2**63 - 1)
    estimate = where(d < 0, 0, half.quotient(d) * 2)
    falls_short = ((n - estimate * d) ^ _SIGN_BIT) >= (d ^ _SIGN_BIT)
    return (estimate + falls_short.to(I64)).to(U64)


@FORMS.on(aten.truncating_div, aten.remainder, aten.fmod)
def _division(division: Binary[Tensor], result: Tensor) -> Tensor | None:
    """torch-mlir divides unsigned integers as signed, and rounds the quotient in a float fmod."""
    a, b = division
    if a.dtype == U64:
        quotient = unsigned_quotient(a, b)
        return quotient if op_of(result) is aten.truncating_div else a - quotient * b
    if dtypes.kind(a.dtype) == "u":
        return again(result, a.to(I64), b.to(I64)).to(a.dtype)
    if dtypes.is_float(a.dtype) and op_of(result) is aten.fmod:
        return in_pieces(division, result)
    return None


@FORMS.on(aten.pow)
def _power(power: Binary[Tensor], result: Tensor) -> Tensor | None:
    """IREE needs a positive base or a constant exponent, and torch-mlir has no integer powers."""
    x, y = power
    if not dtypes.is_float(x.dtype):
        return in_pieces(power, result)
    if is_narrow_float(x):
        return in_float32(power, result)
    known = y.scalar()
    if known is None or not 0 < abs(known) <= _SMALL_EXPONENT:
        return signed_power(x, y, lambda base: legal(aten.pow, base, y))
    if known.is_integer():
        return None
    return legal(aten.pow, where(x.eq(-math.inf), math.inf, x), y)


@FORMS.on(aten.to_dtype)
def _to_unsigned(conversion: Conversion[Tensor], _: Tensor) -> Tensor | None:
    """torch-mlir converts floats as if the result were signed."""
    x, dtype = conversion
    if not dtypes.is_float(x.dtype) or dtypes.kind(dtype) != "u":
        return None
    if dtype != U64:
        return x.to(I32 if dtype.itemsize < 4 else I64).to(dtype)
    x = x.widen()
    return where(x < 2.0**63, x.to(I64), (x - 2.0**63).to(I64) ^ _SIGN_BIT).to(dtype)


@FORMS.on(aten.view_dtype)
def _bit_cast(cast: Conversion[Tensor], _: Tensor) -> Tensor | None:
    """IREE crashes on a scalar, and keeps the input's signedness between integers."""
    x, dtype = cast
    if dtypes.is_integer(x.dtype) and dtypes.is_integer(dtype) and dtypes.bits(dtype) >= 8:
        return x.to(dtype)
    return None if x.rank else op(aten.view_dtype, x.view(1), dtype).view()
