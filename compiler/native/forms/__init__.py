"""Rewrites ops into the forms that have native kernels."""

from __future__ import annotations

from functools import reduce
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch.operands import Binary, Convolution, Reduction
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.interpreter.precompute import precompute
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions import decompose
from onnx_lower.lowering.passes.decompositions.quantization import QUANTIZING
from onnx_lower.lowering.passes.quantization import fuse_quantization
from onnx_lower.lowering.passes.recognition import centring
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.native.forms.bytes import byte_forms
from onnx_lower.native.forms.general import use_general_forms
from onnx_lower.native.forms.narrow import dequantized
from onnx_lower.native.kernels.narrow import MIN_NARROW
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.ops import NARROW_MATMUL

FORMS = Rewrites()
_TINY = range(1, 5)  # sizes of a matrix that would leave most of a tile empty


@FORMS.on(aten.matmul)
def _matmul(product: Binary[Tensor], _: Tensor) -> Tensor | None:
    a, b = product
    if a.dtype == F32 and min(a.rank, b.rank) > 1 and all(n in _TINY for n in b.static_shape[-2:]):
        depth: Any = b.shape[-2]
        return reduce(Tensor.__add__, map(Tensor.__mul__, a.chunks(depth), b.chunks(depth, -2)))
    if a.rank < 2 or b.rank != 2 or None in b.static_shape or 0 in a.static_shape:
        return None
    weights = dequantized(b) if a.dtype == F32 and b.numel >= MIN_NARROW else None
    return None if weights is None else op(NARROW_MATMUL, a, weights)


@FORMS.on(aten.convolution)
def _without_unit_axis(conv: Convolution[Tensor], result: Tensor) -> Tensor | None:
    """Exporters give a signal a second axis, which hides it from the kernels for one."""
    tensors = conv.input, conv.weight, result
    units = [axis for axis in range(2, result.rank) if all(same(x.shape[axis], 1) for x in tensors)]
    if result.rank < 4 or conv.transposed or not units or conv.padding[(axis := units[0]) - 2]:
        return None
    lists = "stride", "padding", "dilation", "output_padding"
    window: Any = {name: replaced(getattr(conv, name), axis - 2) for name in lists}
    flat = conv._replace(input=conv.input.squeeze(axis), weight=conv.weight.squeeze(axis), **window)
    return op(aten.convolution, *flat).unsqueeze(axis)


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


def use_native_forms(graph: Graph, target: Target) -> None:
    fuse_quantization(graph)
    rewrite(graph, byte_forms(target), RULES, expands=True)
    decompose(graph, QUANTIZING)
    rewrite(graph, FORMS, RULES, expands=True)
    rewrite(graph, WIDE_MEANS, folds=False)
    decompose(graph, {aten.mean})
    precompute(graph)
    if use_general_forms(graph):
        precompute(graph)
