"""Rewrites ops into the forms that have native kernels."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I8, I32, U8, Array
from onnx_lower.dialects.torch.operands import Binary, Convolution, MaxPool, Reduction
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.folding import evaluated
from onnx_lower.lowering.ir.graph import Graph, values_in, with_tensors
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions import decompose
from onnx_lower.lowering.passes.recognition import centring
from onnx_lower.native.kernels.matrices import byte_offsets
from onnx_lower.native.kernels.quantized import QuantizedMatrix
from onnx_lower.native.ops import BYTE_MATMUL, QUANTIZED_MATMUL

_MIN_QUANTIZED = 1 << 14  # elements; a smaller matrix stays in the cache as floats
_DEPTH = 12
_MAX_SLICES = 7


FORMS = Rewrites()


def _value(x: Tensor, depth: int = _DEPTH) -> Array | None:
    """Of a tensor that a few ops make from constants."""
    node = x.node
    if x.value is not None or not depth or node is None or None in x.static_shape:
        return x.value
    if node.blocks or node.op.random or len(node.results) != 1:
        return None
    values = {}
    for operand in values_in(node.args):
        values[operand] = _value(operand, depth - 1) if isinstance(operand, Tensor) else None
        if values[operand] is None:
            return None
    return evaluated(node.op, with_tensors(node.args, values.get), x) if values else None


def _dequantized(b: Tensor) -> QuantizedMatrix | None:
    """Looks for `(codes - zeros) * scales`, behind any views."""
    moves = []
    while (
        b.node and b.node.op in (aten.view, aten.permute, aten.slice) and None not in b.static_shape
    ):
        moves.append(b.node)
        b = b.node.args.input
    if not (scaled := b.made_by(aten.mul)):
        return None
    codes, zeros = scaled.input.made_by(aten.sub) or (scaled.input, constant(0, F32))
    if not (stored := codes.made_by(aten.to_dtype)) or not dtypes.is_integer(stored.input.dtype):
        return None
    parts = []
    for tensor in codes, zeros, scaled.other:
        if (value := _value(tensor)) is None:
            return None
        value = np.broadcast_to(value, b.static_shape)  # type: ignore[arg-type]
        for move in reversed(moves):
            value = move.op.evaluate(value, *move.args[1:])
        parts.append(value)
    return QuantizedMatrix.of(*parts)


class _CentredBytes(NamedTuple):
    codes: Tensor
    zero: Tensor


def _centred_bytes(x: Tensor) -> _CentredBytes | None:
    """Looks for `codes.to(int32) - zero`."""
    wide, zero = x.made_by(aten.sub) or (x, constant(0, I32))
    narrow = wide.made_by(aten.to_dtype)
    if x.dtype == I32 and narrow and narrow.input.dtype in (U8, I8) and wide.shape == x.shape:
        return _CentredBytes(narrow.input, zero)
    return None


@FORMS.on(aten.matmul)
def _matmul(product: Binary[Tensor], _: Tensor) -> Tensor | None:
    a, b = product
    if a.rank < 2 or b.rank != 2 or None in b.static_shape or 0 in a.static_shape + b.static_shape:
        return None
    if a.dtype == F32 and b.numel >= _MIN_QUANTIZED and (weights := _dequantized(b)):
        return op(QUANTIZED_MATMUL, a, weights)
    if not (found := _centred_bytes(a)) or found.zero.static_shape[-1:] not in ((), (1,)):
        return None
    if (value := _value(b)) is None or byte_offsets(value) is None:
        return None
    codes, zero = found
    if codes.dtype == I8:
        codes, zero = codes.to(U8) ^ 128, zero + 128
    return op(BYTE_MATMUL, codes, zero, b)


def _fits_codes(centred: _CentredBytes) -> bool:
    if widened := centred.zero.made_by(aten.to_dtype):
        return widened.input.dtype == centred.codes.dtype
    zero = _value(centred.zero)
    return zero is not None and bool((zero.astype(centred.codes.dtype) == zero).all())


@FORMS.on(aten.convolution)
def _convolution(conv: Convolution[Tensor], _: Tensor) -> Tensor | None:
    """On integers, it runs in float32 wherever no sum can leave the range that is exact."""
    x = conv.input
    found = _centred_bytes(x) if conv.bias is None and not conv.transposed else None
    if not found or 0 in x.static_shape or not _fits_codes(found):
        return None
    if (w := _value(conv.weight)) is None or not w.size:
        return None
    if np.abs(w).reshape(len(w), -1).sum(1).max() * 255 >= 2**24:
        return None
    return op(aten.convolution, *conv._replace(input=x.to(F32), weight=constant(w, F32))).to(I32)


@FORMS.on(aten.max_pool2d, aten.max_pool3d)
def _max_pool(pool: MaxPool[Tensor], result: Tensor) -> Tensor | None:
    """The window kernels hold float32, but the loop generator can take maxima of slices."""
    if result.dtype != dtypes.F64 or max(pool.kernel_size) > _MAX_SLICES:
        return None
    x = pool.input.pad(list(zip(pool.padding, pool.padding)), -np.inf)
    for axis, (width, step, gap) in enumerate(zip(pool.kernel_size, pool.stride, pool.dilation), 2):
        starts, span = range(0, width * gap, gap), (result.shape[axis] - 1) * step + 1
        x = reduce(Tensor.maximum, [x.slice(axis, at, at + span, step) for at in starts])
    return x


@FORMS.on(aten.sub)
def _centre_once(difference: Binary[Tensor], result: Tensor) -> Tensor | None:
    """A mean is exact enough here that a second one, of what is left, would be wasted."""
    second, first = centring(result), centring(difference.input)
    is_repeated = first and second and first.dim == second.dim and result.dtype == F32
    return difference.input if is_repeated else None


WIDE_MEANS = Rewrites()


@WIDE_MEANS.on(aten.mean)
def _wide_mean(mean: Reduction[Tensor], result: Tensor) -> Tensor | None:
    """In float64, the mean of equal narrower values is exactly that value."""
    if not dtypes.is_float(result.dtype) or result.dtype == dtypes.F64:
        return None
    return op(aten.mean, *mean._replace(input=mean.input.to(dtypes.F64))).to(result.dtype)


def use_native_forms(graph: Graph) -> None:
    rewrite(graph, FORMS, folds=False)
    rewrite(graph, WIDE_MEANS, folds=False)
    decompose(graph, {aten.mean})
