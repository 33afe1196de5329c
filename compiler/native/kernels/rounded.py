"""Products of block-quantized weights with an input that the model lets us round to bytes.

Each block of a row becomes a record: its bytes in the order of the weights' fields, its scale, and
the sum of its bytes.
"""

from __future__ import annotations

import operator

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import ceil_div, product
from onnx_lower.native.kernels.narrow import Panel
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.byte_instructions import dot_bytes, unsigned_offset
from onnx_lower.native.llvm.instructions import maximum
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule, Tiling, blocks, per_task
from onnx_lower.native.schedule.lazy import Lazy

PIECE = 16  # elements that are rounded at a time; a block is a whole number of these
TILE_ROWS = 4
_SCALE, _SUM, _EXTRA_WORDS = range(3)


def _tiling(threads: Number, rows: Number, depth: Number) -> Tiling:
    each = per_task(depth)
    return {"tasks": blocks(rows, each), "each": each}


@task
def _round_blocks(f: KernelCode, bits: int) -> None:
    number, size, in_byte = f.parameters[2], f["block"], 8 // bits
    words = size // 4
    order = sorted(range(PIECE), key=lambda at: (at // (4 * in_byte), at % in_byte))
    with f.loop(*f.share(number, "rows")) as row, f.loop(0, f["blocks"]) as block:
        start = f.pointer("x").at(row * f["depth"] + block * size)
        record = f.pointer("y").at((row * f["blocks"] + block) * (words + _EXTRA_WORDS))

        def piece(at: Value) -> Value:
            inside = f.first_lanes(f["depth"] - block * size - at, PIECE)
            return start.at(at).load("float", PIECE, inside)

        peak, total = Variable(f.constant(0, "float", PIECE)), Variable(f.constant(0, "i32", PIECE))
        with f.loop(0, size, PIECE) as at:
            peak.set(maximum(peak.get(), piece(at).intrinsic("fabs")))
        largest = peak.get().fold(maximum)
        scale, factor = largest / 127, 127 / largest
        with f.loop(0, size, PIECE) as at:
            steps = (piece(at) * factor).intrinsic("rint")
            whole = steps.eq(steps).select(steps, 0).max(-127).min(127).cast("fptosi", "i32")
            total.set(total.get() + whole)
            record.at(at, "i8").store(whole.cast("trunc", "i8").shuffle(order))
        record.at(words + _SCALE).store(scale)
        record.at(words + _SUM).store(total.get().fold(operator.add).cast("sitofp", "float"))


def records(schedule: Schedule, x: Lazy, block: int, bits: int) -> Lazy:
    """Their bytes pass for floats, four at a time."""
    x = storing.dense(schedule, x)
    *outer, depth = x.shape
    count = ceil_div(depth, block)
    y = storing.fresh(F32, (*outer, count * (block // 4 + _EXTRA_WORDS)))
    sizes = {"rows": product(outer), "depth": depth}
    schedule.add(
        _round_blocks(schedule.target, bits),
        _tiling,
        tuple(sizes.values()),
        **sizes,
        block=block,
        blocks=count,
        x=storing.pointer(x),
        y=storing.pointer(y),
    )
    return y


def multiply_records(panel: Panel, pointers: Value, height: int, out: Value) -> None:
    f, tile, bits = panel.f, panel.tile, panel.coding.bits
    rows = [pointers.at(row, "ptr").load("ptr") for row in range(height)]
    places = [[out.at(row * tile.width + at) for at in panel.columns] for row in range(height)]
    for place in (place for row in places for place in row):
        place.store(f.constant(0, "float", tile.lanes))
    words, field_mask = f["block"] // 4, 0x01010101 * ((1 << bits) - 1)
    with f.loop(0, f["blocks"]) as block:
        starts = [row.at(block * (words + _EXTRA_WORDS)) for row in rows]
        sums = [[Variable(f.constant(0, "i32", tile.lanes)) for _ in row] for row in places]
        with panel.units(block, is_whole=True) as (k, units):
            for field in range(8 // bits):
                codes = [unit.binary("lshr", field * bits) & field_mask for unit in units]
                for start, totals in zip(starts, sums):
                    left = start.at(k - block * f["block"] + 4 * field, "i8").load("i32")
                    for total, vector in zip(totals, codes):
                        total.set(dot_bytes(total.get(), vector, left.splat(tile.lanes)))
        zeros = [unsigned_offset(f.target) - zero for zero in panel.zeros(block)]
        scales = panel.of_block("scales", block)
        for start, totals, row in zip(starts, sums, places):
            scale, of_bytes = (start.at(words + at).load() for at in (_SCALE, _SUM))
            for total, place, zero, own in zip(totals, row, zeros, scales):
                centred = zero.times_plus(of_bytes, total.get().cast("sitofp", "float"))
                place.store(centred.times_plus(own * scale, place.load("float", tile.lanes)))
