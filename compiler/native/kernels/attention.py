"""Fused attention: the scores of a few queries at a time, which never leave the cache."""

from __future__ import annotations

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.lowering.ir import aten
from onnx_lower.native.kernels.matrices import row_loops
from onnx_lower.native.kernels.normalizing import softmax
from onnx_lower.native.kernels.tiles import Tile, multiply_rows, pack, tile_for
from onnx_lower.native.llvm.instructions import Own
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Call, Schedule, Tiling, blocks, numbered
from onnx_lower.native.schedule.lazy import Lazy, combined
from onnx_lower.native.schedule.rows import row_function

_QUERIES = 48  # a multiple of every tile's height


def _tiling(
    threads: Number,
    heads: Number,
    queries: Number,
    keys: Number,
    size: Number,
    key_width: Number,
    value_width: Number,
) -> Tiling:
    key_panels, value_panels = blocks(keys, key_width), blocks(size, value_width)
    scores, down = _QUERIES * key_panels * key_width, blocks(queries, _QUERIES)
    return {
        "tasks": heads * down,
        "scratch": 4 * (scores + _QUERIES * value_panels * value_width),
        "down": down,
        "scores": scores,
        "key_panels": key_panels,
        "value_panels": value_panels,
    }


@task
def _attention(f: KernelCode, key_tile: Tile, value_tile: Tile, rank: int, masked: bool) -> None:
    number, scores = f.parameters[2:]
    head, block = f.unravel(number, [f["down"]])
    first, rows = (
        head * f["queries"] + block * _QUERIES,
        (f["queries"] - block * _QUERIES).min(_QUERIES),
    )
    keys, pitch, width = (
        f["keys"],
        f["key_panels"] * key_tile.width,
        f["value_panels"] * value_tile.width,
    )
    starts, out = f.stack("ptr", _QUERIES), scores.at(f["scores"])
    with f.loop(0, rows) as row:
        places = zip(f.unravel(first + row, f.several("size", rank)[1:]), f.several("stride", rank))
        starts.at(row, "ptr").store(
            f.pointer("q").at(sum((at * stride for at, stride in places), f.size(0)))
        )
    own_keys = f.pointer("k").at(head * f["depth"] * pitch)
    multiply_rows(
        f,
        key_tile,
        rows,
        lambda row: starts.at(row, "ptr").load("ptr"),
        f["depth"],
        own_keys,
        f["key_panels"],
        scores,
    )
    with f.loop(0, rows) as row:
        if masked:
            f.run("mask", first + row, 1, 0, keys, scores.at(row * pitch), pitch)
        # Dividing the results instead would be less work, but their sums could overflow first.
        softmax(f, scores.at(row * pitch), keys)
    own_values = f.pointer("v").at(head * keys * width)
    multiply_rows(
        f,
        value_tile,
        rows,
        lambda row: scores.at(row * pitch),
        keys,
        own_values,
        f["value_panels"],
        out,
    )
    f.run("epilogue", first, rows, 0, f["columns"], out, width)


def _mask_adder(schedule: Schedule, mask: Lazy, scores: Shape) -> Call:
    mask = storing.expand(
        schedule, storing.with_contiguous_rows(schedule, storing.converted(mask, F32), True), scores
    )
    tile = storing.fresh(F32, scores)
    total = combined(aten.add, F32, [tile, mask])
    nest = total and combined(Own.STORE, F32, [total], tile)
    assert nest is not None
    count = len(nest.loops) - len(nest.groups[-1])
    return row_function(
        schedule, nest.regrouped([range(count), range(count, len(nest.loops))]), [0]
    )


def attention(
    schedule: Schedule, shape: Shape, q: Lazy, k: Lazy, v: Lazy, mask: Lazy | None, scale: float
) -> Lazy:
    *batch, queries, size = shape
    rank, (keys, depth) = len(batch), k.shape[-2:]
    q, k, v = (
        storing.expand(schedule, storing.converted(x, F32), (*batch, *x.shape[-2:]))
        for x in (q, k, v)
    )
    key_tile, value_tile = tile_for(schedule.target, keys), tile_for(schedule.target, size, keys)
    k = storing.apply(schedule, aten.mul, F32, k.shape, k, storing.scalar(scale, F32))
    q = storing.with_contiguous_rows(schedule, q)
    sizes, strides = zip(*row_loops(q) or [(1, 0)])
    arguments = numbered(size=sizes, stride=strides) | {
        "q": storing.pointer(q),
        "k": pack(
            schedule,
            storing.settled(schedule, k).permute([*range(rank), rank + 1, rank]),
            key_tile.width,
        ),
        "v": pack(schedule, storing.settled(schedule, v), value_tile.width),
        "mask": mask
        and _mask_adder(
            schedule,
            storing.view(schedule, mask, *[1] * (not mask.groups), *mask.shape),
            (*batch, queries, keys),
        ),
    }

    def launch(epilogue: Call) -> None:
        code = _attention(schedule.target, key_tile, value_tile, len(sizes), mask is not None)
        tiled = product(batch), queries, keys, size, key_tile.width, value_tile.width
        schedule.add(
            code,
            _tiling,
            tiled,
            **arguments,
            queries=queries,
            keys=keys,
            depth=depth,
            columns=size,
            epilogue=epilogue,
        )

    return storing.produced(schedule, F32, shape, 1, launch)
