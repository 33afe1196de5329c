"""Where buffers go: offsets in one arena, and results whose memory is used again once dropped."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Sequence

import numpy as np

from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.interpreter.ownership import Lease

LINE = 64
RECYCLED_FROM = 1 << 17  # bytes; the allocator gives anything larger back to the system


def aligned_empty(shape: Sequence[int], dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    spare = np.empty(size + LINE, np.uint8)
    start = -spare.ctypes.data % LINE
    return spare[start : start + size].view(dtype).reshape(shape)


def arena_offsets(
    sizes: Sequence[int], lifetimes: Iterable[tuple[Sequence[int], Sequence[int]]], start: int
) -> tuple[list[int], int]:
    """Each command names the buffers that it starts and ends. Gives the offsets and the total.

    The lowest gap that fits is taken, which keeps the working set small and warm.
    """
    offsets, gaps, total = [0] * len(sizes), [(start, 1 << 200)], start
    padded = [-(-size // LINE) * LINE + LINE for size in sizes]
    for started, ended in lifetimes:
        for buffer in started:
            index = next(at for at, (low, high) in enumerate(gaps) if high - low >= padded[buffer])
            low, high = gaps[index]
            offsets[buffer], total = low, max(total, low + padded[buffer])
            gaps[index : index + 1] = [(low + padded[buffer], high)] * (high - low > padded[buffer])
        for buffer in ended:
            low, high = offsets[buffer], offsets[buffer] + padded[buffer]
            first = last = bisect.bisect(gaps, (low, high))
            if first and gaps[first - 1][1] == low:
                first, low = first - 1, gaps[first - 1][0]
            if last < len(gaps) and gaps[last][0] == high:
                last, high = last + 1, gaps[last][1]
            gaps[first:last] = [(low, high)]
    return offsets, total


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
