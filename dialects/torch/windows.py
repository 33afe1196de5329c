"""Sliding windows, as convolution and pooling share them. Tensors are [N, C, *spatial]."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch.movement import padded
from onnx_lower.dialects.torch.record import check


def extent(kernel: Any, dilation: int) -> Any:
    return (kernel - 1) * dilation + 1


def check_window(
    rank: int, strides: Sequence[int], pads: Sequence[int], dilations: Sequence[int]
) -> None:
    fit = 0 < rank - 2 == len(strides) == len(pads) == len(dilations)
    check(fit, f"strides, pads and dilations do not fit an input of rank {rank}")
    check(min(*strides, *dilations) > 0, "strides and dilations must be positive")
    check(min(pads) >= 0, "pads cannot be negative")


def window_counts(
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
) -> list[Any]:
    counts = []
    for size, width, stride, pad, dilation in zip(sizes, kernel, strides, pads, dilations):
        room = size + 2 * pad - extent(width, dilation)
        check((room >= 0) & (width > 0), "the kernel is empty, or larger than the padded input")
        counts.append(room // stride + 1)
    return counts


def padded_evenly(x: Array, pads: Sequence[int], value: Any) -> Array:
    return padded(x, [(0, 0), (0, 0), *zip(pads, pads)], value) if any(pads) else x


def taps(
    counts: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Iterator[tuple[Any, ...]]:
    """For each kernel position, the subscript of the elements that it meets."""
    per_axis = [
        [slice(i * gap, i * gap + extent(count, stride), stride) for i in range(width)]
        for count, width, stride, gap in zip(counts, kernel, strides, dilations)
    ]
    return ((..., *tap) for tap in product(*per_axis))
