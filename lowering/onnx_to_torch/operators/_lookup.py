"""Finds elements among constant keys. Numbers take ordinary tensor ops, for every back end."""

from __future__ import annotations

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64, STRING, Array
from onnx_lower.lowering import Tensor, aten, constant, full, op, require, where

MAX_COMPARED = 4  # keys that are simply tried one by one
# A table indexed by the value itself may have this many entries, plus a few for each key.
TABLE_ENTRIES, TABLE_ENTRIES_PER_KEY = 1024, 8


def lookup(x: Tensor, keys: Array) -> Tensor:
    """The position of the last key that equals each element, or the number of keys.

    A key that is NaN matches every NaN.
    """
    names = f"{dtypes.name_of(keys.dtype)}, but the input is {dtypes.name_of(x.dtype)}"
    require(keys.dtype == x.dtype, f"the keys are {names}")
    if x.dtype == STRING:
        return op(aten.lookup, x, constant(keys, STRING))
    absent = len(keys)
    distinct, from_end = np.unique(keys[::-1], return_index=True)
    places = absent - 1 - from_end
    is_number = distinct == distinct
    found = _find(x, distinct[is_number], places[is_number], absent)
    return found if is_number.all() else where(x.ne(x), int(places[-1]), found)


def _find(x: Tensor, keys: Array, places: Array, absent: int) -> Tensor:
    """Takes keys that are sorted and distinct, and what to give for each."""
    if len(keys) <= MAX_COMPARED:
        found = full(x.shape, absent, I64)
        for key, place in zip(keys.tolist(), places.tolist()):
            found = where(x.eq(key), place, found)
        return found
    if dtypes.is_integer(x.dtype):
        below, above = int(keys[0]) - 1, int(keys[-1]) + 1
        is_dense = above - below <= TABLE_ENTRIES + TABLE_ENTRIES_PER_KEY * len(keys)
        if is_dense and max(-below, above) < 2**63:
            table = np.full(above - below + 1, absent)
            table[keys.astype(I64) - below] = places
            return constant(table, I64).take(x.to(I64).clamp(below, above) - below)
    return _bisect(x, keys, places, absent)


def _bisect(x: Tensor, keys: Array, places: Array, absent: int) -> Tensor:
    """A binary search without branches, for the last key that is not above the element."""
    table = constant(keys, x.dtype)
    first, count = constant(0, I64), len(keys)
    while count > 1:
        middle = first + count // 2
        first = where(table.take(middle) <= x, middle, first)
        count -= count // 2
    return where(table.take(first).eq(x), constant(places, I64).take(first), absent)
