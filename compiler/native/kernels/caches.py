"""Copies a decoder's cache and its new entries to their places, in one pass."""

from __future__ import annotations

from onnx_lower.dialects.torch.record import Shape
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import TASK_ELEMENTS, Schedule, Tiling, blocks, per_task
from onnx_lower.native.schedule.lazy import Lazy


def _tiling(threads: Number, planes: Number, slots: Number, entry: Number) -> Tiling:
    each = per_task(entry, 2 * TASK_ELEMENTS)
    return {"tasks": planes * blocks(slots, each), "each": each, "down": blocks(slots, each)}


@task
def _append(f: KernelCode) -> None:
    """A plane is one head of one row. `entry` is in bytes."""
    plane, block = f.unravel(f.parameters[2], [f["down"]])
    start, end = f.share(block, "slots")
    kept = f.pointer("kept").at(plane // f["heads"], "i64").load("i64").max(0).min(f["past_slots"])
    target = f.pointer("y").at(plane * f["slots"] * f["entry"], "i8")
    for name, first, stop in ("past", f.size(0), kept), ("new", kept, kept + f["new_slots"]):
        low, high = start.max(first), end.min(stop)
        source = f.pointer(name).at((plane * f[f"{name}_slots"] + low - first) * f["entry"], "i8")
        with f.when(low < high):
            place = target.at(low * f["entry"], "i8")
            f.call("memcpy", [place, source, (high - low) * f["entry"]], "ptr")
    with f.when((low := start.max(kept + f["new_slots"])) < end):
        place = target.at(low * f["entry"], "i8")
        f.call("memset", [place, f.constant(0, "i32"), (end - low) * f["entry"]], "ptr")


def append(schedule: Schedule, shape: Shape, y: Lazy, past: Lazy, new: Lazy, kept: Lazy) -> Lazy:
    """`y` is dense, and [batch, heads, slots, size] like the others. `kept` is for each row."""
    batch, heads, slots, size = shape
    entry = size * y.dtype.itemsize
    schedule.add(
        _append(schedule.target),
        _tiling,
        (batch * heads, slots, entry),
        **storing.dense_pointers(schedule, past=past, new=new, kept=kept),
        y=storing.pointer(y),
        heads=heads,
        slots=slots,
        past_slots=past.shape[2],
        new_slots=new.shape[2],
        entry=entry,
    )
    return y
