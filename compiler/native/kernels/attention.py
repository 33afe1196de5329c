"""Fused attention: the scores of a few queries at a time, which never leave the cache.

For a prompt, keys and values are packed for the tiled product. A decoder's step has too few queries
to pay for that, and reads them where they lie.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import Size, product, select
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.lowering.ir import aten
from onnx_lower.native.kernels.matrices import row_loops
from onnx_lower.native.kernels.normalizing import softmax
from onnx_lower.native.kernels.packing import pack
from onnx_lower.native.kernels.tiles import Tile, multiply_rows, tile_for
from onnx_lower.native.llvm.assembly import Value, Variable, sums_of
from onnx_lower.native.llvm.instructions import Own
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Call, Schedule, Tiling, blocks, numbered
from onnx_lower.native.schedule.lazy import Lazy, combined
from onnx_lower.native.schedule.rows import row_function

_QUERIES = 48  # a multiple of every tile's height
_FEW_QUERIES = 4
_KEY_BLOCK = 64  # values that are summed while they are in the nearest cache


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


class _Plan(NamedTuple):
    key_tile: Tile
    value_tile: Tile
    ranks: tuple[int, ...]  # of the loops over the queries' rows, and over the heads of k and of v
    is_masked: bool
    are_few: bool | None  # the queries; None where that is known only at run time


def _start(f: KernelCode, name: str, rank: int, number: Value) -> Value:
    coordinates = f.unravel(number, f.several(f"{name}_size", rank)[1:])
    places = zip(coordinates, f.several(f"{name}_stride", rank))
    return f.pointer(name).at(sum((at * stride for at, stride in places), f.size(0)))


def _score_in_place(f: KernelCode, query: Value, keys: Value, scores: Value) -> None:
    together, zero = min(f.lanes, 8), f.constant(0, "float", f.lanes)
    with f.loop(0, f["keys"], together) as first:
        rows = [keys.at((first + at).min(f["keys"] - 1) * f["k_pitch"]) for at in range(together)]
        sums = [Variable(zero) for _ in rows]
        for at, mask in f.vectors(f["depth"], f.lanes):
            factors = query.at(at).load("float", f.lanes, mask) * f.real("scale")
            for row, total in zip(rows, sums):
                total.set(row.at(at).load("float", f.lanes, mask).times_plus(factors, total.get()))
        scores.at(first).store(sums_of([total.get() for total in sums]))


def _mix_in_place(f: KernelCode, weights: Value, values: Value, out: Value) -> None:
    zero = f.constant(0, "float", f.lanes)
    with f.loop(0, f["columns"], f.lanes) as column:
        out.at(column).store(zero)
    with f.loop(0, f["keys"], _KEY_BLOCK) as first, f.loop(0, f["columns"], 4 * f.lanes) as left:
        columns = [left + at * f.lanes for at in range(4)]
        masks = [f.first_lanes(f["columns"] - column, f.lanes) for column in columns]
        sums = [Variable(zero) for _ in columns]
        with f.loop(first, (first + _KEY_BLOCK).min(f["keys"])) as key:
            weight, row = weights.at(key).load().splat(f.lanes), values.at(key * f["v_pitch"])
            for column, mask, total in zip(columns, masks, sums):
                total.set(
                    row.at(column).load("float", f.lanes, mask).times_plus(weight, total.get())
                )
        for column, mask, total in zip(columns, masks, sums):
            place = out.at(column)
            place.store(place.load("float", f.lanes, mask) + total.get(), mask)


def _ways(f: KernelCode, plan: _Plan) -> Iterator[bool]:
    """Runs its loop's body for few queries and for many, as far as each can happen."""
    if plan.are_few is None:
        return map(bool, f.cases((f["queries"] <= _FEW_QUERIES).cast("zext", "i64"), [0, 1]))
    return iter([plan.are_few])


@task
def _attention(f: KernelCode, plan: _Plan) -> None:
    number, scores = f.parameters[2:]
    head, block = f.unravel(number, [f["down"]])
    first, keys = head * f["queries"] + block * _QUERIES, f["keys"]
    rows = (f["queries"] - block * _QUERIES).min(_QUERIES)
    pitch, width = f["key_panels"] * plan.key_tile.width, f["value_panels"] * plan.value_tile.width
    starts, out = f.stack("ptr", _QUERIES), scores.at(f["scores"])
    with f.loop(0, rows) as row:
        starts.at(row, "ptr").store(_start(f, "q", plan.ranks[0], first + row))

    def query(row: Value) -> Value:
        return starts.at(row, "ptr").load("ptr")

    def weights(row: Value) -> Value:
        return scores.at(row * pitch)

    for are_few in _ways(f, plan):
        if are_few:
            with f.loop(0, rows) as row:
                _score_in_place(f, query(row), _start(f, "k", plan.ranks[1], head), weights(row))
        else:
            panels = f.pointer("packed_k").at(head * f["depth"] * pitch)
            multiply_rows(
                f, plan.key_tile, rows, query, f["depth"], panels, f["key_panels"], scores
            )
    with f.loop(0, rows) as row:
        if plan.is_masked:
            f.run("mask", first + row, 1, 0, keys, weights(row), pitch)
        # Dividing the results instead would be less work, but their sums could overflow first.
        softmax(f, weights(row), keys)
    for are_few in _ways(f, plan):
        if are_few:
            with f.loop(0, rows) as row:
                values = _start(f, "v", plan.ranks[2], head)
                _mix_in_place(f, weights(row), values, out.at(row * width))
        else:
            panels = f.pointer("packed_v").at(head * keys * width)
            multiply_rows(f, plan.value_tile, rows, weights, keys, panels, f["value_panels"], out)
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


def _packed(
    schedule: Schedule, plan: _Plan, k: Lazy, v: Lazy, scale: float, keys: Size
) -> dict[str, Any]:
    axis = len(k.groups) - 2
    k, v = (storing.narrow(schedule, x, axis, 0, keys) for x in (k, v))
    k = storing.apply(schedule, aten.mul, F32, k.shape, k, storing.scalar(scale, F32))
    return {
        "packed_k": pack(schedule, k.permute([*range(axis), axis + 1, axis]), plan.key_tile.width),
        "packed_v": pack(schedule, v, plan.value_tile.width),
    }


def _in_place(schedule: Schedule, name: str, x: Lazy) -> tuple[int, dict[str, Any]]:
    """The number of loops that `_start` goes through, and the arguments for it."""
    x, inner = storing.with_contiguous_rows(schedule, x), 1 if name == "q" else 2
    x = storing.dense(schedule, x) if x.groups[-inner][1:] else x
    sizes, strides = zip(*row_loops(x, inner) or [(1, 0)])
    arguments = numbered(**{f"{name}_size": sizes, f"{name}_stride": strides})
    return len(sizes), arguments | {
        name: storing.pointer(x),
        f"{name}_pitch": x.stride(len(x.groups) - 2),
    }


def attention(
    schedule: Schedule, shape: Shape, q: Lazy, k: Lazy, v: Lazy, mask: Lazy | None, scale: float
) -> Lazy:
    (*batch, queries, size), (keys, depth) = shape, k.shape[-2:]
    q, k, v = (storing.settled(schedule, storing.converted(x, F32)) for x in (q, k, v))
    q, k, v = (storing.expand(schedule, x, (*batch, *x.shape[-2:])) for x in (q, k, v))
    key_tile, value_tile = tile_for(schedule.target, keys), tile_for(schedule.target, size, keys)
    are_few = queries <= _FEW_QUERIES
    arguments: dict[str, Any] = {"scale": float(scale)}
    ranks = []
    for name, x in zip("q" if are_few is False else "qkv", (q, k, v)):
        rank, own = _in_place(schedule, name, x)
        ranks.append(rank)
        arguments |= own
    known = are_few if isinstance(are_few, bool) else None
    plan = _Plan(key_tile, value_tile, tuple(ranks), mask is not None, known)
    if are_few is not True:
        arguments |= _packed(schedule, plan, k, v, scale, select(are_few, 0, keys))
    if mask:
        mask = storing.view(schedule, mask, *[1] * (not mask.groups), *mask.shape)
        arguments["mask"] = _mask_adder(schedule, mask, (*batch, queries, keys))

    def launch(epilogue: Call) -> None:
        code = _attention(schedule.target, plan)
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
