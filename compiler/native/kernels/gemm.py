"""The one matrix-product driver. A convolution is a product whose rows are read through taps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from onnx_lower.dialects.sizes import Size, ceil_div, product
from onnx_lower.native.kernels.narrow import Coding, Panel
from onnx_lower.native.kernels.rounded import multiply_records
from onnx_lower.native.kernels.tiles import Prefetcher, Tile, multiply_tile
from onnx_lower.native.llvm.assembly import BYTES, Value, Variable
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, chosen, equal, larger, smaller
from onnx_lower.native.runtime.state import LINE
from onnx_lower.native.schedule.commands import (
    Call,
    Pointer,
    Schedule,
    Tiling,
    blocks,
    numbered,
    rounded_up,
)

_BLOCK_ROWS = 132
_STRIP_COLUMNS, _STRIP_WEIGHTS = 512, 1 << 14
_TASK_MULTIPLIES = 1 << 18
_FETCH_ROWS = 7  # fetching the weights takes about as long as multiplying this many rows


class Taps(NamedTuple):
    """How the last row loops, one for each spatial axis, move over an image."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[Size]
    sizes: Sequence[Size]  # of the image
    pitches: Sequence[Size]  # its strides in memory
    outside: Pointer  # what is read beyond its edges

    @property
    def arguments(self) -> dict[str, Any]:
        lists = numbered(kernel=self.kernel, step=self.strides, gap=self.dilations, pad=self.pads)
        return lists | numbered(limit=self.sizes, pitch=self.pitches) | {"outside": self.outside}


def _tiling(
    threads: Number,
    batches: Number,
    rows: Number,
    columns: Number,
    depth: Number,
    taps: Number,
    height: Number,
    width: Number,
    expands: Number,
) -> Tiling:
    panels, work = blocks(columns, width), larger(depth * taps * width, 1)
    is_shared = batches * (rows + _FETCH_ROWS) * panels * work >= _TASK_MULTIPLIES
    # Threads that split the rows keep their activations to themselves, but each reads all weights.
    by_panels = depth * taps * columns > 2 * rows * (depth + columns)
    # Short panels go side by side, so that the epilogue writes long runs.
    most = larger(smaller(_STRIP_WEIGHTS // work, _STRIP_COLUMNS // width), 1)
    most = chosen(larger(smaller(by_panels, is_shared), expands), 1, most)
    strips = larger(blocks(panels, most), 1)
    abreast = blocks(panels, strips)
    work = larger(work * abreast, 1)
    tall = larger(
        _BLOCK_ROWS * (1 + larger(by_panels, expands)) // larger(abreast, 1),
        _TASK_MULTIPLIES // work,
    )
    # Without enough tasks to go round, blocks shrink, but stay worth a hand-over.
    wanted = chosen(
        threads > 1,
        blocks(chosen(by_panels, 2, 4) * threads, larger(batches * strips, 1)),
        1,
    )
    count = larger(blocks(rows, tall), smaller(wanted, rows * work // _TASK_MULTIPLIES), 1)
    is_even = larger(equal(rounded_up(strips, threads), strips), strips > 8 * threads)
    count = chosen(chosen(by_panels, is_even, count <= 1), count, rounded_up(count, threads))
    tall = larger(rounded_up(blocks(rows, count), height), height)
    down = blocks(rows, tall)
    pointers = rounded_up(8 * taps * height, LINE)
    return {
        "tasks": batches * strips * down * (panels > 0),
        "scratch": pointers + 4 * rounded_up(depth, 16) * width * expands,
        "is_shared": is_shared,
        "expanded": pointers,
        "tall": tall,
        "panels": panels,
        "abreast": abreast,
        "by_panels": by_panels,
        "threads": chosen(by_panels, threads, 1),
        "outer": chosen(by_panels, strips, down),
        "inner": chosen(by_panels, down, strips),
    }


def _carry(f: KernelCode, outer: Variable, inner: Variable, size: Value) -> None:
    with f.while_(lambda: (inner.get() >= size).any()):
        carries = inner.get() >= size
        inner.set(carries.select(inner.get() - size, inner.get()))
        outer.set(outer.get() + carries.cast("zext", "i64"))


def _following(
    f: KernelCode, corner: Sequence[Variable], steps: Value, sizes: Sequence[Value]
) -> list[Value]:
    """The coordinates of the rows that many steps on. Carrying is quicker than dividing."""
    places = [Variable(at.get().splat(steps.lanes)) for at in corner]
    places[-1].set(places[-1].get() + steps)
    for outer, inner, size in reversed(list(zip(places, places[1:], sizes))):
        _carry(f, outer, inner, size)
    return [place.get() for place in places]


def point_at_rows(
    f: KernelCode,
    pointers: Value,
    left: Value,
    places: Sequence[Value],
    spatial: int,
    element: str = "float",
) -> None:
    """For each tap, where each row of the tile starts. The rows are the lanes of `places`."""
    rank, lanes = len(places), places[-1].lanes
    plain = zip(places, f.several("stride", rank - spatial))
    offsets, number = sum((at * stride for at, stride in plain), f.size(0)), Variable(f.size(0))
    corners = [
        at * f[f"step{axis}"] - f[f"pad{axis}"] for axis, at in enumerate(places[rank - spatial :])
    ]
    starts = left.at(
        sum((at * f[f"pitch{axis}"] for axis, at in enumerate(corners)), offsets), element
    )
    inside = f.constant(1, "i1")
    with ExitStack() as loops:
        for axis, corner in enumerate(corners):
            shift = loops.enter_context(f.loop(0, f[f"kernel{axis}"])) * f[f"gap{axis}"]
            inside = inside & (corner + shift).below(f[f"limit{axis}"])
            starts = starts.at((shift * f[f"pitch{axis}"]).splat(lanes), element)
        pointers.at(number.get(), "ptr").store(
            inside.select(starts, f.pointer("outside")) if spatial else starts
        )
        number.set(number.get() + lanes)


def _narrow_multiplier(panel: Panel, pointers: Value) -> Callable[[Value, Value, Value], None]:
    """Gives what multiplies a tile, from its height, its number and its place."""
    f, tile = panel.f, panel.tile

    def of_records(height: Value, turn: Value, out: Value) -> None:
        for is_full in f.cases((height > 1).cast("zext", "i64"), [0, 1]):
            multiply_records(panel, pointers, tile.rows if is_full else 1, out)

    if panel.coding.takes_records:
        return of_records
    floats, expands = pointers.at(f["expanded"], "i8"), f["rows"] > f["rows_in_passing"]
    with f.when(expands):
        panel.expand(floats)

    def of_floats(height: Value, turn: Value, out: Value) -> None:
        with f.when(expands):
            sizes = 1, f["depth"], floats, out, tile.width, *panel.upcoming(turn)
            multiply_tile(f, tile, height, pointers, *sizes)
        with f.when(~expands):
            panel.multiply_row(pointers.load("ptr"), out)

    return of_floats


def _successor(f: KernelCode, tile: Tile, batch: Value, first: Value, count: Value) -> Value:
    """The weights that this thread will likely need next. After its share, the next product's."""
    threads, panels = f["threads"], f["panels"]
    share = first * threads // panels
    is_last = ((first + count) * threads // panels).ne(share)
    own = (batch * panels + first + count) * f["taps"] * f["depth"] * tile.width
    later = f.pointer("next_right").at((f["next_bytes"] * share // threads) & -LINE, "i8")
    return (is_last & f["next_bytes"].ne(0)).select(later, f.pointer("right").at(own, tile.element))


@task
def _product(f: KernelCode, tile: Tile, rank: int, spatial: int, coding: Coding | None) -> None:
    """A task is a block of rows by a strip of panels."""
    number, pointers = f.parameters[2:]
    batch, outer, inner = f.unravel(number, [f["outer"], f["inner"]])
    by_panels, depth, taps = f["by_panels"].ne(0), f["depth"], f["taps"]
    first, block = by_panels.select(outer, inner) * f["abreast"], by_panels.select(inner, outer)
    count, column = (f["panels"] - first).min(f["abreast"]), first * tile.width
    pitch, width = count * tile.width, (f["columns"] - column).min(count * tile.width)
    left, first_row = f.pointer("left").at(batch * f["left_step"], tile.left), batch * f["row_step"]
    out = f.stack(tile.element, tile.rows * _STRIP_COLUMNS)
    multiply_narrow = coding and _narrow_multiplier(Panel(f, tile, coding, first), pointers)
    start, end = block * f["tall"], ((block + 1) * f["tall"]).min(f["rows"])
    successor = None if coding else _successor(f, tile, batch, first, count)
    panel_bytes = taps * depth * (tile.width * BYTES[tile.element])
    prefetcher = Prefetcher(panel_bytes, taps * depth, end - start, tile.rows)
    numbers, sizes = f.constant(range(tile.rows), "i64"), f.several("size", rank)[1:]
    corner = [Variable(at) for at in f.unravel(start + first_row, sizes)]
    with f.loop(start, end, tile.rows) as top:
        places = _following(f, corner, numbers.min(end - 1 - top), sizes)
        point_at_rows(f, pointers, left, places, spatial, tile.left)
        for variable, at in zip(corner, places):
            variable.set(at.lane(tile.rows - 1))
        corner[-1].set(corner[-1].get() + 1)
        height, turn = (end - top).min(tile.rows), (top - start) // tile.rows
        if multiply_narrow:
            multiply_narrow(height, turn, out)
        else:
            assert successor is not None
            with f.loop(0, count) as index:
                place = (batch * f["panels"] + first + index) * taps * depth * tile.width
                panel = f.pointer("right").at(place, tile.element)
                following = successor.at(index * taps * depth * tile.width, tile.element)
                upcoming = prefetcher.during(turn, following)
                part = out.at(index * tile.width, tile.element)
                multiply_tile(f, tile, height, pointers, taps, depth, panel, part, pitch, *upcoming)
        f.run(
            "epilogue",
            first_row + top,
            height,
            batch * f["column_step"] + column,
            width,
            out,
            pitch,
        )


class Product(NamedTuple):
    """`batches` products side by side (groups), or one below the other."""

    tile: Tile
    left: Pointer
    loops: Sequence[tuple[Size, Size]]  # of the rows: sizes, and strides where there are no taps
    right: dict[str, Any]  # its pointer, or the arguments of a narrow matrix
    rows: Size
    columns: Size
    depth: Size
    batches: Size = 1
    groups: bool = False
    taps: Taps | None = None
    coding: Coding | None = None

    def launch(self, schedule: Schedule, epilogue: Call) -> None:
        sizes, strides = zip(*self.loops or [(1, 0)])
        kernel, tile = self.taps.kernel if self.taps else (), self.tile
        depth = ceil_div(self.depth, 4) if tile.left == "i8" else self.depth
        right = self.right.get("right")
        if right and right.buffer.constant is not None:
            schedule.foretell(next_right=right, next_bytes=right.buffer.constant.nbytes)
        schedule.add(
            _product(schedule.target, tile, len(sizes), len(kernel), self.coding),
            _tiling,
            (
                self.batches,
                self.rows,
                self.columns,
                depth,
                product(kernel),
                tile.rows,
                tile.width,
                int(self.coding is not None),
            ),
            **numbered(size=sizes, stride=strides),
            **(self.taps.arguments if self.taps else {}),
            **self.right,
            next_right=0,
            next_bytes=0,
            left=self.left,
            rows=self.rows,
            columns=self.columns,
            depth=depth,
            taps=product(kernel),
            left_step=self.depth if self.groups else 0,
            row_step=0 if self.groups else self.rows,
            column_step=self.columns if self.groups else 0,
            epilogue=epilogue,
        )
