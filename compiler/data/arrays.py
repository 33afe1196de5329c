"""Results as a caller gets them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from onnx_lower.dialects.dtypes import Array, DType


def copied_from(address: int, shape: tuple[int, ...], dtype: DType) -> Array:
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, address, array.nbytes)
    return array


def keyed_rows(matrix: Array, keys: Sequence[int | str]) -> list[dict[int | str, float]]:
    return [dict(zip(keys, row)) for row in matrix.tolist()]
