"""Determinants, by Gaussian elimination on the largest pivot of each column."""

from __future__ import annotations

from onnx_lower.dialects.sizes import product
from onnx_lower.native.llvm.assembly import BYTES, Value, Variable
from onnx_lower.native.llvm.instructions import memory_type
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule, Tiling, blocks, per_task, rounded_up
from onnx_lower.native.schedule.lazy import Lazy


def _tiling(threads: Number, count: Number, size: Number) -> Tiling:
    each, pitch = per_task(size * size * size), rounded_up(size, 16)
    return {"tasks": blocks(count, each), "scratch": 8 * size * pitch, "each": each, "pitch": pitch}


def _eliminate(f: KernelCode, a: Value, k: Value, element: str) -> Value:
    """Clears column `k` below the diagonal, and gives the pivot with the sign of its exchange."""
    size, pitch, lanes = f["size"], f["pitch"], f.target.vector_bytes // BYTES[element]
    chosen, pivot = Variable(k), Variable(a.at(k * pitch + k, element).load(element))
    with f.loop(k + 1, size) as row:
        x = a.at(row * pitch + k, element).load(element)
        wins = (x.intrinsic("fabs") > pivot.get().intrinsic("fabs")) | x.ne(x)
        chosen.set(wins.select(row, chosen.get()))
        pivot.set(wins.select(x, pivot.get()))
    top, other = (a.at(row * pitch, element) for row in (k, chosen.get()))
    with f.loop(k & -lanes, size, lanes) as column:
        places = top.at(column, element), other.at(column, element)
        for place, vector in zip(places[::-1], [place.load(element, lanes) for place in places]):
            place.store(vector)
    with f.when(pivot.get().ne(0)), f.loop(k + 1, size) as row:
        start = a.at(row * pitch, element)
        factor = start.at(k, element).load(element) / pivot.get()
        with f.loop(k & -lanes, size, lanes) as column:
            own, above = (x.at(column, element).load(element, lanes) for x in (start, top))
            start.at(column, element).store(own - above * factor)
    return chosen.get().eq(k).select(pivot.get(), -pivot.get())


@task
def _determinants(f: KernelCode, element: str) -> None:
    (number, a), size, lanes = f.parameters[2:], f["size"], f.target.vector_bytes // BYTES[element]
    with f.loop(*f.share(number, "count")) as index:
        with f.loop(0, size) as row, f.loop(0, size, lanes) as column:
            source = f.pointer("x").at((index * size + row) * size + column, element)
            vector = source.load(element, lanes, f.first_lanes(size - column, lanes))
            a.at(row * f["pitch"] + column, element).store(vector)
        total = Variable(f.constant(1, element))
        with f.loop(0, size) as k:
            total.set(total.get() * _eliminate(f, a, k, element))
        f.pointer("y").at(index, element).store(total.get())


def determinants(schedule: Schedule, x: Lazy) -> Lazy:
    """Of float32 or float64."""
    x, y = storing.dense(schedule, x), storing.fresh(x.dtype, x.shape[:-2])
    sizes = {"count": product(x.shape[:-2]), "size": x.shape[-1]}
    code = _determinants(schedule.target, memory_type(x.dtype))
    pointers = {"x": storing.pointer(x), "y": storing.pointer(y)}
    schedule.add(code, _tiling, tuple(sizes.values()), **sizes, **pointers)
    return y
