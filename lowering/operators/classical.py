"""Operators of the `ai.onnx.ml` domain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from onnx_lower.dialects.dtypes import BOOL, F32, I64, STRING
from onnx_lower.dialects.sizes import Truth
from onnx_lower.lowering import (
    Size,
    Tensor,
    cat,
    constant,
    full,
    loop,
    lowers,
    op,
    require,
    where,
)
from onnx_lower.lowering.operators.indexing import scatter
from onnx_lower.lowering.registry import as_tensor

DOMAIN = "ai.onnx.ml"


@lowers("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    return (x.unsqueeze(0) if x.rank == 1 else x).take(indices.flatten(), -1)


@lowers("Binarizer", domain=DOMAIN)
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return ((x if x.dtype.kind == "f" else x.to(F32)) > threshold).to(x.dtype)


@lowers("Scaler", domain=DOMAIN)
def scaler(x: Tensor, *, offset: Tensor, scale: Tensor) -> Tensor:
    return (x.to(F32) - offset) * scale


@lowers("LabelEncoder", domain=DOMAIN, since=2)
def label_encoder(x: Tensor, **tables: Any) -> Tensor:
    def table(prefix: str) -> Tensor:
        given = [value for name, value in tables.items() if name.startswith(prefix)]
        require(len(given) == 1, f"it needs exactly one {prefix}* attribute")
        return as_tensor(given[0])

    keys, values = table("keys_"), table("values_")
    require(keys.numel == values.numel, "it needs one value for each key")
    scalar = {STRING: "default_string", F32: "default_float"}.get(values.dtype, "default_int64")
    default = as_tensor(tables.get("default_tensor", tables[scalar])).to(values.dtype).view(1)
    return cat([values, default], 0).take(op("onnx_lower.lookup", x, keys))


def _post_transform(scores: Tensor, kind: int) -> Tensor:
    if kind == 3:  # a softmax that leaves zeros as they are
        shifted = where(scores.abs() > 1e-7, scores, -math.inf)
        return where(scores.abs() > 1e-7, shifted.softmax(), 0)
    if kind == 4:  # the probit, by Winitzki's approximation of the inverse error function
        u = scores * 2 - 1
        log = ((1 - u) * (1 + u)).log()
        middle = log / 2 + 2 / (math.pi * 0.147)
        return op("aten.sign", u) * (((middle * middle - log / 0.147).sqrt() - middle) * 2).sqrt()
    return scores.softmax() if kind == 1 else scores.sigmoid() if kind == 2 else scores


def _member_sets(modes: Any, members: Tensor | None) -> tuple[Any, Any]:
    """The sorted distinct members, and a key for each pair of a node and a member."""
    values = np.zeros(0) if members is None or members.value is None else members.value
    ends = np.isnan(values)
    distinct, codes = np.unique(values[~ends], return_inverse=True)
    owners = np.flatnonzero(modes == 6)[np.cumsum(ends)[~ends]]
    return distinct, owners * (len(distinct) + 1) + codes


@lowers("TreeEnsemble", domain=DOMAIN, widen=True)
def tree_ensemble(
    x: Tensor,
    *,
    tree_roots: Tensor,
    nodes_featureids: Tensor,
    nodes_modes: Tensor,
    nodes_splits: Tensor,
    nodes_truenodeids: Tensor,
    nodes_trueleafs: Tensor,
    nodes_falsenodeids: Tensor,
    nodes_falseleafs: Tensor,
    leaf_targetids: Tensor,
    leaf_weights: Tensor,
    n_targets: int,
    aggregate_function: Literal[0, 1, 2, 3],
    post_transform: Literal[0, 1, 2, 3, 4],
    nodes_missing_value_tracks_true: Tensor | None,
    membership_values: Tensor | None,
    nodes_hitrates: Any = None,
) -> Tensor:
    batch, trees, count = x.sizes(rank=2)[0], tree_roots.shape[0], nodes_modes.shape[0]
    # Leaf n is numbered -1 - n, and every sample goes down every tree at once.
    yes = where(nodes_trueleafs.to(BOOL), -1 - nodes_truenodeids, nodes_truenodeids)
    no = where(nodes_falseleafs.to(BOOL), -1 - nodes_falsenodeids, nodes_falsenodeids)
    modes: Any = nodes_modes.value
    members, pairs = _member_sets(modes, membership_values)

    def descend(_: Size, state: Sequence[Tensor]) -> tuple[Truth, list[Tensor]]:
        node = state[0].relu()
        value, split = x.gather(nodes_featureids.take(node), 1), nodes_splits.to(x.dtype).take(node)
        code = op("onnx_lower.lookup", value, constant(members, x.dtype))
        is_member = op(
            "onnx_lower.lookup", node * (len(members) + 1) + code, constant(pairs, I64)
        ) < len(pairs)
        tests = [
            value <= split,
            value < split,
            value >= split,
            value > split,
            value.eq(split),
            value.ne(split),
            is_member,
        ]
        first, *others = np.unique(modes).tolist()
        holds = tests[first]
        for mode in others:
            holds = where(nodes_modes.take(node).eq(mode), tests[mode], holds)
        if nodes_missing_value_tracks_true is not None:
            holds = holds | (value.ne(value) & nodes_missing_value_tracks_true.to(BOOL).take(node))
        node = where(state[0] < 0, state[0], where(holds, yes.take(node), no.take(node)))
        return node.max([0, 1]).item() >= 0, [node]

    leaves = -1 - loop(count, True, [tree_roots.expand(batch, trees)], descend)[0]
    targets, weights = leaf_targetids.take(leaves), leaf_weights.to(x.dtype).take(leaves)
    start = (0, 0, math.inf, -math.inf)[aggregate_function]
    reduction: Any = ("add", "add", "min", "max")[aggregate_function]
    scores = scatter(full([batch, n_targets], start, x.dtype), 1, targets, weights, reduction)
    scores = where(scores.eq(start), 0, scores) if start else scores
    return _post_transform(scores / trees if aggregate_function == 0 else scores, post_transform)
