"""TOSA's ops for integer models. They take signed bytes, which unsigned ones pass through."""

from __future__ import annotations

import numpy as np

from onnx_lower.dialects.dtypes import F32, I8, I32, U8, Array
from onnx_lower.dialects.torch.operands import Quantization, Rescale, Table
from onnx_lower.dialects.torch.record import TensorInfo, aligned
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.quantization.byte_products import resigned
from onnx_lower.lowering.targets.forms import in_pieces
from onnx_lower.lowering.targets.integers import multipliers_and_shifts
from onnx_lower.lowering.targets.spelling import spelt
from onnx_lower.lowering.targets.tosa.elementwise import zero_point
from onnx_lower.lowering.targets.tosa.table import FORMS, SPELLINGS

_BYTE_SPAN = 512  # a rescaled value beyond this saturates, whatever the zero point
_FEW_BITS = 12  # in a scale that puts many values exactly half way between two integers


@FORMS.on(aten.rescale)
def _unsigned_rescale(rescale: Rescale[Tensor], result: Tensor) -> Tensor | None:
    x, scale, zero = rescale
    known = scale.value is not None and zero.value is not None
    if not known or result.dtype not in (I8, U8):
        return in_pieces(rescale, result)
    return resigned(op(aten.rescale, x, scale, resigned(zero))) if result.dtype == U8 else None


@FORMS.on(aten.table)
def _unsigned_table(look_up: Table[Tensor], result: Tensor) -> Tensor | None:
    x, table = look_up
    if table.dtype not in (I8, U8):
        return in_pieces(look_up, result)
    if table.dtype == U8:
        return resigned(op(aten.table, x, resigned(table)))
    return op(aten.table, resigned(x), table) if x.dtype == U8 else None


@FORMS.on(aten.quantize)
def _quantize(quantization: Quantization[Tensor], result: Tensor) -> Tensor:
    """A cast rounds, and a rescale adds the zero point and saturates."""
    x, scale, zero = quantization[:3]
    if scale.rank or zero.rank or zero.value is None or result.dtype not in (I8, U8):
        return in_pieces(quantization, result)
    steps = (x / scale).widen().clamp(-_BYTE_SPAN, _BYTE_SPAN)
    return op(aten.rescale, steps.round().to(I32), constant(1, F32), zero)


SPELLINGS.on(aten.table)(lambda look_up, y: spelt("tosa.table", look_up, y))


def _halves_to_even(x: Tensor, scales: Array) -> Tensor:
    """TOSA rounds halves up. One less in the input takes those above an even number down."""
    is_round = (scales * 2**_FEW_BITS % 1 == 0) & (scales % 1 != 0) & (scales < 1)
    if not is_round.any():
        return x
    low_bits = (x * constant(np.where(is_round, scales * 2**_FEW_BITS, 0), I32)) & (
        2 ** (_FEW_BITS + 1) - 1
    )
    return where(low_bits.eq(2 ** (_FEW_BITS - 1)), x - 1, x)


@SPELLINGS.on(aten.rescale)
def _rescale(rescale: Rescale[Tensor], result: Tensor) -> Tensor | None:
    x, scale, zero = rescale
    scales = scale.value
    assert scales is not None
    varying = [axis for axis, size in enumerate(aligned(scale.shape, result.rank)) if size != 1]
    if len(varying) > 1 or not ((scales >= 0) & (scales < 2**20)).all():
        return None
    x = _halves_to_even(x.expand(*result.shape), scales)
    multipliers, shifts = multipliers_and_shifts(scales.reshape(-1))
    if shifts.min() < 32:  # TOSA does not define it for inputs beyond this
        limits = constant((1 << np.minimum(shifts - 1, 31)).reshape(scales.shape) - 1, I32)
        x = x.clamp(-limits, limits)
    x = x.move_axis(varying[0], -1) if varying else x
    factors = constant(multipliers, I32), constant(shifts, I8)
    y = spelt(
        "tosa.rescale",
        [x, *factors, zero_point(I32), zero.view(1)],
        TensorInfo(x.shape, result.dtype),
        scale32="true",
        rounding_mode="#tosa.rounding_mode<SINGLE_ROUND>",
        per_channel=str(bool(varying)).lower(),
        input_unsigned="false",
        output_unsigned="false",
    )
    return y.move_axis(-1, varying[0]) if varying else y
