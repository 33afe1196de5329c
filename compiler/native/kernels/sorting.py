"""The positions of each row's least keys, in order. Of equal keys, the earlier comes first."""

from __future__ import annotations

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.instructions import memory_type
from onnx_lower.native.llvm.kernel import KernelCode, kernel, task
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import TASK_ELEMENTS, Schedule, Tiling, blocks
from onnx_lower.native.schedule.lazy import Lazy

_PAIR, _PAIR_BYTES = "<2 x i64>", 16  # a key and its position
_MIN_CANDIDATES = 32


def _merge(
    f: KernelCode, source: Value, target: Value, start: Value, middle: Value, end: Value
) -> None:
    left, right = Variable(start), Variable(middle)
    with f.loop(start, end) as place:
        a, b = left.get(), right.get()
        key_a, key_b = (source.at(at.min(end - 1), _PAIR).load("i64") for at in (a, b))
        takes_left = (a < middle) & ((b >= end) | (key_a <= key_b))
        target.at(place, _PAIR).store(source.at(takes_left.select(a, b), _PAIR).load("i64", 2))
        left.set(a + takes_left.cast("zext", "i64"))
        right.set(b + (~takes_left).cast("zext", "i64"))


@kernel("ptr", "ptr", "i64")
def _merge_sort(f: KernelCode) -> None:
    pairs, spare, count = f.parameters[2:]
    source, target, width = Variable(pairs), Variable(spare), Variable(f.size(1))
    with f.while_(lambda: width.get() < count):
        old, new, run = source.get(), target.get(), width.get()
        with f.loop(0, count, run * 2) as start:
            _merge(f, old, new, start, (start + run).min(count), (start + run * 2).min(count))
        source.set(new)
        target.set(old)
        width.set(run * 2)
    with f.when(source.get().ne(pairs)), f.loop(0, count) as at:
        pairs.at(at, _PAIR).store(spare.at(at, _PAIR).load("i64", 2))


def _tiling(threads: Number, rows: Number, length: Number, wanted: Number) -> Tiling:
    room = smaller(length, larger(2 * wanted, _MIN_CANDIDATES))
    each = larger(1, TASK_ELEMENTS // 8 // larger(length, 1))
    tasks = blocks(rows, each) * (wanted > 0)
    return {"tasks": tasks, "scratch": 2 * _PAIR_BYTES * room, "room": room, "each": each}


@task
def _least(f: KernelCode, element: str) -> None:
    """Whenever the candidates fill their room, all but the best go, and the bar is raised."""
    number, pairs = f.parameters[2:]
    length, wanted, room = f["length"], f["wanted"], f["room"]
    sort, spare = _merge_sort(f.target), pairs.at(room, _PAIR)
    with f.loop(number * f["each"], ((number + 1) * f["each"]).min(f["rows"])) as row:
        keys = f.pointer("keys").at(row * length, element)
        count, bar = Variable(f.size(0)), Variable(f.size(2**63 - 1))
        with f.loop(0, length) as position:
            key = keys.at(position, element).load(element).cast("sext", "i64")
            with f.when(key <= bar.get()):
                with f.when(count.get().eq(room)):
                    f.invoke(sort, pairs, spare, room)
                    count.set(wanted)
                    bar.set(pairs.at(wanted - 1, _PAIR).load("i64").max(1 - 2**63) - 1)
                pair = pairs.at(count.get(), _PAIR)
                pair.store(key)
                pair.at(1, "i64").store(position)
                count.set(count.get() + 1)
        f.invoke(sort, pairs, spare, count.get())
        with f.loop(0, wanted) as at:
            position = pairs.at(at, _PAIR).at(1, "i64").load("i64")
            f.pointer("positions").at(row * wanted + at, "i64").store(position)


def least_positions(schedule: Schedule, keys: Lazy, shape: Shape) -> Lazy:
    """Along the last axis, of signed integers. `shape` is the result's."""
    keys, positions = storing.dense(schedule, keys), storing.fresh(I64, shape)
    sizes = {"rows": product(shape[:-1]), "length": keys.shape[-1], "wanted": shape[-1]}
    schedule.add(
        _least(schedule.target, memory_type(keys.dtype)),
        _tiling,
        tuple(sizes.values()),
        **sizes,
        keys=storing.pointer(keys),
        positions=storing.pointer(positions),
    )
    return positions
