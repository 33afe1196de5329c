"""Combines the weights at the leaves that a forest's rows reach into a score for each target."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from onnx_lower.dialects.dtypes import I32, I64, Array
from onnx_lower.lowering import Tensor, constant, full, require, where
from onnx_lower.lowering.onnx_to_torch.operators._forests import Forest, levels, walk
from onnx_lower.lowering.onnx_to_torch.operators.indexing import scatter

Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]
_Reduction: TypeAlias = Literal["add", "min", "max"]

_REDUCTIONS: dict[Aggregate, _Reduction] = {
    "AVERAGE": "add",
    "SUM": "add",
    "MIN": "min",
    "MAX": "max",
}
_UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}
_NEUTRAL = {"add": 0.0, "min": math.inf, "max": -math.inf}
# A leaf gets a weight for every target, unless they would be this many times its own.
MAX_SPARSITY = 12


@dataclass(frozen=True)
class Votes:
    """Each array has an element for each weight at a leaf."""

    leaves: Array
    targets: Array
    weights: Array


def _merged(votes: Votes, width: int, reduction: _Reduction) -> Votes:
    """Sorted by leaf, with at most one vote for a target, and none that has no effect."""
    require(width > 0, "the number of targets must be positive")
    in_range = (votes.targets >= 0) & (votes.targets < width)
    require(bool(in_range.all()), f"a leaf votes for a target that is not among the {width}")
    keys, places = np.unique(votes.leaves * width + votes.targets, return_inverse=True)
    weights = np.full(len(keys), _NEUTRAL[reduction])
    with np.errstate(all="ignore"):
        _UFUNCS[reduction].at(weights, places, votes.weights)
    counts = weights != _NEUTRAL[reduction]
    return Votes(keys[counts] // width, keys[counts] % width, weights[counts])


def _reduced(x: Tensor, axis: int, reduction: _Reduction) -> Tensor:
    return {"add": x.sum, "min": x.min, "max": x.max}[reduction](axis)


def _roots_by_target(forest: Forest, votes: Votes, width: int) -> Array | None:
    """A row of trees for each target, if each tree votes for only one, as in boosting."""
    branches = forest.branches
    # Leaves are written `~n`, so they index these from the end.
    lowest = np.full(len(branches) + forest.no_leaf, width)
    highest = np.full(len(lowest), -1)
    np.minimum.at(lowest, ~votes.leaves, votes.targets)
    np.maximum.at(highest, ~votes.leaves, votes.targets)
    for level in reversed(levels(branches)):
        lowest[level] = np.minimum(lowest[branches.yes[level]], lowest[branches.no[level]])
        highest[level] = np.maximum(highest[branches.yes[level]], highest[branches.no[level]])
    roots = forest.roots[highest[forest.roots] >= 0]
    targets = highest[roots]
    longest = np.bincount(targets).max(initial=1)
    is_mostly_padding = 0 < 2 * len(roots) < width * longest
    if is_mostly_padding or (lowest[roots] < targets).any():
        return None
    order = np.argsort(targets, kind="stable")
    rows = np.full((width, longest), ~forest.no_leaf)
    rows[targets[order], _ranks(targets[order])] = roots[order]
    return rows


def _ranks(groups: Array) -> Array:
    """Each element's position among its equals in a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _combined(x: Tensor, forest: Forest, votes: Votes, width: int, reduction: _Reduction) -> Tensor:
    neutral = _NEUTRAL[reduction]
    if (roots := _roots_by_target(forest, votes, width)) is not None:
        slots, leaf_of = walk(x, replace(forest, roots=roots.reshape(-1)))
        weights = np.full(forest.no_leaf + 1, neutral)
        weights[votes.leaves] = votes.weights
        reached = constant(weights[leaf_of], x.dtype).take(slots)
        return _reduced(reached.unflatten(1, *roots.shape), 2, reduction)

    # Tables have a row for each leaf that votes, after an empty one for all other nodes.
    slots, leaf_of = walk(x, forest)
    voters, counts = np.unique(votes.leaves, return_counts=True)
    row_of = np.zeros(forest.no_leaf + 1, I64)
    row_of[voters] = np.arange(len(voters)) + 1
    rows = constant(row_of[leaf_of], I32).take(slots)
    is_dense = width <= MAX_SPARSITY * counts.max()
    places = row_of[votes.leaves], votes.targets if is_dense else _ranks(votes.leaves)
    weights = np.full((len(voters) + 1, width if is_dense else counts.max()), neutral, x.dtype)
    weights[places] = votes.weights
    reached = constant(weights, x.dtype).take(rows)
    if is_dense:
        return _reduced(reached, 1, reduction)
    targets = np.zeros(weights.shape, I32)
    targets[places] = votes.targets
    indices = constant(targets, I32).take(rows).flatten(1).to(I64)
    start = full([x.shape[0], width], neutral, x.dtype)
    return scatter(start, 1, indices, reached.flatten(1), reduction)


def aggregated(
    x: Tensor, forest: Forest, votes: Votes, width: int, aggregate: Aggregate = "SUM"
) -> Tensor:
    """The scores of `width` targets. One that gets no vote scores 0."""
    reduction = _REDUCTIONS[aggregate]
    votes = _merged(votes, width, reduction)
    scores = _combined(x, forest, votes, width, reduction)
    if reduction != "add":
        return where(scores.eq(_NEUTRAL[reduction]), 0, scores)
    return scores / len(forest.roots) if aggregate == "AVERAGE" else scores


def tallied(x: Tensor, forest: Forest, votes: Votes, width: int) -> Tensor:
    """Sums for a classifier, where ties are common and must not depend on the order of adding.

    Every pure leaf of a random forest weighs 1 / trees. Such votes are counted, which is
    exact, and a table gives the sum that the references reach by adding them one by one.
    """
    votes = _merged(votes, width, "add")
    unit = votes.weights.max(initial=0)
    if not math.isclose(unit * len(forest.roots), 1, rel_tol=1e-6) or votes.weights.min() < 0:
        return _combined(x, forest, votes, width, "add")
    count = _combined(x, forest, replace(votes, weights=votes.weights / unit), width, "add")
    sums = np.cumsum([0, *[unit] * len(forest.roots)], dtype=x.dtype)
    whole = count.floor()
    return constant(sums, x.dtype).take(whole) + (count - whole) * float(unit)
