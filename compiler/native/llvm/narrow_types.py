"""Conversions between float32 and the narrower floats, in integer instructions."""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, DType
from onnx_lower.native.llvm.assembly import Value

_FRACTION_BITS, _BIAS = 23, 127  # of float32


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    sign: int  # its bit, or 0 where there is none
    # The codes that these numbers become.
    largest: int
    overflow: int
    nan: int
    negative_zero: int
    overflows_to_infinity: bool

    @property
    def is_exponent(self) -> bool:
        """Then it has no sign, no zero and the exponents of float32."""
        return not self.sign


@cache
def _format(dtype: DType) -> _Format:
    facts = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        numbers = np.array([facts.max, math.inf, math.nan, -0.0], F32).astype(dtype)
    largest, overflow, nan, negative_zero = numbers.view(f"u{dtype.itemsize}").tolist()
    sign = 0 if facts.nexp == dtypes.bits(dtype) else 1 << dtypes.bits(dtype) - 1
    codes = largest, overflow, nan, negative_zero
    return _Format(facts.nmant, 1 - facts.minexp, sign, *codes, float(numbers[1]) == math.inf)


def decoded(raw: Value, dtype: DType) -> Value:
    form, code = _format(dtype), raw.cast("zext", "i32")
    if form.is_exponent:
        power = (code << _FRACTION_BITS).max(1 << _FRACTION_BITS - 1).bits("float")
        return code.eq(form.nan).select(math.nan, power)
    magnitude = code & form.sign - 1
    shifted = (magnitude << _FRACTION_BITS - form.fraction_bits).bits("float")
    x = (magnitude > form.largest).select(math.nan, shifted * 2.0 ** (_BIAS - form.bias))
    if form.overflows_to_infinity:
        x = magnitude.eq(form.overflow).select(math.inf, x)
    x = (code & form.sign).ne(0).select(-x, x)
    return x if form.negative_zero else code.eq(form.nan).select(math.nan, x)


def encoded(x: Value, dtype: DType) -> Value:
    """To the nearest, with ties to even."""
    form, size = _format(dtype), x.intrinsic("fabs")
    bits, dropped = size.bits("i32"), _FRACTION_BITS - form.fraction_bits
    if form.is_exponent:  # its ties go up
        code = (bits > 1 << dropped - 1).select((bits + (1 << dropped - 1)) >> dropped, 0)
        code = (bits < 1 << dropped).select(
            code.max((bits > 1 << dropped - 1).cast("zext", "i32")), code
        )
        return ((x > 0) & (x < math.inf)).select(code, form.nan).cast("trunc", "i8")
    rounded = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped
    least_normal = 2.0 ** (1 - form.bias)
    steps = size.min(least_normal) * (2.0**form.fraction_bits / least_normal)
    code = (size < least_normal).select(
        steps.intrinsic("rint").cast("fptosi", "i32"),
        rounded - (_BIAS - form.bias << form.fraction_bits),
    )
    code = (code > form.largest).select(form.overflow, code)
    is_negative = x.bits("i32") < 0
    if not form.negative_zero:
        is_negative &= code.ne(0)
    code = x.ne(x).select(form.nan, is_negative.select(code | form.sign, code))
    return code.cast("trunc", f"i{8 * dtype.itemsize}")
