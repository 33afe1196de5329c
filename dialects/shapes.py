"""Shapes as types have them, where None is a size that is not known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def shape_text(shape: Sequence[Any]) -> str:
    return f"[{', '.join(str(size) if isinstance(size, int) else '?' for size in shape)}]"


def shapes_agree(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> bool:
    """Whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b))
