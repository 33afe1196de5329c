"""TOSA's elementwise ops, and exact forms of those that it lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, F32, I8, I16, I32, U8, U16, U32, U64, DType
from onnx_lower.dialects.literals import float_text
from onnx_lower.dialects.torch.operands import Binary, Conversion, Unary
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, aligned
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.quantization.byte_products import resigned
from onnx_lower.lowering.targets.forms import (
    again,
    in_float32,
    in_pieces,
    is_narrow_float,
    op_of,
    simple_power,
)
from onnx_lower.lowering.targets.scrutiny import is_scrutinized
from onnx_lower.lowering.targets.spelling import spelt
from onnx_lower.lowering.targets.tosa.table import EARLY_SPELLINGS, FORMS, SPELLINGS
from onnx_lower.lowering.targets.tosa.types import stored_type

_SIGN_BIT = -(2**31)
_TINY, _WHOLE_FROM = 2.0**-126, 2.0**23  # of float32


def mapped(
    name: str, operands: Sequence[Tensor], result: TensorInfo, *more: Tensor, **properties: str
) -> Tensor:
    """TOSA broadcasts only between equal ranks."""
    inputs = [x.view(*aligned(x.shape, result.rank)) for x in operands]
    return spelt(f"tosa.{name}", [*inputs, *more], result, (), **properties)


def zero_point(dtype: DType, value: float = 0) -> Tensor:
    return constant([value], dtype)


def _is_narrow_integer(x: Tensor) -> bool:
    return dtypes.is_integer(x.dtype) and dtypes.bits(x.dtype) < 32


def _in_int32(operands: Sequence[Tensor], result: Tensor) -> Tensor:
    return again(result, *(x.to(I32) for x in operands)).to(result.dtype)


def by_halves(total: Callable[[Callable[[Tensor], Tensor]], Tensor]) -> Tensor:
    """A sum of uint32, which may wrap as TOSA's own must not. `total` adds up one half of each."""
    low, high = total(lambda x: (x & 0xFFFF).to(I32)), total(lambda x: (x >> 16).to(I32))
    return (((high + (low >> 16)) << 16) | (low & 0xFFFF)).to(U32)


def _arithmetic(name: str, operands: Sequence[Tensor], result: Tensor) -> Tensor | None:
    """Integers have 32 bits and a sign in these."""
    if _is_narrow_integer(operands[0]):
        return _in_int32(operands, result)
    if name == "mul":
        return mapped(name, operands, result, constant([0], I8))
    if result.dtype != U32 and (result.dtype != U64 or name != "intdiv"):
        return mapped(name, operands, result)
    a, b = operands
    if name == "intdiv" and result.dtype == U32:  # half the dividend fits a signed division
        estimate = (a >> 1).to(I32).quotient(b.minimum(2**31 - 1).to(I32)).to(U32) << 1
        estimate = where(b >> 31 > 0, 0, estimate)
        return estimate + (a - estimate * b >= b).to(U32)
    terms = {"add": [a, b], "sub": [a, ~b, constant(1, U32)]}.get(name)
    return by_halves(lambda half: reduce(Tensor.__add__, map(half, terms))) if terms else None


def _function(name: str, operands: tuple[Tensor, ...], result: Tensor) -> Tensor | None:
    return (
        in_float32(operands, result) if is_narrow_float(result) else mapped(name, operands, result)
    )


_ARITHMETIC: dict[AnyOp, str] = {aten.truncating_div: "intdiv"}
_ARITHMETIC |= {getattr(aten, name): name for name in ("add", "sub", "mul", "abs")}
for _op, _name in _ARITHMETIC.items():
    SPELLINGS[_op] = partial(_arithmetic, _name)
for _name in "exp", "log", "sin", "cos", "tanh", "sigmoid", "erf", "floor", "ceil":
    SPELLINGS[getattr(aten, _name)] = partial(_function, _name)
for _name in "logical_and", "logical_or", "logical_not":
    SPELLINGS[getattr(aten, _name)] = partial(mapped, _name)
for _name in "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not":
    SPELLINGS[getattr(aten, _name)] = partial(mapped, _name)
SPELLINGS[aten.where] = partial(mapped, "select")


@SPELLINGS.on(aten.neg)
def _negation(negation: Unary[Tensor], result: Tensor) -> Tensor:
    if not dtypes.is_float(result.dtype):
        return 0 - negation.input
    return mapped("negate", negation, result, *[zero_point(result.dtype)] * 2)


# Order.


def _ordered(x: Tensor) -> Tensor:
    """Floats, or int32 in the same order."""
    return x if dtypes.is_float(x.dtype) else x.to(I32) ^ _SIGN_BIT if x.dtype == U32 else x.to(I32)


def _comparison(name: str, operands: Binary[Tensor], result: Tensor) -> Tensor:
    return mapped(name, [_ordered(x) for x in reversed(operands)], result)


SPELLINGS[aten.lt] = partial(_comparison, "greater")
SPELLINGS[aten.le] = partial(_comparison, "greater_equal")
SPELLINGS[aten.eq] = partial(_comparison, "equal")


@SPELLINGS.on(aten.ne)
def _unequal(operands: Binary[Tensor], result: Tensor) -> Tensor:
    a, b = operands
    return mapped("logical_xor", operands, result) if a.dtype == BOOL else ~a.eq(b)


def _clamped(x: Tensor, low: float, high: float) -> Tensor:
    spell = partial(float_text, dtype=x.dtype) if dtypes.is_float(x.dtype) else str
    limits = (f"{spell(x.dtype.type(n))} : {dtypes.signless_name(x.dtype)}" for n in (low, high))
    return mapped("clamp", [x], x, **dict(zip(("min_val", "max_val"), limits)))


@FORMS.on(aten.maximum, aten.minimum)
def _extreme_of_bytes(extreme: Binary[Tensor], result: Tensor) -> Tensor | None:
    return resigned(again(result, *map(resigned, extreme))) if result.dtype == U8 else None


def _limit(extreme: Binary[Tensor] | None) -> float | None:
    """Its constant, if a clamp can take its place."""
    if extreme is None or extreme.other.rank > extreme.input.rank:
        return None
    dtype, limit = extreme.input.dtype, extreme.other.scalar()
    return limit if limit == limit and (dtypes.is_float(dtype) or dtype in (I8, I16)) else None


@EARLY_SPELLINGS.on(aten.minimum)
def _clip(ceiling: Binary[Tensor], _: Tensor) -> Tensor | None:
    floor = ceiling.input.made_by(aten.maximum)
    low, high = _limit(floor), _limit(ceiling)
    if floor is None or low is None or high is None or low > high:
        return None
    return _clamped(floor.input, low, high)


@EARLY_SPELLINGS.on(aten.to_dtype)
def _converted_twice(conversion: Conversion[Tensor], _: Tensor) -> Tensor | None:
    """Bytes that were just made unsigned need not have been, and a cast rounds by itself."""
    x, dtype = conversion
    flipped = x.made_by(aten.bitwise_xor)
    if flipped and x.dtype == U8 and dtype not in (BOOL, I8):
        wide: Tensor = resigned(x).to(I32) + 128
        return wide.to(dtype)
    rounding = x.made_by(aten.round)
    return cast(rounding.input, I32) if rounding and dtype == I32 else None


@SPELLINGS.on(aten.maximum, aten.minimum)
def _extreme(extreme: Binary[Tensor], result: Tensor) -> Tensor:
    (a, b), is_floor = extreme, op_of(result) is aten.maximum
    limit, (low, high) = _limit(extreme), dtypes.extremes(a.dtype)
    if limit is not None:
        return _clamped(a, limit, high) if is_floor else _clamped(a, low, limit)
    if a.dtype == U32:
        return where(a < b, b, a) if is_floor else where(a < b, a, b)
    if _is_narrow_integer(a):
        return _in_int32(extreme, result)
    return mapped("maximum" if is_floor else "minimum", extreme, result)


SPELLINGS.on(aten.relu)(in_pieces)


@SPELLINGS.on(aten.bitwise_left_shift, aten.bitwise_right_shift)
def _shift(shift: Binary[Tensor], result: Tensor) -> Tensor:
    """TOSA does not define a shift by the width or more."""
    x, amount = shift
    last = dtypes.bits(stored_type(x.dtype)) - 1
    fits = (amount >= 0) & (amount <= last)
    is_left = op_of(result) is aten.bitwise_left_shift
    operands = [x, where(fits, amount, last)]
    if is_left:
        return where(fits, mapped("logical_left_shift", operands, result), 0)
    if dtypes.kind(x.dtype) == "u":
        return where(fits, mapped("logical_right_shift", operands, result), 0)
    return mapped("arithmetic_right_shift", operands, result, round="false")


# Conversions.


def cast(x: Tensor, dtype: DType) -> Tensor:
    """TOSA's own, which takes integers as signed and rounds floats to the nearest."""
    name = "" if stored_type(x.dtype) == stored_type(dtype) else "tosa.cast"
    return spelt(name, [x], TensorInfo(x.shape, dtype))


@SPELLINGS.on(aten.to_dtype)
def _conversion(conversion: Conversion[Tensor], _: Tensor) -> Tensor | None:
    x, dtype = conversion
    if dtype == BOOL:
        return x.ne(0)
    if dtypes.is_float(x.dtype) and not dtypes.is_float(dtype):
        whole = where(x < 0, x.ceil(), x.floor())
        return None if dtype == U32 else cast(whole, I32).to(dtype)
    if dtypes.is_float(dtype) and x.dtype != F32 and (dtype != F32 or x.dtype == BOOL):
        return x.to(I8 if x.dtype == BOOL else F32).to(dtype)
    if dtypes.kind(x.dtype) == "u" and (
        dtypes.is_float(dtype) or dtypes.bits(dtype) > dtypes.bits(x.dtype)
    ):
        if x.dtype == U32:
            return None
        if _is_narrow_integer(x):
            natural: Tensor = cast(x, I32) & dtypes.finite_range(x.dtype)[1]
            return natural.to(dtype)
    return cast(x, dtype)


@SPELLINGS.on(aten.view_dtype)
def _bit_cast(bits: Conversion[Tensor], _: Tensor) -> Tensor | None:
    x, dtype = bits
    if dtypes.is_integer(x.dtype) and dtypes.is_float(dtype) and dtypes.bits(dtype) == 16:
        return constant(np.arange(2**16, dtype=U16).view(dtype), dtype).take(x.to(U16))
    return cast(x, dtype) if dtypes.is_integer(x.dtype) and dtypes.is_integer(dtype) else None


@SPELLINGS.on(aten.round)
def _round(rounding: Unary[Tensor], result: Tensor) -> Tensor:
    x = rounding.input.widen()
    is_small = x.abs() < _WHOLE_FROM
    whole = cast(where(is_small, x, 0), I32).to(F32)
    return where(is_small, where(whole.eq(0), x * 0, whole), x).to(result.dtype)


# Quotients, roots and powers.


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Dekker's split: two numbers of 12 bits, whose products are exact."""
    spread = x * 4097
    high = spread - (spread - x)
    return high, x - high


def _corrected(y: Tensor, wanted: Tensor, factor: Tensor, slope: Tensor) -> Tensor:
    """One step of Newton's method on `y * factor == wanted`, with an exact residual."""
    (y_high, y_low), (high, low) = _halves(y), _halves(factor)
    residual = wanted - y_high * high - y_high * low - y_low * high - y_low * low
    better = y + residual * slope
    return where((better.abs() < math.inf) & residual.ne(0), better, y)


@SPELLINGS.on(aten.div)
def _quotient(division: Binary[Tensor], result: Tensor) -> Tensor:
    """TOSA has only a reciprocal, which overflows or loses bits at the ends of the range."""
    a, b = (x.widen() for x in division)
    if b.value is not None and ((np.abs(b.value) >= _TINY) & (np.abs(b.value) <= 1 / _TINY)).all():
        reciprocal = constant(1 / b.value, F32)
        y = a * reciprocal
        if (np.abs(np.frexp(b.value)[0]) == 0.5).all():
            return y.to(result.dtype)
    else:
        scale = where(
            b.abs() < _TINY,
            constant(2.0**24, F32),
            where(b.abs() > 1 / _TINY, constant(0.25, F32), 1),
        )
        a, b = a * scale, b * scale
        reciprocal = mapped("reciprocal", [b], b)
        y = a * reciprocal
    return (_corrected(y, a, b, reciprocal) if is_scrutinized(result) else y).to(result.dtype)


@SPELLINGS.on(aten.sqrt)
def _root(root: Unary[Tensor], result: Tensor) -> Tensor:
    x = root.input.widen()
    inverse = mapped("rsqrt", [x], x)
    y = mapped("reciprocal", [inverse], x)
    return (_corrected(y, x, y, inverse * 0.5) if is_scrutinized(result) else y).to(result.dtype)


@FORMS.on(aten.pow)
def _power(power: Binary[Tensor], result: Tensor) -> Tensor:
    """TOSA's own is not defined for a negative base, a NaN or 0 to a negative power."""
    simpler = simple_power(power, result)
    return in_pieces(power, result) if simpler is None else simpler
