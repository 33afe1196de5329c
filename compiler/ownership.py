"""Tells whether anyone else can see an array's memory, by counting references as NumPy does."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def _references(slots: list[Any], index: int) -> tuple[int, int]:
    return sys.getrefcount(slots[index]), sys.getrefcount(slots[index].base)


_ALONE, _BASE_ALONE = _references([np.empty(2)[:1]], 0)


def is_private(slots: list[Any], index: int) -> bool:
    """Whether `slots[index]` is the only way to reach that array's memory."""
    own, of_base = _references(slots, index)
    base = slots[index].base
    if own != _ALONE or not slots[index].flags.writeable:
        return False
    return base is None or (
        of_base == _BASE_ALONE and type(base) is np.ndarray and base.flags.owndata
    )
