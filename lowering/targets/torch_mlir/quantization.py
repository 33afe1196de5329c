"""Quantizing and dequantizing as PyTorch spells them, wherever its ops reach."""

from __future__ import annotations

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I8, I32, I64, U8
from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch.operands import Quantization
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.targets.forms import again, in_pieces, op_of
from onnx_lower.lowering.targets.torch_mlir.table import FORMS

FORMS.update(DECOMPOSITIONS.only({aten.rescale, aten.table}))


def _by_rows(quantization: Quantization[Tensor], result: Tensor) -> Tensor:
    """Each block, or the whole tensor, becomes a row with a scale of its own."""
    x, scale, zero, axis, block_size = quantization
    if not scale.rank:
        return again(result, x.view(1, x.numel), scale.view(1), zero, 0, 0).view(*x.shape)
    x, scale, zero = (t.move_axis(axis, -1) if t.rank else t for t in (x, scale, zero))
    zero = zero.flatten() if zero.rank else zero
    rows = again(result, x.view(scale.numel, block_size), scale.flatten(), zero, 0, 0)
    return rows.view(*x.shape).move_axis(-1, axis)


@FORMS.on(aten.quantize, aten.dequantize)
def _quantization(quantization: Quantization[Tensor], result: Tensor) -> Tensor:
    x, scale, zero, axis, block_size = quantization
    quantizes = op_of(result) is aten.quantize
    is_supported = zero.dtype in ((I8, U8) if quantizes else (I8, U8, I32)) and scale.dtype == F32
    has_whole_blocks = not block_size or not scale.rank or (x.shape[axis] % block_size == 0) is True
    if not is_supported or not has_whole_blocks or zero.rank > scale.rank:
        return in_pieces(quantization, result)
    dtype = zero.dtype if quantizes else dtypes.ELEMENT_TYPES[zero.dtype].torch
    stored = (*dtypes.finite_range(zero.dtype), dtype)
    if not scale.rank and scale.value is not None and zero.value is not None:
        per_tensor = aten.quantize_per_tensor if quantizes else aten.dequantize_per_tensor
        return op(per_tensor, x, scale.scalar(), zero.scalar(), *stored)
    if block_size or not scale.rank:
        return _by_rows(quantization, result)
    if not same(scale.numel, x.shape[axis]):
        return in_pieces(quantization, result)
    per_channel = aten.quantize_per_channel if quantizes else aten.dequantize_per_channel
    return op(per_channel, x, scale, zero.to(I64).expand(*scale.shape), x.axis(axis), *stored)
