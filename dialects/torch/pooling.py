"""Max and average pooling over two or three axes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array, widened
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import (
    Constants,
    TensorInfo,
    along,
    check,
    common_dtype,
    torch_op,
)
from onnx_lower.dialects.torch.windows import check_window, padded_evenly, taps, window_counts


def _pooled_type(
    rank: int,
    x: TensorInfo,
    kernel: Constants,
    strides: Constants,
    pads: Constants,
    dilations: Constants,
) -> TensorInfo:
    check(x.rank == rank + 2 == len(kernel) + 2, f"the op pools {rank} axes")
    check_window(x.rank, strides, pads, dilations)
    counts = window_counts(x.shape[2:], kernel, strides, pads, dilations)
    return TensorInfo((*x.shape[:2], *counts), common_dtype(x, kinds="iuf"))


def _averaged_type(
    rank: int,
    x: TensorInfo,
    kernel: Constants,
    strides: Constants,
    pads: Constants,
    ceil_mode: bool,
    count_pads: bool,
) -> TensorInfo:
    check(not ceil_mode, "ceil_mode is outside our subset")
    common_dtype(x, kinds="f")
    return _pooled_type(rank, x, kernel, strides, pads, (1,) * rank)


def _pool(combine: np.ufunc, x: Array, identity: Any, *window: Constants) -> Array:
    """One axis at a time, which takes the sum of the kernel's sides and not their product."""
    kernel, strides, pads, dilations = window
    counts = window_counts(x.shape[2:], *window)
    x = padded_evenly(x, pads, identity)
    for axis, per_axis in enumerate(zip(counts, kernel, strides, dilations), 2):
        first, *others = (x[along(axis, tap)] for _, tap in taps(*([n] for n in per_axis)))
        x = combine(first, others[0]) if others else first.copy()
        for other in others[1:]:
            combine(x, other, out=x)
    return x


def max_pool(
    x: Array, kernel: Constants, strides: Constants, pads: Constants, dilations: Constants
) -> Array:
    lowest = dtypes.extremes(x.dtype)[0]
    pooled = _pool(np.maximum, widened(x), lowest, kernel, strides, pads, dilations)
    return pooled.astype(x.dtype, copy=False)


def average_pool(
    x: Array, kernel: Constants, strides: Constants, pads: Constants, ceil: bool, count_pads: bool
) -> Array:
    window = kernel, strides, pads, (1,) * len(kernel)
    sums = _pool(np.add, widened(x), 0, *window)
    if count_pads or not any(pads):
        sums /= math.prod(kernel)
    else:
        sums /= _pool(np.add, np.ones((1, 1, *x.shape[2:]), sums.dtype), 0, *window)
    return sums.astype(x.dtype, copy=False)


for _rank in 2, 3:
    torch_op(
        f"aten.max_pool{_rank}d", operands.MaxPool, partial(_pooled_type, _rank), fixed=(False,)
    )(max_pool)
    torch_op(
        f"aten.avg_pool{_rank}d",
        operands.AveragePool,
        partial(_averaged_type, _rank),
        fixed=(None,),
    )(average_pool)
