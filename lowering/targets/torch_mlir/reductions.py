"""Forms of the ops that combine many elements: sums, rankings, products and windows."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import Size, maximum, product, same
from onnx_lower.dialects.torch.operands import (
    Attention,
    AveragePool,
    Binary,
    Convolution,
    MaxPool,
    Position,
    TopK,
)
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op, results_of
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.passes.decompositions.matrices import untransposed
from onnx_lower.lowering.passes.decompositions.ordering import ordering_keys
from onnx_lower.lowering.passes.simplify import same_shape
from onnx_lower.lowering.targets.forms import (
    again,
    in_float32,
    is_narrow_float,
    legal,
    op_of,
)
from onnx_lower.lowering.targets.sums import in_two_steps
from onnx_lower.lowering.targets.torch_mlir.table import FORMS

# IREE has no running product, does not pivot, and rounds a log-probability near 0 to 0.
FORMS.update(DECOMPOSITIONS.only({aten.cumprod, aten.det, aten.log_softmax}))


FORMS.update(dict.fromkeys([aten.layer_norm, aten.mean, aten.softmax, aten.cumsum], in_float32))


FORMS.on(aten.sum)(lambda total, _: in_two_steps(total))


@FORMS.on(aten.argmax, aten.argmin)
def _position(position: Position[Tensor], result: Tensor) -> Tensor | None:
    """torch-mlir passes over a NaN."""
    x, axis, keep = position
    if not dtypes.is_float(x.dtype):
        return None
    return again(result, ordering_keys(x, op_of(result) is aten.argmax), axis, keep)


@FORMS.on(aten.topk)
def _top_k(top: TopK[Tensor], _: Tensor) -> Sequence[Tensor] | None:
    """IREE sorts unsigned integers as signed, and a NaN leaves its neighbours unsorted."""
    if dtypes.kind(top.input.dtype) == "i":
        return None
    _, indices = results_of(aten.topk, *top._replace(input=ordering_keys(top.input)))
    return top.input.gather(indices, top.dim), indices


def _scalable_mask(mask: Tensor, scores: Sequence[Size]) -> Tensor:
    """IREE multiplies the mask by log2(e), which would turn the lowest floats into -inf."""
    lowest = dtypes.finite_range(mask.dtype)[0]
    if mask.value is None or ((mask.value < lowest / 3) & (mask.value >= lowest)).any():
        mask = mask.maximum(mask * 0.25 + lowest / 4)
    while mask.rank < len(scores):
        mask = op(aten.unsqueeze, mask, 0)
    if same_shape(mask.shape[-2:], scores[-2:]):
        return mask
    # torch-mlir stretches only its batch axes.
    sizes = [new if same(old, 1) else old for old, new in zip(mask.shape[-2:], scores[-2:])]
    return op(aten.broadcast_to, mask, (*mask.shape[:-2], *sizes))


@FORMS.on(aten.attention)
def _attention(attention: Attention[Tensor], result: Tensor) -> Tensor | None:
    """IREE sums the values before it divides, so they are first made too small to overflow."""
    if is_narrow_float(result):
        return in_float32(attention, result)
    keys = attention.key.shape[-2]
    if attention.attn_mask is not None:
        mask = _scalable_mask(attention.attn_mask, (*attention.query.shape[:-1], keys))
        attention = attention._replace(attn_mask=mask)
    smaller = attention.value / maximum(keys, 1)
    return legal(aten.attention, *attention._replace(value=smaller)) * maximum(keys, 1)


@FORMS.on(aten.avg_pool2d, aten.avg_pool3d)
def _average_pool(pool: AveragePool[Tensor], result: Tensor) -> Tensor | None:
    """torch-mlir takes a single window to cover the whole input."""
    if is_narrow_float(result) or not all(same(size, 1) for size in result.shape[2:]):
        return in_float32(pool, result)
    x, axes = pool.input, range(2, result.rank)
    for axis, width, pad in zip(axes, pool.kernel_size, pool.padding):
        x = x.slice(axis, 0, width - pad)
    count = product(pool.kernel_size if pool.count_include_pad else x.shape[2:])
    return x.sum(axes, keep=True) / count


@FORMS.on(aten.max_pool2d, aten.max_pool3d)
def _max_pool(pool: MaxPool[Tensor], result: Tensor) -> Tensor | None:
    """torch-mlir compares unsigned elements as if they were signed."""
    if result.dtype != dtypes.U8:
        return None
    return again(result, *pool._replace(input=pool.input.to(dtypes.I16))).to(result.dtype)


@FORMS.on(aten.matmul)
def _matmul(product: Binary[Tensor], _: Tensor) -> Tensor | None:
    """torch-mlir cannot multiply a vector with a batch of matrices."""
    a, b = product
    if a.rank == 1 and b.rank > 2:
        return op(aten.squeeze, op(aten.matmul, op(aten.unsqueeze, a, 0), b), b.rank - 2)
    if b.rank == 1 and a.rank > 2:
        return op(aten.squeeze, op(aten.matmul, a, op(aten.unsqueeze, b, 1)), a.rank - 1)
    return None


@FORMS.on(aten.convolution)
def _convolution(conv: Convolution[Tensor], result: Tensor) -> Tensor | None:
    """torch-mlir fails on a transposed one with one channel to a group."""
    w = conv.weight
    is_depthwise = conv.groups > 1 and same(w.shape[0], conv.groups)
    return untransposed(conv, result.shape) if conv.transposed and is_depthwise else None
