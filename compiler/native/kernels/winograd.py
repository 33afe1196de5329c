"""Winograd's minimal filtering, for convolutions of stride 1 over one or two axes.

Each axis computes two or four outputs at a time from a piece of the kernel, in fewer products than
the direct way. A tile that fails the guard, or an input that is too small, takes the direct way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_lower.dialects.dtypes import F32, Array
from onnx_lower.dialects.sizes import Truth, ceil_div, product, select
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.native.kernels.gemm import Product, point_at_rows
from onnx_lower.native.kernels.packing import constant_pointer
from onnx_lower.native.kernels.tiles import Tile, multiply_rows, multiply_tile
from onnx_lower.native.kernels.winograd_guard import Guard, channel_bounds
from onnx_lower.native.kernels.winograd_transforms import (
    Method,
    transform,
    transformed_filters,
    transforms,
)
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule.commands import Call, Schedule, Tiling, blocks, numbered, rounded_up
from onnx_lower.native.schedule.exactness import Scrutiny

_MAX_TILES = 48  # in one task; a multiple of every tile's height
_MAX_OUTPUTS, _MAX_TAPS = 4, 128
# By the number of axes, and for each lane of a vector: wider ones make the direct way cheaper.
_MIN_TILES = {1: 1.625, 2: 0.75}
_MIN_SPARED = {1: 1 << 11, 2: 1 << 10}  # products in a tile, which must outweigh its transforms
_SCRATCH_BYTES = 1 << 19
_CACHED_WEIGHT_BYTES, _MAX_WEIGHT_BYTES = 4 << 20, 10 << 20


def _tiling(
    threads: Number, tiles: Number, points: Number, depth: Number, wide: Number, height: Number
) -> Tiling:
    fitting = larger(_SCRATCH_BYTES // (4 * points * (depth + wide)) // height, 2) * height
    count = rounded_up(blocks(tiles, smaller(fitting, _MAX_TILES)), threads)
    each = larger(rounded_up(blocks(tiles, larger(count, 1)), height), height)
    # The extra line keeps the planes from falling into the same cache sets.
    plane, out_plane = each * depth + 16, each * wide + 16
    floats = points * (plane + out_plane) + (_MAX_OUTPUTS**2 + height) * wide
    return {
        "tasks": blocks(tiles, each),
        "scratch": 4 * floats,
        "each": each,
        "plane": plane,
        "out_plane": out_plane,
    }


def _corner(f: KernelCode, tile: Value, rank: int, outputs: int) -> tuple[Value, list[Value]]:
    """A tile's image and first output. With dilation, its outputs lie that far apart."""
    image, *places = f.unravel(tile, f.several("tiles", rank))
    gaps = f.several("gap", rank)
    return image, [at + at // gap * gap * (outputs - 1) for at, gap in zip(places, gaps)]


@task
def _winograd(f: KernelCode, tile: Tile, rank: int, method: Method) -> None:
    (number, inputs), (outputs, taps) = f.parameters[2:], method
    to_points, _, to_outputs = transforms(method)
    side, lanes, channels, depth = len(to_points), f.lanes, f["channels"], f["depth"]
    points, wide, first = side**rank, f["panels"] * tile.width, number * f["each"]
    count, sums = (f["count"] - first).min(f["each"]), inputs.at(f["plane"] * points)
    out, starts = sums.at(f["out_plane"] * points), f.stack("ptr", points)
    passed = Variable(f.size(0))  # only the tiles that pass the guard keep their row
    notes, ahead = f.stack("i64", _MAX_TILES * (rank + 2)), f[f"pitch{rank - 1}"] * (2 * outputs)
    with f.loop(0, count) as index:
        image, corner = _corner(f, first + index, rank, outputs)
        guard = Guard(f)
        with f.loop(0, f["pieces"]) as piece:
            _point_at_pixels(f, starts, image, corner, piece * taps, side)
            with f.loop(0, points, side) as line:
                guard.add_line(
                    [starts.at(line + at, "ptr").load("ptr") for at in range(side)], ahead
                )
            with f.loop(0, channels, lanes) as channel:
                place = inputs.at(passed.get() * depth + piece * channels + channel)
                transform(
                    f,
                    to_points,
                    rank,
                    lambda at: starts.at(at, "ptr").load("ptr").at(channel).load("float", lanes),
                    lambda at, value: place.at(f["plane"] * at).store(value),
                )
        own = (is_safe := guard.passes()).select(passed.get(), -1)
        for at, fact in enumerate((own, image, *corner)):
            notes.at(index * (rank + 2) + at, "i64").store(fact)
        passed.set(passed.get() + is_safe.cast("zext", "i64"))
    with f.loop(0, points) as point:
        plane, weights = inputs.at(point * f["plane"]), f.pointer("right").at(point * depth * wide)
        multiply_rows(
            f,
            tile,
            passed.get(),
            lambda row: plane.at(row * depth),
            depth,
            weights,
            f["panels"],
            sums.at(point * f["out_plane"]),
        )
    with f.loop(0, count) as index:
        note = notes.at(index * (rank + 2), "i64")
        own, image, *corner = (note.at(at, "i64").load("i64") for at in range(rank + 2))
        is_safe = own >= 0
        with f.when(is_safe), f.loop(0, f["columns"], lanes) as column:
            source = sums.at(own * wide + column)
            transform(
                f,
                to_outputs,
                rank,
                lambda at: source.at(f["out_plane"] * at).load("float", lanes),
                lambda at, value: out.at(wide * at + column).store(value),
            )
        with f.when(~is_safe):
            _convolve_directly(f, tile, image, corner, outputs, out, wide)
        _hand_over(f, image, corner, outputs, out, wide)


def _point_at_pixels(
    f: KernelCode, starts: Value, image: Value, corner: Sequence[Value], first_tap: Value, side: int
) -> None:
    numbers = np.indices([side] * len(corner)).reshape(len(corner), -1).tolist()
    inside, found = f.constant(1, "i1"), f.pointer("left").at(image * f["stride0"])
    offsets = f.size(0)
    for axis, (place, steps) in enumerate(zip(corner, numbers)):
        gap, pitch = f[f"gap{axis}"], f[f"pitch{axis}"]
        first, moves = place - f[f"pad{axis}"] + first_tap * gap, f.constant(steps, "i64") * gap
        inside = inside & (moves + first).below(f[f"limit{axis}"])
        found, offsets = found.at(first * pitch), offsets + moves * pitch
    starts.store(inside.select(found.at(offsets), f.pointer("outside")))


def _convolve_directly(
    f: KernelCode,
    tile: Tile,
    image: Value,
    corner: Sequence[Value],
    outputs: int,
    out: Value,
    wide: Value,
) -> None:
    rank, taps, channels = len(corner), f["taps"], f["channels"]
    pointers, count = f.stack("ptr", _MAX_TAPS * tile.rows), f.size(outputs**rank)
    with f.loop(0, count, tile.rows) as top:
        numbers = f.constant(range(tile.rows), "i64") + top
        steps = f.unravel(numbers, [f.size(outputs)] * (rank - 1))
        places = [at + step * gap for at, step, gap in zip(corner, steps, f.several("gap", rank))]
        point_at_rows(f, pointers, f.pointer("left"), [image, *places], rank)
        with f.loop(0, f["panels"]) as index:
            panel = f.pointer("direct").at(index * taps * channels * tile.width)
            height, place = (count - top).min(tile.rows), out.at(top * wide + index * tile.width)
            multiply_tile(f, tile, height, pointers, taps, channels, panel, place, wide, panel, 0)


def _hand_over(
    f: KernelCode, image: Value, corner: Sequence[Value], outputs: int, out: Value, wide: Value
) -> None:
    if len(corner) == 1:
        with f.loop(0, outputs) as at, f.when((place := corner[0] + at * f["gap0"]) < f["count0"]):
            f.run(
                "epilogue", image * f["count0"] + place, 1, 0, f["columns"], out.at(at * wide), wide
            )
    else:
        with f.loop(0, outputs) as at, f.when((line := corner[0] + at * f["gap0"]) < f["count0"]):
            row = (image * f["count0"] + line) * f["count1"] + corner[1]
            run = (f["count1"] - corner[1]).min(outputs)
            f.run("epilogue", row, run, 0, f["columns"], out.at(at * wide * outputs), wide)


def _method(direct: Product, w: Array) -> Method | None:
    """The best one, if any beats the direct way."""
    assert direct.taps is not None
    filters, channels, *kernel = w.shape
    if (
        direct.groups
        or max(direct.taps.strides) > 1
        or channels % direct.tile.lanes
        or min(filters, channels) < 8
    ):
        return None
    # The guard overlooks the padding, so no window may lie in that alone.
    for pad, width, gap in zip(direct.taps.pads, kernel, direct.taps.dilations):
        if (pad < extent(width, gap)) is not True:
            return None
    if kernel == [3, 3] and direct.taps.dilations[1] == 1:
        # Large weights mostly come with small images, and are then slower to fetch than to use.
        method = Method(2 if 4 * 36 * filters * channels > _CACHED_WEIGHT_BYTES else 4, 3)
        weights = (method.outputs + 2) ** 2
    elif len(kernel) == 1 and 3 <= kernel[0] <= _MAX_TAPS:
        method = Method(4, min((3, 4), key=lambda size: blocks(kernel[0], size) * (size + 3)))
        weights = blocks(kernel[0], method.taps) * (method.taps + 3)
    else:
        return None
    size = 4 * weights * filters * channels
    spared = (method.outputs ** len(kernel) * math.prod(kernel) - weights) * filters * channels
    if (
        size > _MAX_WEIGHT_BYTES
        or spared < _MIN_SPARED[len(kernel)] * direct.tile.lanes
        or _suits_direct(direct, method) is True
    ):
        return None
    # A wide layer with a short kernel gains little, and on a short sequence it only takes memory.
    is_doubtful = len(kernel) == 1 and kernel[0] <= 5 and not isinstance(direct.loops[1][0], int)
    return None if is_doubtful and size > _CACHED_WEIGHT_BYTES // 2 else method


def _suits_direct(direct: Product, method: Method) -> Truth:
    """Whether there are too few tiles to pay for fetching the larger weights."""
    rank = len(direct.loops) - 1
    least = int(_MIN_TILES[rank] * direct.tile.lanes * method.outputs**rank)
    return direct.rows < least


def launcher(
    schedule: Schedule, direct: Product, w: Array, scrutiny: Scrutiny
) -> Callable[[Call], None] | None:
    if (method := _method(direct, w)) is None:
        return None
    if (bounds := channel_bounds(w := w.astype(F32, copy=False), scrutiny)) is None:
        return None
    (filters, channels, *kernel), tile, window = w.shape, direct.tile, direct.taps
    assert window is not None
    rank, pieces, matrices = (
        len(kernel),
        blocks(kernel[0], method.taps),
        transformed_filters(w, method, tile.width),
    )
    right, panels = constant_pointer(matrices), blocks(filters, tile.width)
    points, bounds_pointer = len(matrices), constant_pointer(bounds)
    (batch, image_pitch), counts = direct.loops[0], [size for size, _ in direct.loops[1:]]
    tiles = [
        ceil_div(count, method.outputs * gap) * gap for count, gap in zip(counts, window.dilations)
    ]

    def launch(epilogue: Call) -> None:
        is_small = _suits_direct(direct, method)
        if is_small is not False:
            direct._replace(rows=select(is_small, direct.rows, 0)).launch(schedule, epilogue)
        count = select(is_small, 0, batch * product(tiles))
        schedule.add(
            _winograd(schedule.target, tile, rank, method),
            _tiling,
            (count, points, pieces * channels, panels * tile.width, tile.rows),
            **window.arguments,
            **numbered(tiles=tiles, count=counts),
            left=direct.left,
            right=right,
            direct=direct.right["right"],
            bounds=bounds_pointer,
            taps=math.prod(kernel),
            epilogue=epilogue,
            count=count,
            stride0=image_pitch,
            pieces=pieces,
            panels=panels,
            channels=channels,
            depth=pieces * channels,
            columns=filters,
        )

    return launch
