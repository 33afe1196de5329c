"""NumPy's side of memory: aligned constants, and results whose memory is used again."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.interpreter.ownership import Lease
from onnx_lower.native.runtime.state import LINE

RECYCLED_FROM = 1 << 17  # bytes; the allocator gives anything larger back to the system


def aligned_empty(shape: Sequence[int], dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    spare = np.empty(size + LINE, np.uint8)
    start = -spare.ctypes.data % LINE
    return spare[start : start + size].view(dtype).reshape(shape)


class Recycler:
    """Fresh memory costs a page fault every 4 KiB, which can be most of a kernel's time."""

    def __init__(self) -> None:
        self._free: list[Array] = []

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        try:
            memory = self._free.pop()
        except IndexError:
            memory = None
        if memory is None or not size <= memory.size <= 2 * size:
            memory = aligned_empty([size], np.dtype(np.uint8))
        return np.asarray(Lease(memory, size, self._take_back)).view(dtype).reshape(shape)

    def _take_back(self, memory: Array) -> None:
        self._free[:-1] = []
        self._free.append(memory)
