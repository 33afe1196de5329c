"""A whole recurrent layer in one kernel. A thread takes a few sequences through all their steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.lowering.ir.shortcuts import Cell
from onnx_lower.native.kernels.packing import panels
from onnx_lower.native.kernels.tiles import Tile, multiply_rows
from onnx_lower.native.llvm.assembly import Value
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.llvm.vector_math import sigmoid, tanh
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule, Tiling, blocks, rounded_up
from onnx_lower.native.schedule.lazy import Lazy

_MAX_ROWS = 12


class _Plan(NamedTuple):
    cell: Cell
    tile: Tile
    has_lengths: bool
    is_whole: bool  # whether a state fills whole vectors


def _tile(target: Target, columns: int) -> Tile:
    """Wide, as a single row needs many sums at once to hide their latency."""
    needed, most = blocks(columns, target.lanes), 8 if target.registers == 32 else 6
    vectors = blocks(needed, blocks(needed, most))
    return Tile(min(target.registers * 3 // 4 // vectors, 6), vectors, target.lanes)


class _Vector:
    """One vector of one sequence's state, in one step."""

    def __init__(self, f: KernelCode, column: Value, mask: Value | None, **starts: Value) -> None:
        self.f, self.column, self.mask, self.starts = f, column, mask, starts

    def _place(self, name: str, part: int) -> Value:
        return self.starts[name].at(self.f["hidden"] * part + self.column)

    def load(self, name: str, part: int = 0) -> Value:
        return self._place(name, part).load("float", self.f.lanes, self.mask)

    def store(self, name: str, part: int, value: Value) -> None:
        self._place(name, part).store(value, self.mask)

    def recurred(self, gate: int, sums: str = "sums", part: int | None = None) -> Value:
        return self.load(sums, gate if part is None else part) + self.load("bias", gate)

    def gate(self, gate: int) -> Value:
        return self.load("x", gate) + self.recurred(gate)


def _lstm(v: _Vector) -> Value:
    memory = sigmoid(v.gate(2)) * v.load("state", 1) + sigmoid(v.gate(0)) * tanh(v.gate(3))
    v.store("state", 1, memory)
    return sigmoid(v.gate(1)) * tanh(memory)


def _updated(v: _Vector, recurred: Value) -> Value:
    update = sigmoid(v.gate(0))
    return (1 - update) * tanh(v.load("x", 2) + recurred) + update * v.load("state")


_CELLS: dict[Cell, Callable[[_Vector], Value]] = {
    "RNN": lambda v: tanh(v.gate(0)),
    "LSTM": _lstm,
    "GRU": lambda v: _updated(v, v.recurred(2, "later_sums", 0)),
    "linear GRU": lambda v: _updated(v, sigmoid(v.gate(1)) * v.recurred(2)),
}


def _tiling(threads: Number, batch: Number, height: Number, floats: Number) -> Tiling:
    each = larger(smaller(blocks(batch, threads), _MAX_ROWS // height * height), 1)
    room = rounded_up(each, height)  # a tile writes all its rows
    return {"tasks": blocks(batch, each), "scratch": 4 * room * floats, "each": each, "room": room}


@task
def _recur(f: KernelCode, plan: _Plan) -> None:
    """`y` has a row for each step, and then one for each state."""
    (number, scratch), tile, hidden, batch = f.parameters[2:], plan.tile, f["hidden"], f["batch"]
    first, pitch, later_pitch = (
        number * f["each"],
        *(f[n] * tile.width for n in ("panels", "later_panels")),
    )
    rows, states = (batch - first).min(f["each"]), 2 if plan.cell == "LSTM" else 1
    sums, later_sums = scratch, scratch.at(f["room"] * pitch)

    def state(row: Value) -> Value:
        """Its parts lie side by side. A GRU's second is the first times the reset gate."""
        return later_sums.at(f["room"] * later_pitch + row * hidden * 2)

    def y(step: Value, row: Value) -> Value:
        return f.pointer("y").at((step * batch + first + row) * hidden)

    def each_vector(step: Value, row: Value, use: Callable[[_Vector], None]) -> None:
        starts = {
            "x": f.pointer("x").at((step * batch + first + row) * f["width"]),
            "sums": sums.at(row * pitch),
            "later_sums": later_sums.at(row * later_pitch),
            "bias": f.pointer("bias"),
            "state": state(row),
            "y": y(step, row),
        }
        for column, mask in f.vectors(hidden, f.lanes, plan.is_whole):
            use(_Vector(f, column, mask, **starts))

    def reset(v: _Vector) -> None:
        v.store("state", 1, sigmoid(v.gate(1)) * v.load("state"))

    def advance(v: _Vector) -> None:
        v.store("state", 0, output := _CELLS[plan.cell](v))
        v.store("y", 0, output)

    with f.loop(0, rows) as row:
        initial = f.pointer("initial").at((first + row) * hidden * states)
        f.call("memcpy", [state(row), initial, hidden * (4 * states)], "ptr")
    with f.loop(0, f["steps"]) as step:
        multiply_rows(f, tile, rows, state, hidden, f.pointer("right"), f["panels"], sums)
        if plan.cell == "GRU":
            with f.loop(0, rows) as row:
                each_vector(step, row, reset)
            later = f.pointer("later_right"), f["later_panels"], later_sums
            multiply_rows(f, tile, rows, lambda row: state(row).at(hidden), hidden, *later)
        with f.loop(0, rows) as row:
            length = (
                f.pointer("lengths").at(first + row, "i64").load("i64")
                if plan.has_lengths
                else step + 1
            )
            with f.when(step < length):
                each_vector(step, row, advance)
            with f.when(step >= length):
                f.call("memset", [y(step, row), f.constant(0, "i32"), hidden * 4], "ptr")
    with f.loop(0, rows) as row, f.loop(0, states) as part:
        f.call(
            "memcpy", [y(f["steps"] + part, row), state(row).at(part * hidden), hidden * 4], "ptr"
        )


def recurrence(
    schedule: Schedule, shape: Shape, cell: Cell, matrix: Lazy, **others: Lazy | None
) -> Lazy:
    """The others are `x`, `bias`, `initial` and `lengths`."""
    hidden, width = map(storing.guess, matrix.shape)
    split = 2 * hidden if cell == "GRU" else width  # its third gate waits for the second
    tile, y = _tile(schedule.target, split), storing.fresh(F32, shape)
    arguments: dict[str, Any] = storing.dense_pointers(schedule, **others)
    for prefix, start, count in ("", 0, split), ("later_", split, width - split):
        arguments[f"{prefix}panels"] = blocks(count, tile.width)
        if count:
            part = storing.narrow(schedule, matrix.permute([None, 0, 1]), 2, start, count)
            arguments[f"{prefix}right"] = panels(schedule, part, tile)
    plan = _Plan(cell, tile, "lengths" in arguments, hidden % tile.lanes == 0)
    floats = (arguments["panels"] + arguments["later_panels"]) * tile.width + 2 * hidden
    schedule.add(
        _recur(schedule.target, plan),
        _tiling,
        (shape[1], tile.rows, floats),
        **arguments,
        y=storing.pointer(y),
        steps=shape[0] - (2 if cell == "LSTM" else 1),
        batch=shape[1],
        hidden=hidden,
        width=width,
    )
    return y
