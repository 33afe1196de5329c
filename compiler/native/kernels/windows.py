"""Kernels that treat each channel on its own: depthwise convolution and pooling."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import Size, ceil_div, product
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.native.kernels.gemm import Taps
from onnx_lower.native.llvm import instructions
from onnx_lower.native.llvm.assembly import Value
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, larger, smaller
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import (
    TASK_ELEMENTS,
    Call,
    Pointer,
    Schedule,
    Tiling,
    blocks,
    numbered,
    rounded_up,
)
from onnx_lower.native.schedule.lazy import Lazy
from onnx_lower.native.schedule.rows import MAX_SHUFFLED, strided_load

MAX_TAPS = 49  # they are unrolled
_TILE = 2048
_PREFETCH_AHEAD = 1024
_COMBINERS = {"dot": operator.add, "sum": operator.add, "max": instructions.maximum}


def padding_value(kind: str) -> float:
    return -math.inf if kind == "max" else 0.0


def _channel_tiling(threads: Number, lines: Number, width: Number, channels: Number) -> Tiling:
    pitch = rounded_up(larger(channels, 1), 16)
    run = larger(1, _TILE // pitch)
    across = blocks(width, run)
    each = larger(1, TASK_ELEMENTS // 2 // larger(smaller(run, width) * pitch, 1))
    return {
        "tasks": blocks(lines * across, each),
        "scratch": 4 * run * pitch,
        "runs": lines * across,
        "each": each,
        "run": run,
        "across": across,
        "wide": pitch,
    }


@task
def _channelwise(f: KernelCode, kind: str, kernel: tuple[int, ...], reach: int) -> None:
    """For channels-last data: whole vectors of channels, one output position at a time."""
    number, tile = f.parameters[2:]
    rank, lanes, wide, outside = len(kernel), f.lanes, f["wide"], f.pointer("outside")
    last, width = rank - 1, f[f"count{rank - 1}"]

    def tap(axis: int, place: Value, index: int) -> tuple[Value, Value]:
        at = place * f[f"step{axis}"] - f[f"pad{axis}"] + f[f"gap{axis}"] * index
        return at.below(f[f"limit{axis}"]), at * f[f"pitch{axis}"]

    with f.loop(number * f["each"], ((number + 1) * f["each"]).min(f["runs"])) as index:
        line, part = f.unravel(index, [f["across"]])
        image, *places = f.unravel(line, f.several("count", last))
        lines = [(f.constant(1, "i1"), f.pointer("x").at(image * f["image_pitch"]))]
        for axis, place in enumerate(places):
            moves = [tap(axis, place, at) for at in range(kernel[axis])]
            lines = [(inside & ok, start.at(by)) for inside, start in lines for ok, by in moves]
        left = part * f["run"]
        right = (left + f["run"]).min(width)
        # Windows that lie wholly inside need no checks, and keep their weights in registers.
        whole = reduce(operator.and_, [inside for inside, _ in lines])
        low = whole.select(f["first_whole"].max(left).min(right), right)
        high = f["end_whole"].max(low).min(right)
        for channel, mask in f.vectors(f["channels"], lanes):
            weights = _weights(f, kind, kernel, channel)
            with f.loop(low, high) as column:
                moves = [tap(last, column, at) for at in range(kernel[last])]
                starts = [[start.at(by + channel) for _, by in moves] for _, start in lines]
                for line_starts in starts[-reach:] if rank > 1 else ():  # what the next line adds
                    for start in line_starts[:reach]:
                        start.at(f[f"step{last - 1}"] * f[f"pitch{last - 1}"]).prefetch()
                tile.at((column - left) * wide + channel).store(
                    _combined(kind, starts, weights, mask)
                )
        with f.loop(0, right - left - (high - low)) as edge:
            column = left + edge + (left + edge >= low).select(high - low, 0)
            moves = [tap(last, column, at) for at in range(kernel[last])]
            picked = [
                [(inside & ok).select(start.at(by), outside) for ok, by in moves]
                for inside, start in lines
            ]
            for channel, mask in f.vectors(f["channels"], lanes):
                starts = [[start.at(channel) for start in row] for row in picked]
                total = _combined(kind, starts, _weights(f, kind, kernel, channel), mask)
                tile.at((column - left) * wide + channel).store(total)
        f.run("epilogue", line * width + left, right - left, 0, f["channels"], tile, wide)


def _weights(f: KernelCode, kind: str, kernel: Sequence[int], channel: Value) -> list[Value]:
    taps = math.prod(kernel) * (kind == "dot")
    return [
        f.pointer("w").at(channel * taps + at * f.lanes).load("float", f.lanes)
        for at in range(taps)
    ]


def _combined(
    kind: str, starts: Sequence[Sequence[Value]], weights: Sequence[Value], mask: Value | None
) -> Value:
    """Each line of the window is a chain of its own, to hide the latency."""
    chains, factors = [], iter(weights)
    for line in starts:
        total, *rest = (start.load("float", start.f.lanes, mask) for start in line)  # type: ignore[attr-defined]
        total = total * next(factors) if weights else total
        for value in rest:
            total = (
                value.times_plus(next(factors), total)
                if weights
                else _COMBINERS[kind](total, value)
            )
        chains.append(total)
    return reduce(_COMBINERS[kind], chains)


def channelwise(
    schedule: Schedule,
    kind: str,
    x: Lazy,
    counts: Sequence[Size],
    taps: Taps,
    weights: Pointer | None = None,
) -> Lazy:
    """`x` is [N, *spatial, C] in memory, and so is the result."""
    batch, channels, step = x.shape[0], x.shape[-1], taps.strides[-1]

    def launch(epilogue: Call) -> None:
        schedule.add(
            _channelwise(schedule.target, kind, tuple(taps.kernel), min(step, 2)),
            _channel_tiling,
            (batch * product(counts[:-1]), counts[-1], channels),
            **taps.arguments,
            **numbered(count=counts),
            x=storing.pointer(x),
            w=weights,
            image_pitch=x.stride(0),
            channels=channels,
            first_whole=ceil_div(taps.pads[-1], step),
            end_whole=(taps.sizes[-1] + taps.pads[-1] - extent(taps.kernel[-1], taps.dilations[-1]))
            // step
            + 1,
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
