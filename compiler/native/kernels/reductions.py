"""Reductions. A prologue computes their input a piece at a time, so it is never stored."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce as fold

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.sizes import Size, product
from onnx_lower.native.llvm import instructions
from onnx_lower.native.llvm.assembly import BYTES, Value, Variable
from onnx_lower.native.llvm.instructions import Own, memory_type
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import TASK_ELEMENTS, Call, Schedule, Tiling, blocks
from onnx_lower.native.schedule.lazy import Lazy, combined
from onnx_lower.native.schedule.rows import row_function

_PIECE = 2048  # elements from the prologue at a time
_RESULTS = 256  # to the epilogue at a time
_COMBINERS: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": instructions.maximum,
    "min": instructions.minimum,
}


def prologue(schedule: Schedule, lazy: Lazy, rows: Sequence[int], columns: Sequence[int]) -> Call:
    """A row function that writes the given loops of `lazy` to a tile."""
    storing.finish_producers(schedule, lazy)
    matrix = lazy.regrouped([rows, columns])
    nest = combined(Own.STORE, lazy.dtype, [matrix], storing.fresh(lazy.dtype, matrix.shape))
    assert nest is not None
    return row_function(schedule, nest, [len(nest.accesses) - 1])


def _widened(value: Value, element: str) -> Value:
    return value.cast("fpext", element)


def fold_row(
    f: KernelCode,
    row: Value,
    element: str,
    count: Value,
    identity: Value,
    combine: Callable[[Value, Value], Value],
    term: Callable[[Value], Value] = lambda x: x,
) -> Value:
    """Combines `term` of each element in the type of `identity`, in four chains to hide latency."""
    lanes = f.target.vector_bytes // BYTES[identity.element]
    chains, whole = [Variable(identity.splat(lanes)) for _ in range(4)], count & -(4 * lanes)

    def terms(start: Value, mask: Value | None = None) -> Value:
        return term(_widened(row.at(start, element).load(element, lanes, mask), identity.element))

    with f.loop(0, whole, 4 * lanes) as start:
        for at, chain in enumerate(chains):
            chain.set(combine(chain.get(), terms(start + at * lanes)))
    total = Variable(fold(combine, [chain.get() for chain in chains]))
    for start, mask in f.vectors(count - whole, lanes):
        values = terms(whole + start, mask)
        total.set(combine(total.get(), values if mask is None else mask.select(values, identity)))
    return total.get().fold(combine)


def _total_type(kind: str, dtype: DType) -> DType:
    """In float64 a long sum of float32 does not drift, and one of equal terms is exact."""
    return dtypes.F64 if kind == "sum" and dtype == dtypes.F32 else dtype


def _identity(f: KernelCode, kind: str, dtype: DType) -> Value:
    lowest, highest = dtypes.extremes(dtype)
    value = {"sum": 0, "prod": 1, "max": lowest, "min": highest}[kind]
    return f.constant(value, memory_type(_total_type(kind, dtype)))


def _along_tiling(threads: Number, results: Number, rows: Number, length: Number) -> Tiling:
    each = smaller(larger(1, 2 * TASK_ELEMENTS // larger(rows * length, 1)), _RESULTS)
    return {
        "tasks": blocks(results, each),
        "each": each,
        "batch": larger(1, _PIECE // larger(length, 1)),
    }


@task
def _reduce_along(f: KernelCode, kind: str, dtype: DType) -> None:
    """Each result combines `rows` consecutive rows of the prologue."""
    identity, combine = _identity(f, kind, dtype), _COMBINERS[kind]
    element, wide = memory_type(dtype), identity.element
    rows, length = f["rows"], f["length"]
    piece, results = f.stack(element, _PIECE), f.stack(wide, _RESULTS)
    first = f.parameters[2] * f["each"]
    count = (f["results"] - first).min(f["each"])
    with f.loop(0, count) as index:
        results.at(index, wide).store(identity)
    with f.loop(0, count * rows, f["batch"]) as top, f.loop(0, length, _PIECE) as left:
        height, width = (count * rows - top).min(f["batch"]), (length - left).min(_PIECE)
        f.run("prologue", first * rows + top, height, left, width, piece, width)
        with f.loop(0, height) as row:
            slot, start = results.at((top + row) // rows, wide), piece.at(row * width, element)
            slot.store(
                combine(slot.load(wide), fold_row(f, start, element, width, identity, combine))
            )
    f.run("epilogue", 0, 1, first, count, results, 0)


def _across_tiling(threads: Number, outer: Number, columns: Number) -> Tiling:
    return {"tasks": outer * blocks(columns, _RESULTS), "across": blocks(columns, _RESULTS)}


@task
def _reduce_across(f: KernelCode, kind: str, dtype: DType) -> None:
    """Each row of results combines `rows` consecutive rows of the prologue, column by column."""
    identity, combine = _identity(f, kind, dtype), _COMBINERS[kind]
    element, wide = memory_type(dtype), identity.element
    rows, batch = f["rows"], _PIECE // _RESULTS
    piece, results = f.stack(element, _PIECE), f.stack(wide, _RESULTS)
    lanes = f.target.vector_bytes // BYTES[wide]
    outer, across = f.unravel(f.parameters[2], [f["across"]])
    left = across * _RESULTS
    width = (f["columns"] - left).min(_RESULTS)
    with f.loop(0, width, lanes) as column:
        results.at(column, wide).store(identity.splat(lanes))
    with f.loop(0, rows, batch) as top:
        height = (rows - top).min(batch)
        f.run("prologue", outer * rows + top, height, left, width, piece, _RESULTS)
        with f.loop(0, width, lanes) as column:
            total, slot = Variable(identity.splat(lanes)), results.at(column, wide)
            with f.loop(0, height) as row:
                values = piece.at(row * _RESULTS + column, element).load(element, lanes)
                total.set(combine(total.get(), _widened(values, wide)))
            slot.store(combine(slot.load(wide, lanes), total.get()))
    f.run("epilogue", outer, 1, left, width, results, 0)


def reduce(schedule: Schedule, kind: str, x: Lazy, axes: Sequence[int], keep: bool) -> Lazy:
    """The loops run in the order of the main input, and so does the result, which may be wider."""
    x = x.merged()
    loops, lead = x.loops, storing.leading_access(x)
    order = list(range(len(loops))) if lead is None else storing.by_stride(x.accesses[lead])
    reduced = {at for axis in axes for at in x.span(axis)}
    gone, kept = [at for at in order if at in reduced], [at for at in order if at not in reduced]
    short = storing.guess(product(loops[at] for at in gone)) < 16
    along = not kept or (order[-1] in reduced and not short)
    nest = x.regrouped([kept, gone])
    outer, inner = map(list, (nest.span(0), nest.span(1)))
    rows, columns = (outer + inner[:-1], inner[-1:]) if along else (outer[:-1] + inner, outer[-1:])
    source, (results, folded) = prologue(schedule, nest, rows, columns), nest.groups

    def launch(epilogue: Call) -> None:
        calls = {"prologue": source, "epilogue": epilogue}
        if along:
            sizes = {
                "results": product(results),
                "rows": product(folded[:-1]),
                "length": product(folded[-1:]),
            }
            schedule.add(
                _reduce_along(schedule.target, kind, x.dtype),
                _along_tiling,
                tuple(sizes.values()),
                **sizes,
                **calls,
            )
        else:
            code, tiled = (
                _reduce_across(schedule.target, kind, x.dtype),
                (product(results[:-1]), results[-1]),
            )
            schedule.add(
                code, _across_tiling, tiled, rows=product(folded), columns=results[-1], **calls
            )

    matrix: list[Size] = [1, product(results)] if along else [product(results[:-1]), results[-1]]
    y = storing.view(
        schedule,
        storing.produced(schedule, _total_type(kind, x.dtype), matrix, 1, launch),
        *(loops[at] for at in kept),
    )
    groups = [
        [] if axis in axes else [kept.index(at) for at in x.span(axis)]
        for axis in range(len(x.groups))
    ]
    return y.regrouped(group for axis, group in enumerate(groups) if keep or axis not in axes)
