"""Softmax and layer normalization, kept whole for back ends that have kernels for them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import Array, widened
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import (
    Constants,
    TensorInfo,
    check,
    check_axis,
    check_equal,
    common_dtype,
    torch_op,
)
from onnx_lower.dialects.torch.reduction import reduce

_PIECE = 1 << 16  # elements that stay in cache through all the passes


def _softmax_type(x: TensorInfo, axis: int) -> TensorInfo:
    check_axis(axis, x.rank)
    return TensorInfo(x.shape, common_dtype(x, kinds="f"))


def _in_pieces(normalize: Callable[[Array], None], x: Array, axis: int) -> Array:
    """`normalize` works in place, on axis 1 of values that are already below their peak."""
    if not x.size:
        return x.copy()
    axis %= x.ndim
    inner = math.prod(x.shape[axis + 1 :])
    rows = widened(x).reshape((-1, x.shape[axis]) + (inner,) * (inner > 1))
    result = np.empty(rows.shape, rows.dtype)
    step = max(1, _PIECE // rows[0].size)
    for start in range(0, len(rows), step):
        piece = rows[start : start + step]
        peak = reduce(np.maximum, piece, [1], True, -np.inf)
        normalize(np.subtract(piece, peak, out=result[start : start + step]))
    return result.reshape(x.shape).astype(x.dtype, copy=False)


def _shares(shifted: Array) -> None:
    np.exp(shifted, out=shifted)
    shifted /= reduce(np.add, shifted, [1], True, 0)


def _log_shares(shifted: Array) -> None:
    # Each peak adds exactly 1. Summing the rest apart keeps probabilities near 1 accurate.
    peaks = (shifted == 0).astype(shifted.dtype)
    rest = np.exp(shifted)
    rest -= peaks
    extra_peaks = reduce(np.add, peaks, [1], True, 0) - 1
    shifted -= np.log1p(reduce(np.add, rest, [1], True, 0) + extra_peaks)


@torch_op("aten._softmax", operands.OnAxis, _softmax_type, fixed=(False,))
def softmax(x: Array, axis: int) -> Array:
    return _in_pieces(_shares, x, axis)


@torch_op("aten._log_softmax", operands.OnAxis, _softmax_type, fixed=(False,))
def log_softmax(x: Array, axis: int) -> Array:
    return _in_pieces(_log_shares, x, axis)


def _layer_norm_type(
    x: TensorInfo, sizes: Constants, scale: TensorInfo, bias: TensorInfo, epsilon: float
) -> TensorInfo:
    check(0 < len(sizes) == scale.rank == bias.rank <= x.rank, "the ranks do not fit")
    for shape in x.shape[-len(sizes) :], scale.shape, bias.shape:
        for size, expected in zip(shape, sizes):
            check_equal(size, expected, "normalized sizes")
    return TensorInfo(x.shape, common_dtype(x, scale, bias, kinds="f"))


def _sums_of_squares(rows: Array) -> Array:
    """BLAS is quicker, but only NumPy's pairwise sum keeps its accuracy on a long row."""
    return np.asarray(np.vecdot(rows, rows) if rows.shape[1] <= _PIECE else (rows * rows).sum(1))


@torch_op("aten.layer_norm", operands.LayerNorm, _layer_norm_type, fixed=(False,))
def layer_norm(x: Array, sizes: Constants, scale: Array, bias: Array, epsilon: float) -> Any:
    if not x.size:
        return x.copy()
    rows = widened(x).reshape(-1, math.prod(sizes))
    result = rows - rows.sum(1, keepdims=True) / rows.shape[1]
    result -= result.sum(1, keepdims=True) / rows.shape[1]  # what rounding left of the mean
    result /= np.sqrt(_sums_of_squares(result) / rows.shape[1] + epsilon)[:, None]
    result *= widened(scale).reshape(-1)
    result += widened(bias).reshape(-1)
    return result.reshape(x.shape).astype(x.dtype, copy=False)
