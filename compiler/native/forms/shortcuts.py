"""The parts of operators that the native engine takes whole."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_lower.dialects.dtypes import F32, F64, I64
from onnx_lower.dialects.sizes import Size, Truth, maximum, minimum
from onnx_lower.lowering.ir.constants import constant_value
from onnx_lower.lowering.ir.context import op, require
from onnx_lower.lowering.ir.control import if_else
from onnx_lower.lowering.ir.functions import arange, cat, positions, stack, where
from onnx_lower.lowering.ir.shortcuts import BlockWeights, Cell, Recurrence, Shortcuts, Slots
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.ordering import ordering_keys
from onnx_lower.lowering.passes.decompositions.scans import count_up_to
from onnx_lower.native import ops
from onnx_lower.native.kernels.forests import Forest
from onnx_lower.native.kernels.narrow import MIN_NARROW, NarrowMatrix
from onnx_lower.native.kernels.suppression import ABSENT
from onnx_lower.native.llvm.instructions import is_movable

_CACHED_WEIGHTS = 1 << 18  # with more, the threads had better share each step of a recurrence


class NativeShortcuts(Shortcuts):
    def block_product(self, a: Tensor, weights: BlockWeights, may_round: bool) -> Tensor | None:
        codes, zeros, scales = map(constant_value, weights[:3])
        depth = a.static_shape[-1] if a.rank > 1 else None
        if codes is None or zeros is None or scales is None or not depth or a.dtype != F32:
            return None
        columns, blocks, width = codes.shape
        if depth * columns < MIN_NARROW or scales.dtype != F32:
            return None
        matrix = NarrowMatrix.of_bytes(
            codes.reshape(columns, -1),
            weights.bits,
            zeros.reshape(-1, blocks) if zeros.ndim else zeros,
            scales.reshape(columns, blocks),
            depth,
            width * 8 // weights.bits,
        )
        return None if matrix is None else op(ops.NARROW_MATMUL, a, matrix, may_round)

    def appended(
        self, past: Tensor, new: Tensor, kept: Tensor, slots: Size, ends: Tensor, is_padded: Truth
    ) -> tuple[Tensor, Tensor] | None:
        if past.dtype != new.dtype or not is_movable(new.dtype):
            return None
        present = op(ops.APPEND, past, new, kept.flatten(), slots)
        (seen,) = if_else(
            is_padded,
            lambda: [where(positions(present, 2) < ends, present, 0)],
            lambda: [present],
        )
        return present, seen

    def recurred(self, cell: Cell, layer: Recurrence) -> list[Tensor] | None:
        projected, matrix, bias, states, lengths = layer
        count, steps, hidden = matrix.numel, projected.shape[0], matrix.shape[0]
        if projected.dtype != F32 or not isinstance(count, int) or not 0 < count <= _CACHED_WEIGHTS:
            return None
        for state in states:
            require(state.shape[1] == hidden, "an initial state does not fit the hidden size")
        rows = op(ops.RECUR, projected, matrix, bias, cat(states, 1), lengths, cell)
        return [rows.narrow(0, 0, steps), *(rows.at(0, steps + at) for at in range(len(states)))]

    def leaves(self, rows: Tensor, forest: Slots) -> Tensor | None:
        if rows.dtype not in (F32, F64):
            return None
        used, column = np.unique(forest.column, return_inverse=True)
        if 2 * len(used) <= used[-1]:
            rows, forest = rows.take(constant(used, I64), 1), forest._replace(column=column)
        return op(ops.LEAVES, rows.narrow(1, 0, int(forest.column.max()) + 1), Forest(forest))

    def survivors(
        self, boxes: Tensor, scores: Tensor, least: Tensor | None, limit: Size, threshold: Tensor
    ) -> Tensor | None:
        if any(x.dtype != F32 for x in (boxes, scores, threshold)):
            return None
        low, high = boxes.chunks(2, 1)
        height, width = (high - low).chunks(2, 1)
        keys = ordering_keys(scores)
        keys = keys if least is None else where(scores > least, keys, ABSENT)
        room = maximum(minimum(limit, scores.shape[2]), 0)
        lists = op(ops.SUPPRESS, cat([boxes, height * width], 1), keys, threshold, room)
        counts = lists.at(1, 0)
        ends, numbers = counts.cumsum(0), arange(maximum(counts.sum(0).item(), 0))
        owners = count_up_to(ends, numbers)
        places = owners * (room + 1) + numbers - (ends - counts).take(owners) + 1
        classes = maximum(scores.shape[1], 1)
        return stack(
            [owners.quotient(classes), owners.fmod(classes), lists.flatten().take(places)], 1
        )

    def resampled(self, x: Tensor, axis: int, indices: Tensor, weights: Tensor) -> Tensor | None:
        return op(ops.RESAMPLE, x, axis, indices, weights)

    def bordered(self, x: Tensor, margins: Sequence[tuple[int, Size, Tensor]]) -> Tensor | None:
        if not is_movable(x.dtype) or 0 in x.static_shape:
            return None
        return op(ops.BORDER, x, *zip(*margins))
