"""Forms of elementwise ops."""

from __future__ import annotations

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F64, I32, I64, U64
from onnx_lower.dialects.torch.operands import Binary, Conversion, Unary
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.targets.forms import (
    again,
    in_float32,
    in_pieces,
    is_narrow_float,
    legal,
    op_of,
)
from onnx_lower.lowering.targets.functions import FUNCTIONS, SMALL_EXPONENT, float_power
from onnx_lower.lowering.targets.torch_mlir.table import FORMS

_SIGN_BIT = -(2**63)

FORMS.update(FUNCTIONS)
FORMS.update(dict.fromkeys([aten.asin, aten.acos, aten.gelu], in_float32))


@FORMS.on(aten.expm1, aten.log1p)
def _near_zero(unary: Unary[Tensor], result: Tensor) -> Tensor | None:
    """In float64, IREE adds or subtracts the 1 as written."""
    return in_pieces(unary, result) if result.dtype == F64 else None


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
    known = y.scalar()
    is_plain = known is not None and 0 < abs(known) <= SMALL_EXPONENT and float(known).is_integer()
    return None if is_plain and not is_narrow_float(x) else float_power(power, result)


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
