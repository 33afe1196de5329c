"""Takes rows down a forest, in the quicker of two ways.

A walk follows one row through several trees at once. A sweep tests every branch of a tree on whole
vectors of rows: that is far more tests, but each is a few instructions with nothing to look up.
"""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from onnx_lower.dialects.dtypes import I32, Array
from onnx_lower.dialects.sizes import product
from onnx_lower.lowering.ir.shortcuts import Slots
from onnx_lower.native.kernels.packing import constant_pointer
from onnx_lower.native.llvm.assembly import BYTES, Value, Variable
from onnx_lower.native.llvm.instructions import memory_type
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import (
    Buffer,
    Pointer,
    Schedule,
    Tiling,
    blocks,
    rounded_up,
)
from onnx_lower.native.schedule.lazy import Lazy

_VECTORS = 6  # of rows in a sweep
_WALKS = 8  # side by side, to hide the latency of their loads
_STEP_COST = 3  # of a walk, where a sweep's test of one vector costs 1
_TASK_COST = 1 << 12
_COLUMN, _NEXT, _LABEL, _THRESHOLD = 0, 1, 2, 4  # the words of a record


def _records(threshold: Array, *numbers: Array) -> Pointer:
    words = np.zeros((len(threshold), _THRESHOLD + threshold.itemsize // 4), I32)
    words[:, : len(numbers)] = np.stack(numbers, 1)
    words[:, _THRESHOLD:] = threshold[:, None].view(I32)
    return constant_pointer(words)


class Forest:
    """In a sweep each row holds a label: the leaf that it reaches if it passes no further test.

    Parents come before their children, so a row is at a branch just when it has that one's label.
    """

    def __init__(self, slots: Slots) -> None:
        column, threshold, first_child, self.trees = slots
        self.slots = _records(threshold, column, first_child)
        labels, tree = np.arange(len(column)), np.arange(len(column))
        is_branch = first_child != labels
        levels: list[Array] = []
        level = np.flatnonzero(is_branch[: self.trees])
        self.can_sweep = bool(np.bincount(first_child[is_branch]).max(initial=0) < 2)
        while self.can_sweep and len(level):
            levels.append(level)
            children = first_child[level] + [[0], [1]]
            tree[children] = tree[level]
            level = children[is_branch[children]]
        for level in reversed(levels):
            labels[level] = labels[first_child[level]]
        order = np.concatenate([*levels, labels[:0]])
        order = order[np.argsort(tree[order], kind="stable")]
        passed = labels[first_child[order] + 1]
        self.branches = _records(threshold[order], column[order], passed, labels[order])
        starts = np.searchsorted(tree[order], np.arange(self.trees + 1))
        self.starts = constant_pointer(np.stack([starts, labels[: self.trees + 1]], 1).astype(I32))
        # For one tree. A row is taken to go as deep as the middle branch lies.
        self.size = len(order) // self.trees + 1
        depths = np.repeat(np.arange(len(levels)), list(map(len, levels)))
        self.depth = int(np.median(depths)) + 2 if levels else 8


def _tiling(
    threads: Number,
    rows: Number,
    trees: Number,
    lanes: Number,
    size: Number,
    depth: Number,
    can_sweep: Number,
) -> Tiling:
    tall = lanes * _VECTORS
    down, sweep, walk = (
        blocks(rows, tall),
        size * _VECTORS,
        smaller(rows, tall) * depth * _STEP_COST,
    )
    each = rounded_up(blocks(_TASK_COST, larger(smaller(sweep, walk), 1)), _WALKS)
    sweeps = can_sweep * (sweep < walk)
    return {"tasks": blocks(trees, each) * down, "down": down, "each": each, "sweeps": sweeps}


class _Descent:
    def __init__(self, f: KernelCode, element: str, top: Value) -> None:
        self.f, self.element, self.top = f, element, top
        self.lanes, self.words = (
            f.target.vector_bytes // BYTES[element],
            _THRESHOLD + BYTES[element] // 4,
        )

    def field(self, record: Value, index: int) -> Value:
        return record.at(index, "i32").load(self.element if index == _THRESHOLD else "i32")

    def column(self, record: Value, start: Value) -> Value:
        return start.at(
            self.field(record, _COLUMN).cast("zext", "i64") * self.f["rows"], self.element
        )

    def sweep(self, tree: Value) -> None:
        f, element, lanes = self.f, self.element, self.lanes
        about = f.pointer("starts").at(2 * tree, "i32")
        first, label, end = (about.at(at, "i32").load("i32") for at in range(3))
        labels = [Variable(label.splat(lanes)) for _ in range(_VECTORS)]
        start = f.pointer("x").at(self.top, element)
        with f.loop(first.cast("zext", "i64"), end.cast("zext", "i64")) as number:
            record = f.pointer("branches").at(number * self.words, "i32")
            own, passed, threshold = (
                self.field(record, at).splat(lanes) for at in (_LABEL, _NEXT, _THRESHOLD)
            )
            column = self.column(record, start)
            for at, held in enumerate(labels):
                passes = column.at(at * lanes, element).load(element, lanes) <= threshold
                held.set((held.get().eq(own) & passes).select(passed, held.get()))
        for at, held in enumerate(labels):
            row = self.top + at * lanes
            place = f.pointer("y").at(tree * f["rows"] + row, "i32")
            place.store(held.get(), f.first_lanes(f["rows"] - row, lanes))

    def walk(self, trees: list[Value], row: Value) -> None:
        f, start = self.f, self.f.pointer("x").at(row, self.element)
        slots, moves = [Variable(tree) for tree in trees], Variable(f.constant(1, "i1"))
        with f.while_(moves.get):
            changes = []
            for slot in slots:
                record = f.pointer("slots").at((old := slot.get()) * self.words, "i32")
                passes = self.column(record, start).load(self.element) <= self.field(
                    record, _THRESHOLD
                )
                slot.set(self.field(record, _NEXT).cast("zext", "i64") + passes.cast("zext", "i64"))
                changes.append(slot.get() ^ old)
            moves.set(reduce(operator.or_, changes).ne(0))
        for tree, slot in zip(trees, slots):
            f.pointer("y").at(tree * f["rows"] + row, "i32").store(slot.get().cast("trunc", "i32"))


@task
def _descend(f: KernelCode, element: str) -> None:
    """`x` is [columns, rows], with room to read a block of rows beyond. `y` is [trees, rows]."""
    group, block = f.unravel(f.parameters[2], [f["down"]])
    tall = _VECTORS * f.target.vector_bytes // BYTES[element]
    first, end = f.share(group, "trees")
    descent = _Descent(f, element, top := block * tall)
    with f.when(f["sweeps"].ne(0)), f.loop(first, end) as tree:
        descent.sweep(tree)
    with f.when(f["sweeps"].eq(0)), f.loop(first, end, _WALKS) as tree:
        trees = [(tree + at).min(end - 1) for at in range(_WALKS)]
        with f.loop(top, (top + tall).min(f["rows"])) as row:
            descent.walk(trees, row)


def leaves(schedule: Schedule, x: Lazy, forest: Forest) -> Lazy:
    (rows, width), lanes = x.shape, schedule.target.vector_bytes // x.dtype.itemsize
    room = Buffer(product(x.shape) + _VECTORS * lanes, x.dtype)
    columns, y = (
        Lazy.reading(room, x.dtype, (width, rows)),
        storing.fresh(I32, (forest.trees, rows)),
    )
    storing.store(schedule, x.permute([1, 0]), columns)
    schedule.add(
        _descend(schedule.target, memory_type(x.dtype)),
        _tiling,
        (rows, forest.trees, lanes, forest.size, forest.depth, int(forest.can_sweep)),
        x=storing.pointer(columns),
        y=storing.pointer(y),
        slots=forest.slots,
        branches=forest.branches,
        starts=forest.starts,
        rows=rows,
        trees=forest.trees,
    )
    return y.permute([1, 0])
