"""Convolution and pooling. Results lie channels-last in memory, and stay so through later ops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from onnx_lower.dialects.dtypes import F32, Array
from onnx_lower.dialects.sizes import Size, ceil_div, maximum, product, same
from onnx_lower.dialects.torch.operands import Convolution
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.lowering.ir import aten
from onnx_lower.native.kernels import winograd
from onnx_lower.native.kernels.gemm import Product, Taps
from onnx_lower.native.kernels.matrices import row_loops
from onnx_lower.native.kernels.tiles import constant_pointer, pack, packed, tile_for
from onnx_lower.native.kernels.windows import MAX_TAPS, channelwise, padding_value, planewise
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.exactness import Scrutiny
from onnx_lower.native.schedule.joining import concatenated, padded
from onnx_lower.native.schedule.lazy import Lazy
from onnx_lower.native.schedule.rows import MAX_SHUFFLED

Ints = Sequence[int]
_FEW_CHANNELS = 8  # with fewer, a whole row of the kernel is read as one tap


def _channels_last(x: Lazy) -> Lazy:
    return storing.converted(x, F32).permute([0, *range(2, len(x.groups)), 1])


def _channels_first(x: Lazy) -> Lazy:
    return x.permute([0, len(x.groups) - 1, *range(1, len(x.groups) - 1)])


def _taps(
    schedule: Schedule,
    x: Lazy,
    kernel: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Sequence[Size],
    filler: float = 0,
) -> Taps:
    axes, run = (
        range(1, len(x.groups) - 1),
        x.shape[-1] * (kernel[-1] if storing.guess(x.shape[-1]) < _FEW_CHANNELS else 1),
    )
    if isinstance(run, int):
        outside = constant_pointer(np.full(run, filler, F32))
    else:
        outside = storing.pointer(
            storing.dense(schedule, storing.expand(schedule, storing.scalar(filler, F32), [run]))
        )
    return Taps(
        kernel,
        strides,
        dilations,
        pads,
        x.shape[1:-1],
        [x.stride(axis) for axis in axes],
        outside,
    )


def _convolve(
    schedule: Schedule,
    x: Lazy,
    w: Lazy,
    counts: Sequence[Size],
    strides: Ints,
    dilations: Ints,
    pads: Sequence[Size],
    groups: int,
    scrutiny: Scrutiny,
) -> Lazy:
    """`x` and the result are [N, *spatial, C]. `pads` come before; `counts` say where to stop."""
    filters, channels, *kernel = map(int, w.shape)  # type: ignore[arg-type]
    weights, rank, each = storing.constant_value(w), len(kernel), filters // groups
    if (
        weights is not None
        and channels == each == 1
        and groups > 1
        and math.prod(kernel) <= MAX_TAPS
    ):
        x = storing.with_contiguous_rows(schedule, x, whole_axes=True)
        vectors = packed(
            schedule, weights.reshape(1, filters, -1).swapaxes(1, 2), schedule.target.lanes
        )
        return channelwise(
            schedule,
            "dot",
            x,
            counts,
            _taps(schedule, x, kernel, strides, dilations, pads),
            vectors,
        )
    merges = groups == 1 and channels < _FEW_CHANNELS and kernel[-1] > 1 and dilations[-1] == 1
    if merges:
        after = maximum((counts[-1] - 1) * strides[-1] + kernel[-1] - x.shape[-2] - pads[-1], 0)
        shape = (*x.shape[:-2], x.shape[-2] + pads[-1] + after, channels)
        x = padded(
            schedule,
            x,
            [0] * rank + [pads[-1], 0],
            storing.scalar(0, F32),
            storing.fresh(F32, shape),
        )
        pads = [*pads[:-1], 0]
    x = storing.with_contiguous_rows(schedule, x, whole_axes=True)
    taps: Taps | None = _taps(schedule, x, kernel, strides, dilations, pads)
    loops = [(x.shape[0], x.stride(0)), *((count, 0) for count in counts)]
    if merges and taps:
        taps = taps._replace(kernel=[*kernel[:-1], 1])
    elif (
        math.prod(kernel) == 1
        and all(map(same, counts, x.shape[1:-1]))
        and max(strides) == 1
        and all(same(pad, 0) for pad in pads)
    ):
        taps, loops = None, row_loops(x)
    tile = tile_for(schedule.target, each, channels * math.prod(kernel))
    order = [0, *range(3, rank + 3), 2, 1]  # to [groups, *kernel, channels, filters]
    if weights is not None:
        matrices = (
            weights.reshape(groups, each, channels, *kernel)
            .transpose(order)
            .reshape(groups, -1, each)
        )
        right = packed(schedule, matrices, tile.width)
    else:
        arranged = storing.view(schedule, w, groups, each, channels, *kernel).permute(order)
        right = pack(
            schedule,
            storing.view(schedule, arranged, groups, math.prod(kernel) * channels, each),
            tile.width,
        )
    depth, rows = channels * (kernel[-1] if merges else 1), x.shape[0] * product(counts)
    direct = Product(
        tile,
        storing.pointer(x),
        loops,
        {"right": right},
        rows,
        each,
        depth,
        groups,
        groups > 1,
        taps,
    )
    quicker = (
        winograd.launcher(schedule, direct, weights.astype(F32, copy=False), scrutiny)
        if taps and weights is not None
        else None
    )
    return storing.produced(
        schedule,
        F32,
        (x.shape[0], *counts, filters),
        1,
        quicker or partial(direct.launch, schedule),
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
        weights, ones = (
            storing.constant(np.ascontiguousarray(filters).reshape(-1, *filters.shape[2:])),
            [1] * rank,
        )
        return _convolve(
            schedule,
            x,
            weights,
            counts,
            ones,
            ones,
            [taps - 1 for taps in filters.shape[3:]],
            groups,
            scrutiny,
        )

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
    schedule: Schedule, shape: Shape, conv: Convolution[Lazy], scrutiny: Scrutiny
) -> Lazy:
    """Gives float32."""
    x, sizes = _channels_last(conv.input), shape[2:]
    if conv.transposed:
        weights = storing.constant_value(conv.weight)
        assert weights is not None
        y = _convolve_transposed(
            schedule, x, weights, sizes, conv.stride, conv.padding, conv.groups, scrutiny
        )
    else:
        window = conv.stride, conv.dilation, conv.padding
        y = _convolve(schedule, x, conv.weight, sizes, *window, conv.groups, scrutiny)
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
    x = storing.with_contiguous_rows(schedule, _channels_last(x), whole_axes=True)
    taps = _taps(schedule, x, kernel, strides, dilations, pads, padding_value(kind))
    return _channels_first(channelwise(schedule, kind, x, shape[2:], taps))
