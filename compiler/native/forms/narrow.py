"""Finds the quantized weights behind a float matrix."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import same
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import constant_value
from onnx_lower.lowering.ir.graph import Node
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.native.kernels.narrow import NarrowMatrix
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.lazy import Lazy


def _move_behind(x: Tensor) -> Node | None:
    is_move = x.node and x.node.op in (aten.view, aten.permute, aten.slice, aten.broadcast_to)
    return x.node if is_move and None not in x.static_shape else None


def _moved(x: Lazy, move: Node) -> Lazy:
    """Of a constant. Strides do it where they can, so that what is repeated is not copied."""
    shape, moved = move.results[0].shape, None
    if move.op is aten.permute:
        moved = x.permute(move.args.dims)
    elif move.op is not aten.slice:
        moved = x.view(shape) if move.op is aten.view else x.expand(shape)
    return moved or storing.constant(move.op.evaluate(storing.constant_value(x), *move.args[1:]))


def _strided(x: Tensor) -> Lazy | None:
    if (move := _move_behind(x)) and (inner := _strided(move.args.input)):
        return _moved(inner, move)
    value = constant_value(x)
    return None if value is None else storing.constant(value)


def _repeats(matrix: Lazy) -> int:
    """How many rows in turn are the same one."""
    rows = matrix.merged()
    return int(rows.groups[0][-1]) if rows.groups[0] and same(rows.stride(0), 0) else 1  # type: ignore[arg-type]


def _every(step: int, matrix: Lazy) -> Any:
    rows, columns = matrix.shape
    groups = matrix.view([rows // step, step, columns])
    firsts = groups and groups.slice(1, 0, 1)
    value: Any = storing.constant_value(firsts or matrix)
    return value[:, 0] if firsts else value[::step]


def dequantized(b: Tensor) -> NarrowMatrix | None:
    """Looks for `(codes - zeros) * scales`, behind any views."""
    moves = []
    while move := _move_behind(b):
        moves.append(move)
        b = move.args.input
    if not (scaled := b.made_by(aten.mul)) or None in b.static_shape:
        return None
    wide, zeros = scaled.input.made_by(aten.sub) or (scaled.input, constant(0, F32))
    if not (stored := wide.made_by(aten.to_dtype)) or not dtypes.is_integer(stored.input.dtype):
        return None
    parts = []
    for tensor in stored.input, zeros, scaled.other:
        lazy = _strided(tensor)
        if not (lazy := lazy and lazy.expand(b.shape)):
            return None
        parts.append(reduce(_moved, reversed(moves), lazy))
    block = math.gcd(*map(_repeats, parts[1:]))
    codes, offsets, scales = map(_every, (1, block, block), parts)
    codes = codes.astype(dtypes.working(codes.dtype), copy=False)
    return NarrowMatrix.of_codes(codes, offsets, scales, block)
