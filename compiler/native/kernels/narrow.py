"""Weights that stay narrow in memory: codes of a few bits, or floats that 16 bits hold exactly.

A single row is multiplied as they are decoded. For more, they become floats a panel at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import BF16, F16, F32, I32, U8, U16, Array, DType
from onnx_lower.native.kernels.packing import packed
from onnx_lower.native.kernels.tiles import SHORT_SUM, Prefetcher, Tile
from onnx_lower.native.llvm.assembly import BYTES, Value, Variable
from onnx_lower.native.llvm.instructions import from_memory
from onnx_lower.native.llvm.kernel import KernelCode
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.runtime.state import LINE
from onnx_lower.native.schedule.commands import blocks

MIN_NARROW = 1 << 14  # elements; a smaller matrix stays in the cache as floats
_MIN_BLOCK = 8  # rows that share a scale; with fewer, the scales would outweigh the codes
_PREFETCH_AHEAD = 4096  # bytes
_WHOLE_NUMBERS = 2.0**23  # a float whose lowest bit stands for 1


class Coding(NamedTuple):
    bits: int
    floats: DType | None = None  # or they are codes, several to a word of 32 bits
    has_zeros: bool = False  # one for each block of each column, and not one for all
    zeros_are_whole: bool = True
    takes_records: bool = False  # of rounded bytes, in place of floats

    @property
    def unit(self) -> str:
        return "i32" if self.floats is None else "i16"

    @property
    def fields(self) -> int:
        """In a unit. They are consecutive rows of one column."""
        return 8 * BYTES[self.unit] // self.bits


class NarrowMatrix:
    """Codes stand for `(codes - zeros) * scales`, with a row of both for each `block` of rows."""

    def __init__(
        self, coding: Coding, shape: tuple[int, ...], block: int, **matrices: Array
    ) -> None:
        self.coding, self.shape, self.block = coding, shape, block
        self._matrices = matrices
        depth = shape[0]
        in_passing = depth % coding.fields == 0 and min(block, depth) <= 4 * SHORT_SUM
        self._arguments: dict[str, Any] = {
            "block": block,
            "blocks": blocks(depth, block),
            "rows_in_passing": int(in_passing),  # as many as `multiply_row` may take
        }

    @staticmethod
    def of_bytes(
        fields: Array, bits: int, zeros: Array, scales: Array, depth: int, block: int
    ) -> NarrowMatrix | None:
        """Each argument has a row for each column. The fields are packed into bytes."""
        if block * bits % 32 or fields.shape[1] % 4:
            return None
        is_uniform = bool((zeros == zeros.flat[0]).all())
        are_whole = bool(((zeros == np.rint(zeros)) & (zeros >= 0) & (zeros < 256)).all())
        matrices = {"units": np.ascontiguousarray(fields).view(I32).T, "scales": scales.T}
        if not is_uniform:
            matrices["zeros"] = np.broadcast_to(zeros, scales.shape).T
        coding = Coding(bits, None, not is_uniform, are_whole)
        matrix = NarrowMatrix(coding, (depth, len(fields)), block, **matrices)
        matrix._arguments["zero"] = float(zeros.flat[0])
        return matrix

    @staticmethod
    def of_codes(codes: Array, zeros: Array, scales: Array, block: int) -> NarrowMatrix | None:
        """From integers, and float zeros and scales that have a row for each `block` of theirs."""
        changes = ((zeros[1:] != zeros[:-1]) | (scales[1:] != scales[:-1])).any(1)
        step = math.gcd(*(np.flatnonzero(changes) + 1).tolist())
        depth, low, high = len(codes), int(codes.min()), int(codes.max())
        block = block * step or depth + -depth % 8
        if block < _MIN_BLOCK or high - low > 255 or (low and (zeros != np.rint(zeros)).any()):
            return None
        bits = 4 if high - low < 16 and block % 8 == 0 else 8
        small = np.pad((codes.astype(U8) - U8.type(low % 256)).T, [(0, 0), (0, -depth % 8)])
        small = small[:, ::2] | small[:, 1::2] << 4 if bits == 4 else small
        zeros, scales = (x[:: step or len(x)].T for x in (zeros, scales))
        return NarrowMatrix.of_bytes(small, bits, zeros - low, scales, depth, block)

    @staticmethod
    def of_floats(weights: Array, target: Target) -> NarrowMatrix | None:
        """Models that were trained in 16 bits are often saved in 32."""
        for dtype in BF16, F16:
            if dtype == F16 and not target.converts_halves:
                break
            if (units := _halves(weights, dtype)) is not None:
                return NarrowMatrix(Coding(16, dtype), weights.shape, SHORT_SUM, units=units)
        return None

    def arguments(self, tile: Tile) -> dict[str, Any]:
        """Each array is let go once it is packed."""
        while self._matrices:
            name, matrix = self._matrices.popitem()
            dtype = matrix.dtype if name == "units" else F32
            self._arguments[name] = packed(matrix[None], tile.width, dtype)
            if name == "units":
                self._arguments["unit_rows"] = len(matrix)
        return self._arguments


def _halves(weights: Array, dtype: DType) -> Array | None:
    """Their bits in that type, if it holds every one of them."""
    if weights.dtype != F32:
        return weights.view(U16) if weights.dtype == dtype else None
    for part in weights[:1], weights:  # one row rules out most matrices
        if dtype == BF16:
            if np.bitwise_or.reduce(part.view(I32), None) & 0xFFFF:
                return None
            halves = part[..., None].view(U16)[..., 1]
        else:
            with np.errstate(over="ignore"):
                halves = part.astype(F16)
            if not (halves == part).all():
                return None
    return halves.view(U16)


def _decoded(unit: Value, coding: Coding, zero: Value | None) -> Iterator[Value]:
    """Each field as a float, less the zero point. A whole one comes with _WHOLE_NUMBERS added."""
    if coding.floats is not None:
        yield from_memory(unit, coding.floats)
        return
    assert zero is not None
    for shift in range(0, 32, coding.bits):
        code = (unit.binary("lshr", shift) if shift else unit) & (1 << coding.bits) - 1
        if coding.zeros_are_whole:
            yield (code | unit.f.constant(_WHOLE_NUMBERS, "float").bits("i32")).bits("float") - zero
        else:
            yield code.cast("sitofp", "float") - zero


class Panel:
    """Reads the columns of one tile."""

    def __init__(self, f: KernelCode, tile: Tile, coding: Coding, index: Value) -> None:
        self.f, self.tile, self.coding, self.index = f, tile, coding, index
        self.columns = range(0, tile.width, tile.lanes)

    def of_block(self, name: str, block: Value) -> list[Value]:
        row = self.f.pointer(name).at((self.index * self.f["blocks"] + block) * self.tile.width)
        for line in range(0, 4 * self.tile.width, LINE):
            row.at(_PREFETCH_AHEAD // 2 + line, "i8").prefetch()
        return [row.at(at).load("float", self.tile.lanes) for at in self.columns]

    def zeros(self, block: Value) -> list[Value]:
        if self.coding.has_zeros:
            return self.of_block("zeros", block)
        return [self.f.real("zero").splat(self.tile.lanes)] * len(self.columns)

    @contextmanager
    def units(self, block: Value, is_whole: bool = False) -> Iterator[tuple[Value, list[Value]]]:
        """A loop over a block. Gives the first row that some units hold, and those."""
        f, unit, fields, width = self.f, self.coding.unit, self.coding.fields, self.tile.width
        end = (block + 1) * f["block"]
        with f.loop(block * f["block"], end if is_whole else end.min(f["depth"]), fields) as k:
            row = f.pointer("units").at((self.index * f["unit_rows"] + k // fields) * width, unit)
            for line in range(0, width * BYTES[unit], LINE):
                row.at(_PREFETCH_AHEAD + line, "i8").prefetch()
            yield k, [row.at(at, unit).load(unit, self.tile.lanes) for at in self.columns]

    def upcoming(self, turn: Value) -> tuple[Value, Value]:
        """What to prefetch of the next panel during the `turn`th tile of this one."""
        f = self.f
        size = f["unit_rows"] * (self.tile.width * BYTES[self.coding.unit])
        prefetcher = Prefetcher(size, f["depth"], f["rows"].min(f["tall"]), self.tile.rows)
        return prefetcher.during(turn, f.pointer("units").at((self.index + 1) * size, "i8"))

    def _visit(self, block: Value, use: Callable[[Value, int, Sequence[Value]], None]) -> None:
        """`use` gets each row's number, its place in a unit, and its weights without scales."""
        zeros: Sequence[Value | None] = [None] * len(self.columns)
        if self.coding.floats is None:
            shift = _WHOLE_NUMBERS * self.coding.zeros_are_whole
            zeros = [zero + shift for zero in self.zeros(block)]
        with self.units(block) as (k, units):
            rows = zip(*(_decoded(unit, self.coding, zero) for unit, zero in zip(units, zeros)))
            for field, weights in enumerate(rows):
                use(k + field, field, weights)

    def expand(self, floats: Value) -> None:
        """There must be room for the rows of a whole last unit."""
        with self.f.loop(0, self.f["blocks"]) as block:
            scales = self.of_block("scales", block) if self.coding.floats is None else None

            def store(k: Value, _: int, weights: Sequence[Value]) -> None:
                for number, (at, vector) in enumerate(zip(self.columns, weights)):
                    scaled = vector * scales[number] if scales else vector
                    floats.at(k * self.tile.width + at).store(scaled)

            self._visit(block, store)

    def multiply_row(self, left: Value, out: Value) -> None:
        f, zero = self.f, self.f.constant(0, "float", self.tile.lanes)
        totals = [Variable(zero) for _ in self.columns]
        with f.loop(0, f["blocks"]) as block:
            chains = [[Variable(zero) for _ in self.columns] for _ in range(2)]  # to hide latency

            def add(k: Value, field: int, weights: Sequence[Value]) -> None:
                factor = left.at(k).load().splat(self.tile.lanes)
                for chain, vector in zip(chains[field % 2], weights):
                    chain.set(factor.times_plus(vector, chain.get()))

            self._visit(block, add)
            scales = self.of_block("scales", block) if self.coding.floats is None else None
            for number, (total, even, odd) in enumerate(zip(totals, *chains)):
                scale = scales[number] if scales else 1
                total.set((even.get() + odd.get()).times_plus(scale, total.get()))
        for at, total in zip(self.columns, totals):
            out.at(at).store(total.get())
