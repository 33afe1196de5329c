"""Matrix products: of floats, of quantized weights, and of bytes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import F32, I8, I32, Array, working
from onnx_lower.dialects.sizes import Size, product, same
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.lowering.ir import aten
from onnx_lower.native.kernels import rounded
from onnx_lower.native.kernels.dots import has_byte_dot, unsigned_offset
from onnx_lower.native.kernels.gemm import Product
from onnx_lower.native.kernels.narrow import MIN_NARROW, NarrowMatrix
from onnx_lower.native.kernels.reductions import reduce
from onnx_lower.native.kernels.tiles import Tile, pack, packed, tile_for
from onnx_lower.native.llvm.instructions import memory_type
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Pointer, Schedule
from onnx_lower.native.schedule.lazy import Lazy

_FEW_ROWS = 32


def row_loops(rows: Lazy, inner: int = 1) -> list[tuple[Size, Size]]:
    """The sizes and strides of all but the last `inner` axes."""
    count = sum(map(len, rows.groups[:-inner]))
    merged = rows.regrouped([range(count)])
    return list(zip(merged.loops, merged.accesses[0].strides))


def _multiply(
    schedule: Schedule,
    shape: Shape,
    a: Lazy,
    tile: Tile,
    right: dict[str, Any],
    batches: Size = 1,
    narrow: NarrowMatrix | None = None,
) -> Lazy:
    dtype = working(a.dtype)
    a = storing.with_contiguous_rows(schedule, storing.converted(a, dtype))
    rows = product(shape[:-1]) if same(batches, 1) else shape[-2]
    work = Product(
        tile,
        storing.pointer(a),
        row_loops(a),
        right,
        rows,
        shape[-1],
        a.shape[-1],
        batches,
        narrow=narrow,
    )
    return storing.produced(schedule, dtype, shape, 1, partial(work.launch, schedule))


def matmul(schedule: Schedule, shape: Shape, a: Lazy, b: Lazy) -> Lazy:
    """Both have at least two axes. Gives their working type."""
    dtype = working(a.dtype)
    tile = tile_for(schedule.target, shape[-1], a.shape[-1], memory_type(dtype))
    if not same(product(b.shape[:-2]), 1):
        a, b = (storing.expand(schedule, x, (*shape[:-2], *x.shape[-2:])) for x in (a, b))
    if (weights := storing.constant_value(b)) is None:
        right = pack(schedule, b, tile.width, dtype)
    else:
        matrices = weights.reshape(-1, *weights.shape[-2:])
        if dtype == F32 and _waits_for_weights(shape, matrices):
            narrow = schedule.once(b, NarrowMatrix.of_floats, matrices[0], schedule.target)
            if narrow:
                return narrow_matmul(schedule, shape, a, narrow)
        right = schedule.once(b, packed, schedule, matrices, tile.width, dtype)
    return _multiply(schedule, shape, a, tile, {"right": right}, product(b.shape[:-2]))


def _waits_for_weights(shape: Shape, matrices: Array) -> bool:
    """Whether there may be so few rows that fetching the weights takes most of the time."""
    has_many_rows = (product(shape[:-1]) > _FEW_ROWS) is True
    return len(matrices) == 1 and matrices.size >= MIN_NARROW and not has_many_rows


def narrow_matmul(
    schedule: Schedule, shape: Shape, a: Lazy, weights: NarrowMatrix, may_round: bool = False
) -> Lazy:
    tile, coding = tile_for(schedule.target, shape[-1], a.shape[-1]), weights.coding
    if may_round and has_byte_dot(schedule.target) and weights.block % rounded.PIECE == 0:
        a = rounded.records(schedule, a, weights.block, coding.bits)
        tile, weights.coding = (
            tile._replace(rows=rounded.TILE_ROWS),
            coding._replace(takes_records=True),
        )
    return _multiply(schedule, shape, a, tile, weights.arguments(schedule, tile), narrow=weights)


def byte_offsets(weights: Array) -> Array | None:
    """For each column, what to subtract so that it fits in signed bytes, if anything does."""
    offsets = np.maximum(weights.max(0) - 127, 0) + np.minimum(weights.min(0) + 128, 0)
    return offsets if (np.ptp(weights, axis=0) < 256).all() and len(weights) % 4 == 0 else None


def byte_matmul(schedule: Schedule, shape: Shape, a: Lazy, zero: Lazy, b: Lazy) -> Lazy:
    """`(a - zero) @ b`, for unsigned bytes `a` and a constant `b` that has `byte_offsets`."""
    weights, tile = storing.constant_value(b), tile_for(schedule.target, shape[-1], element="i32")
    assert weights is not None
    offsets: Any = byte_offsets(weights)
    depth, columns = weights.shape
    words = np.ascontiguousarray((weights - offsets).astype(I8).T).view(I32).T
    a = storing.dense(schedule, a)
    rows, (buffer, offset) = product(shape[:-1]), storing.pointer(a)
    right = {"right": packed(schedule, words[None], tile.width, I32)}
    work = Product(
        tile, Pointer(buffer, offset), [(rows, depth // 4)], right, rows, columns, depth // 4
    )
    y = storing.produced(schedule, I32, shape, 1, partial(work.launch, schedule))

    def plus(y: Lazy, rowwise: Lazy, columnwise: Array) -> Lazy:
        term = storing.apply(
            schedule,
            aten.mul,
            I32,
            shape,
            rowwise,
            storing.constant(columnwise.astype(I32)),
        )
        return storing.apply(schedule, aten.add, I32, shape, y, term)

    if offsets.any():
        y = plus(
            y, reduce(schedule, "sum", storing.converted(a, I32), [len(shape) - 1], True), offsets
        )
    bias = unsigned_offset(schedule.target) * (weights - offsets).sum(0)
    if bias.any():
        y = storing.apply(schedule, aten.add, I32, shape, y, storing.constant(bias.astype(I32)))
    return plus(y, zero, -weights.sum(0))
