"""Products of bytes, as the kernels take them: zero points become terms added afterwards."""

from __future__ import annotations

from functools import partial

import numpy as np

from onnx_lower.dialects.dtypes import F32, I8, I32, U8
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.operands import Binary, Convolution, Table
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import constant_value, precomputed
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import cat, full
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions.matrices import untransposed
from onnx_lower.lowering.passes.decompositions.quantization import centred, is_zero
from onnx_lower.lowering.passes.quantization.byte_products import CentredBytes, centred_bytes
from onnx_lower.native.llvm.byte_instructions import unsigned_offset
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.ops import BYTE_CONVOLUTION, BYTE_MATMUL, LOOK_UP


def _stored_for_kernels(
    a: Tensor, summed_in_a: tuple[int, ...], b: Tensor, summed_in_b: tuple[int, ...]
) -> tuple[CentredBytes, CentredBytes] | None:
    left = centred_bytes(a, summed_in_a)
    right = left and centred_bytes(b, summed_in_b)
    return (left.stored_as(U8), right.stored_as(I8)) if left and right else None


def _matmul(offset: int, matmul: Binary[Tensor], result: Tensor) -> Tensor | None:
    if not (
        found := _stored_for_kernels(
            matmul.input, (-1,), matmul.other, (max(matmul.other.rank - 2, 0),)
        )
    ):
        return None
    a, b = found
    left = a.codes.unsqueeze(0) if a.codes.rank == 1 else a.codes
    right = b.codes.unsqueeze(1) if b.codes.rank == 1 else b.codes
    y, taken = op(BYTE_MATMUL, left, right), a.zero - offset
    if not is_zero(taken):
        y -= taken * precomputed(right.to(I32).sum(-2, keep=True))
    if not is_zero(b.zero):
        y -= centred(left, a.zero).sum(-1, keep=True) * b.zero
    return y.view(*result.shape)


def _in_float32(conv: Convolution[Tensor]) -> Tensor | None:
    """For groups, wherever no sum can leave the range in which it is exact."""
    most = 255 * product(conv.weight.shape[1:])
    if (weights := constant_value(conv.weight)) is not None:
        most = int(np.abs(weights).reshape(len(weights), -1).sum(1).max())
    if most * 255 >= 2**24:
        return None
    exact = conv._replace(input=conv.input.to(F32), weight=conv.weight.to(F32), bias=None)
    return op(aten.convolution, *exact).to(I32)


def _sums(offset: int, conv: Convolution[Tensor], x: CentredBytes, w: CentredBytes) -> Tensor:
    def convolved(filters: Tensor) -> Tensor:
        filler, window = x.zero.view().to(U8), (conv.stride, conv.padding, conv.dilation)
        y, taken = op(BYTE_CONVOLUTION, x.codes, filters, filler, *window), x.zero.view() - offset
        sums = precomputed(filters.to(I32).sum(range(1, y.rank)).along(1, y.rank))
        return y if is_zero(taken) else y - taken * sums

    y = convolved(w.codes)
    if is_zero(w.zero):
        return y
    return y - convolved(full((1, *w.codes.shape[1:]), 1, I8)) * w.zero.along(1, y.rank)


def _convolution(offset: int, conv: Convolution[Tensor], result: Tensor) -> Tensor | None:
    if conv.transposed:
        return untransposed(conv, result.shape) if result.dtype == I32 else None
    axes = tuple(range(result.rank))
    found = _stored_for_kernels(conv.input, axes, conv.weight, axes[1:])
    if not found or not all(conv.weight.static_shape):
        return None
    y = _sums(offset, conv, *found) if conv.groups == 1 else _in_float32(conv)
    return y if y is None or conv.bias is None else y + conv.bias.along(1, y.rank)


def _look_up(look_up: Table[Tensor], _: Tensor) -> Tensor | None:
    x, table = look_up
    if table.dtype not in (I8, U8):
        return None
    return op(LOOK_UP, x, table if x.dtype == U8 else cat(table.chunks(2)[::-1], 0))


def byte_forms(target: Target) -> Rewrites:
    forms, offset = Rewrites(), unsigned_offset(target)
    forms.on(aten.matmul)(partial(_matmul, offset))
    forms.on(aten.convolution)(partial(_convolution, offset))
    forms.on(aten.table)(_look_up)
    return forms
