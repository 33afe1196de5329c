"""Convolution and pooling. Results lie channels-last in memory, and stay so through later ops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import F32, Array
from onnx_lower.dialects.sizes import Size, ceil_div, maximum, product, same
from onnx_lower.dialects.torch.operands import Convolution
from onnx_lower.dialects.torch.record import Shape, replaced
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering.ir import aten
from onnx_lower.native.kernels import winograd
from onnx_lower.native.kernels.gemm import Product, Taps
from onnx_lower.native.kernels.matrices import readable_in_words, row_loops, tile_of
from onnx_lower.native.kernels.packing import constant_pointer, panels
from onnx_lower.native.kernels.tiles import Tile
from onnx_lower.native.kernels.windows import MAX_WIDTH, channelwise, padding_value, planewise
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.exactness import Scrutiny
from onnx_lower.native.schedule.joining import concatenated, padded
from onnx_lower.native.schedule.lazy import Lazy
from onnx_lower.native.schedule.rows import MAX_SHUFFLED

Ints = Sequence[int]
_FEW_CHANNELS = 8  # with fewer, a whole row of the kernel is read as one tap


class Window(NamedTuple):
    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Sequence[Size]  # before each axis
    counts: Sequence[Size]
    filler: Lazy  # what the padding holds
    touches_input: bool = True  # whether no window lies beyond the end of an axis


def _channels_last(x: Lazy) -> Lazy:
    return x.permute([0, *range(2, len(x.groups)), 1])


def _channels_first(x: Lazy) -> Lazy:
    return x.permute([0, len(x.groups) - 1, *range(1, len(x.groups) - 1)])


def _taps(schedule: Schedule, x: Lazy, window: Window, run: Size) -> Taps:
    """`run` elements are read at each tap."""
    length, known = ceil_div(run, 4) * 4, storing.constant_value(window.filler)
    if isinstance(length, int) and known is not None:
        outside = constant_pointer(np.full(length, known, x.dtype))
    else:
        line = storing.fresh(x.dtype, [length])
        storing.store(schedule, storing.expand(schedule, window.filler, [length]), line)
        outside = storing.pointer(line)
    pitches = [x.stride(axis) for axis in range(1, len(x.groups) - 1)]
    return Taps(*window[:4], x.shape[1:-1], pitches, outside)


def _depthwise(schedule: Schedule, x: Lazy, w: Lazy, window: Window) -> Lazy:
    x = storing.with_contiguous_rows(schedule, x, whole_axes=True)
    by_tap = storing.view(schedule, w, w.shape[0], 1, math.prod(window.kernel)).permute([1, 2, 0])
    vectors = panels(schedule, by_tap, Tile(1, 1, schedule.target.lanes))
    taps = _taps(schedule, x, window, x.shape[-1])
    return channelwise(schedule, "dot", x, window.counts, taps, vectors)


def _with_rows_as_taps(schedule: Schedule, x: Lazy, window: Window) -> tuple[Lazy, Window]:
    """Pads the last spatial axis, so that a whole row of the kernel can be read as one tap."""
    (*kernel, width), (*pads, before) = window.kernel, window.pads
    length = maximum(
        extent(window.counts[-1], window.strides[-1]) - 1 + width, before + x.shape[-2]
    )
    whole = storing.fresh(x.dtype, replaced(x.shape, -2, length))
    x = padded(schedule, x, [0] * len(window.kernel) + [before, 0], window.filler, whole)
    return x, window._replace(kernel=[*kernel, 1], pads=[*pads, 0])


def _is_pointwise(x: Lazy, window: Window) -> bool:
    is_single = math.prod(window.kernel) == max(window.strides) == 1
    is_whole = all(map(same, window.counts, x.shape[1:-1]))
    return is_single and is_whole and all(same(pad, 0) for pad in window.pads)


def _convolve(
    schedule: Schedule, x: Lazy, w: Lazy, window: Window, groups: int, scrutiny: Scrutiny
) -> Lazy:
    """`x` and the result are [N, *spatial, C]. `x` is float32, or bytes as `matmul` takes them."""
    filters, channels, *kernel = map(int, w.shape)  # type: ignore[arg-type]
    rank, each, run = len(kernel), filters // groups, channels
    if channels == each == 1 and groups > 1 and kernel[-1] <= MAX_WIDTH:
        return _depthwise(schedule, x, w, window)
    is_pointwise = _is_pointwise(x, window)
    if groups == 1 and channels < _FEW_CHANNELS and kernel[-1] > 1 and window.dilations[-1] == 1:
        (x, window), run = _with_rows_as_taps(schedule, x, window), channels * kernel[-1]
    else:
        x = storing.with_contiguous_rows(schedule, readable_in_words(schedule, x, run), True)
    taps = None if is_pointwise else _taps(schedule, x, window, run)
    loops = [(x.shape[0], x.stride(0)), *((count, 0) for count in window.counts)]
    tile = tile_of(schedule, x.dtype, each, channels * math.prod(kernel))
    arranged = storing.view(schedule, w, groups, each, channels, *kernel)
    arranged = arranged.permute([0, *range(3, rank + 3), 2, 1])
    arranged = storing.view(schedule, arranged, groups, math.prod(window.kernel), run, each)
    direct = Product(
        tile,
        storing.pointer(x),
        loops if taps else row_loops(x),
        {"right": panels(schedule, arranged, tile)},
        x.shape[0] * product(window.counts),
        each,
        run,
        groups,
        groups > 1,
        taps,
    )
    launch = None
    if taps and x.dtype == F32 and window.touches_input:
        weights = storing.constant_value(w)
        launch = None if weights is None else winograd.launcher(schedule, direct, weights, scrutiny)
    shape = x.shape[0], *window.counts, filters
    return storing.produced(
        schedule, tile.dtype, shape, 1, launch or partial(direct.launch, schedule)
    )


def _convolve_transposed(
    schedule: Schedule,
    x: Lazy,
    w: Array,
    sizes: Sequence[Size],
    strides: Ints,
    pads: Ints,
    groups: int,
    scrutiny: Scrutiny,
) -> Lazy:
    """Each phase of the stride is a plain convolution. Phases with equally many taps run as one."""
    rank, (batch, *_), each = len(strides), x.shape, w.shape[1]
    w = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)  # [groups, filters, channels, *kernel]
    counts = [ceil_div(size + pad, stride) for size, pad, stride in zip(sizes, pads, strides)]
    phases = [
        np.flip(
            w[:, :, :, *(slice(at, None, stride) for at, stride in zip(phase, strides))],
            tuple(range(3, 3 + rank)),
        )
        for phase in itertools.product(*map(range, strides))
    ]

    def convolved(filters: Array) -> Lazy:
        if not filters.size:
            return storing.expand(schedule, storing.scalar(0, F32), (batch, *counts, groups * each))
        weights = storing.constant(np.ascontiguousarray(filters).reshape(-1, *filters.shape[2:]))
        kernel, ones = filters.shape[3:], [1] * rank
        befores = [taps - 1 for taps in kernel]
        touches = all(
            (count - before <= size) is True
            for count, before, size in zip(counts, befores, x.shape[1:])
        )
        window = Window(kernel, ones, ones, befores, counts, storing.scalar(0, F32), touches)
        return _convolve(schedule, x, weights, window, groups, scrutiny)

    if groups == 1 and len({phase.shape for phase in phases}) == 1:
        y = convolved(np.concatenate(phases, 1))
    else:
        x = storing.with_contiguous_rows(schedule, x, whole_axes=True)
        whole = storing.fresh(F32, (batch, *counts, len(phases) * groups * each))
        y = concatenated(schedule, list(map(convolved, phases)), rank + 1, whole)
    y = storing.view(schedule, y, batch, *counts, *strides, groups * each)
    y = y.permute(
        [0, *(1 + axis + rank * side for axis in range(rank) for side in (0, 1)), 2 * rank + 1]
    )
    y = storing.view(
        schedule,
        y,
        batch,
        *(count * stride for count, stride in zip(counts, strides)),
        groups * each,
    )
    for axis, (size, pad) in enumerate(zip(sizes, pads), 1):
        y = storing.narrow(schedule, y, axis, pad, size)
    return y


def convolution(
    schedule: Schedule,
    shape: Shape,
    conv: Convolution[Lazy],
    scrutiny: Scrutiny,
    filler: Lazy | None = None,
) -> Lazy:
    """Gives float32. With a `filler` for the padding, it takes bytes and gives int32."""
    x = _channels_last(conv.input if filler else storing.converted(conv.input, F32))
    if conv.transposed:
        weights = storing.constant_value(conv.weight)
        assert weights is not None
        y = _convolve_transposed(
            schedule, x, weights, shape[2:], conv.stride, conv.padding, conv.groups, scrutiny
        )
    else:
        kernel: Any = conv.weight.shape[2:]
        moves = conv.stride, conv.dilation, conv.padding
        window = Window(kernel, *moves, shape[2:], filler or storing.scalar(0, F32))
        y = _convolve(schedule, x, conv.weight, window, conv.groups, scrutiny)
    if conv.bias is not None:
        y = storing.apply(schedule, aten.add, F32, y.shape, y, storing.converted(conv.bias, F32))
    return _channels_first(y)


def pooled(
    schedule: Schedule,
    kind: str,
    shape: Shape,
    x: Lazy,
    kernel: Ints,
    strides: Ints,
    pads: Ints,
    dilations: Ints,
) -> Lazy:
    """The maximum or the sum of each window, in the layout that `x` has."""
    planar = storing.laid_out_like(x, x.shape).is_dense
    if planar and len(kernel) == 2 and strides[1] <= MAX_SHUFFLED:
        x = storing.dense(schedule, storing.converted(x, F32))
        return planewise(schedule, kind, x, shape[2:], kernel, strides, pads, dilations)
    x = storing.with_contiguous_rows(schedule, _channels_last(storing.converted(x, F32)), True)
    filler = storing.scalar(padding_value(kind), F32)
    taps = _taps(
        schedule, x, Window(kernel, strides, dilations, pads, shape[2:], filler), x.shape[-1]
    )
    return _channels_first(channelwise(schedule, kind, x, shape[2:], taps))
