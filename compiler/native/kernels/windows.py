"""Kernels that treat each channel on its own: depthwise convolution and pooling."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from typing import NamedTuple

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import Size, product, same
from onnx_lower.native.kernels.gemm import Taps
from onnx_lower.native.llvm import instructions
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import (
    Call,
    Pointer,
    Schedule,
    Tiling,
    blocks,
    numbered,
    per_task,
    rounded_up,
)
from onnx_lower.native.schedule.lazy import Lazy
from onnx_lower.native.schedule.rows import MAX_SHUFFLED, strided_load

MAX_WIDTH = 64  # of a window; its taps along the last axis are unrolled
_TILE = 2048
_PREFETCH_AHEAD = 1024
_COMBINERS = {"sum": operator.add, "max": instructions.maximum}


def padding_value(kind: str) -> float:
    return -math.inf if kind == "max" else 0.0


class _Stencil(NamedTuple):
    """Neighbouring results are computed together, and share what they load."""

    kind: str
    width: int
    stride: int
    gap: int
    together: int

    @property
    def reads(self) -> list[int]:
        """The places that they read, from the first one's first."""
        pairs = itertools.product(range(self.together), range(self.width))
        return sorted({result * self.stride + tap * self.gap for result, tap in pairs})


def _channel_tiling(
    threads: Number, lines: Number, width: Number, channels: Number, together: Number, table: Number
) -> Tiling:
    pitch = rounded_up(larger(channels, 1), 16)
    run = larger(1, _TILE // pitch // together) * together
    across = blocks(width, run)
    each = per_task(smaller(run, width) * pitch)
    return {
        "tasks": blocks(lines * across, each),
        "scratch": 4 * run * pitch + 8 * table,
        "runs": lines * across,
        "each": each,
        "run": run,
        "across": across,
        "wide": pitch,
    }


def _list_lines(f: KernelCode, line: Value, outer_axes: int, lines: Value) -> Value:
    """Writes where each line of the window that is not padding starts, and its number."""
    image, *places = f.unravel(line, f.several("count", outer_axes))
    start, number, count = (
        f.pointer("x").at(image * f["image_pitch"]),
        f.size(0),
        Variable(f.size(0)),
    )
    with ExitStack() as loops:
        for axis, place in enumerate(places):
            tap = loops.enter_context(f.loop(0, f[f"kernel{axis}"]))
            at = place * f[f"step{axis}"] - f[f"pad{axis}"] + f[f"gap{axis}"] * tap
            loops.enter_context(f.when(at.below(f[f"limit{axis}"])))
            start, number = start.at(at * f[f"pitch{axis}"]), number * f[f"kernel{axis}"] + tap
        lines.at(2 * count.get(), "ptr").store(start)
        lines.at(2 * count.get() + 1, "i64").store(number)
        count.set(count.get() + 1)
    return count.get()


def _results(
    f: KernelCode,
    stencil: _Stencil,
    pointers: Value,
    lines: Value,
    count: Value,
    channel: Value,
    mask: Value | None,
) -> list[Value]:
    """`pointers` has, for each of `count` lines, where each read starts."""
    kind, reads = stencil.kind, stencil.reads
    totals = [
        Variable(f.constant(padding_value(kind), "float", f.lanes)) for _ in range(stencil.together)
    ]
    with f.loop(0, count) as line:
        starts, loaded = pointers.at(line * len(reads), "ptr"), {}
        if kind == "dot":
            first = lines.at(2 * line + 1, "i64").load("i64") * (stencil.width * f.lanes)
            weights = f.pointer("w").at(channel * f["taps"] + first)
        for tap in range(stencil.width):
            if kind == "dot":
                weight = weights.at(tap * f.lanes).load("float", f.lanes)
            for result, total in enumerate(totals):
                if (read := result * stencil.stride + tap * stencil.gap) not in loaded:
                    start = starts.at(reads.index(read), "ptr").load("ptr")
                    loaded[read] = start.at(channel).load("float", f.lanes, mask)
                value, old = loaded[read], total.get()
                total.set(
                    value.times_plus(weight, old) if kind == "dot" else _COMBINERS[kind](old, value)
                )
    return [total.get() for total in totals]


@task
def _channelwise(f: KernelCode, stencil: _Stencil, last: int, is_whole: bool) -> None:
    """For channels-last data. `is_whole` says that the channels fill whole vectors."""
    number, tile = f.parameters[2:]
    wide, width, reads = f["wide"], f[f"count{last}"], f.constant(stencil.reads, "i64")
    lines = tile.at(f["run"] * wide)
    pointers = lines.at(2 * f["lines"], "ptr")
    with f.loop(*f.share(number, "runs")) as index:
        line, part = f.unravel(index, [f["across"]])
        count, left = _list_lines(f, line, last, lines), part * f["run"]
        right = (left + f["run"]).min(width)
        with f.loop(left, right, stencil.together) as column:
            places = reads + (column * stencil.stride - f[f"pad{last}"])
            inside, offsets = places.below(f[f"limit{last}"]), places * f[f"pitch{last}"]
            with f.loop(0, count) as at:
                starts = lines.at(2 * at, "ptr").load("ptr").at(offsets)
                pointers.at(at * reads.lanes, "ptr").store(
                    inside.select(starts, f.pointer("outside"))
                )
            for channel, mask in f.vectors(f["channels"], f.lanes, is_whole):
                for step, total in enumerate(
                    _results(f, stencil, pointers, lines, count, channel, mask)
                ):
                    tile.at((column - left + step) * wide + channel).store(total)
        f.run("epilogue", line * width + left, right - left, 0, f["channels"], tile, wide)


def channelwise(
    schedule: Schedule,
    kind: str,
    x: Lazy,
    counts: Sequence[Size],
    taps: Taps,
    weights: Pointer | None = None,
) -> Lazy:
    """`x` is [N, *spatial, C] in memory, and so is the result."""
    batch, channels, target = x.shape[0], x.shape[-1], schedule.target
    choices = [8, 7] if target.registers == 32 else [4]
    together = next((n for n in choices if same(counts[-1] % n, 0)), choices[0])
    stencil = _Stencil(kind, taps.kernel[-1], taps.strides[-1], taps.dilations[-1], together)
    lines = math.prod(taps.kernel[:-1])

    def launch(epilogue: Call) -> None:
        table = lines * (len(stencil.reads) + 2)
        schedule.add(
            _channelwise(target, stencil, len(counts) - 1, same(channels % target.lanes, 0)),
            _channel_tiling,
            (batch * product(counts[:-1]), counts[-1], channels, together, table),
            **taps.arguments,
            **numbered(count=counts),
            x=storing.pointer(x),
            w=weights,
            image_pitch=x.stride(0),
            channels=channels,
            lines=lines,
            taps=math.prod(taps.kernel),
            epilogue=epilogue,
        )

    return storing.produced(schedule, F32, (batch, *counts, channels), 1, launch)


def _plane_tiling(threads: Number, lines: Number, width: Number, padded: Number) -> Tiling:
    wide, buffer = rounded_up(larger(width, 1), 16), rounded_up(padded + 16 * MAX_SHUFFLED, 16)
    each = larger(1, _TILE // larger(wide, padded))
    return {
        "tasks": blocks(lines, each),
        "scratch": 4 * each * (wide + buffer),
        "each": each,
        "wide": wide,
        "buffer": buffer,
    }


@task
def _planewise(f: KernelCode, kind: str, height: int, width: int, stride: int) -> None:
    """For planes of one channel: combines rows into a padded line, then along that line."""
    number, tile = f.parameters[2:]
    lanes, combine, first = f.lanes, _COMBINERS[kind], number * f["each"]
    count, filler = (
        (f["lines"] - first).min(f["each"]),
        f.constant(padding_value(kind), "float", lanes),
    )
    buffers = tile.at(f["each"] * f["wide"])
    with f.loop(0, count) as index:
        plane, place = f.unravel(first + index, [f["count0"]])
        line, top = buffers.at(index * f["buffer"]), place * f["step0"] - f["pad0"]
        rows = [top + f["gap0"] * at for at in range(height)]
        starts = [f.pointer("x").at((plane * f["limit0"] + row) * f["limit1"]) for row in rows]
        # A row outside the plane is read with an empty mask.
        insides = [row.below(f["limit0"]).splat(lanes) for row in rows]
        with f.loop(0, f["pad1"], lanes) as column:
            line.at(column).store(filler)
        for column, mask in f.vectors(f["limit1"], lanes):
            masks = [inside if mask is None else inside & mask for inside in insides]
            values = [
                start.at(column).load("float", lanes, own, filler)
                for start, own in zip(starts, masks)
            ]
            line.at(f["pad1"] + column).store(reduce(combine, values))
            for start in starts[-stride:]:
                start.at(column + _PREFETCH_AHEAD).prefetch()
        with f.loop(0, f["pad1"], lanes) as column:
            line.at(f["pad1"] + f["limit1"] + column).store(filler)
    # A second loop, so that no load waits for a store that it only partly overlaps.
    with f.loop(0, count) as index, f.loop(0, f["count1"], lanes) as column:
        starts = [
            buffers.at(index * f["buffer"] + column * stride + f["gap1"] * at)
            for at in range(width)
        ]
        values = [strided_load(f, start, "float", lanes, stride, None) for start in starts]
        tile.at(index * f["wide"] + column).store(reduce(combine, values))
    f.run("epilogue", first, count, 0, f["count1"], tile, f["wide"])


def planewise(
    schedule: Schedule, kind: str, x: Lazy, counts: Sequence[Size], *window: Sequence[int]
) -> Lazy:
    """`x` is a dense [N, C, H, W], and so is the result."""
    kernel, strides, pads, dilations = window
    lines = product(x.shape[:2]) * counts[0]

    def launch(epilogue: Call) -> None:
        schedule.add(
            _planewise(schedule.target, kind, *kernel, strides[1]),
            _plane_tiling,
            (lines, counts[1], x.shape[3] + 2 * pads[1]),
            **numbered(count=counts, step=strides, pad=pads, gap=dilations, limit=x.shape[2:]),
            x=storing.pointer(x),
            lines=lines,
            epilogue=epilogue,
        )

    return storing.produced(schedule, F32, (*x.shape[:2], *counts), 1, launch)
