"""Tells whether anyone else can see an array's memory, by counting references as NumPy does."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np


class Lease:
    """The base of an array whose memory goes back to its owner once the array is gone."""

    def __init__(self, memory: Any, size: int, give_back: Callable[[Any], None]) -> None:
        self._memory, self._give_back = memory, give_back
        self.__array_interface__ = memory.__array_interface__ | {"shape": (size,)}

    def __del__(self) -> None:
        self._give_back(self._memory)


def _references(slots: list[Any], index: int) -> tuple[int, int]:
    return sys.getrefcount(slots[index]), sys.getrefcount(slots[index].base)


_ALONE, _BASE_ALONE = _references([np.empty(2)[:1]], 0)


def is_private(slots: list[Any], index: int) -> bool:
    """Whether `slots[index]` is the only way to reach that array's memory."""
    own, of_base = _references(slots, index)
    base = slots[index].base
    if own != _ALONE or not slots[index].flags.writeable:
        return False
    if base is None or of_base != _BASE_ALONE or type(base) is not np.ndarray:
        return base is None
    return base.flags.owndata or isinstance(cast(object, base.base), Lease)
