"""Finds the first node, or the smallest group of nodes, that is wrong on the reference's values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_lower.checker.backends import Failure
from onnx_lower.checker.comparison import Difference, compare, tolerance_of, worst
from onnx_lower.checker.pieces import Cutter, Piece
from onnx_lower.checker.quantized import step_sizes, units
from onnx_lower.checker.runners import Runner
from onnx_lower.checker.sums import inexactness, may_be_exact
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import Error, quoted

Finding: TypeAlias = tuple[Sequence[int], Difference]

_MAX_BATCH = 128
_WINDOW = 64
_NUDGES = 3


def failed(failure: Failure) -> Difference:
    return Difference(math.inf, 1, quoted(str(failure))[1:-1], is_failure=True)


@dataclass
class Search:
    cutter: Cutter
    system: Runner
    reference: Runner
    tolerance: float | None
    progress: Callable[[str], None]
    steps: int = 0  # that a quantized value may be off by
    fused_steps: int = 0  # the same, where several nodes made it
    unchecked: list[int] = field(default_factory=list)  # nodes that the system cannot run alone
    heeds_exactness: bool = False

    @cached_property
    def step_sizes(self) -> dict[str, float]:
        return step_sizes(self.cutter)

    def differences(
        self, piece: Piece, results: Sequence[Any], alone: bool = False
    ) -> list[Difference]:
        """With `alone`, each node had exact inputs, so no dequantized value is excused."""
        alone |= len(piece.indices) == 1
        steps = self.steps if alone else max(self.steps, self.fused_steps)
        return [
            compare(y, wanted, self.tolerance, steps * self.step_sizes.get(name, 0))
            if not alone or dtypes.is_integer(getattr(wanted, "dtype", dtypes.BOOL))
            else compare(y, wanted, self.tolerance)
            for name, y, wanted in zip(piece.sources, results, piece.expected)
        ]

    def _nudged(self, value: Any, rng: np.random.Generator) -> Any:
        """Off by what a few hundred roundings could add up to."""
        if not isinstance(value, np.ndarray) or not dtypes.is_float(value.dtype):
            return value
        size = tolerance_of(value.dtype, None) / (100 if value.itemsize > 2 else 10)
        with np.errstate(all="ignore"):
            nudged = np.asarray(value * (1 + size * rng.uniform(-1, 1, value.shape))).astype(
                value.dtype
            )
        return np.where(np.isfinite(nudged), nudged, value)

    def _spreads(self, piece: Piece) -> Iterator[list[Difference]]:
        for seed in range(_NUDGES):
            rng, model = np.random.default_rng(seed), onnx.ModelProto()
            model.CopyFrom(piece.model)
            for tensor in model.graph.initializer:
                if np.prod(tensor.dims) > 8:  # fewer are exponents, scales and the like
                    tensor.CopyFrom(
                        numpy_helper.from_array(
                            self._nudged(numpy_helper.to_array(tensor), rng), tensor.name
                        )
                    )
            try:
                yield self.differences(
                    piece,
                    self.reference(
                        model, {k: self._nudged(v, rng) for k, v in piece.feeds.items()}
                    ),
                )
            except Error:
                continue

    def unexplained(self, piece: Piece, results: Sequence[Any]) -> Difference:
        """The worst difference that rounding cannot account for."""
        found = {
            at: difference
            for at, difference in enumerate(self.differences(piece, results))
            if difference
        }
        # One node that compares or moves has no rounding to blame.
        exact = len(piece.indices) == 1 and all(
            getattr(y, "dtype", None) == np.bool_ for y in piece.expected
        )
        for spreads in self._spreads(piece) if found and not exact else ():
            found = {
                at: difference
                for at, difference in found.items()
                if not difference.explained_by(spreads[at])
            }
            if not found:
                break
        if found or len(piece.indices) != 1:
            return worst(found.values())
        return self._inexactness(piece, results)

    def _inexactness(self, piece: Piece, results: Sequence[Any]) -> Difference:
        if not self.heeds_exactness or np.array_equal(results[0], piece.expected[0]):
            return Difference()
        if not may_be_exact(self.cutter.nodes[piece.indices[0]], self.cutter.values):
            return Difference()
        return inexactness(piece, results[0], self.reference, self.tolerance)

    def inexact_sums(self) -> Iterator[Finding]:
        """For outputs that differ though every node is within the tolerance."""
        self.heeds_exactness = True
        for index, node in self.cutter.nodes.items():
            self.progress(f"looking for a sum that should be exact: node {index}")
            if may_be_exact(node, self.cutter.values) and (found := self.fault_in([index])):
                yield [index], found

    def piece(self, indices: Sequence[int]) -> Piece:
        is_unit = len(indices) > 1 and indices in self.units
        return self.cutter.piece(indices, self._ends(indices) if is_unit else None)

    def fault_in(self, indices: Sequence[int]) -> Difference:
        piece = self.piece(indices)
        try:
            return self.unexplained(piece, self.system(piece.model, piece.feeds))
        except Failure as failure:
            return failed(failure)
        except Error:
            self.unchecked += indices if len(indices) == 1 else []
            return Difference()

    @cached_property
    def units(self) -> list[Sequence[int]]:
        return units(self.cutter)

    def _ends(self, group: Sequence[int]) -> list[str]:
        return [name for name in self.cutter.nodes[group[-1]].output if name]

    def _faults_among(self, batch: Sequence[Sequence[int]]) -> Iterator[Finding]:
        if len(batch) > 1:  # one compilation clears a whole batch
            inside = {index for group in batch for index in group}
            order = [index for index in self.cutter.nodes if index in inside]
            ends = [(group, name) for group in batch for name in self._ends(group)]
            piece = self.cutter.piece(order, [name for _, name in ends], apart=True)
            try:
                results = self.system(piece.model, piece.feeds)
            except Error:
                yield from self._faults_among(batch[: len(batch) // 2])
                yield from self._faults_among(batch[len(batch) // 2 :])
                return
            differences = self.differences(piece, results, alone=len(batch[0]) == 1)
            differing = {group[-1] for (group, _), found in zip(ends, differences) if found}
            batch = [group for group in batch if group[-1] in differing]
        yield from ((group, found) for group in batch if (found := self.fault_in(group)))

    def faults_among(self, suspects: Sequence[Sequence[int]]) -> Iterator[Finding]:
        """Each suspect is one node, or each is a quantize node with those before it."""
        start, size = 0, 1
        while start < len(suspects):
            self.progress(f"running suspects alone: {start} of {len(suspects)}")
            yield from self._faults_among(suspects[start : start + size])
            start, size = start + size, min(4 * size, _MAX_BATCH)

    def smallest_faulty_group(self, whole_is_faulty: bool) -> Sequence[int] | None:
        """Fusion and folding join neighbours, so overlapping stretches of the graph are tried."""
        order = self.cutter.computing()
        for start in range(0, max(len(order) - _WINDOW // 2, 1), _WINDOW // 2):
            self.progress(f"running groups of nodes: {start} of {len(order)}")
            window = order[start : start + _WINDOW]
            if self.fault_in(window) and self._needs_joining(group := self._reduced(window)):
                return group
        return (
            group
            if whole_is_faulty and self._needs_joining(group := self._reduced(order))
            else None
        )

    def _needs_joining(self, group: Sequence[int]) -> bool:
        """Whether the system gives another result when it runs the nodes one after the other.

        If it does not, each node is right, and a later one only magnifies earlier rounding.
        """
        joined, own = self.cutter.piece(group), dict[str, Any]()
        try:
            for piece in (self.cutter.piece([index], apart=True) for index in group):
                feeds = {name: own.get(name, value) for name, value in piece.feeds.items()}
                own |= dict(zip(piece.output_names, self.system(piece.model, feeds)))
            results = self.system(joined.model, joined.feeds)
        except Error:
            return True
        return any(
            compare(y, own[name], self.tolerance) for name, y in zip(joined.output_names, results)
        )

    def _reduced(self, group: list[int]) -> list[int]:
        """Drops ever smaller runs of nodes, for as long as the fault stays."""
        size = len(group)
        while size > 1:
            size = (min(size, len(group)) + 1) // 2
            for end in range(len(group), 0, -size):
                self.progress(f"reducing the group: {len(group)} nodes")
                rest = group[: max(end - size, 0)] + group[end:]
                if rest and self.fault_in(rest):
                    group = rest
        return group
