"""Finds the bytes behind an int32 product, for the targets and the engine that multiply bytes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I8, I32, U8, DType
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch.operands import Binary, Convolution
from onnx_lower.dialects.torch.record import aligned
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import constant_value, precomputed, weight_name
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.functions import full
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.matrices import untransposed
from onnx_lower.lowering.passes.decompositions.quantization import centred, is_zero
from onnx_lower.lowering.passes.quantization.moves import move_of, moved
from onnx_lower.lowering.passes.simplify import same_shape


def resigned(x: Tensor) -> Tensor:
    """Unsigned bytes as signed ones that are 128 less, or the other way round."""
    dtype, flipped = I8 if x.dtype == U8 else U8, x.made_by(aten.bitwise_xor)
    before = (
        flipped.input.made_by(aten.to_dtype)
        if flipped and flipped.other.scalar() in (128, -128)
        else None
    )
    if before and before.input.dtype == dtype and before.input.rank == x.rank:
        return before.input
    return precomputed(x.to(dtype) ^ (128 if dtype == U8 else -128))


class CentredBytes(NamedTuple):
    """`codes - zero`, where `zero` is int32 and in the range of the codes."""

    codes: Tensor
    zero: Tensor

    def stored_as(self, dtype: DType) -> CentredBytes:
        """The same values, from signed or from unsigned bytes."""
        if self.codes.dtype == dtype:
            return self
        return CentredBytes(resigned(self.codes), self.zero + (128 if dtype == U8 else -128))

    def padded(self, pairs: list[tuple[Size, Size]]) -> Tensor:
        if (known := self.zero.scalar()) is not None:
            return self.codes.pad(pairs, known)
        return (centred(self.codes, self.zero).pad(pairs) + self.zero).to(self.codes.dtype)


def _as_written(x: Tensor) -> CentredBytes | None:
    if (move := move_of(x)) and (inner := _as_written(move.args[0])) and not inner.zero.rank:
        if move.op is not aten.pad or inner.zero.value is not None:
            codes = moved(move, inner.codes, inner.zero.scalar())
            return CentredBytes(precomputed(codes), inner.zero)
        return CentredBytes((x + inner.zero).to(inner.codes.dtype), inner.zero)
    if (joined := x.made_by(aten.cat)) and isinstance(joined.tensors, tuple):
        parts = [part for part in map(_as_written, joined.tensors) if part]
        kinds = {(part.zero, part.codes.dtype) for part in parts}
        if len(parts) < len(joined.tensors) or len(kinds) > 1 or parts[0].zero.rank:
            return None
        return parts[0]._replace(codes=op(aten.cat, tuple(p.codes for p in parts), joined.dim))
    wide, zero = x.made_by(aten.sub) or (x, constant(0, I32))
    narrow = wide.made_by(aten.to_dtype)
    if not narrow or not same_shape(wide.shape, x.shape):
        return None
    codes = narrow.input
    if not dtypes.is_integer(codes.dtype) or dtypes.bits(codes.dtype) > 8:
        return None
    value, widened = constant_value(zero), zero.made_by(aten.to_dtype)
    if value is None:
        fits = widened is not None and widened.input.dtype == codes.dtype
        return CentredBytes(codes.widen(), zero) if fits else None
    zero = constant(value.flat[0] if value.size and (value == value.flat[0]).all() else value, I32)
    return CentredBytes(codes.widen(), zero) if (value.astype(codes.dtype) == value).all() else None


def centred_bytes(x: Tensor, summed: tuple[int, ...]) -> CentredBytes | None:
    """For an int32 operand whose zero points do not vary along the axes that are summed."""
    if x.dtype != I32 or 0 in x.static_shape:
        return None
    if found := _as_written(x):
        shape = aligned(found.zero.shape, x.rank)
        return found if all(same_shape([shape[axis]], [1]) for axis in summed) else None
    if (value := constant_value(x)) is None:
        return None
    for axes in None, summed:
        low, high = value.min(axes, keepdims=bool(axes)), value.max(axes, keepdims=bool(axes))
        zero = np.minimum(127 - high, 0) + np.maximum(-128 - low, 0)
        if (high - low < 256).all() and (np.abs(zero + 0.5) < 128).all():
            codes = current().literal(Literal.of((value + zero).astype(I8), weight_name(x)))
            return CentredBytes(codes, constant(zero, I32))
    return None


def matmul_bytes(matmul: Binary[Tensor]) -> tuple[CentredBytes, CentredBytes] | None:
    a = centred_bytes(matmul.input, (-1,))
    b = a and centred_bytes(matmul.other, (max(matmul.other.rank - 2, 0),))
    return (a.stored_as(I8), b.stored_as(I8)) if a and b else None


def convolution_bytes(conv: Convolution[Tensor]) -> tuple[CentredBytes, CentredBytes] | None:
    """Of one that is not transposed."""
    x = centred_bytes(conv.input, tuple(range(conv.input.rank)))
    w = x and centred_bytes(conv.weight, tuple(range(1, conv.weight.rank)))
    return (x.stored_as(I8), w.stored_as(I8)) if x and w else None


def plain_bytes(pair: tuple[CentredBytes, CentredBytes] | None) -> tuple[Tensor, Tensor] | None:
    """The codes of both operands, if neither has a zero point."""
    return (pair[0].codes, pair[1].codes) if pair and all(is_zero(x.zero) for x in pair) else None


# These leave products of signed bytes with no zero points, and add what those come to afterwards.


def matmul_without_zero_points(matmul: Binary[Tensor], result: Tensor) -> Tensor | None:
    if not (found := matmul_bytes(matmul)) or plain_bytes(found):
        return None
    a, b = found
    left, right = a.codes.to(I32), b.codes.to(I32)
    left = left.unsqueeze(0) if left.rank == 1 else left
    right = right.unsqueeze(1) if right.rank == 1 else right
    y = op(aten.matmul, left, right)
    if not is_zero(a.zero):
        y -= a.zero * precomputed(centred(right, b.zero).sum(-2, keep=True))
    if not is_zero(b.zero):
        y -= precomputed(left.sum(-1, keep=True)) * b.zero
    return y.view(*result.shape)


def convolution_without_zero_points(conv: Convolution[Tensor], result: Tensor) -> Tensor | None:
    if conv.transposed:
        return untransposed(conv, result.shape) if result.dtype == I32 else None
    if not (found := convolution_bytes(conv)) or plain_bytes(found):
        return None
    (x, w), bias, groups = found, conv.bias, conv.groups
    if not is_zero(x.zero):
        sums = centred(w.codes, w.zero).sum(range(1, result.rank)) * x.zero.view()
        bias = precomputed(-sums if bias is None else bias - sums)
    padded = x._replace(zero=x.zero.view()).padded(list(zip(conv.padding, conv.padding)))
    plain = conv._replace(input=padded.to(I32), padding=(0,) * len(conv.padding))
    y = op(aten.convolution, *plain._replace(weight=w.codes.to(I32), bias=bias))
    if is_zero(w.zero):
        return y
    ones = full((groups, *w.codes.shape[1:]), 1, I8).to(I32)
    windows = op(aten.convolution, *plain._replace(weight=ones, bias=None)).unsqueeze(2)
    zeros = (
        w.zero.flatten().expand(y.shape[1]).view(groups, y.shape[1] // groups, *[1] * (y.rank - 2))
    )
    return y - (windows * zeros).view(*y.shape)
