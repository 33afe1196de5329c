"""Takes the same columns from every row, and perhaps sums a few of them with weights.

Where a vector's columns lie close together, as in resizing and padding, it is one shuffle.
"""

from __future__ import annotations

import operator
from functools import reduce

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import product
from onnx_lower.native.llvm.assembly import Value
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import (
    TASK_ELEMENTS,
    Call,
    Schedule,
    Tiling,
    blocks,
    rounded_up,
)
from onnx_lower.native.schedule.lazy import Lazy

_MAX_WIDTH = 1024
_SHUFFLES = {64: "llvm.x86.avx512.permvar.sf.512", 32: "llvm.x86.avx2.permps"}


def can_shuffle(target: Target) -> bool:
    return target.is_x86 and target.vector_bytes in _SHUFFLES


def _tiling(threads: Number, rows: Number, columns: Number) -> Tiling:
    wide = rounded_up(larger(smaller(columns, _MAX_WIDTH), 1), 16)
    tall, across = TASK_ELEMENTS // wide, blocks(columns, wide)
    tasks = blocks(rows, tall) * across
    return {
        "tasks": tasks,
        "scratch": 4 * tall * wide,
        "tall": tall,
        "wide": wide,
        "across": across,
    }


def _near(f: KernelCode, row: Value, first: Value, picks: Value) -> Value:
    window = row.at(first).load("float", f.lanes, f.first_lanes(f["length"] - first, f.lanes))
    return f.call(_SHUFFLES[f.target.vector_bytes], [window, picks], "float", f.lanes)


@task
def _take_columns(f: KernelCode, taps: int, has_weights: bool) -> None:
    number, tile = f.parameters[2:]
    down, across = f.unravel(number, [f["across"]])
    top, left, lanes = down * f["tall"], across * f["wide"], f.lanes
    height, width = (f["rows"] - top).min(f["tall"]), (f["columns"] - left).min(f["wide"])
    with f.loop(0, width, lanes) as column:
        mask = f.first_lanes(width - column, lanes)
        places = [tap * f["columns"] + left + column for tap in range(taps)]
        starts = [f.pointer("indices").at(place, "i64") for place in places]
        indices = [start.load("i64", lanes, mask, start.load("i64")) for start in starts]
        weights = [
            f.pointer("weights").at(at).load("float", lanes, mask) for at in places if has_weights
        ]
        firsts = [index.fold(Value.min) for index in indices]
        picks = [index - first for index, first in zip(indices, firsts)]
        is_far = reduce(operator.or_, [pick >= lanes for pick in picks]).any()
        picks = [pick.cast("trunc", "i32") for pick in picks]
        for gathers in f.cases(is_far.cast("zext", "i64"), [0, 1]):
            with f.loop(0, height) as line:
                row = f.pointer("x").at((top + line) * f["length"])
                values = [
                    row.at(index).load("float", lanes) if gathers else _near(f, row, first, pick)
                    for index, first, pick in zip(indices, firsts, picks)
                ]
                terms = list(map(operator.mul, values, weights)) or values
                tile.at(line * f["wide"] + column).store(reduce(operator.add, terms))
    f.run("epilogue", top, height, left, width, tile, f["wide"])


def take_columns(schedule: Schedule, x: Lazy, indices: Lazy, weights: Lazy | None = None) -> Lazy:
    """`x` is float32. The others are [taps, columns], and the indices are in range."""
    (*outer, length), (taps, columns) = x.shape, indices.shape
    sizes = {"rows": product(outer), "columns": columns}
    pointers = storing.dense_pointers(schedule, x=x, indices=indices, weights=weights)

    def launch(epilogue: Call) -> None:
        code, tiled = _take_columns(schedule.target, taps, weights is not None), (*sizes.values(),)
        schedule.add(code, _tiling, tiled, **sizes, **pointers, length=length, epilogue=epilogue)

    return storing.produced(schedule, F32, (*outer, columns), 1, launch)
