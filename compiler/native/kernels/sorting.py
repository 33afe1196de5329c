"""The positions of each row's least keys, in order. Of equal keys, the earlier comes first."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.instructions import memory_type
from onnx_lower.native.llvm.kernel import KernelCode, kernel, task
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import TASK_ELEMENTS, Schedule, Tiling, blocks, per_task
from onnx_lower.native.schedule.lazy import Lazy

_PAIR, _PAIR_BYTES = "<2 x i64>", 16  # a key and its position
_MIN_CANDIDATES = _SAMPLES = 32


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
    each = per_task(length, TASK_ELEMENTS // 8)
    tasks = blocks(rows, each) * (wanted > 0)
    return {"tasks": tasks, "scratch": 2 * _PAIR_BYTES * room, "room": room, "each": each}


def _first_bar(f: KernelCode, keys: Value, element: str) -> Value:
    """Each lane's least key is one of the row's, so the `wanted`th of those is high enough."""
    least = Variable(keys.load(element, _SAMPLES))
    with f.loop(_SAMPLES, f["length"] - (_SAMPLES - 1), _SAMPLES) as first:
        least.set(least.get().min(keys.at(first, element).load(element, _SAMPLES)))
    samples, bar = f.stack(element, _SAMPLES), Variable(f.size(2**63 - 1))
    samples.store(least.get())
    with f.loop(0, _SAMPLES) as at:
        key = samples.at(at, element).load(element)
        rank = (least.get() <= key).bits(f"i{_SAMPLES}", 0).intrinsic("ctpop").cast("zext", "i64")
        bar.set((rank >= f["wanted"]).select(bar.get().min(key.cast("sext", "i64")), bar.get()))
    return bar.get()


@contextmanager
def _below(
    f: KernelCode, keys: Value, element: str, bar: Variable
) -> Iterator[tuple[Value, Value]]:
    """A loop over the positions and keys that were no higher than the bar a moment ago."""
    with f.loop(0, f["length"], f.lanes) as first:
        mask = f.first_lanes(f["length"] - first, f.lanes)
        some = keys.at(first, element).load(element, f.lanes, mask).cast("sext", "i64")
        left = Variable(((some <= bar.get()) & mask).bits(f"i{f.lanes}", 0).cast("zext", "i64"))
        with f.while_(lambda: left.get().ne(0)):
            position = first + left.get().intrinsic("cttz", f.constant(1, "i1"))
            left.set(left.get() & left.get() - 1)
            yield position, keys.at(position, element).load(element).cast("sext", "i64")


@task
def _least(f: KernelCode, element: str) -> None:
    """Whenever the candidates fill their room, all but the best go, and the bar is raised."""
    number, pairs = f.parameters[2:]
    length, wanted, room = f["length"], f["wanted"], f["room"]
    sort, spare = _merge_sort(f.target), pairs.at(room, _PAIR)
    with f.loop(*f.share(number, "rows")) as row:
        keys = f.pointer("keys").at(row * length, element)
        count, bar = Variable(f.size(0)), Variable(f.size(2**63 - 1))
        with f.when((wanted <= _SAMPLES) & (length >= 2 * _SAMPLES)):
            bar.set(_first_bar(f, keys, element))
        with _below(f, keys, element, bar) as (position, key), f.when(key <= bar.get()):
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
