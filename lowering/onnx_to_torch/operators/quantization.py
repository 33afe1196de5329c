"""Quantization. Weights stay in their stored type in the IR, before the ops that expand them."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I32, U8, DType
from onnx_lower.dialects.sizes import ceil_div, same
from onnx_lower.lowering import Tensor, lowers, require, where
from onnx_lower.lowering.onnx_to_torch.operators.casts import convert
from onnx_lower.lowering.onnx_to_torch.operators.convolution import conv


def spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, made to broadcast against `x`."""
    if same(values.numel, 1) and (not block_size or values.rank != x.rank):
        return values.view()
    size = x.shape[x.axis(axis)]
    if not block_size:
        require(
            values.rank == 1 and (values.numel == size) | (values.numel == 1),
            "it needs one scale for each slice",
        )
        return values.along(axis, x.rank)
    require(
        values.rank == x.rank and values.shape[axis] == ceil_div(size, block_size),
        "it needs one scale for each block",
    )
    axis = x.axis(axis)
    copies = values.unsqueeze(axis + 1)
    copies = copies.expand(*copies.shape[: axis + 1], block_size, *copies.shape[axis + 2 :])
    return copies.flatten(axis, axis + 1).narrow(axis, 0, size)


def quantized(
    real: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True
) -> Tensor:
    """`real` is already divided by the scale."""
    y = real.widen() if dtypes.is_float(dtype) else real.widen().round()
    if zero_point is not None:
        shifted = y + zero_point.to(y.dtype)
        y = (
            where(zero_point.to(y.dtype).eq(0), y, shifted) if dtypes.is_float(dtype) else shifted
        )  # keeps -0.0
    return (
        convert(y, dtype, saturate)
        if dtypes.is_float(dtype)
        else y.clamp(*dtypes.finite_range(dtype)).to(dtype)
    )


def centred(x: Tensor, zero_point: Tensor | None, dtype: DType = I32) -> Tensor:
    if zero_point is None or (
        zero_point.value is not None and not zero_point.value.astype(F32).any()
    ):
        return x.to(dtype)
    return x.to(dtype) - zero_point.to(dtype)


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
        dtype, zero_point = zero_point.dtype, spread(zero_point, x, axis, block_size)
    usable = (
        dtypes.is_float(scale.dtype) and dtypes.bits(scale.dtype) > 8 and x.dtype == scale.dtype
    )
    wide = dtypes.from_onnx(precision) if precision else scale.dtype if usable else F32
    return quantized(
        x.to(wide) / spread(scale, x, axis, block_size).to(wide), zero_point, dtype, saturate
    )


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
    offset = None if zero_point is None else spread(zero_point, x, axis, block_size)
    y = centred(x, offset, F32) * spread(scale, x, axis, block_size).to(F32)
    return y.to(dtypes.from_onnx(output_dtype) if output_dtype else scale.dtype)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    low, high = x.min(range(x.rank)).minimum(0), x.max(range(x.rank)).maximum(0)
    scale = where(high.eq(low), 1, (high - low) / 255)
    zero_point = quantized(0 - low / scale, None, U8)
    return [quantized(x / scale, zero_point, U8), scale, zero_point]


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
    return quantized(
        matmul_integer(a, b, a_zero, b_zero).to(F32) * factor, per_row(zero), zero.dtype
    )


@lowers("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None, **geometry: Any
) -> Tensor:
    x_zero, w_zero = (
        None if x_zero is None else x_zero.view(),
        None if w_zero is None else spread(w_zero, w, 0),
    )
    return conv(centred(x, x_zero), centred(w, w_zero), **geometry)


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
    y = conv_integer(x, w, x_zero, w_zero, **geometry)
    y = y if bias is None else y + bias.along(1, y.rank)
    return quantized(
        y.to(F32) * (x_scale.view() * spread(w_scale, y, 1) / scale.view()), zero.view(), zero.dtype
    )
