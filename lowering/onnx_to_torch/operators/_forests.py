"""Takes every row down every tree of a forest at once.

Branches of all modes are first reduced to one test, `column <= threshold`, so that a level costs
four gathers, a comparison and an addition. Nothing is rounded on the way:

- `x >= t` is `-x <= -t` on a negated column, and `>` and `<` swap the children of `<=` and `>=`.
- NaN fails the test. Where it should pass, the column has -inf in its place.
- Equality and set membership become a binary search.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np

from onnx_lower.dialects.dtypes import BOOL, I32, I64, Array, DType
from onnx_lower.dialects.sizes import Truth
from onnx_lower.lowering import Size, Tensor, constant, loop, require, where
from onnx_lower.lowering.ir.context import shortcuts
from onnx_lower.lowering.ir.control import repeat
from onnx_lower.lowering.ir.shortcuts import Slots

MAX_UNROLLED_LEVELS = 16
MAX_UNROLLED_LEVELS_OF_ONE_TREE = 4  # IREE's compile time grows threefold with each of these
MAX_COUNTED_LEVELS = 48  # beyond this, rows seldom go all the way, so the loop may end early


class Mode(IntEnum):
    """Numbered as in TreeEnsemble."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


@dataclass(frozen=True)
class Branches:
    """Each array has an element for each branch. A child that is leaf n is written `~n`."""

    modes: Array
    features: Array
    thresholds: Array
    nan_passes: Array
    yes: Array
    no: Array

    def __len__(self) -> int:
        return len(self.modes)

    def __getitem__(self, index: Array) -> Branches:
        return Branches(*(getattr(self, field.name)[index] for field in fields(self)))

    def __add__(self, other: Branches) -> Branches:
        pairs = ([getattr(self, field.name), getattr(other, field.name)] for field in fields(self))
        return Branches(*map(np.concatenate, pairs))

    def swapped(self, chosen: Array) -> Branches:
        """For branches whose tests are to be replaced by their opposites."""
        return replace(
            self,
            nan_passes=self.nan_passes ^ chosen,
            yes=np.where(chosen, self.no, self.yes),
            no=np.where(chosen, self.yes, self.no),
        )


@dataclass(frozen=True)
class Forest:
    roots: Array  # written as children are
    branches: Branches
    no_leaf: int  # one more than the last leaf's number
    members: Array  # the sets of the BRANCH_MEMBER branches in their order, each ended by NaN


def _sets(branches: Branches, members: Array) -> tuple[Array, Array]:
    """The branch and the value of each test for equality, sorted by both."""
    with_set = np.flatnonzero(branches.modes == Mode.BRANCH_MEMBER)
    ends = np.isnan(members)
    set_numbers = np.cumsum(ends) - ends
    count = set_numbers[-1] + 1 if len(members) else 0
    require(count == len(with_set), "membership_values must hold a set for each BRANCH_MEMBER")
    is_empty = ends & (np.bincount(set_numbers)[set_numbers] == 1)
    kept = ~ends | is_empty  # an empty set is one whose only member is NaN
    with_value = np.flatnonzero(branches.modes == Mode.BRANCH_EQ)
    owners = np.concatenate([with_value, with_set[set_numbers[kept]]])
    values = np.concatenate([branches.thresholds[with_value], members[kept]])
    order = np.lexsort((values, owners))
    return owners[order], values[order]


def _without_inequality(branches: Branches) -> Branches:
    chosen = branches.modes == Mode.BRANCH_NEQ
    # In onnxruntime NaN is unequal to everything, whatever the node says of missing values.
    branches = replace(branches, nan_passes=branches.nan_passes | chosen)
    return replace(branches.swapped(chosen), modes=np.where(chosen, Mode.BRANCH_EQ, branches.modes))


def _without_sets(branches: Branches, members: Array) -> Branches:
    """A search finds the least member that the value does not exceed, and `>=` confirms it."""
    owners, values = _sets(branches, members)
    tested, starts, sizes = np.unique(owners, return_index=True, return_counts=True)
    ends = np.repeat(starts + sizes, sizes)
    # Each member gets a branch that searches and one that confirms.
    first_search, first_check = len(branches), len(branches) + len(values)
    searches, checks = branches[owners], branches[owners]
    searches.modes[:], checks.modes[:] = Mode.BRANCH_LEQ, Mode.BRANCH_GTE
    searches.thresholds[:] = checks.thresholds[:] = values
    low, high = starts, starts + sizes
    while len(low):
        middle = (low + high) // 2
        has_lower, has_higher = low < middle, middle + 1 < high
        lower, higher = (low + middle) // 2, (middle + 1 + high) // 2
        searches.yes[middle] = np.where(has_lower, first_search + lower, first_check + middle)
        beyond = np.where(high < ends[middle], first_check + high, checks.no[middle])
        searches.no[middle] = np.where(has_higher, first_search + higher, beyond)
        low = np.concatenate([low[has_lower], middle[has_higher] + 1])
        high = np.concatenate([middle[has_lower], high[has_higher]])
    # The first search of a set takes the place of the branch that tested for it.
    order = np.arange(first_check + len(values))
    order[tested] = first_search + starts + sizes // 2
    return (branches + searches + checks)[order]


def _without_nan_thresholds(branches: Branches) -> Branches:
    """Such a branch may have to pass NaN alone, which is to fail `x <= inf`."""
    chosen = np.isnan(branches.thresholds)
    return replace(
        branches.swapped(chosen),
        modes=np.where(chosen, Mode.BRANCH_LEQ, branches.modes),
        thresholds=np.where(chosen, math.inf, branches.thresholds),
    )


def _without_strict_tests(branches: Branches) -> Branches:
    is_less, is_greater = branches.modes == Mode.BRANCH_LT, branches.modes == Mode.BRANCH_GT
    modes = np.select([is_less, is_greater], [Mode.BRANCH_GTE, Mode.BRANCH_LEQ], branches.modes)
    return replace(branches.swapped(is_less | is_greater), modes=modes)


def levels(branches: Branches) -> list[Array]:
    """The branches in groups, each of which has all its parents in earlier ones."""
    children = np.stack([branches.yes, branches.no], 1)
    parents = np.bincount(children[children >= 0], minlength=len(branches))
    level, found = np.flatnonzero(parents == 0), []
    while len(level):
        found.append(level)
        below = children[level]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        level = below[parents[below] == 0]
    require(not parents.any(), "the nodes of a tree form a cycle")
    return found


def _rounded_down(thresholds: Array, dtype: DType) -> Array:
    """The same numbers of `dtype` pass these as pass the wider thresholds."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(dtype)
        return np.where(nearest > thresholds, np.nextafter(nearest, -math.inf), nearest)


def _columns(x: Tensor, branches: Branches) -> tuple[Tensor, Array]:
    """The columns that the branches test, and each branch's number among them."""
    negates = branches.modes == Mode.BRANCH_GTE
    if not negates.any() and not branches.nan_passes.any():
        return x, branches.features
    features, numbers = np.unique(branches.features, return_inverse=True)
    kinds = (len(features), 2, 2)
    keys = np.ravel_multi_index((numbers, negates, branches.nan_passes), kinds)
    distinct, places = np.unique(keys, return_inverse=True)
    number, negated, filled = np.unravel_index(distinct, kinds)
    columns = x.take(constant(features[number], I64), 1)
    if negated.any():
        columns = columns * constant(1 - 2 * negated, x.dtype)
    if filled.any():
        columns = where(columns.ne(columns) & constant(filled, BOOL), -math.inf, columns)
    return columns, places


def walk(x: Tensor, forest: Forest) -> tuple[Tensor, Array]:
    """Gives the slot where each row ends in each tree, and each slot's leaf, or `no_leaf`.

    A slot holds a copy of a node: first the roots, then the two children of each branch. So the
    next slot is a sum, and branches may share children.
    """
    features = forest.branches.features
    require(features.min(initial=0) >= 0, "a feature id is negative")
    needed = int(features.max(initial=-1)) + 1
    require(x.shape[1] >= needed, f"the trees read {needed} features, more than the input has")
    branches = _without_sets(_without_inequality(forest.branches), forest.members)
    branches = _without_strict_tests(_without_nan_thresholds(branches))
    depth, trees = len(levels(branches)), len(forest.roots)
    nodes = np.concatenate([forest.roots, np.stack([branches.no, branches.yes], 1).reshape(-1)])
    leaves = np.where(nodes < 0, ~nodes, forest.no_leaf)
    if not depth:
        return constant(range(trees), I32).expand(x.shape[0], trees), leaves

    columns, places = _columns(x, branches)
    signed = np.where(branches.modes == Mode.BRANCH_GTE, -branches.thresholds, branches.thresholds)
    # A leaf leads to itself, as nothing passes its test.
    branch = np.maximum(nodes, 0)
    column_of = places[branch]
    threshold_of = np.where(nodes < 0, math.nan, _rounded_down(signed, x.dtype)[branch])
    first_child_of = np.where(nodes < 0, np.arange(len(nodes)), trees + 2 * branch)
    tables = Slots(column_of, threshold_of.astype(x.dtype), first_child_of, trees)
    if (slots := shortcuts().leaves(columns, tables)) is not None:
        return slots, leaves

    # All rows start alike, so the first level needs no tables.
    values = columns.take(constant(column_of[:trees], I64), 1)
    passes = values <= constant(threshold_of[:trees], x.dtype)
    start = constant(first_child_of[:trees], I32) + passes.to(I32)
    column, threshold = constant(column_of, I32), constant(threshold_of, x.dtype)
    first_child = constant(first_child_of, I32)

    def descend(_: Size, state: Sequence[Tensor]) -> list[Tensor]:
        (slot,) = state
        passes = columns.gather(column.take(slot).to(I64), 1) <= threshold.take(slot)
        return [first_child.take(slot) + passes.to(I32)]

    def descend_until_still(level: Size, state: Sequence[Tensor]) -> tuple[Truth, list[Tensor]]:
        (slot,) = descend(level, state)
        return slot.ne(state[0]).to(I64).sum([0, 1]).item() > 0, [slot]

    if depth > MAX_COUNTED_LEVELS:
        return loop(depth - 1, True, [start], descend_until_still)[0], leaves
    max_unrolled = MAX_UNROLLED_LEVELS if trees > 1 else MAX_UNROLLED_LEVELS_OF_ONE_TREE
    return repeat(depth - 1, [start], descend, max_unrolled)[0], leaves
