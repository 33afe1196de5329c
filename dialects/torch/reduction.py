"""Reductions and running totals. Narrow floats accumulate in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, F64, I64, Array, DType, widened
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import (
    Constants,
    TensorInfo,
    check,
    check_axis,
    common_dtype,
    torch_op,
)

_SHORT_AXIS = 12
_SHORT_SUM = 256  # terms; NumPy adds pairwise only along the innermost axis


def _reduced_type(
    x: TensorInfo, axes: Sequence[int], keep: bool, dtype: DType | None = None
) -> TensorInfo:
    gone = {check_axis(axis, x.rank) for axis in axes}
    check(0 < len(gone) == len(axes), "the axes must be listed, once each")
    check(dtype is None or dtype == x.dtype, "the result must have the operand's type")
    shape = [1 if i in gone else n for i, n in enumerate(x.shape) if keep or i not in gone]
    return TensorInfo(shape, common_dtype(x, kinds="biufc"))


def _drifts(x: Array, axes: Sequence[int]) -> bool:
    """Whether NumPy would add very many terms one after the other."""
    return math.prod(x.shape[a] for a in axes if x.strides[a] != x.itemsize) > _SHORT_SUM


def reduce(combine: np.ufunc, x: Array, axes: Sequence[int], keep: bool, identity: Any) -> Array:
    """In the working type."""
    x = widened(x)
    if len(axes) == 1 and axes[0] % x.ndim == x.ndim - 1 and 1 < x.shape[-1] <= _SHORT_AXIS:
        # NumPy restarts its inner loop for every row; short rows go quicker column by column.
        result = combine(x[..., :1], x[..., 1:2])
        for column in range(2, x.shape[-1]):
            combine(result, x[..., column : column + 1], out=result)
        return np.asarray(result if keep else result[..., 0])
    if combine is np.add and x.dtype == F32 and _drifts(x, axes):
        return np.asarray(x.sum(tuple(axes), F64, keepdims=keep), F32)
    return np.asarray(combine.reduce(x, tuple(axes), x.dtype, keepdims=keep, initial=identity))


@torch_op("aten.sum.dim_IntList", operands.Sum, _reduced_type)
def total(x: Array, axes: Constants, keep: bool, dtype: DType) -> Array:
    return reduce(np.add, x, axes, keep, 0).astype(dtype, copy=False)


@torch_op("aten.mean.dim", operands.Reduction, _reduced_type, fixed=(None,))
def mean(x: Array, axes: Constants, keep: bool) -> Any:
    """In float64, where the mean of equal narrower values is exactly that value."""
    count = math.prod(x.shape[axis] for axis in axes)
    return (widened(x).sum(tuple(axes), F64, keepdims=keep) / count).astype(x.dtype, copy=False)


@torch_op(
    "aten.prod.dim_int",
    operands.Prod,
    lambda x, axis, keep, dtype: _reduced_type(x, [axis], keep, dtype),
)
def prod(x: Array, axis: int, keep: bool, dtype: DType) -> Array:
    return reduce(np.multiply, x, [axis], keep, 1).astype(dtype, copy=False)


@torch_op("aten.amax", operands.Reduction, _reduced_type)
def amax(x: Array, axes: Constants, keep: bool) -> Array:
    """Of no elements it is the lowest value, as in torch-mlir."""
    return reduce(np.maximum, x, axes, keep, dtypes.extremes(x.dtype)[0]).astype(
        x.dtype, copy=False
    )


@torch_op("aten.amin", operands.Reduction, _reduced_type)
def amin(x: Array, axes: Constants, keep: bool) -> Array:
    return reduce(np.minimum, x, axes, keep, dtypes.extremes(x.dtype)[1]).astype(
        x.dtype, copy=False
    )


def _position_type(x: TensorInfo, axis: int, keep: bool) -> TensorInfo:
    return TensorInfo(_reduced_type(x, [axis], keep).shape, I64)


@torch_op("aten.argmax", operands.Position, _position_type)
def argmax(x: Array, axis: int, keep: bool) -> Any:
    return widened(x).argmax(axis, keepdims=keep).astype(I64, copy=False)


@torch_op("aten.argmin", operands.Position, _position_type)
def argmin(x: Array, axis: int, keep: bool) -> Any:
    return widened(x).argmin(axis, keepdims=keep).astype(I64, copy=False)


def _running_type(x: TensorInfo, axis: int, dtype: DType) -> TensorInfo:
    return TensorInfo(x.shape, _reduced_type(x, [axis], True, dtype).dtype)


def _running(combine: np.ufunc, x: Array, axis: int) -> Array:
    wide = widened(x)
    if math.prod(x.shape[axis % x.ndim + 1 :]) < 256:
        return np.asarray(combine.accumulate(wide, axis, wide.dtype).astype(x.dtype, copy=False))
    # `accumulate` walks one lane at a time; whole slices suit the cache and SIMD.
    result = wide.copy()
    slices = np.moveaxis(result, axis, 0)
    for step in range(1, len(slices)):
        combine(slices[step - 1], slices[step], out=slices[step])
    return result.astype(x.dtype, copy=False)


@torch_op("aten.cumsum", operands.Running, _running_type)
def cumsum(x: Array, axis: int, dtype: DType) -> Array:
    return _running(np.add, x, axis)


@torch_op("aten.cumprod", operands.Running, _running_type)
def cumprod(x: Array, axis: int, dtype: DType) -> Array:
    return _running(np.multiply, x, axis)
