"""Matrix products, attention, determinants and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, F64, Array, widened
from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.normalization import softmax
from onnx_lower.dialects.torch.record import (
    TensorInfo,
    broadcast_shapes,
    check,
    check_axis,
    check_equal,
    common_dtype,
    torch_op,
)

_COMPLEX: dict[dtypes.DType, dtypes.DType] = {
    F32: np.dtype(np.complex64),
    F64: np.dtype(np.complex128),
}


def through_blas(product: Callable[[Array, Array], Array], a: Array, b: Array, terms: int) -> Array:
    """A sum of `terms` products. Integers go as floats, wherever no sum can round."""
    if not dtypes.is_integer(a.dtype):
        return product(widened(a), widened(b))
    peaks = (max(int(x.max(initial=0)), -int(x.min(initial=0))) for x in (a, b))
    bound = math.prod(peaks) * terms
    if bound >= 2**53:
        return product(a, b)
    exact, whole = (F32, dtypes.I32) if bound < 2**24 else (F64, dtypes.I64)
    return product(a.astype(exact), b.astype(exact)).astype(whole)


def _product_type(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    check(a.rank > 0 and b.rank > 0, "scalars cannot be multiplied as matrices")
    check_equal(a.shape[-1], b.shape[max(b.rank - 2, 0)], "inner sizes")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.rank > 1 else ()
    return TensorInfo(batch + a.shape[-2:-1] + columns, common_dtype(a, b, kinds="iufc"))


def _product(a: Array, b: Array) -> Array:
    if b.ndim == 2 and a.ndim > 2:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.asarray(rows @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


@torch_op("aten.matmul", operands.Binary, _product_type)
def matmul(a: Array, b: Array) -> Array:
    return through_blas(_product, a, b, a.shape[-1]).astype(a.dtype, copy=False)


def _attention_type(
    q: TensorInfo,
    k: TensorInfo,
    v: TensorInfo,
    mask: TensorInfo | None,
    dropout: float,
    causal: bool,
    scale: float,
) -> TensorInfo:
    check(q.rank == k.rank == v.rank >= 2, "query, key and value must have one rank")
    check(not dropout and not causal, "dropout and causal masks are outside our subset")
    check_equal(q.shape[-1], k.shape[-1], "head sizes")
    check_equal(k.shape[-2], v.shape[-2], "key and value lengths")
    batch = broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    if mask is not None:
        broadcast_shapes((*batch, q.shape[-2], k.shape[-2]), mask.shape)
    return TensorInfo((*batch, q.shape[-2], v.shape[-1]), common_dtype(q, k, v, mask, kinds="f"))


@torch_op("aten.scaled_dot_product_attention", operands.Attention, _attention_type, fixed=(False,))
def attention(
    q: Array, k: Array, v: Array, mask: Array | None, dropout: float, causal: bool, scale: float
) -> Any:
    """As in torch-mlir, and unlike PyTorch, a query whose keys are all at -inf gives NaN."""
    scores = (widened(q) * scale) @ widened(k).swapaxes(-1, -2)
    if mask is not None:
        scores += widened(mask)
    return (softmax(scores, -1) @ widened(v)).astype(q.dtype, copy=False)


def _determinant_type(x: TensorInfo) -> TensorInfo:
    check(x.rank >= 2, "a determinant needs a matrix")
    check_equal(x.shape[-1], x.shape[-2], "the sides of the matrix")
    return TensorInfo(x.shape[:-2], common_dtype(x, kinds="f"))


@torch_op("aten.linalg_det", operands.Unary, _determinant_type)
def determinant(x: Array) -> Any:
    return np.linalg.det(widened(x)).astype(x.dtype)


def _complex_type(x: TensorInfo) -> TensorInfo:
    check(x.dtype in _COMPLEX and x.rank > 0 and same(x.shape[-1], 2), "needs pairs of floats")
    return TensorInfo(x.shape[:-1], _COMPLEX[x.dtype])


@torch_op("aten.view_as_complex", operands.Unary, _complex_type)
def view_as_complex(x: Array) -> Array:
    return np.ascontiguousarray(x).view(_COMPLEX[x.dtype])[..., 0]


def _pairs_type(x: TensorInfo) -> TensorInfo:
    return TensorInfo((*x.shape, 2), np.finfo(common_dtype(x, kinds="c")).dtype)


@torch_op("aten.view_as_real", operands.Unary, _pairs_type)
def view_as_real(x: Array) -> Array:
    return x[..., None].view(np.finfo(x.dtype).dtype)


def _spectrum_type(x: TensorInfo, length: int | None, axis: int) -> TensorInfo:
    check(length is None, "the signal must already have its length")
    check_axis(axis, x.rank)
    return TensorInfo(x.shape, common_dtype(x, kinds="c"))


@torch_op("aten.fft_fft", operands.Fft, _spectrum_type, fixed=(None,))
def fft(x: Array, length: int | None, axis: int) -> Array:
    return np.fft.fft(x, axis=axis)
