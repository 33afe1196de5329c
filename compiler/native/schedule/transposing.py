"""Feeds a row function from data whose rows and columns are swapped, a tile at a time."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.native.llvm.assembly import BYTES, Value
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, smaller
from onnx_lower.native.runtime.state import LINE
from onnx_lower.native.schedule.commands import Tiling, blocks, per_task

_TILE_BYTES = 1 << 15


def _transposed(rows: Sequence[Value]) -> Sequence[Value]:
    """Interleaving the first half with the second, log2(n) times, transposes a square."""
    count = len(rows)
    low, high = (
        [base + lane // 2 + lane % 2 * count for lane in range(count)] for base in (0, count // 2)
    )
    for _ in range(count.bit_length() - 1):
        rows = [
            a.shuffle(picks, b) for a, b in zip(rows, rows[count // 2 :]) for picks in (low, high)
        ]
    return rows


def _tile_shape(element_bytes: int) -> tuple[int, int]:
    height = (8 if element_bytes >= 4 else 2) * LINE // element_bytes
    return height, _TILE_BYTES // element_bytes // height


def transposing_tiles(
    threads: Number, outer: Number, height: Number, width: Number, element_bytes: int
) -> Tiling:
    tall, wide = _tile_shape(element_bytes)
    down, across = blocks(height, tall), blocks(width, wide)
    each = per_task(smaller(tall, height) * smaller(wide, width))
    tiles = outer * down * across
    return {
        "tasks": blocks(tiles, each),
        "each": each,
        "tiles": tiles,
        "down": down,
        "across": across,
    }


@task
def transposing(f: KernelCode, element: str, rank: int) -> None:
    """The source is [*outer, height, width], with stride 1 along the height."""
    number, (tall, wide) = f.parameters[2], _tile_shape(BYTES[element])
    side = min(f.target.vector_bytes // BYTES[element], 16)
    tile, pitch = f.stack(element, tall * wide), f["pitch"]
    with f.loop(*f.share(number, "tiles")) as index:
        outer, down, across = f.unravel(index, [f["down"], f["across"]])
        top, left = down * tall, across * wide
        height, width = (f["height"] - top).min(tall), (f["width"] - left).min(wide)
        places = zip(f.unravel(outer, f.several("size", rank)[1:]), f.several("stride", rank))
        source = f.pointer("source").at(
            sum((at * stride for at, stride in places), top + left * pitch), element
        )
        with f.loop(0, width, side) as column:
            lines = [source.at((column + at).min(width - 1) * pitch, element) for at in range(side)]
            for row, mask in f.vectors(height, side):
                square = _transposed(
                    [line.at(row, element).load(element, side, mask) for line in lines]
                )
                corner = tile.at(row * wide + column, element)
                for at, vector in enumerate(square):
                    corner.at(at * wide, element).store(vector)
        f.run("epilogue", outer * f["height"] + top, height, left, width, tile, wide)
