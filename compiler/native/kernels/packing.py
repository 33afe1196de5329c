"""Lays the right-hand side of a product out in panels, one for each tile's columns."""

from __future__ import annotations

import numpy as np

from onnx_lower.dialects.dtypes import F32, I8, I32, Array, DType
from onnx_lower.dialects.sizes import ceil_div, same
from onnx_lower.native.kernels.tiles import Tile
from onnx_lower.native.runtime.memory import aligned_empty
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Buffer, Pointer, Schedule, blocks
from onnx_lower.native.schedule.joining import padded
from onnx_lower.native.schedule.lazy import Lazy


def packed(matrices: Array, width: int, dtype: DType = F32) -> Pointer:
    """[batch, *depth, columns] as [batch, panels, *depth, width], padded with zeros."""
    batch, *depth, columns = matrices.shape
    result = aligned_empty((batch, blocks(columns, width), *depth, width), dtype)
    whole = columns // width
    full_panels = matrices[..., : whole * width].reshape(batch, *depth, whole, width)
    result[:, :whole] = np.moveaxis(full_panels, -2, 1)
    result[:, whole:] = 0
    result[:, whole:, ..., : columns % width] = matrices[:, None, ..., whole * width :]
    return constant_pointer(result)


def constant_pointer(array: Array) -> Pointer:
    return Pointer(Buffer(array.size, array.dtype, np.ascontiguousarray(array)))


def pack(schedule: Schedule, matrices: Lazy, width: int, dtype: DType = F32) -> Pointer:
    """As `packed`, at run time. The padding is left as it is, as no result depends on it."""
    *batch, depth, columns = matrices.shape
    rank, whole = len(batch), columns // width
    result = storing.fresh(dtype, (*batch, ceil_div(columns, width), depth, width))
    for first, count, used in (0, whole, width), (whole, 1, columns - whole * width):
        if not same(count * used, 0):
            part = storing.narrow(schedule, matrices, rank + 1, first * width, count * used)
            part = storing.view(schedule, part, *batch, depth, count, used).permute(
                [*range(rank), rank + 1, rank, rank + 2]
            )
            place = storing.narrow(
                schedule, storing.narrow(schedule, result, rank, first, count), rank + 2, 0, used
            )
            storing.store(schedule, storing.converted(part, dtype), place)
    return storing.pointer(result)


def _packed_words(weights: Array, width: int) -> Pointer:
    """Four rows of a column go side by side, and so pass for one element."""
    (*_, depth, columns), by_column = weights.shape, np.moveaxis(weights, -1, 1)
    words = np.ascontiguousarray(np.pad(by_column, [(0, 0)] * 3 + [(0, -depth % 4)])).view(I32)
    return packed(words.reshape(len(words), columns, -1).swapaxes(1, 2), width, I32)


def _pack_words(schedule: Schedule, weights: Lazy, width: int) -> Pointer:
    *batch, runs, depth, columns = weights.shape
    words, rank = ceil_div(depth, 4), len(batch)
    if not same(4 * words, depth):
        whole = storing.fresh(I8, (*batch, runs, 4 * words, columns))
        weights = padded(schedule, weights, [0] * (rank + 3), storing.scalar(0, I8), whole)
    fours = storing.view(schedule, weights, *batch, runs * words, 4, columns)
    woven = storing.dense(schedule, fours.permute([*range(rank + 1), rank + 2, rank + 1]))
    return pack(
        schedule, storing.view(schedule, woven, *batch, runs * words, 4 * columns), 4 * width, I8
    )


def panels(schedule: Schedule, weights: Lazy, tile: Tile) -> Pointer:
    """Of [..., runs, depth, columns], where a run is what the left side has in one piece."""
    *batch, runs, depth, columns = weights.shape
    if (known := storing.constant_value(weights)) is None:
        if tile.element == "i32":
            return _pack_words(schedule, weights, tile.width)
        matrices = storing.view(schedule, weights, *batch, runs * depth, columns)
        return pack(schedule, matrices, tile.width, tile.dtype)
    known = known.reshape(-1, *known.shape[-3:])
    if tile.element == "i32":
        return schedule.once(weights, _packed_words, known, tile.width)
    return schedule.once(weights, packed, known, tile.width, tile.dtype)
