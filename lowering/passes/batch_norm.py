"""Folds a BatchNormalization, which is per-channel arithmetic, into the convolution before it."""

from __future__ import annotations

from collections import Counter
from functools import partial

import numpy as np

from onnx_lower.dialects.dtypes import F32, F64, Array
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.torch.operands import Binary, Convolution
from onnx_lower.dialects.torch.record import aligned
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.graph import Graph, Value
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor


def _per_channel(values: Tensor, y: Tensor) -> Array | None:
    shape = aligned(values.shape, y.rank)
    if values.value is None or len(shape) != y.rank or values.value.size != shape[1]:
        return None
    return values.value.reshape(-1) if shape[1] == y.shape[1] else None


def _scaled_weights(conv: Convolution[Tensor], w: Array, scale: Array) -> Array:
    grouped = w.reshape(conv.groups, len(w) // conv.groups, w.shape[1], -1)
    factors = scale.reshape((conv.groups, 1, -1, 1) if conv.transposed else (conv.groups, -1, 1, 1))
    return np.asarray(grouped * factors).reshape(w.shape)


def _fold(
    combine: np.ufunc, uses: Counter[Value], operands: Binary[Tensor], result: Tensor
) -> Tensor | None:
    y, other = operands
    if combine is not np.subtract and other.made_by(aten.convolution) is not None:
        y, other = other, y
    conv = y.made_by(aten.convolution)
    # Another user would need the convolution twice, and narrow weights would round again.
    if not conv or uses[y] != 1 or y.dtype not in (F32, F64):
        return None
    values, weights = _per_channel(other, y), conv.weight.value
    if values is None or weights is None or not weights.size:
        return None
    bias = np.zeros_like(values) if conv.bias is None else conv.bias.value
    if bias is None:
        return None
    with np.errstate(all="ignore"):
        bias = combine(bias, values)
        scaled = _scaled_weights(conv, weights, values) if combine is np.multiply else None
    if not all(np.isfinite(array).all() for array in (bias, scaled) if array is not None):
        return None
    if scaled is not None:
        name = conv.weight.node.args.literal.name if conv.weight.node else ""
        conv = conv._replace(weight=current().literal(Literal.of(scaled, name)))
    return op(aten.convolution, *conv._replace(bias=current().literal(Literal.of(bias))))


def fold_batch_norm(graph: Graph) -> bool:
    if aten.convolution not in graph.ops():
        return False
    uses, folds = graph.use_counts(), Rewrites()
    for record, combine in (aten.add, np.add), (aten.sub, np.subtract), (aten.mul, np.multiply):
        folds.on(record)(partial(_fold, combine, uses))
    return rewrite(graph, folds)
