"""Matrix products: of floats, of quantized weights, and of bytes."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnx_lower.dialects.dtypes import F32, U8, DType, working
from onnx_lower.dialects.sizes import Size, product, same
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.native.kernels import rounded
from onnx_lower.native.kernels.gemm import Product
from onnx_lower.native.kernels.narrow import MIN_NARROW, Coding, NarrowMatrix
from onnx_lower.native.kernels.packing import panels
from onnx_lower.native.kernels.tiles import Tile, tile_for
from onnx_lower.native.llvm.byte_instructions import has_byte_dot
from onnx_lower.native.llvm.instructions import memory_type
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.lazy import Lazy

_FEW_ROWS = 32


def row_loops(rows: Lazy, inner: int = 1) -> list[tuple[Size, Size]]:
    """The sizes and strides of all but the last `inner` axes."""
    count = sum(map(len, rows.groups[:-inner]))
    merged = rows.regrouped([range(count)])
    return list(zip(merged.loops, merged.accesses[0].strides))


def readable_in_words(schedule: Schedule, x: Lazy, run: Size) -> Lazy:
    """Bytes are read four at a time, past the end of a run. Our own memory has room for that."""
    if x.dtype != U8 or same(run % 4, 0):
        return x
    copy = storing.fresh(U8, x.shape)
    storing.store(schedule, x, copy)
    return copy


def tile_of(schedule: Schedule, dtype: DType, columns: Size, terms: Size) -> Tile:
    """For a left side of that type."""
    if dtype == U8:
        return tile_for(schedule.target, columns, element="i32")
    return tile_for(schedule.target, columns, terms, memory_type(dtype))


def _multiply(
    schedule: Schedule,
    shape: Shape,
    a: Lazy,
    tile: Tile,
    right: dict[str, Any],
    batches: Size = 1,
    coding: Coding | None = None,
) -> Lazy:
    a = storing.with_contiguous_rows(schedule, readable_in_words(schedule, a, a.shape[-1]))
    rows = product(shape[:-1]) if same(batches, 1) else shape[-2]
    left, loops = storing.pointer(a), row_loops(a)
    work = Product(tile, left, loops, right, rows, shape[-1], a.shape[-1], batches, coding=coding)
    return storing.produced(schedule, tile.dtype, shape, 1, partial(work.launch, schedule))


def matmul(schedule: Schedule, shape: Shape, a: Lazy, b: Lazy) -> Lazy:
    """Both have at least two axes. Floats give their working type.

    Unsigned bytes by signed ones give int32, as if each of the first were `unsigned_offset` less.
    """
    a = storing.converted(a, working(a.dtype))
    if not same(product(b.shape[:-2]), 1):
        a, b = (storing.expand(schedule, x, (*shape[:-2], *x.shape[-2:])) for x in (a, b))
    elif a.dtype == F32 and (narrow := _in_halves(schedule, shape, b)):
        return narrow_matmul(schedule, shape, a, narrow)
    *batch, depth, columns = b.shape
    tile = tile_of(schedule, a.dtype, columns, depth)
    right = panels(schedule, storing.view(schedule, b, *batch, 1, depth, columns), tile)
    return _multiply(schedule, shape, a, tile, {"right": right}, product(batch))


def _in_halves(schedule: Schedule, shape: Shape, b: Lazy) -> NarrowMatrix | None:
    """Only where there may be so few rows that fetching the weights takes most of the time."""
    weights = None if (product(shape[:-1]) > _FEW_ROWS) is True else storing.constant_value(b)
    if weights is None or weights.size < MIN_NARROW:
        return None
    matrix = weights.reshape(weights.shape[-2:])
    return schedule.once(b, NarrowMatrix.of_floats, matrix, schedule.target)


def narrow_matmul(
    schedule: Schedule, shape: Shape, a: Lazy, weights: NarrowMatrix, may_round: bool = False
) -> Lazy:
    tile, coding = tile_for(schedule.target, shape[-1], a.shape[-1]), weights.coding
    if may_round and has_byte_dot(schedule.target) and weights.block % rounded.PIECE == 0:
        a = rounded.records(schedule, a, weights.block, coding.bits)
        tile, coding = tile._replace(rows=rounded.TILE_ROWS), coding._replace(takes_records=True)
    return _multiply(schedule, shape, a, tile, weights.arguments(tile), coding=coding)
