"""Softmax and layer normalization: several passes over a row while it is in the cache."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.native.kernels.reductions import fold_row, prologue
from onnx_lower.native.kernels.tiles import SHORT_SUM
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.llvm.vector_math import exp_below_zero, log1p
from onnx_lower.native.runtime.code import Number, larger
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Call, Schedule, Tiling, blocks, per_task, rounded_up
from onnx_lower.native.schedule.lazy import Lazy

_BATCH_ELEMENTS = 2048


def _peak(f: KernelCode, row: Value, count: Value) -> Value:
    return fold_row(f, row, "float", count, f.constant(-math.inf, "float"), Value.max)


def _sum_of_terms(
    f: KernelCode, row: Value, count: Value, term: Callable[[Value, Value], Value]
) -> Value:
    """`term` takes a vector's place and its values, which go on with -inf."""
    total = Variable(f.constant(0, "double"))
    with f.loop(0, count, SHORT_SUM) as first:
        part, sums = row.at(first), Variable(f.constant(0, "float", f.lanes))
        for start, mask in f.vectors((count - first).min(SHORT_SUM), f.lanes):
            place = part.at(start)
            sums.set(sums.get() + term(place, place.load("float", f.lanes, mask, -math.inf)))
        total.set(total.get() + sums.get().fold(operator.add).cast("fpext", "double"))
    return total.get().cast("fptrunc", "float")


def softmax(f: KernelCode, row: Value, count: Value) -> None:
    """In place. A NaN anywhere makes the whole row NaN."""
    peak = _peak(f, row, count).splat(f.lanes)

    def power(place: Value, x: Value) -> Value:
        place.store(values := exp_below_zero(x - peak))
        return values

    _rescale(f, row, count, 1 / _sum_of_terms(f, row, count, power))


def _log_softmax(f: KernelCode, row: Value, count: Value) -> None:
    """Each peak adds exactly 1. Summing the rest apart keeps probabilities near 1 accurate."""
    peak, peaks = _peak(f, row, count).splat(f.lanes), Variable(f.constant(0, "i32", f.lanes))

    def lesser_power(place: Value, x: Value) -> Value:
        place.store(below := x - peak)
        peaks.set(peaks.get() + below.eq(0).cast("zext", "i32"))
        return below.eq(0).select(0, exp_below_zero(below))

    rest = _sum_of_terms(f, row, count, lesser_power)
    further_peaks = (peaks.get().fold(operator.add) - 1).cast("sitofp", "float")
    _rescale(f, row, count, f.constant(1, "float"), log1p(rest + further_peaks))


def _standardize(f: KernelCode, row: Value, count: Value, epsilon: Value) -> None:
    """The statistics are float64, so that a constant row has exactly its value as its mean."""
    zero, size = f.constant(0, "double"), count.cast("sitofp", "double")
    mean = fold_row(f, row, "float", count, zero, operator.add) / size
    spread = fold_row(f, row, "float", count, zero, operator.add, lambda x: (x - mean) * (x - mean))
    deviation = ((spread / size).cast("fptrunc", "float") + epsilon).intrinsic("sqrt")
    _rescale(f, row, count, 1 / deviation, mean.cast("fptrunc", "float"))


def _rescale(
    f: KernelCode, row: Value, count: Value, factor: Value, shift: Value | None = None
) -> None:
    """The row must have room for whole vectors."""
    with f.loop(0, count, f.lanes) as start:
        values = row.at(start).load("float", f.lanes)
        row.at(start).store((values if shift is None else values - shift) * factor)


def _tiling(threads: Number, rows: Number, length: Number) -> Tiling:
    pitch = rounded_up(larger(length, 1), 16)
    batch = larger(1, _BATCH_ELEMENTS // pitch)
    each = rounded_up(per_task(pitch), batch)
    return {
        "tasks": blocks(rows, each) * (length > 0),
        "scratch": 4 * batch * pitch,
        "each": each,
        "batch": batch,
        "pitch": pitch,
    }


@task
def _normalize(f: KernelCode, kind: AnyOp) -> None:
    number, scratch = f.parameters[2:]
    length, pitch, (first, end) = f["length"], f["pitch"], f.share(number, "rows")
    with f.loop(first, end, f["batch"]) as top:
        height = (end - top).min(f["batch"])
        f.run("prologue", top, height, 0, length, scratch, pitch)
        with f.loop(0, height) as index:
            row = scratch.at(index * pitch)
            if kind is aten.layer_norm:
                _standardize(f, row, length, f.real("epsilon"))
            else:
                (softmax if kind is aten.softmax else _log_softmax)(f, row, length)
        f.run("epilogue", top, height, 0, length, scratch, pitch)


def normalize(schedule: Schedule, kind: AnyOp, x: Lazy, count: int, epsilon: float = 0) -> Lazy:
    """Over the last `count` axes. A layer norm gets neither its scale nor its bias here."""
    shape = x.shape
    rows, length = product(shape[:-count]), product(shape[-count:])
    matrix = storing.view(schedule, storing.converted(x, F32), rows, length)
    if len(matrix.groups[1]) > 1 or any(
        storing.guess(a.strides[-1]) > 1 for a in matrix.accesses if matrix.groups[1]
    ):
        matrix = storing.dense(schedule, matrix)
    source = prologue(schedule, matrix, matrix.span(0), matrix.span(1))

    def launch(epilogue: Call) -> None:
        code = _normalize(schedule.target, kind)
        schedule.add(
            code,
            _tiling,
            (rows, length),
            rows=rows,
            length=length,
            epsilon=epsilon,
            prologue=source,
            epilogue=epilogue,
        )

    return storing.produced(schedule, F32, shape, count, launch)
