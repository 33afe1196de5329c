"""Forms of an integer model's ops, for the targets that have 64-bit integers."""

from __future__ import annotations

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64, Array
from onnx_lower.dialects.torch.operands import Rescale
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.quantization.byte_products import (
    convolution_without_zero_points,
    matmul_without_zero_points,
)
from onnx_lower.lowering.targets.forms import in_pieces

INTEGER_FORMS = Rewrites()
INTEGER_FORMS.on(aten.matmul)(matmul_without_zero_points)
INTEGER_FORMS.on(aten.convolution)(convolution_without_zero_points)

_MAX_SHIFT = 62


def multipliers_and_shifts(scales: Array) -> tuple[Array, Array]:
    """`multiplier / 2**shift` is each float32 scale exactly, with a multiplier below 2**31."""
    fractions, exponents = np.frexp(scales.astype(float))
    shifts = np.minimum(31 - exponents, _MAX_SHIFT).astype(I64)
    return np.ldexp(fractions, exponents + shifts).astype(I64), shifts


@INTEGER_FORMS.on(aten.rescale)
def _rescale(rescale: Rescale[Tensor], result: Tensor) -> Tensor:
    """A multiplication and a shift, which rounds halves to even."""
    x, scale, zero = rescale
    if scale.value is None or not ((scale.value >= 0) & (scale.value < 2**29)).all():
        return in_pieces(rescale, result)
    multipliers, shifts = multipliers_and_shifts(scale.value)
    exact, shift = x.to(I64) * constant(multipliers, I64), constant(shifts, I64)
    below_half = constant((1 << shifts - 1) - 1, I64)
    y = ((exact + below_half + ((exact >> shift) & 1)) >> shift) + zero.to(I64)
    return y.clamp(*dtypes.finite_range(result.dtype)).to(result.dtype)
