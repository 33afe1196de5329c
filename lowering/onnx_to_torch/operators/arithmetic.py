"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Literal

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.torch.operands import Unary
from onnx_lower.dialects.torch.record import TorchOp
from onnx_lower.lowering import Tensor, aten, lowers, op, require, where

_UNARY = {
    "Abs": aten.abs,
    "Neg": aten.neg,
    "Sign": aten.sign,
    "Floor": aten.floor,
    "Ceil": aten.ceil,
    "Round": aten.round,
    "Sqrt": aten.sqrt,
    "Exp": aten.exp,
    "Expm1": aten.expm1,
    "Log": aten.log,
    "Log1p": aten.log1p,
    "Sin": aten.sin,
    "Cos": aten.cos,
    "Tan": aten.tan,
    "Asin": aten.asin,
    "Acos": aten.acos,
    "Atan": aten.atan,
    "Sinh": aten.sinh,
    "Cosh": aten.cosh,
    "Tanh": aten.tanh,
    "Asinh": aten.asinh,
    "Acosh": aten.acosh,
    "Atanh": aten.atanh,
}


def _unary(record: TorchOp[..., Unary[Tensor]]) -> Callable[[Tensor], Tensor]:
    def lowering(x: Tensor) -> Tensor:
        return op(record, x)

    return lowering


for _name, _record in _UNARY.items():
    lowers(_name)(_unary(_record))


def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if dtypes.is_float(a.dtype) else a.quotient(b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    whole_exponent = dtypes.is_integer(exponent.dtype)
    if base.dtype == exponent.dtype:
        return base**exponent
    if not dtypes.is_float(base.dtype):
        known = exponent.value
        if known is not None and ((known >= 0) & (known < 128) & (known % 1 == 0)).all():
            return base ** exponent.to(base.dtype)
        wide = dtypes.I64 if whole_exponent else dtypes.F64
        return (base.to(wide) ** exponent.to(wide)).to(base.dtype)
    wide = dtypes.F64 if exponent.dtype == dtypes.F64 else dtypes.working(base.dtype)
    x, small = base.to(wide), exponent.scalar() is not None and abs(exponent.scalar()) < 2**24
    if not whole_exponent or small:
        return (x ** exponent.to(wide)).to(base.dtype)
    # A large odd exponent rounds to an even float, so the sign is worked out from the integer.
    odd = (exponent & 1).to(dtypes.BOOL)
    magnitude = x.abs() ** exponent.to(wide)
    return where(odd & ((x < 0) | (1 / x < 0)), -magnitude, magnitude).to(base.dtype)


def _binary(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def lowering(a: Tensor, b: Tensor, *, broadcast: bool = False, axis: int | None) -> Tensor:
        if broadcast and axis is not None:  # before opset 7, `axis` says where b's axes start
            b = b.view(*b.shape, *[1] * (a.rank - a.axis(axis) - b.rank))
        return combine(a, b)

    return lowering


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": divide,
    "Pow": power,
    "Equal": Tensor.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    **dict.fromkeys(["And", "BitwiseAnd"], operator.and_),
    **dict.fromkeys(["Or", "BitwiseOr"], operator.or_),
    **dict.fromkeys(["Xor", "BitwiseXor"], operator.xor),
}
for _name, _combine in _BINARY.items():
    lowers(_name)(_binary(_combine))


@lowers("Not", "BitwiseNot")
def invert(x: Tensor) -> Tensor:
    return ~x


@lowers("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@lowers("Erf")
def erf(x: Tensor) -> Tensor:
    return x.erf() if dtypes.is_float(x.dtype) else x.to(dtypes.F64).erf().to(x.dtype)


@lowers("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: bool) -> Tensor:
    return a.fmod(b) if fmod else a % b


@lowers("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    # Back ends leave a shift by the width or more undefined; ONNX does not.
    last = dtypes.bits(x.dtype) - 1
    valid = (amount >= 0) & (amount <= last)
    shifted = (operator.lshift if direction == "LEFT" else operator.rshift)(
        x, where(valid, amount, last)
    )
    fills_sign = direction == "RIGHT" and dtypes.kind(x.dtype) == "i"
    return shifted if fills_sign else where(valid, shifted, 0)


@lowers("Max")
def largest(*inputs: Tensor) -> Tensor:
    return reduce(Tensor.maximum, inputs)


@lowers("Min")
def smallest(*inputs: Tensor) -> Tensor:
    return reduce(Tensor.minimum, inputs)


@lowers("Sum", widen=True)
def total(*inputs: Tensor) -> Tensor:
    return reduce(operator.add, inputs)


@lowers("Mean", widen=True)
def mean(*inputs: Tensor) -> Tensor:
    return total(*inputs) / len(inputs)


@lowers("Where")
def where_node(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return where(condition, yes, no)


@lowers("Clip")
def clip(x: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    for bound, apply in (min, Tensor.maximum), (max, Tensor.minimum):
        if bound is not None:
            require(bound.numel == 1, "a bound must be a scalar")
            x = apply(x, bound.view().to(x.dtype))
    return x


@lowers("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    x = x if dtypes.bits(x.dtype) > 8 else x.widen()
    return x.ne(x)


@lowers("IsInf")
def is_inf(x: Tensor, *, detect_negative: bool, detect_positive: bool) -> Tensor:
    x = x.widen()
    if detect_negative == detect_positive:
        return x.abs().eq(math.inf if detect_positive else math.nan)
    return x.eq(math.inf if detect_positive else -math.inf)
