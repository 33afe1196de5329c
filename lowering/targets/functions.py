"""Forms of the functions that MLIR and IREE approximate well only over a part of their range."""

from __future__ import annotations

import math
from functools import cache

from onnx_lower.dialects.dtypes import F32, I32, I64
from onnx_lower.dialects.torch.operands import Binary, Unary
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.passes.decompositions.functions import signed_power
from onnx_lower.lowering.targets.forms import in_float32, is_narrow_float, legal, op_of

SMALL_EXPONENT = 1024
_SMALL_ANGLE, _ITS_EXPONENT = 64, 133
_BOUNDED = (aten.sin, aten.cos, aten.tanh, aten.sigmoid, aten.erf, aten.atan)

# Their own formulas for these cancel near 0 or overflow early.
FUNCTIONS = DECOMPOSITIONS.only(
    {aten.sinh, aten.cosh, aten.asinh, aten.acosh, aten.atanh, aten.tan}
)


@cache
def _turn_digits() -> list[int]:
    """The fraction of a turn in the last place of the smallest large angle, 64 bits at a time."""
    one = 1 << 256

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(60))

    turn = 8 * (4 * arccot(5) - arccot(239))  # Machin's formula, times `one`
    return [(one << _ITS_EXPONENT - 150 + bits) // turn % 2**64 for bits in (64, 128, 192)]


def _within_a_turn(x: Tensor) -> Tensor:
    """The same angles, which are float32 and not negative.

    Whole turns overflow out of a fixed-point product, so each exponent needs only 64 digits.
    """
    bits = op(aten.view_dtype, x, I32).to(I64)
    significand, skipped = (bits & 0x7FFFFF) | 0x800000, (bits >> 23) - _ITS_EXPONENT
    first, second, third = _turn_digits()
    high, low = (
        where(skipped < 64, constant(near - (near >> 63 << 64), I64), far - (far >> 63 << 64))
        for near, far in ((first, second), (second >> 1, third >> 1))
    )
    fraction = significand * ((high << (skipped & 63)) | (low >> (~skipped & 63)))
    angle = (fraction >> 32).to(F32) * (2 * math.pi / 2**32)
    return where((x > _SMALL_ANGLE) & (x < math.inf), angle, x)


@FUNCTIONS.on(aten.sin, aten.cos)
def _sine(unary: Unary[Tensor], result: Tensor) -> Tensor | None:
    """IREE takes off whole turns in float32, which swamps a large or a tiny negative angle."""
    if result.dtype != F32:
        return in_float32(unary, result)
    x = unary.input
    is_small = any(map(x.made_by, _BOUNDED))
    y = legal(op_of(result), x.abs() if is_small else _within_a_turn(x.abs()))
    return where(x < 0, -y, y) if op_of(result) is aten.sin else y


def float_power(power: Binary[Tensor], result: Tensor) -> Tensor | None:
    """IREE needs a positive base."""
    x, y = power
    if is_narrow_float(x):
        return in_float32(power, result)
    known = y.scalar()
    if known is None or not 0 < abs(known) <= SMALL_EXPONENT or known.is_integer():
        return signed_power(x, y, lambda base: legal(aten.pow, base, y))
    return legal(aten.pow, where(x.eq(-math.inf), math.inf, x), y)
