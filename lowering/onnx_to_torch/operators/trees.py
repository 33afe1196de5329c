"""The tree ensembles of the `ai.onnx.ml` domain, which list the same forests in two ways."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from onnx_lower.dialects.dtypes import BOOL, F32, F64, I64, Array, DType
from onnx_lower.dialects.errors import Invalid, quoted
from onnx_lower.lowering import Tensor, constant, lowers, require
from onnx_lower.lowering.onnx_to_torch.operators._forests import Branches, Forest, Mode
from onnx_lower.lowering.onnx_to_torch.operators._predictions import (
    Transform,
    as_rows,
    both_classes,
    class_labels,
    transformed,
)
from onnx_lower.lowering.onnx_to_torch.operators._votes import Aggregate, Votes, aggregated, tallied
from onnx_lower.lowering.onnx_to_torch.operators.classical import DOMAIN, as_floats, attribute_array

_Attributes: TypeAlias = Mapping[str, object]

_LEAF = -1
_MODES = {"LEAF": _LEAF} | {mode.name: mode for mode in Mode if mode != Mode.BRANCH_MEMBER}


def _column(attributes: _Attributes, name: str, dtype: DType, length: int | None = None) -> Array:
    """A list that may be given as a tensor instead. One that is left out is empty."""
    given = [attributes[key] for key in (name, f"{name}_as_tensor") if attributes.get(key)]
    require(len(given) <= 1, f"{name} is given both as a list and as a tensor")
    column = attribute_array(given[0]).astype(dtype) if given else np.zeros(0, dtype)
    require(length in (None, len(column)), f"{name} has {len(column)} values, not {length}")
    return column


def _nan_passes(attributes: _Attributes, count: int) -> Array:
    """Like onnxruntime, takes a short list to go on with zeros."""
    flags = _column(attributes, "nodes_missing_value_tracks_true", BOOL)
    require(len(flags) <= count, "nodes_missing_value_tracks_true has more values than nodes")
    return np.pad(flags, (0, count - len(flags)))


@lowers("TreeEnsemble", domain=DOMAIN, widen=True)
def tree_ensemble(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: Literal[0, 1, 2, 3],
    post_transform: Literal[0, 1, 2, 3, 4],
    **attributes: object,
) -> Tensor:
    modes = _column(attributes, "nodes_modes", I64)
    require(bool(np.isin(modes, list(Mode)).all()), "nodes_modes must be from 0 to 6")
    targets = _column(attributes, "leaf_targetids", I64)
    count, leaves = len(modes), len(targets)

    def children(side: str) -> Array:
        ids = _column(attributes, f"nodes_{side}nodeids", I64, count)
        is_leaf = _column(attributes, f"nodes_{side}leafs", BOOL, count)
        exists = (ids >= 0) & (ids < np.where(is_leaf, leaves, count))
        require(bool(exists.all()), f"nodes_{side}nodeids names a node that does not exist")
        return np.where(is_leaf, ~ids, ids)

    branches = Branches(
        modes=modes,
        features=_column(attributes, "nodes_featureids", I64, count),
        thresholds=_column(attributes, "nodes_splits", F64, count),
        nan_passes=_nan_passes(attributes, count),
        yes=children("true"),
        no=children("false"),
    )
    roots = _column(attributes, "tree_roots", I64)
    require(len(roots) > 0, "it has no trees")
    require(roots.min() >= 0 and roots.max() < count, "tree_roots names a node that does not exist")
    forest = Forest(roots, branches, leaves, _column(attributes, "membership_values", F64))
    votes = Votes(np.arange(leaves), targets, _column(attributes, "leaf_weights", F64, leaves))
    aggregate = get_args(Aggregate)[aggregate_function]
    scores = aggregated(as_rows(x), forest, votes, n_targets, aggregate)
    return transformed(scores, get_args(Transform)[post_transform])


class _NodeIndex:
    """Finds nodes by the pair of a tree's id and a node's id, which may be any numbers."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        self.trees, self.nodes = trees, nodes
        self.tree_ids, self.node_ids = np.unique(trees), np.unique(nodes)
        self.keys, self.positions = np.unique(self._keys(trees, nodes), return_index=True)
        require(len(self.keys) == len(nodes), "two nodes of a tree have the same id")

    def _keys(self, trees: Array, nodes: Array) -> Array:
        first = np.searchsorted(self.tree_ids, trees) * len(self.node_ids)
        return np.asarray(first + np.searchsorted(self.node_ids, nodes))

    def find(self, trees: Array, nodes: Array) -> Array:
        found = self.positions.take(
            np.searchsorted(self.keys, self._keys(trees, nodes)), mode="clip"
        )
        missing = np.flatnonzero((self.trees[found] != trees) | (self.nodes[found] != nodes))
        if len(missing):
            raise Invalid(f"tree {trees[missing[0]]} has no node {nodes[missing[0]]}")
        return found


def _listed_forest(
    attributes: _Attributes, names: Sequence[str], prefix: str
) -> tuple[Forest, Votes]:
    """From the older form, where leaves are nodes too and `prefix` starts the lists of votes."""
    require(len(names) > 0, "it has no trees")
    if unknown := set(names) - _MODES.keys():
        raise Invalid(f"{quoted(min(unknown))} is not a mode of a node")
    modes, count = np.array([_MODES[name] for name in names]), len(names)
    trees = _column(attributes, "nodes_treeids", I64, count)
    index = _NodeIndex(trees, _column(attributes, "nodes_nodeids", I64, count))
    is_leaf = modes == _LEAF
    inner = np.flatnonzero(~is_leaf)
    as_child = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)

    def children(side: str) -> Array:
        ids = _column(attributes, f"nodes_{side}nodeids", I64, count)
        return np.asarray(as_child[index.find(trees[inner], ids[inner])])

    branches = Branches(
        modes=modes[inner],
        features=_column(attributes, "nodes_featureids", I64, count)[inner],
        thresholds=_column(attributes, "nodes_values", F64, count)[inner],
        nan_passes=_nan_passes(attributes, count)[inner],
        yes=children("true"),
        no=children("false"),
    )
    roots = np.sort(np.unique(trees, return_index=True)[1])  # the first node of each tree
    forest = Forest(as_child[roots], branches, count - len(inner), members=np.zeros(0))

    targets = _column(attributes, f"{prefix}_ids", I64)
    weights = _column(attributes, f"{prefix}_weights", F64, len(targets))
    voters = index.find(
        _column(attributes, f"{prefix}_treeids", I64, len(targets)),
        _column(attributes, f"{prefix}_nodeids", I64, len(targets)),
    )
    kept = is_leaf[voters]  # old converters gave branches weights too
    return forest, Votes(~as_child[voters[kept]], targets[kept], weights[kept])


def _with_base(scores: Tensor, base: Array) -> Tensor:
    width = scores.shape[1]
    require(len(base) in (0, width), f"base_values has {len(base)} values, not {width}")
    return scores + constant(base, scores.dtype) if len(base) else scores


@lowers("TreeEnsembleRegressor", domain=DOMAIN)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: Aggregate,
    post_transform: Transform,
    nodes_modes: Sequence[str],
    **attributes: object,
) -> Tensor:
    forest, votes = _listed_forest(attributes, nodes_modes, "target")
    scores = aggregated(as_floats(as_rows(x)), forest, votes, n_targets, aggregate_function)
    scores = _with_base(scores, _column(attributes, "base_values", F64))
    return transformed(scores.to(F32), post_transform)


@lowers("TreeEnsembleClassifier", domain=DOMAIN)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    post_transform: Transform,
    nodes_modes: Sequence[str],
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    **attributes: object,
) -> list[Tensor]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    classes = len(classlabels_int64s or classlabels_strings)
    rows = as_floats(as_rows(x))
    forest, votes = _listed_forest(attributes, nodes_modes, "class")
    base = _column(attributes, "base_values", F64)
    voted = np.unique(votes.targets).tolist()

    # With two classes, converters score only the second, mostly in the first one's column. The
    # spec is silent on that. For onnxruntime it is a probability if no weight is negative.
    is_probability = bool((votes.weights >= 0).all())
    threshold = 0.5 if is_probability else 0
    if classes == 2 and voted == [0] and len(base) < 2:
        score = _with_base(tallied(rows, forest, votes, 1), base)
        label = labels.take(score.squeeze(1) > threshold)
        return [label, both_classes(score.to(F32), post_transform, is_probability)]
    if classes == 2 and len(base) == 1:
        base = np.array([base[0] if 0 in voted else 0, 0])
    scores = _with_base(tallied(rows, forest, votes, classes), base)
    if classes == 2 and len(voted) == 1:
        label = labels.take(scores.at(1, voted[0]) > threshold)
    elif classes == 1 and classlabels_int64s:
        label = (scores.squeeze(1) > 0).to(I64)  # whether the row is of the class
    else:
        label = labels.take(scores.argmax(1))
    return [label, transformed(scores.to(F32), post_transform)]
