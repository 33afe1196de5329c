"""Reductions. A prologue computes their input a piece at a time, so it is never stored.

An input that lies in memory already is read there.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce as fold
from typing import Any, NamedTuple

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.sizes import Size, product, same
from onnx_lower.native.llvm import instructions
from onnx_lower.native.llvm.assembly import BYTES, Value, Variable
from onnx_lower.native.llvm.instructions import Own, memory_type
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import (
    TASK_ELEMENTS,
    Call,
    Schedule,
    Tiling,
    blocks,
    per_task,
    rounded_up,
)
from onnx_lower.native.schedule.lazy import Lazy, combined
from onnx_lower.native.schedule.rows import row_function

_PIECE = 2048  # elements from the prologue at a time
_RESULTS = 256  # to the epilogue at a time
_SHORT_RUN = 64
_STRIP = 1024  # columns that are reduced side by side
_COMBINERS: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": instructions.maximum,
    "min": instructions.minimum,
}


class _Plan(NamedTuple):
    kind: str
    dtype: DType
    is_in_memory: bool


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


def _piece(
    f: KernelCode, plan: _Plan, top: Value, height: Value, left: Value, width: Value, pitch: Value
) -> tuple[Value, Value]:
    """Some rows and columns of the input, and how far apart the rows lie."""
    element = memory_type(plan.dtype)
    if plan.is_in_memory:
        return f.pointer("x").at(top * f["pitch"] + left, element), f["pitch"]
    piece = f.stack(element, _PIECE)
    f.run("prologue", top, height, left, width, piece, pitch)
    return piece, pitch


def _along_tiling(threads: Number, results: Number, rows: Number, length: Number) -> Tiling:
    each = smaller(per_task(rows * length, 2 * TASK_ELEMENTS), _RESULTS)
    return {
        "tasks": blocks(results, each),
        "each": each,
        "batch": larger(1, _PIECE // larger(length, 1)),
    }


@task
def _reduce_along(f: KernelCode, plan: _Plan) -> None:
    """Each result combines `rows` consecutive rows of the input."""
    identity, combine = _identity(f, plan.kind, plan.dtype), _COMBINERS[plan.kind]
    element, wide = memory_type(plan.dtype), identity.element
    rows, length, results = f["rows"], f["length"], f.stack(wide, _RESULTS)
    first = f.parameters[2] * f["each"]
    count = (f["results"] - first).min(f["each"])
    with f.loop(0, count) as index:
        results.at(index, wide).store(identity)
    with f.loop(0, count * rows, f["batch"]) as top, f.loop(0, length, _PIECE) as left:
        height, width = (count * rows - top).min(f["batch"]), (length - left).min(_PIECE)
        piece, pitch = _piece(f, plan, first * rows + top, height, left, width, width)
        with f.loop(0, height) as row:
            slot, start = results.at((top + row) // rows, wide), piece.at(row * pitch, element)
            total = fold_row(f, start, element, width, identity, combine)
            slot.store(combine(slot.load(wide), total))
    f.run("epilogue", 0, 1, first, count, results, 0)


def _across_tiling(threads: Number, outer: Number, rows: Number, columns: Number) -> Tiling:
    # Strips are wide, so that memory is read in long runs, unless threads would go without.
    wanted = smaller(blocks(2 * threads, larger(outer, 1)), rows * columns // TASK_ELEMENTS)
    across = larger(blocks(columns, _STRIP), smaller(wanted, columns // 64), 1)
    wide = rounded_up(larger(blocks(columns, across), 1), 16)
    each = larger(1, smaller(_STRIP // wide, TASK_ELEMENTS // larger(rows * wide, 1)))
    across = blocks(columns, wide)
    tasks = blocks(outer, each) * across
    return {"tasks": tasks, "across": across, "wide": wide, "each": each, "batch": _PIECE // wide}


@task
def _reduce_across(f: KernelCode, plan: _Plan) -> None:
    """Each row of results combines `rows` consecutive rows of the input, column by column."""
    identity, combine = _identity(f, plan.kind, plan.dtype), _COMBINERS[plan.kind]
    element, wide, rows = memory_type(plan.dtype), identity.element, f["rows"]
    results, lanes = f.stack(wide, _STRIP), f.target.vector_bytes // BYTES[element]
    down, across = f.unravel(f.parameters[2], [f["across"]])
    first, left = down * f["each"], across * f["wide"]
    count, width = (f["outer"] - first).min(f["each"]), (f["columns"] - left).min(f["wide"])
    batch = f["batch"].max(16) if plan.is_in_memory else f["batch"]
    with f.loop(0, count * f["wide"], lanes) as column:
        results.at(column, wide).store(identity.splat(lanes))
    with f.loop(0, count) as index, f.loop(0, rows, batch) as top:
        height = (rows - top).min(batch)
        piece, pitch = _piece(f, plan, (first + index) * rows + top, height, left, width, f["wide"])
        for column, mask in f.vectors(width, lanes, is_whole=not plan.is_in_memory):
            total = Variable(identity.splat(lanes))
            slot = results.at(index * f["wide"] + column, wide)
            with f.loop(0, height) as row:
                values = piece.at(row * pitch + column, element).load(element, lanes, mask)
                if plan.is_in_memory:
                    piece.at((row + batch) * pitch + column, element).prefetch()
                total.set(combine(total.get(), _widened(values, wide)))
            slot.store(combine(slot.load(wide, lanes), total.get()))
    f.run("epilogue", first, count, left, width, results, f["wide"])


def _source(schedule: Schedule, nest: Lazy, rows: list[int], columns: list[int]) -> dict[str, Any]:
    """The arguments from which a kernel reads those loops."""
    storing.finish_producers(schedule, nest)
    matrix = nest.regrouped([rows, columns])
    if matrix.is_stored and len(matrix.groups[0]) < 2 and same(matrix.stride(1), 1):
        return {"x": storing.pointer(matrix), "pitch": matrix.stride(0)}
    return {"prologue": prologue(schedule, nest, rows, columns)}


def _in_pieces(x: Lazy) -> Lazy | None:
    """A tensor with one long loop as a matrix, so that threads can share its reduction."""
    count = product(x.loops)
    if len(x.loops) != 1 or storing.guess(count) < 4 * TASK_ELEMENTS:
        return None
    factor = count if isinstance(count, int) else math.gcd(*count.parts.values())
    length = next(n for n in range(min(factor, 2 * _PIECE), 0, -1) if factor % n == 0)
    return x.view([count // length, length]) if length >= 128 else None


def _partly_reduced(schedule: Schedule, kind: str, nest: Lazy) -> Lazy:
    """[results, terms], after a first pass where one pass would be slow."""
    results, terms = nest.span(0), nest.span(1)
    if not results and (pieces := _in_pieces(nest)):
        return storing.dense(schedule, reduce(schedule, kind, pieces, [1], False)).permute(
            [None, 0]
        )
    if results and len(terms) > 1 and storing.guess(nest.loops[-1]) < _SHORT_RUN:
        # As in a group norm of channels-last data, whose innermost run is a few channels.
        by_run = nest.regrouped([results, terms[:-1], terms[-1:]])
        return storing.dense(schedule, reduce(schedule, kind, by_run, [1], False))
    return nest


def reduce(schedule: Schedule, kind: str, x: Lazy, axes: Sequence[int], keep: bool) -> Lazy:
    """The loops run in the order of the main input, and so does the result, which may be wider."""
    x = x.merged()
    if kind == "sum" and x.dtype == dtypes.F64 and (narrow := x.unconverted()).dtype == dtypes.F32:
        x = narrow  # the kernel widens it
    loops, lead = x.loops, storing.leading_access(x)
    order = list(range(len(loops))) if lead is None else storing.by_stride(x.accesses[lead])
    reduced = {at for axis in axes for at in x.span(axis)}
    gone, kept = [at for at in order if at in reduced], [at for at in order if at not in reduced]
    short = storing.guess(product(loops[at] for at in gone)) < 16
    along = not kept or (order[-1] in reduced and not short)
    nest = x.regrouped([kept, gone])
    nest = _partly_reduced(schedule, kind, nest) if along else nest
    outer, inner = map(list, (nest.span(0), nest.span(1)))
    rows, columns = (outer + inner[:-1], inner[-1:]) if along else (outer[:-1] + inner, outer[-1:])
    source, (results, folded) = _source(schedule, nest, rows, columns), nest.groups
    plan = _Plan(kind, nest.dtype, "x" in source)
    if along:
        matrix: list[Size] = [1, product(results)]
        sizes = {"results": matrix[1], "rows": product(folded[:-1]), "length": product(folded[-1:])}
    else:
        matrix = [product(results[:-1]), results[-1]]
        sizes = {"outer": matrix[0], "rows": product(folded), "columns": matrix[1]}

    def launch(epilogue: Call) -> None:
        code = (_reduce_along if along else _reduce_across)(schedule.target, plan)
        tiling = _along_tiling if along else _across_tiling
        schedule.add(code, tiling, tuple(sizes.values()), **sizes, **source, epilogue=epilogue)

    y = storing.produced(schedule, _total_type(kind, x.dtype), matrix, 1, launch)
    y = storing.view(schedule, y, *(loops[at] for at in kept))
    groups = [
        [] if axis in axes else [kept.index(at) for at in x.span(axis)]
        for axis in range(len(x.groups))
    ]
    return y.regrouped(group for axis, group in enumerate(groups) if keep or axis not in axes)
