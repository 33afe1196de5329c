"""The smallest transpose that moves the same elements: shared by the simplifier and the engines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects.sizes import Size, product, same


def reduce_transpose(shape: Sequence[Size], order: Sequence[int]) -> tuple[list[Any], list[int]]:
    """Drops unit axes, renumbers the permutation, and merges axes that stay adjacent.

    Gives the reduced input shape and permutation. With under two axes left, nothing moves.
    """
    kept = [axis for axis, size in enumerate(shape) if not same(size, 1)]
    runs: list[list[int]] = []
    for position in (kept.index(axis) for axis in order if axis in kept):
        if runs and runs[-1][-1] == position - 1:
            runs[-1].append(position)
        else:
            runs.append([position])
    in_source_order = sorted(runs)
    sizes = [product(shape[kept[position]] for position in run) for run in in_source_order]
    return sizes, [in_source_order.index(run) for run in runs]
