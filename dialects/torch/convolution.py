"""Convolution and its transpose, for any number of spatial axes, as matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.linalg import through_blas
from onnx_lower.dialects.torch.record import (
    Constants,
    TensorInfo,
    check,
    check_equal,
    common_dtype,
    torch_op,
)
from onnx_lower.dialects.torch.windows import (
    check_window,
    extent,
    padded_evenly,
    taps,
    window_counts,
)

_COLUMN_ELEMENTS = 1 << 19  # unfolded at a time, so that they are still in cache when multiplied
_MIN_COLUMNS = 512  # fewer would spend the time on repacking the weights


def _convolved_type(
    x: TensorInfo,
    w: TensorInfo,
    bias: TensorInfo | None,
    strides: Constants,
    pads: Constants,
    dilations: Constants,
    transposed: bool,
    extra: Constants,
    groups: int,
) -> TensorInfo:
    check(x.rank == w.rank, f"the input has rank {x.rank} and the weights rank {w.rank}")
    check_window(x.rank, strides, pads, dilations)
    check(groups > 0 and w.shape[0] % groups == 0, "the groups must divide the channels")
    inputs, outputs = (w.shape[1] * groups, w.shape[0])[:: -1 if transposed else 1]
    check_equal(x.shape[1], inputs, "the channels of the input and of the weights")
    if bias is not None:
        check(bias.rank == 1 and bias.shape[0] == outputs, "the bias needs one value per channel")
    if transposed:
        check(len(extra) == len(pads) and min(extra) >= 0, "the output padding does not fit")
        spans = _spans(x.shape[2:], w.shape[2:], strides, dilations)
        sizes = [span + more - 2 * pad for span, more, pad in zip(spans, extra, pads)]
        check(all((size >= 0) is not False for size in sizes), "the pads exceed the output")
    else:
        sizes = window_counts(x.shape[2:], w.shape[2:], strides, pads, dilations)
    return TensorInfo((x.shape[0], outputs, *sizes), common_dtype(x, w, bias, kinds="iuf"))


def _spans(*per_axis: Sequence[Any]) -> list[Any]:
    return [extent(n, stride) + extent(k, gap) - 1 for n, k, stride, gap in zip(*per_axis)]


def _forward(
    x: Array, w: Array, strides: Constants, pads: Constants, dilations: Constants, groups: int
) -> Array:
    batch, channels, kernel = len(x), x.shape[1] // groups, w.shape[2:]
    counts = window_counts(x.shape[2:], kernel, strides, pads, dilations)
    x = padded_evenly(x, pads, 0)
    steps = x.strides[2:]
    windows = as_strided(
        x,
        (batch, groups, channels, *kernel, *counts),
        (
            *(x.strides[0], x.strides[1] * channels, x.strides[1]),
            *(step * gap for step, gap in zip(steps, dilations)),
            *(step * stride for step, stride in zip(steps, strides)),
        ),
        writeable=False,
    )
    depth, row = channels * math.prod(kernel), math.prod(counts[1:])
    filters = w.reshape(groups, len(w) // groups, depth)
    result = np.empty((batch, groups, len(w) // groups, counts[0] * row), x.dtype)
    rows = -(-max(_COLUMN_ELEMENTS // max(depth, 1), _MIN_COLUMNS) // row)
    rows = counts[0] if math.prod(kernel) == 1 else -(-counts[0] // -(-counts[0] // rows))
    together = max(1, _COLUMN_ELEMENTS // max(depth * rows * row, 1))
    images = max(1, together // groups)
    for image in range(0, batch, images):
        for group in range(0, groups, together):
            part = slice(image, image + images), slice(group, group + together)
            for top in range(0, counts[0], rows):
                out = result[part][..., top * row : (top + rows) * row]
                columns = windows[
                    part + (slice(None),) * (1 + len(kernel)) + (slice(top, top + rows),)
                ]
                columns = columns.reshape(*out.shape[:2], depth, out.shape[3])
                np.matmul(filters[part[1]], columns, out=out)
    return result.reshape(batch, len(w), *counts)


def _backward(
    x: Array,
    w: Array,
    strides: Constants,
    pads: Constants,
    dilations: Constants,
    extra: Constants,
    groups: int,
) -> Array:
    (batch, channels, *sizes), kernel = x.shape, w.shape[2:]
    spans = [span + more for span, more in zip(_spans(sizes, kernel, strides, dilations), extra)]
    result = np.zeros((batch, w.shape[1] * groups, *spans), x.dtype)
    filters = w.reshape(groups, channels // groups, math.prod(w.shape[1:])).swapaxes(1, 2)
    columns = filters @ x.reshape(batch, groups, channels // groups, math.prod(sizes))
    columns = columns.reshape(*result.shape[:2], math.prod(kernel), *sizes)
    for index, tap in enumerate(taps(sizes, kernel, strides, dilations)):
        result[tap] += columns[:, :, index]
    return result[:, :, *(slice(pad, span - pad) for pad, span in zip(pads, spans))]


@torch_op("aten.convolution", operands.Convolution, _convolved_type)
def convolution(
    x: Array,
    w: Array,
    bias: Array | None,
    strides: Constants,
    pads: Constants,
    dilations: Constants,
    transposed: bool,
    extra: Constants,
    groups: int,
) -> Array:
    check_equal(x.shape[1], len(w) if transposed else w.shape[1] * groups, "the channels")

    def product(x: Array, w: Array) -> Array:
        if transposed:
            return _backward(x, w, strides, pads, dilations, extra, groups)
        return _forward(x, w, strides, pads, dilations, groups)

    result = through_blas(product, x, w, x.shape[1] // groups * math.prod(w.shape[2:]))
    if bias is not None:
        result += bias.astype(result.dtype).reshape(-1, *[1] * len(strides))
    return result.astype(x.dtype, copy=False)
