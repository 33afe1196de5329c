"""Quantizing, dequantizing, and the two steps that integer models take in their place."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I32, Array, DType
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import (
    TensorInfo,
    along,
    broadcast_shapes,
    check,
    check_axis,
    check_equal,
    common_dtype,
    replaced,
    torch_op,
)


def _check_parameters(x: TensorInfo, values: TensorInfo, axis: int, block_size: int) -> None:
    """A scalar serves all elements. Otherwise there is one for each slice, or for each block."""
    check(block_size >= 0, "the block size cannot be negative")
    if values.rank:
        check_axis(axis, x.rank)
        check(values.rank == (x.rank if block_size else 1), "the scales have the wrong rank")


def _spread(values: Array, x: Array, axis: int, block_size: int) -> Array:
    if not values.ndim or not block_size:
        return values.reshape(replaced((1,) * x.ndim, axis, -1)) if values.ndim else values
    return np.asarray(values.repeat(block_size, axis)[along(axis, slice(x.shape[axis]))])


def _saturated(real: Array, zero_point: Any, dtype: DType) -> Array:
    shifted = np.rint(dtypes.widened(real)) + np.asarray(zero_point).astype(F32)
    return dtypes.converted(np.asarray(shifted.clip(*dtypes.finite_range(dtype))), dtype)


def _quantized_type(
    x: TensorInfo, scale: TensorInfo, zero_point: TensorInfo, axis: int, block_size: int
) -> TensorInfo:
    common_dtype(x, scale, kinds="f")
    for values in scale, zero_point:
        _check_parameters(x, values, axis, block_size)
    return TensorInfo(x.shape, common_dtype(zero_point, kinds="iu"))


@torch_op("onnx_lower.quantize", operands.Quantization, _quantized_type)
def quantize(x: Array, scale: Array, zero_point: Array, axis: int, block_size: int) -> Array:
    scale, zero = (_spread(values, x, axis, block_size) for values in (scale, zero_point))
    return _saturated(np.asarray(x / scale), zero, zero.dtype)


def _dequantized_type(
    x: TensorInfo, scale: TensorInfo, zero_point: TensorInfo, axis: int, block_size: int
) -> TensorInfo:
    common_dtype(x, zero_point, kinds="iuf")
    check(scale.dtype == F32, "the scale must be float32")
    for values in scale, zero_point:
        _check_parameters(x, values, axis, block_size)
    return TensorInfo(x.shape, F32)


@torch_op("onnx_lower.dequantize", operands.Quantization, _dequantized_type)
def dequantize(x: Array, scale: Array, zero_point: Array, axis: int, block_size: int) -> Any:
    scale, zero = (_spread(values, x, axis, block_size) for values in (scale, zero_point))
    return (x.astype(F32) - zero.astype(F32)) * scale


def _rescaled_type(x: TensorInfo, scale: TensorInfo, zero_point: TensorInfo) -> TensorInfo:
    check(x.dtype == I32 and scale.dtype == F32, "it takes int32 values and float32 scales")
    check(not zero_point.rank, "the zero point must be a scalar")
    return TensorInfo(broadcast_shapes(x.shape, scale.shape), common_dtype(zero_point, kinds="iu"))


@torch_op("onnx_lower.rescale", operands.Rescale, _rescaled_type)
def rescale(x: Array, scale: Array, zero_point: Array) -> Array:
    """The scale is a constant that is not negative, so a target can apply it in fixed point."""
    return _saturated(np.asarray(x.astype(F32) * scale), zero_point, zero_point.dtype)


def _looked_up_type(x: TensorInfo, table: TensorInfo) -> TensorInfo:
    check(x.dtype in (dtypes.I8, dtypes.U8) and table.rank == 1, "it takes bytes and a vector")
    check_equal(table.shape[0], 256, "the lengths of the table and of a byte's range")
    return TensorInfo(x.shape, table.dtype)


@torch_op("onnx_lower.table", operands.Table, _looked_up_type)
def table(x: Array, entries: Array) -> Any:
    """The first entry is for the lowest value."""
    return entries[x.astype(np.intp) - dtypes.finite_range(x.dtype)[0]]


# PyTorch's own spellings, for torch-mlir. They have less reach than ours.


def _check_range(dtype: DType, low: int, high: int) -> None:
    is_whole = dtypes.is_integer(dtype) and (low, high) == dtypes.finite_range(dtype)
    check(is_whole, "a range that is not its integer type's is outside our subset")


def _quantized_by_torch(x: TensorInfo, *others: Any) -> TensorInfo:
    *_, low, high, dtype = others
    check(x.dtype == F32, "the input must be float32")
    _check_range(dtype, low, high)
    return TensorInfo(x.shape, dtype)


def _dequantized_by_torch(x: TensorInfo, *others: Any) -> TensorInfo:
    *_, low, high, code = others
    check(code == dtypes.ELEMENT_TYPES[x.dtype].torch, "the type is not the input's")
    _check_range(x.dtype, low, high)
    return TensorInfo(x.shape, F32)


@torch_op("quantized_decomposed.quantize_per_tensor", operands.PerTensor, _quantized_by_torch)
def quantize_per_tensor(
    x: Array, scale: float, zero_point: int, low: int, high: int, dtype: DType
) -> Array:
    return quantize(x, np.array(scale, F32), np.array(zero_point, dtype), 0, 0)


@torch_op("quantized_decomposed.quantize_per_channel", operands.PerChannel, _quantized_by_torch)
def quantize_per_channel(
    x: Array, scales: Array, zero_points: Array, axis: int, low: int, high: int, dtype: DType
) -> Array:
    return quantize(x, scales, zero_points.astype(dtype), axis, 0)


@torch_op(
    "quantized_decomposed.dequantize_per_tensor",
    operands.PerTensor,
    _dequantized_by_torch,
    fixed=(None,),
)
def dequantize_per_tensor(
    x: Array, scale: float, zero_point: int, low: int, high: int, dtype: int
) -> Any:
    return dequantize(x, np.array(scale, F32), np.array(zero_point), 0, 0)


@torch_op(
    "quantized_decomposed.dequantize_per_channel",
    operands.PerChannel,
    _dequantized_by_torch,
    fixed=(None,),
)
def dequantize_per_channel(
    x: Array, scales: Array, zero_points: Array, axis: int, low: int, high: int, dtype: int
) -> Any:
    return dequantize(x, scales, zero_points, axis, 0)
