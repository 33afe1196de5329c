"""How far one value is from another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_lower.data.describe import shape_of
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array, DType

_MASK_VALUE = 1e30  # and beyond: such values would swamp the typical magnitude
_TAIL = 1e-3  # smaller values may be the tail of a sigmoid, whose error is absolute


@dataclass(frozen=True)
class Difference:
    """`error` is the largest |actual - expected| / (|expected| + the typical magnitude)."""

    error: float = 0
    share: float = 0  # of the elements that are beyond the tolerance
    text: str = ""
    wrong: Array | None = field(default=None, compare=False, repr=False)  # which elements are
    is_failure: bool = False  # the system gave no value at all

    def __bool__(self) -> bool:
        return self.share > 0

    def explained_by(self, spread: Difference) -> bool:
        """Whether the reference differs from itself about as much, when its inputs are nudged."""
        # Past 100%, one outlier is as wrong as another.
        return min(self.error, 1) <= 4 * spread.error and self.share <= 4 * spread.share + 0.002


def tolerance_of(dtype: DType, chosen: float | None) -> float:
    if dtypes.kind(dtype) not in "fc":
        return 0
    by_type = {dtypes.F64: 1e-6, dtypes.F16: 1e-2, dtypes.BF16: 6e-2}
    return chosen if chosen is not None else by_type.get(dtype, 1e-3 if dtype.itemsize > 1 else 0.3)


def typical_magnitude(values: Array) -> float:
    """The root mean square, unless a share of far larger values has swamped that."""
    magnitudes = np.abs(dtypes.widened(values)).astype(float)
    ordinary = magnitudes[magnitudes < _MASK_VALUE]
    if not ordinary.any():
        return 0
    # Ten times the lowest decile is about the same, for normally distributed values.
    unswamped = 10 * np.quantile(ordinary[ordinary > 0], 0.1, method="higher")
    return float(min(np.sqrt(np.mean(ordinary**2)), max(unswamped, _TAIL)))


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda found: (bool(found), found.error), default=Difference())


def summarized(errors: Array, wrong: Array, actual: Array, expected: Array) -> Difference:
    count, place = int(wrong.sum()), np.unravel_index(errors.argmax(), errors.shape)
    text = (
        f"{count} of {errors.size} values differ; at {[int(at) for at in place]} it is "
        f"{actual[place]!s}, not {expected[place]!s}"
    )
    return Difference(
        float(errors.max()),
        count / errors.size,
        text.encode("unicode_escape").decode(),
        wrong if count else None,
    )


def _compare_maps(
    actual: Sequence[dict[Any, float]],
    expected: Sequence[dict[Any, float]],
    tolerance: float | None,
) -> Difference:
    if any(list(a) != list(b) for a, b in zip(actual, expected)):
        return Difference(math.inf, 1, "its keys differ")
    matrices = (
        np.array([[*row.values()] for row in rows], dtypes.F32) for rows in (actual, expected)
    )
    return compare(next(matrices), next(matrices), tolerance)


def compare(
    actual: Any, expected: Any, tolerance: float | None = None, slack: float = 0
) -> Difference:
    """An element that is within `slack` of the expected one counts as equal."""
    if shape_of(actual) != shape_of(expected):
        return Difference(math.inf, 1, f"it is {shape_of(actual)}, not {shape_of(expected)}")
    if isinstance(expected, list) and expected and isinstance(expected[0], dict):
        return _compare_maps(actual, expected, tolerance)
    if not isinstance(expected, np.ndarray):
        return worst(compare(*pair, tolerance) for pair in zip(actual or (), expected or ()))
    a, b = dtypes.widened(actual), dtypes.widened(expected)
    unequal = (a != b) & ((a == a) | (b == b))
    if slack:
        unequal &= ~(np.abs(a.astype(float) - b) <= slack * 1.001)
    if not unequal.any():
        return Difference()
    errors = unequal.astype(float)
    if dtypes.kind(expected.dtype) not in "bs":
        with np.errstate(all="ignore"):
            wide = np.result_type(a.dtype, float)
            own = (
                0 if dtypes.is_integer(b.dtype) else np.abs(b.astype(wide))
            )  # integers round in even steps
            relative = np.abs(a.astype(wide) - b) / (own + (typical_magnitude(b) or 1e-6))
        errors = np.where(
            unequal, np.nan_to_num(relative, nan=math.inf, posinf=math.inf) + 1e-300, 0
        )
    return summarized(errors, errors > tolerance_of(expected.dtype, tolerance), a, b)
