"""The linear maps of Winograd's method: into its points, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import F32, Array
from onnx_lower.native.llvm.assembly import Value
from onnx_lower.native.llvm.kernel import KernelCode
from onnx_lower.native.runtime.memory import aligned_empty
from onnx_lower.native.schedule.commands import blocks

_POINTS = (0, 1, -1, 2, -2, 0.5)  # and infinity


class Method(NamedTuple):
    """Along each axis."""

    outputs: int
    taps: int


@cache
def transforms(method: Method) -> tuple[Array, Array, Array]:
    """Toom-Cook: the matrices for the input, the filter and the output."""
    outputs, taps = method
    size = outputs + taps - 1
    points = np.array(_POINTS[: size - 1], float)

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = np.linalg.inv(powers(size)).T
    scales = np.array([row[np.abs(row) > 1e-9][-1] for row in inputs])[
        :, None
    ]  # keeps its rows whole
    return np.round(inputs / scales, 9), powers(taps) * scales, powers(outputs).T


def _mix(row: Array, values: Sequence[Value]) -> Value:
    terms = sorted(
        ((weight, value) for weight, value in zip(row.tolist(), values) if weight),
        key=lambda t: t[0] != 1,
    )
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for weight, value in terms[1:]:
        total = (
            total + value
            if weight == 1
            else total - value
            if weight == -1
            else value.times_plus(weight, total)
        )
    return total


def transform(
    f: KernelCode,
    matrix: Array,
    rank: int,
    load: Callable[[Any], Value],
    save: Callable[[Any, Value], None],
) -> None:
    """Applies the matrix along each axis of a tile of vectors, which are numbered row by row."""
    after, before = matrix.shape
    if rank == 2:
        middle = f.stack("float", after * before * f.lanes)
        with f.loop(0, before) as column:
            values = [load(column + row * before) for row in range(before)]
            for row in range(after):
                middle.at((column + row * before) * f.lanes).store(_mix(matrix[row], values))
        with f.loop(0, after) as line:
            values = [
                middle.at((line * before + at) * f.lanes).load("float", f.lanes)
                for at in range(before)
            ]
            for at in range(after):
                save(line * after + at, _mix(matrix[at], values))
    else:
        values = [load(at) for at in range(before)]
        for at in range(after):
            save(at, _mix(matrix[at], values))


def transformed_filters(w: Array, method: Method, width: int) -> Array:
    """[points, panels, pieces * channels, width], a panel at a time to spare memory."""
    (filters, channels, *kernel), to_points = w.shape, transforms(method)[1]
    if len(kernel) == 2:
        to_points, w = np.kron(to_points, to_points), w.reshape(filters, channels, 9)
    taps = to_points.shape[1]
    depth = blocks(w.shape[2], taps) * channels
    result = aligned_empty((len(to_points), blocks(filters, width), depth, width), F32)
    for index in range(result.shape[1]):
        panel = w[index * width :][:width]
        panel = np.pad(panel, [(0, width - len(panel)), (0, 0), (0, -w.shape[2] % taps)])
        pieces = panel.reshape(width, channels, -1, taps).transpose(2, 1, 3, 0)
        # Many small products, as a large one would wake the BLAS library's threads.
        points = to_points @ pieces.astype(float, order="C").reshape(depth, taps, width)
        result[:, index] = points.swapaxes(0, 1)
    return result
