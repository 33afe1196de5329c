"""The ops with large tuned kernels: products, windows, recurrences, forests and suppression."""

from __future__ import annotations

import math

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.torch.operands import (
    Attention,
    AveragePool,
    Binary,
    Convolution,
    MaxPool,
    Unary,
)
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.kernels import convolutions, forests, matrices, suppression
from onnx_lower.native.kernels.attention import attention
from onnx_lower.native.kernels.determinants import determinants
from onnx_lower.native.kernels.recurrences import recurrence
from onnx_lower.native.llvm.instructions import Own
from onnx_lower.native.ops import (
    BYTE_CONVOLUTION,
    BYTE_MATMUL,
    LEAVES,
    NARROW_MATMUL,
    RECUR,
    SUPPRESS,
    ByteConvolution,
    Leaves,
    NarrowProduct,
    Recur,
    Suppress,
)
from onnx_lower.native.rules.table import Site, in_float32, rule
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.lazy import Lazy


@rule(BYTE_MATMUL)
@rule(aten.matmul, accepts=lambda product: dtypes.is_float(product.input.dtype))
def _matmul(product: Binary[Lazy], site: Site) -> Lazy:
    (a, b), schedule, shape = product, site.schedule, site.shape
    if len(b.groups) == 1:
        b, shape = storing.view(schedule, b, *b.shape, 1), (*shape, 1)
    if len(a.groups) == 1:
        a, shape = storing.view(schedule, a, 1, *a.shape), (*shape[:-1], 1, shape[-1])
    return storing.view(schedule, matrices.matmul(schedule, shape, a, b), *site.shape)


@rule(aten.det)
def _determinant(det: Unary[Lazy], site: Site) -> Lazy:
    return determinants(site.schedule, storing.converted(det.input, dtypes.working(site.dtype)))


@rule(NARROW_MATMUL)
def _narrow_matmul(product: NarrowProduct[Lazy], site: Site) -> Lazy:
    return matrices.narrow_matmul(site.schedule, site.shape, *product)


@rule(aten.attention, accepts=in_float32)
def _attention(operands: Attention[Lazy], site: Site) -> Lazy:
    q, k, v, mask = operands[:4]
    return attention(site.schedule, site.shape, q, k, v, mask, operands.scale)


def _convolves(conv: Convolution[Tensor]) -> bool:
    if conv.transposed and (
        conv.weight.value is None or max(conv.dilation) > 1 or math.prod(conv.stride) > 64
    ):
        return False
    return in_float32(conv) and all(conv.weight.static_shape)


@rule(aten.convolution, accepts=_convolves)
def _convolution(conv: Convolution[Lazy], site: Site) -> Lazy:
    return convolutions.convolution(site.schedule, site.shape, conv, site.scrutiny)


@rule(BYTE_CONVOLUTION)
def _byte_convolution(conv: ByteConvolution[Lazy], site: Site) -> Lazy:
    return convolutions.convolution(
        site.schedule, site.shape, conv.plain(), site.scrutiny, conv.filler
    )


_MAX_POOLED = 196


def _pools(pool: MaxPool[Tensor] | AveragePool[Tensor]) -> bool:
    fits_float32 = in_float32(pool) or pool.input.dtype.itemsize <= 2
    return fits_float32 and math.prod(pool.kernel_size) <= _MAX_POOLED


@rule(aten.max_pool2d, aten.max_pool3d, accepts=_pools)
def _max_pool(pool: MaxPool[Lazy], site: Site) -> Lazy:
    y = convolutions.pooled(site.schedule, "max", site.shape, *pool)
    if dtypes.is_float(site.dtype):
        return y
    return site.apply(
        Own.AT_LEAST, y, storing.scalar(dtypes.extremes(site.dtype)[0], F32), dtype=F32
    )


@rule(aten.avg_pool2d, aten.avg_pool3d, accepts=_pools)
def _average_pool(pool: AveragePool[Lazy], site: Site) -> Lazy:
    schedule, x = site.schedule, pool.input
    window = pool.kernel_size, pool.stride, pool.padding, [1] * len(pool.kernel_size)
    counts = storing.scalar(math.prod(pool.kernel_size), F32)
    if any(pool.padding) and not pool.count_include_pad:
        ones = storing.expand(schedule, storing.scalar(1, F32), (1, 1, *x.shape[2:]))
        counts = convolutions.pooled(schedule, "sum", (1, 1, *site.shape[2:]), ones, *window)
    sums = convolutions.pooled(schedule, "sum", site.shape, x, *window)
    return site.apply(aten.div, sums, counts, dtype=F32)


@rule(RECUR)
def _recur(recur: Recur[Lazy], site: Site) -> Lazy:
    others = {
        "x": recur.input,
        "bias": recur.bias,
        "initial": recur.initial,
        "lengths": recur.lengths,
    }
    return recurrence(site.schedule, site.shape, recur.cell, recur.matrix, **others)


@rule(LEAVES)
def _leaves(descent: Leaves[Lazy], site: Site) -> Lazy:
    return forests.leaves(site.schedule, *descent)


@rule(SUPPRESS)
def _suppress(boxes: Suppress[Lazy], site: Site) -> Lazy:
    return suppression.survivors(site.schedule, site.shape, *boxes[:3])
