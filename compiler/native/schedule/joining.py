"""Concatenation and padding: each piece is written straight to its place in the result."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects.sizes import Size, same
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.lazy import Lazy


def concatenated(schedule: Schedule, parts: Sequence[Lazy], axis: int, result: Lazy) -> Lazy:
    start: Size = 0
    for part in parts:
        place = storing.narrow(schedule, result, axis, start, part.shape[axis])
        if not (part.is_plain and part.accesses == place.accesses):  # or it is there already
            storing.store(schedule, storing.reshaped(schedule, part, place.shape), place)
        start += part.shape[axis]
    return result


def padded(schedule: Schedule, x: Lazy, befores: Sequence[Size], value: Lazy, result: Lazy) -> Lazy:
    inner = result
    for axis, (before, size) in enumerate(zip(befores, x.shape)):
        for start, count in (0, before), (before + size, inner.shape[axis] - before - size):
            if not same(count, 0):
                margin = storing.narrow(schedule, inner, axis, start, count)
                storing.store(schedule, storing.expand(schedule, value, margin.shape), margin)
        inner = storing.narrow(schedule, inner, axis, before, size)
    storing.store(schedule, x, inner)
    return result
