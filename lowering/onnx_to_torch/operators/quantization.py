"""Quantization. Weights stay in their stored type in the IR, before the ops that expand them."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I32, U8, DType
from onnx_lower.dialects.sizes import ceil_div, same
from onnx_lower.dialects.torch.record import aligned, replaced
from onnx_lower.lowering import Tensor, aten, constant, lowers, op, require, where
from onnx_lower.lowering.onnx_to_torch.operators.casts import convert
from onnx_lower.lowering.onnx_to_torch.operators.convolution import conv
from onnx_lower.lowering.passes.decompositions.quantization import centred, saturated, spread


def _checked(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points. A single one becomes a scalar."""
    if same(values.numel, 1) and (not block_size or values.rank != x.rank):
        return values.view()
    size = x.shape[x.axis(axis)]
    if block_size:
        fits = values.rank == x.rank and values.shape[axis] == ceil_div(size, block_size)
    else:
        fits = values.rank == 1 and (values.numel == size) | (values.numel == 1)
    require(fits, f"it needs one scale for each {'block' if block_size else 'slice'}")
    return values


def _parameters(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, block_size: int
) -> tuple[Tensor, Tensor, int, int]:
    scale, zero_point = (_checked(values, x, axis, block_size) for values in (scale, zero_point))
    if not scale.rank and not zero_point.rank:
        return scale, zero_point, 0, 0
    return scale, zero_point, x.axis(axis), block_size


def quantized(
    real: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True
) -> Tensor:
    """`real` is already divided by the scale."""
    if not dtypes.is_float(dtype):
        return saturated(real, zero_point, dtype)
    y = real.widen()
    if zero_point is not None:
        y = where(zero_point.to(y.dtype).eq(0), y, y + zero_point.to(y.dtype))  # keeps -0.0
    return convert(y, dtype, saturate)


def requantized(sums: Tensor, factor: Tensor, zero_point: Tensor, axis: int) -> Tensor:
    """Of the sums of a product. `factor` broadcasts against them."""
    axis = sums.rank + axis if axis < 0 else axis
    others = replaced(aligned(factor.shape, sums.rank), axis) if factor.rank else ()
    if sums.dtype != I32 or zero_point.rank or not all(same(size, 1) for size in others):
        return quantized(sums.to(F32) * factor, zero_point, zero_point.dtype)
    real = dequantize_linear(sums, factor.flatten().to(F32), None, axis=axis)
    return quantize_linear(real, constant(1, F32), zero_point)


@lowers("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Tensor:
    dtype = dtypes.from_onnx(output_dtype) if output_dtype else U8
    if zero_point is not None:
        require(
            not output_dtype or dtype == zero_point.dtype,
            "output_dtype is not the zero point's type",
        )
        dtype = zero_point.dtype
    usable = (
        dtypes.is_float(scale.dtype) and dtypes.bits(scale.dtype) > 8 and x.dtype == scale.dtype
    )
    wide = dtypes.from_onnx(precision) if precision else scale.dtype if usable else F32
    zero = constant(0, dtype) if zero_point is None else zero_point
    x = x.to(wide)
    scale, zero, axis, block_size = _parameters(x, scale.to(wide), zero, axis, block_size)
    if dtypes.is_integer(dtype):
        return op(aten.quantize, x, scale, zero, axis, block_size)
    scale, zero = (spread(values, x, axis, block_size) for values in (scale, zero))
    return quantized(x / scale, None if zero_point is None else zero, dtype, saturate)


@lowers("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    zero = constant(0, x.dtype) if zero_point is None else zero_point.to(x.dtype)
    y = op(aten.dequantize, x, *_parameters(x, scale.to(F32), zero, axis, block_size))
    return y.to(dtypes.from_onnx(output_dtype) if output_dtype else scale.dtype)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    low, high = x.min(range(x.rank)).minimum(0), x.max(range(x.rank)).maximum(0)
    scale = where(high.eq(low), 1, (high - low) / 255)
    zero_point = quantized(0 - low / scale, None, U8)
    return [quantize_linear(x, scale, zero_point), scale, zero_point]


def per_row(values: Tensor) -> Tensor:
    return (
        values.view()
        if same(values.numel, 1)
        else values.unsqueeze(1)
        if values.rank == 1
        else values
    )


def per_column(values: Tensor) -> Tensor:
    return values.view() if same(values.numel, 1) else values


@lowers("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    wide = F32 if dtypes.is_float(a.dtype) or dtypes.is_float(b.dtype) else I32
    a_zero, b_zero = (
        None if a_zero is None else per_row(a_zero),
        None if b_zero is None else per_column(b_zero),
    )
    return centred(a, a_zero, wide) @ centred(b, b_zero, wide)


@lowers("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    factor = per_row(a_scale).widen() * per_column(b_scale).widen() / per_row(scale).widen()
    return requantized(matmul_integer(a, b, a_zero, b_zero), factor, per_row(zero), -1)


@lowers("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None, **geometry: Any
) -> Tensor:
    return conv(*_centred_operands(x, w, x_zero, w_zero), **geometry)


def _centred_operands(
    x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None
) -> tuple[Tensor, Tensor]:
    x_zero, w_zero = (
        None if x_zero is None else x_zero.view(),
        None if w_zero is None else spread(_checked(w_zero, w, 0), w, 0),
    )
    return centred(x, x_zero), centred(w, w_zero)


@lowers("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None,
    **geometry: Any,
) -> Tensor:
    y = conv(*_centred_operands(x, w, x_zero, w_zero), bias, **geometry)
    factor = x_scale.view() * spread(_checked(w_scale, y, 1), y, 1) / scale.view()
    return requantized(y, factor, zero.view(), 1)
