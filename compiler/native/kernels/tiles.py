"""The register-tiled core of every matrix product."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from onnx_lower.dialects.dtypes import F32, F64, I32, DType
from onnx_lower.dialects.sizes import Size
from onnx_lower.native.llvm.assembly import BYTES, Value, Variable
from onnx_lower.native.llvm.byte_instructions import dot_bytes, has_byte_dot
from onnx_lower.native.llvm.kernel import KernelCode, kernel
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.runtime.state import LINE
from onnx_lower.native.schedule.commands import blocks

SHORT_SUM = 4096  # terms; in float32, a sum of far more would drift


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    # An integer tile's elements are four unsigned bytes on the left and four signed on the right.
    element: str = "float"
    long: bool = False  # whether its sums may have so many terms that they are made in parts

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def dtype(self) -> DType:
        """Of its sums."""
        return {"float": F32, "double": F64, "i32": I32}[self.element]

    @property
    def left(self) -> str:
        """What the left side's strides count."""
        return "i8" if self.element == "i32" else self.element


def _cost(needed: int, vectors: int) -> float:
    """With few rows, threads share out the panels, and an odd number leaves one of them waiting."""
    panels: int = blocks(needed, vectors)
    is_uneven = panels % 2 and 1 < panels < 20
    return panels * vectors * ({1: 1.4, 2: 1.06, 3: 1.02}.get(vectors, 1) + 0.03 * is_uneven)


def tile_for(target: Target, columns: Size, terms: Size = 0, element: str = "float") -> Tile:
    """The widest shape that wastes the fewest lanes."""
    heights = {4: 6, 3: 8, 2: 12, 1: 12} if target.registers == 32 else {2: 6, 1: 8}
    lanes = target.vector_bytes // BYTES[element]
    if element == "i32" and not has_byte_dot(target):  # the dot product needs spare registers
        heights = {2: 6 if target.registers == 32 else 4, 1: 6}
    vectors = max(heights)
    if isinstance(columns, int):
        vectors = min(heights, key=partial(_cost, blocks(columns, lanes)))
    return Tile(heights[vectors], vectors, lanes, element, (terms <= 4 * SHORT_SUM) is not True)


@kernel("ptr", "i64", "i64", "ptr", "ptr", "i64", "ptr", "i64")
def _tile_product(f: KernelCode, tile: Tile, height: int) -> None:
    """For each tap, `pointers` has the start of each row's `depth` elements."""
    pointers, taps, depth, panel, out, out_stride, upcoming, pace = f.parameters[2:]
    element, lanes = tile.element, tile.lanes
    zero = f.constant(0, element, lanes)
    sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(height)]
    places = [
        (total, out.at(out_stride * index + at * lanes, element))
        for index, totals in enumerate(sums)
        for at, total in enumerate(totals)
    ]

    def add_terms(tap: Value, start: Value | int, end: Value) -> None:
        rows = [pointers.at(tap * tile.rows + row, "ptr").load("ptr") for row in range(height)]
        weights, ahead = (
            panel.at(tap * depth * tile.width, element),
            upcoming.at(tap * depth * pace, "i8"),
        )
        with f.loop(start, end) as k:
            ahead.at(k * pace, "i8").prefetch()
            right = (
                weights.at(k * tile.width + at * lanes, element).load(element, lanes)
                for at in range(tile.vectors)
            )
            left = (row.at(k, element).load(element).splat(lanes) for row in rows)
            # The side with fewer vectors stays in registers, and the other passes through one.
            if tile.vectors <= height:
                held = list(right)
                terms = ((a, b, total) for a, row in zip(left, sums) for b, total in zip(held, row))
            else:
                held = list(left)
                terms = (
                    (a, b, total)
                    for b, column in zip(right, zip(*sums))
                    for a, total in zip(held, column)
                )
            for a, b, total in terms:
                total.set(
                    a.times_plus(b, total.get()) if a.is_float else dot_bytes(total.get(), a, b)
                )

    if not tile.long:
        with f.loop(0, taps) as tap:
            add_terms(tap, 0, depth)
        for total, place in places:
            place.store(total.get())
        return
    for _, place in places:
        place.store(zero)
    with f.loop(0, taps) as tap, f.loop(0, depth, SHORT_SUM) as start:
        add_terms(tap, start, (start + SHORT_SUM).min(depth))
        for total, place in places:
            place.store(place.load(element, lanes) + total.get())
            total.set(zero)


def multiply_tile(f: KernelCode, tile: Tile, rows: Value, *args: Value | int) -> None:
    """Calls the lowest variant of the tile that covers `rows`."""
    below = 0
    for height in sorted({1, tile.rows // 2, tile.rows}):
        with f.when((rows > below) & (rows <= height)):
            f.invoke(_tile_product(f.target, tile, height), *args)
        below = height


def multiply_rows(
    f: KernelCode,
    tile: Tile,
    rows: Value,
    row_start: Callable[[Value], Value],
    depth: Value,
    panels: Value,
    count: Value,
    out: Value,
) -> None:
    """Multiplies rows by `count` panels into `out`, whose rows are as wide as all the panels."""
    pointers, stride = f.stack("ptr", tile.rows), count * tile.width
    prefetcher = Prefetcher(depth * (4 * tile.width), depth, rows, tile.rows)
    with f.loop(0, count) as index:
        panel = panels.at(index * depth * tile.width)
        with f.loop(0, rows, tile.rows) as top:
            with f.loop(0, tile.rows) as row:
                pointers.at(row, "ptr").store(row_start((top + row).min(rows - 1)))
            corner = out.at(top * stride + index * tile.width)
            upcoming = prefetcher.during(top // tile.rows, panel.at(depth * tile.width))
            multiply_tile(
                f,
                tile,
                (rows - top).min(tile.rows),
                pointers,
                1,
                depth,
                panel,
                corner,
                stride,
                *upcoming,
            )


class Prefetcher:
    """Fetches the following panel evenly over the tiles of this one: a burst would stall them."""

    def __init__(self, size: Value, terms: Value, rows: Value, height: int) -> None:
        """`size` is the panel's, in bytes."""
        steps = (terms * ((rows + height - 1) // height)).max(1)
        self._size, self._terms, self._pace = size, terms, ((size + steps - 1) // steps).min(LINE)

    def during(self, turn: Value, following: Value) -> tuple[Value, Value]:
        """Where that tile starts to prefetch, and how many bytes it moves on with each term."""
        done = turn * self._terms * self._pace
        has_more = done < self._size
        return following.at(has_more.select(done, 0), "i8"), has_more.select(self._pace, 0)
