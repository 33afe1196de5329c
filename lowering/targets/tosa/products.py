"""TOSA's ops that combine many elements: reductions, products and windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, F32, I8, I16, I32, U8, U32
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.operands import (
    AveragePool,
    Binary,
    Convolution,
    MaxPool,
    Position,
    Prod,
)
from onnx_lower.dialects.torch.record import TensorInfo, broadcast_shapes, replaced
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import precomputed
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import cat
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.matrices import untransposed
from onnx_lower.lowering.passes.decompositions.scans import running
from onnx_lower.lowering.passes.decompositions.windows import with_unit_height
from onnx_lower.lowering.passes.quantization.byte_products import (
    CentredBytes,
    convolution_bytes,
    convolution_without_zero_points,
    matmul_bytes,
    matmul_without_zero_points,
    resigned,
)
from onnx_lower.lowering.targets.forms import again, in_float32, in_pieces, is_narrow_float
from onnx_lower.lowering.targets.spelling import array_text, spelt
from onnx_lower.lowering.targets.sums import in_two_steps
from onnx_lower.lowering.targets.tosa.elementwise import by_halves, zero_point
from onnx_lower.lowering.targets.tosa.table import FORMS, PRODUCTS, SPELLINGS

# Reductions.


def _reduction(name: str, on_bools: str, reduction: Any, result: Tensor) -> Tensor | None:
    x: Tensor = reduction.input.widen()
    if x.dtype == U32:
        is_short_sum = name == "sum" and (x.numel < result.numel * 2**15) is True
        return by_halves(lambda half: half(x).sum(*reduction[1:3])) if is_short_sum else None
    is_taken = x.dtype in (BOOL, F32) or (x.dtype in (I8, I16) and name in ("max", "min"))
    x, name = x if is_taken else x.to(I32), on_bools if x.dtype == BOOL else name
    for axis in reversed(x.axes(reduction.dim)):
        like = TensorInfo(replaced(x.shape, axis, 1), x.dtype)
        x = (
            spelt(f"tosa.reduce_{name}", [x], like, axis=f"{axis} : i32")
            if x.shape[axis] != 1
            else x
        )
    return x.view(*result.shape).to(result.dtype)


SPELLINGS[aten.sum] = partial(_reduction, "sum", "any")
SPELLINGS[aten.prod] = partial(_reduction, "product", "all")
SPELLINGS[aten.amax] = partial(_reduction, "max", "any")
SPELLINGS[aten.amin] = partial(_reduction, "min", "all")
FORMS.on(aten.sum)(lambda total, _: in_two_steps(total))


@FORMS.on(aten.prod)
def _integer_product(prod: Prod[Tensor], result: Tensor) -> Tensor | None:
    x, axis = prod.input, prod.input.axis(prod.dim)
    if not dtypes.is_integer(x.dtype):
        return None
    return running(x, axis, Tensor.__mul__).at(axis, -1).view(*result.shape)


@FORMS.on(aten.argmax)
def _argmax_in_pieces(position: Position[Tensor], result: Tensor) -> Tensor | None:
    return None if position.input.dtype in (F32, I8) else in_pieces(position, result)


@SPELLINGS.on(aten.argmax)
def _argmax(position: Position[Tensor], result: Tensor) -> Tensor:
    x, axis = position.input, position.input.axis(position.dim)
    like = TensorInfo(replaced(x.shape, axis), result.dtype)
    return spelt("tosa.argmax", [x], like, axis=f"{axis} : i32").view(*result.shape)


# Products.


def _with_known_zeros(pair: tuple[CentredBytes, CentredBytes] | None) -> bool:
    return pair is not None and all(x.zero.scalar() is not None for x in pair)


def _factors(
    operands: Sequence[Tensor], pair: tuple[CentredBytes, CentredBytes] | None
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The two operands as TOSA takes them, and their zero points."""
    if pair is None:
        return operands[0], operands[1], [zero_point(F32)] * 2
    return pair[0].codes, pair[1].codes, [zero_point(I8, x.zero.scalar()) for x in pair]


@FORMS.on(aten.matmul)
def _unusual_matmul(matmul: Binary[Tensor], result: Tensor) -> Tensor | None:
    if dtypes.is_float(result.dtype):
        return in_float32(matmul, result)
    if pair := matmul_bytes(matmul):
        return None if _with_known_zeros(pair) else matmul_without_zero_points(matmul, result)
    a, b = matmul
    a, b = a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2).view(*result.shape)


@PRODUCTS.on(aten.matmul)
def _matmul(matmul: Binary[Tensor], result: Tensor) -> Tensor:
    a, b, zeros = _factors(matmul, matmul_bytes(matmul))
    a, b = a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b
    if b.rank == 2:
        a, b = a.view(1, product(a.shape[:-1]), a.shape[-1]), b.unsqueeze(0)
    else:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (x.expand(*batch, *x.shape[-2:]).flatten(0, -3) for x in (a, b))
    like = TensorInfo((*a.shape[:2], b.shape[2]), result.dtype)
    return spelt("tosa.matmul", [a, b, *zeros], like).view(*result.shape)


# Windows.


def _fitted(
    x: Tensor, counts: Sequence[Any], kernel: Sequence[Any], *window: Sequence[int]
) -> tuple[Tensor, str]:
    """TOSA's windows must end where the padded input does. `window` is strides, pads and gaps."""
    pads = []
    for axis, (count, width, step, pad, gap) in enumerate(zip(counts, kernel, *window), 1):
        reach = (count - 1) * step + extent(width, gap) - pad
        x = x.slice(axis, 0, max(reach, 1))
        pads += [pad, reach - x.shape[axis]]
    return x, array_text(pads)


@FORMS.on(aten.convolution)
def _unusual_convolution(conv: Convolution[Tensor], result: Tensor) -> Tensor | None:
    if conv.transposed or is_narrow_float(result):
        return untransposed(conv, result.shape) if conv.transposed else in_float32(conv, result)
    if result.rank == 3:
        return op(aten.convolution, *with_unit_height(conv)).squeeze(2)
    pair = convolution_bytes(conv)
    reaches_only_padding = any(
        pad >= extent(width, gap)
        for pad, width, gap in zip(conv.padding, conv.weight.shape[2:], conv.dilation)
    )
    if reaches_only_padding:
        padded = conv.input.pad(list(zip(conv.padding, conv.padding)))
        return again(result, *conv._replace(input=padded, padding=(0,) * len(conv.padding)))
    if result.rank > 5 or (result.dtype != F32 and not pair):
        return in_pieces(conv, result)
    return (
        convolution_without_zero_points(conv, result)
        if pair and not _with_known_zeros(pair)
        else None
    )


@PRODUCTS.on(aten.convolution)
def _convolution(conv: Convolution[Tensor], result: Tensor) -> Tensor:
    x, w, zeros = _factors(conv[:2], convolution_bytes(conv))
    (batch, filters, *counts), kernel, groups = result.shape, w.shape[2:], conv.groups
    x, pads = _fitted(x.move_axis(1, -1), counts, kernel, conv.stride, conv.padding, conv.dilation)
    bias = constant([0], result.dtype) if conv.bias is None else conv.bias

    def convolved(name: str, x: Tensor, w: Tensor, bias: Tensor, filters: Any) -> Tensor:
        return spelt(
            f"tosa.{name}",
            [x, precomputed(w), bias, *zeros],
            TensorInfo((batch, *counts, filters), result.dtype),
            pad=pads,
            stride=array_text(conv.stride),
            dilation=array_text(conv.dilation),
            acc_type=dtypes.signless_name(result.dtype),
        )

    if groups > 1 and w.shape[1] == 1 and len(kernel) == 2:
        w = w.view(groups, filters // groups, *kernel).permute(2, 3, 0, 1)
        return convolved("depthwise_conv2d", x, w, bias, filters).move_axis(-1, 1)
    biases = [bias] * groups if conv.bias is None else bias.chunks(groups)
    parts = zip(x.chunks(groups), w.move_axis(1, -1).chunks(groups, 0), biases)
    name = f"conv{len(kernel)}d"
    return cat([convolved(name, *part, filters // groups) for part in parts], -1).move_axis(-1, 1)


def _pooled(
    name: str,
    pool: MaxPool[Tensor] | AveragePool[Tensor],
    result: Tensor,
    *more: Tensor,
    **properties: str,
) -> Tensor:
    window = pool.kernel_size, pool.stride, pool.padding, (1, 1)
    x, pads = _fitted(pool.input.move_axis(1, -1), result.shape[2:], *window)
    like = TensorInfo((x.shape[0], *result.shape[2:], x.shape[3]), x.dtype)
    properties |= {"kernel": array_text(pool.kernel_size), "stride": array_text(pool.stride)}
    return spelt(f"tosa.{name}", [x, *more], like, (), pad=pads, **properties).move_axis(-1, 1)


def _has_empty_windows(pool: MaxPool[Tensor] | AveragePool[Tensor]) -> bool:
    return any(pad >= width for pad, width in zip(pool.padding, pool.kernel_size))


@FORMS.on(aten.max_pool2d)
def _unusual_max_pool(pool: MaxPool[Tensor], result: Tensor) -> Tensor | None:
    if result.dtype == U8:
        return resigned(again(result, *pool._replace(input=resigned(pool.input))))
    is_taken = result.dtype == I8 or dtypes.is_float(result.dtype)
    return (
        None
        if is_taken and math.prod(pool.dilation) == 1 and not _has_empty_windows(pool)
        else in_pieces(pool, result)
    )


@FORMS.on(aten.avg_pool2d)
def _unusual_average_pool(pool: AveragePool[Tensor], result: Tensor) -> Tensor | None:
    """TOSA's never counts the padding."""
    if any(pool.padding) and pool.count_include_pad:
        padded = pool.input.pad(list(zip(pool.padding, pool.padding)))
        return again(result, *pool._replace(input=padded, padding=(0, 0)))
    return in_pieces(pool, result) if _has_empty_windows(pool) else in_float32(pool, result)


PRODUCTS.on(aten.max_pool2d)(partial(_pooled, "max_pool2d"))
PRODUCTS.on(aten.avg_pool2d)(
    lambda pool, y: _pooled("avg_pool2d", pool, y, *[zero_point(F32)] * 2, acc_type="f32")
)
