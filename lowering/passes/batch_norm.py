"""Folds a BatchNormalization, which is per-channel arithmetic, into the convolution before it."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import F32, F64, Array
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.torch.record import aligned
from onnx_lower.lowering.context import current, op
from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.rewriting import rewrite
from onnx_lower.lowering.tensor import Tensor


def _per_channel(values: Tensor, y: Tensor) -> Array | None:
    shape = aligned(values.shape, y.rank)
    if values.value is None or len(shape) != y.rank or values.value.size != shape[1]:
        return None
    return values.value.reshape(-1) if shape[1] == y.shape[1] else None


def _scaled_weights(w: Array, scale: Array, transposed: bool, groups: int) -> Array:
    grouped = w.reshape(groups, len(w) // groups, w.shape[1], -1)
    factors = scale.reshape((groups, 1, -1, 1) if transposed else (groups, -1, 1, 1))
    return np.asarray(grouped * factors).reshape(w.shape)


def _fold(
    combine: np.ufunc, uses: Counter[Any], result: Tensor, a: Tensor, b: Tensor
) -> Tensor | None:
    if combine is not np.subtract and b.made_by("aten.convolution"):
        a, b = b, a
    convolution = a.made_by("aten.convolution")
    # Another user would need the convolution twice, and narrow weights would round again.
    if not convolution or uses[a] != 1 or a.dtype not in (F32, F64):
        return None
    x, w, bias, *geometry = convolution
    values = _per_channel(b, a)
    if (
        values is None
        or w.value is None
        or not w.value.size
        or (bias is not None and bias.value is None)
    ):
        return None
    with np.errstate(all="ignore"):
        shift = combine(np.zeros_like(values) if bias is None else bias.value, values)
        weights = (
            _scaled_weights(w.value, values, geometry[3], geometry[5])
            if combine is np.multiply
            else None
        )
    if not all(np.isfinite(array).all() for array in (shift, weights) if array is not None):
        return None
    if weights is not None:
        w = current().literal(Literal.of(weights, w.node.args[0].name))
    return op("aten.convolution", x, w, current().literal(Literal.of(shift)), *geometry)


def fold_batch_norm(graph: Graph) -> None:
    if any(node.op.name == "aten.convolution" for node in graph.body.walk()):
        uses = graph.use_counts()
        combiners = {
            "aten.add.Tensor": np.add,
            "aten.sub.Tensor": np.subtract,
            "aten.mul.Tensor": np.multiply,
        }
        rewrite(graph, {name: partial(_fold, combine, uses) for name, combine in combiners.items()})
