"""Greedy non-maximum suppression. Candidates leave a heap, so only those looked at get sorted."""

from __future__ import annotations

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.instructions import maximum, minimum
from onnx_lower.native.llvm.kernel import KernelCode, kernel, task
from onnx_lower.native.runtime.code import Number
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule, Tiling
from onnx_lower.native.schedule.lazy import Lazy

ABSENT = -(2**31)  # the key of a box that is no candidate
_FACTS = 5  # of a box: its two low corners, its two high ones, and its area
_POSITIONS = 2**32 - 1


@kernel("ptr", "i64", "i64", "i64")
def _sink(f: KernelCode) -> None:
    """Puts an entry at that place of a heap, or below it. The largest entry is on top."""
    heap, count, start, entry = f.parameters[2:]
    place, sinks = Variable(start), Variable(f.constant(1, "i1"))
    with f.while_(lambda: sinks.get() & (place.get() * 2 + 1 < count)):
        left = place.get() * 2 + 1
        right = (left + 1).min(count - 1)
        a, b = (heap.at(at, "i64").load("i64") for at in (left, right))
        sinks.set(a.max(b) > entry)
        with f.when(sinks.get()):
            heap.at(place.get(), "i64").store(a.max(b))
            place.set((a > b).select(left, right))
    heap.at(place.get(), "i64").store(entry)


def _candidates(f: KernelCode, keys: Value, heap: Value) -> Variable:
    """An entry is a key above a position, which is turned so that the first of equals wins."""
    count, boxes = Variable(f.size(0)), f["boxes"]
    with f.loop(0, boxes, f.lanes) as first:
        some = keys.at(first, "i32").load(
            "i32", f.lanes, f.first_lanes(boxes - first, f.lanes), ABSENT
        )
        with f.when(some.ne(ABSENT).any()), f.loop(first, (first + f.lanes).min(boxes)) as position:
            key = keys.at(position, "i32").load("i32").cast("sext", "i64")
            heap.at(count.get(), "i64").store(key << 32 | _POSITIONS - position)
            count.set(count.get() + key.ne(ABSENT).cast("zext", "i64"))
    with f.loop(0, count.get() >> 1) as done:
        place = (count.get() >> 1) - 1 - done
        f.invoke(_sink(f.target), heap, count.get(), place, heap.at(place, "i64").load("i64"))
    return count


def _is_suppressed(f: KernelCode, box: list[Value], kept: Value, count: Value) -> Value:
    first, found = Variable(f.size(0)), Variable(f.constant(0, "i1"))
    own, threshold = [fact.splat(f.lanes) for fact in box], f.pointer("threshold").load()
    with f.while_(lambda: ~found.get() & (first.get() < count)):
        mask = f.first_lanes(count - first.get(), f.lanes)
        other = [
            kept.at(fact * f["limit"] + first.get()).load("float", f.lanes, mask)
            for fact in range(_FACTS)
        ]
        height, width = (
            (minimum(own[at + 2], other[at + 2]) - maximum(own[at], other[at])).max(0)
            for at in range(2)
        )
        overlap = height * width
        found.set(((overlap / (own[4] + other[4] - overlap) > threshold) & mask).any())
        first.set(first.get() + f.lanes)
    return found.get()


def _tiling(threads: Number, lists: Number, boxes: Number, limit: Number) -> Tiling:
    return {"tasks": lists, "scratch": 8 * boxes + 4 * _FACTS * limit}


@task
def _suppress(f: KernelCode) -> None:
    """A task is one class of one image. It writes the number of survivors, and then those."""
    number, heap = f.parameters[2:]
    boxes, limit, kept = f["boxes"], f["limit"], heap.at(f["boxes"], "i64")
    facts = f.pointer("facts").at(number // f["classes"] * boxes * _FACTS)
    found, count = f.pointer("y").at(number * (limit + 1), "i64"), Variable(f.size(0))
    left = _candidates(f, f.pointer("keys").at(number * boxes, "i32"), heap)
    with f.while_(lambda: (left.get() > 0) & (count.get() < limit)):
        position = _POSITIONS - (heap.load("i64") & _POSITIONS)
        left.set(left.get() - 1)
        f.invoke(_sink(f.target), heap, left.get(), 0, heap.at(left.get(), "i64").load("i64"))
        box = [facts.at(fact * boxes + position).load() for fact in range(_FACTS)]
        with f.when(~_is_suppressed(f, box, kept, count.get())):
            for fact, value in enumerate(box):
                kept.at(fact * limit + count.get()).store(value)
            count.set(count.get() + 1)
            found.at(count.get(), "i64").store(position)
    found.store(count.get())


def survivors(schedule: Schedule, shape: Shape, facts: Lazy, keys: Lazy, threshold: Lazy) -> Lazy:
    (images, classes, boxes), limit = keys.shape, shape[1] - 1
    y = storing.fresh(I64, shape)
    schedule.add(
        _suppress(schedule.target),
        _tiling,
        (images * classes, boxes, limit),
        **storing.dense_pointers(schedule, facts=facts, keys=keys, threshold=threshold),
        y=storing.pointer(y),
        classes=classes,
        boxes=boxes,
        limit=limit,
    )
    return y
