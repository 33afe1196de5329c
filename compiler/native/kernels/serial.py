"""Kernels that go through an axis in order: running totals, and scatters."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.sizes import product, same
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.native.kernels.reductions import prologue
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.instructions import from_memory, instruction, memory_type, to_memory
from onnx_lower.native.llvm.kernel import FAULT_SITE, KernelCode, task
from onnx_lower.native.runtime.code import Number, larger
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule, Tiling, blocks, per_task
from onnx_lower.native.schedule.lazy import Lazy

_PIECE = 1024  # offsets that are worked out at a time


def _running_tiling(threads: Number, outer: Number, length: Number, inner: Number) -> Tiling:
    each = per_task(length * inner)
    return {"tasks": blocks(outer, each) * (length > 0), "each": each}


@task
def _running(f: KernelCode, combine: AnyOp, dtype: DType, has_rows: bool) -> None:
    """The data is [outer, length, inner]. With rows, each is combined with the row before it."""
    element, number, length = memory_type(dtype), f.parameters[2], f["length"]
    lanes, pair = f.target.vector_bytes // dtype.itemsize, instruction(combine, dtype)
    assert pair is not None
    with f.loop(*f.share(number, "outer")) as outer:
        inner = f["inner"] if has_rows else f.size(1)
        x, y = (f.pointer(name).at(outer * length * inner, element) for name in "xy")
        if not has_rows:
            total = Variable(x.load(element))
            y.store(total.get())
            with f.loop(1, length) as at:
                total.set(pair(total.get(), x.at(at, element).load(element)))
                y.at(at, element).store(total.get())
        else:
            with f.loop(0, length) as row:
                for column, mask in f.vectors(inner, lanes):
                    at = row * inner + column
                    own = x.at(at, element).load(element, lanes, mask)
                    before = y.at((row > 0).select(at - inner, at), element).load(
                        element, lanes, mask
                    )
                    y.at(at, element).store((row > 0).select(pair(before, own), own), mask)


def running(schedule: Schedule, combine: AnyOp, x: Lazy, axis: int) -> Lazy:
    x = storing.dense(schedule, storing.converted(x, dtypes.working(x.dtype)))
    shape, y = x.shape, storing.fresh(x.dtype, x.shape)
    sizes = {
        "outer": product(shape[:axis]),
        "length": shape[axis],
        "inner": product(shape[axis + 1 :]),
    }
    code = _running(schedule.target, combine, x.dtype, not same(sizes["inner"], 1))
    pointers = {"x": storing.pointer(x), "y": storing.pointer(y)}
    schedule.add(code, _running_tiling, tuple(sizes.values()), **sizes, **pointers)
    return y


def _columns(f: KernelCode, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    return f.vectors(f["width"], lanes) if lanes else iter([(f.size(0), None)])


def _scatter_tiling(threads: Number, groups: Number, rows: Number, length: Number) -> Tiling:
    each = per_task(rows * length)
    return {
        "tasks": blocks(groups, each),
        "each": each,
        "batch": larger(1, _PIECE // larger(length, 1)),
    }


@task
def _scatter(f: KernelCode, combine: AnyOp | None, dtype: DType, has_rows: bool) -> None:
    """Updates of one place must keep their order, so a task has whole groups of `rows` rows."""
    element, lanes = memory_type(dtype), f.target.vector_bytes // dtype.itemsize * has_rows
    pair = None if combine is None else instruction(combine, dtype)
    number, length, offsets = f.parameters[2], f["length"], f.stack("i64", _PIECE)
    first, end = (n * f["rows"] for n in f.share(number, "groups"))
    with f.loop(first, end, f["batch"]) as top, f.loop(0, length, _PIECE) as left:
        height, width = (end - top).min(f["batch"]), (length - left).min(_PIECE)
        f.run("offsets", top, height, left, width, offsets, width)
        is_valid = f.fault.at(FAULT_SITE, "i64").load("i64").eq(0)
        with f.when(is_valid), f.loop(0, height * width) as index:
            row = f.pointer("y").at(offsets.at(index, "i64").load("i64"), element)
            updates = f.pointer("updates").at((top * length + left + index) * f["width"], element)
            for column, mask in _columns(f, lanes):
                place, new = (
                    row.at(column, element),
                    updates.at(column, element).load(element, lanes, mask),
                )
                if pair:
                    old = from_memory(place.load(element, lanes, mask), dtype)
                    new = to_memory(pair(old, from_memory(new, dtype)), dtype)
                place.store(new, mask)


_COMBINERS = {"sum": aten.add, "prod": aten.mul, "amax": aten.maximum, "amin": aten.minimum}
_OF_FLAGS = {"sum": aten.logical_or, "amax": aten.logical_or}


def scatter(
    schedule: Schedule, y: Lazy, offsets: Lazy, updates: Lazy, reduction: str = "", apart: int = 0
) -> None:
    """Each offset into `y` takes a row of the updates, which have further axes for that.

    No two offsets that differ in their first `apart` axes are equal.
    """
    width, combine = product(updates.shape[len(offsets.groups) :]), _COMBINERS.get(reduction)
    if reduction and y.dtype == dtypes.BOOL:
        combine = _OF_FLAGS.get(reduction, aten.logical_and)
    split = sum(map(len, offsets.groups[:apart]))
    nest = offsets.regrouped([range(split), range(split, len(offsets.loops))])
    (groups, inner), rows = nest.groups, [*nest.span(0), *nest.span(1)[:-1]]
    sizes = {"groups": product(groups), "rows": product(inner[:-1]), "length": product(inner[-1:])}
    schedule.add(
        _scatter(schedule.target, combine, y.dtype, not same(width, 1)),
        _scatter_tiling,
        tuple(sizes.values()),
        **sizes,
        y=storing.pointer(y),
        updates=storing.pointer(storing.dense(schedule, updates)),
        offsets=prologue(schedule, nest, rows, nest.span(1)[-1:]),
        width=width,
    )
