"""Rewrites ops into the forms that have native kernels."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I32, U8, Array
from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch.operands import Binary, Convolution, Reduction
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.interpreter.precompute import precompute
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import constant_value
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import cat
from onnx_lower.lowering.ir.graph import Graph, Node
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions import decompose
from onnx_lower.lowering.passes.decompositions.matrices import untransposed
from onnx_lower.lowering.passes.decompositions.quantization import QUANTIZING
from onnx_lower.lowering.passes.decompositions.windows import taps_along
from onnx_lower.lowering.passes.quantization import fuse_quantization
from onnx_lower.lowering.passes.quantization.byte_products import CentredBytes, centred_bytes
from onnx_lower.lowering.passes.recognition import centring
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.native.general_forms import use_general_forms
from onnx_lower.native.kernels.matrices import byte_offsets
from onnx_lower.native.kernels.narrow import MIN_NARROW, NarrowMatrix
from onnx_lower.native.ops import BYTE_MATMUL, NARROW_MATMUL
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.lazy import Lazy

_MAX_TAPS = 64  # of a convolution of bytes whose windows are copied into rows


FORMS = Rewrites()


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


def _dequantized(b: Tensor) -> NarrowMatrix | None:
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


@FORMS.on(aten.matmul)
def _matmul(product: Binary[Tensor], _: Tensor) -> Tensor | None:
    a, b = product
    if a.rank < 2 or b.rank != 2 or None in b.static_shape or 0 in a.static_shape + b.static_shape:
        return None
    if a.dtype == F32 and b.numel >= MIN_NARROW and (weights := _dequantized(b)):
        return op(NARROW_MATMUL, a, weights)
    found = centred_bytes(a, (-1,))
    whole = constant_value(b) if found else None
    return _byte_product(found, whole) if found and whole is not None else None


def _byte_product(x: CentredBytes, weights: Array) -> Tensor | None:
    """The kernel takes unsigned bytes, four at a time."""
    spare = -len(weights) % 4
    weights = np.pad(weights, [(0, spare), (0, 0)])
    if byte_offsets(weights) is None:
        return None
    codes, zero = x.stored_as(U8)
    return op(BYTE_MATMUL, codes.pad([(0, spare)]), zero, constant(weights, I32))


def _window_rows(x: CentredBytes, conv: Convolution[Tensor], counts: Shape) -> Tensor:
    """[batch, *counts, taps * channels]"""
    last = x._replace(codes=x.codes.move_axis(1, -1))
    taps = [last.padded([*zip(conv.padding, conv.padding), (0, 0)])]
    windows: Any = zip(counts, conv.weight.shape[2:], conv.stride, conv.dilation)
    for axis, window in enumerate(windows, 1):
        taps = [part for tap in taps for part in taps_along(tap, axis, *window)]
    return cat(taps, -1)


@FORMS.on(aten.convolution)
def _convolution(conv: Convolution[Tensor], result: Tensor) -> Tensor | None:
    """Of bytes. With groups, it runs in float32 wherever no sum can leave the exact range."""
    if conv.transposed:
        return untransposed(conv, result.shape) if result.dtype == I32 else None
    x = centred_bytes(conv.input, tuple(range(result.rank)))
    if not x or (w := constant_value(conv.weight)) is None or not w.size:
        return None
    y = None
    if conv.groups == 1 and math.prod(w.shape[2:]) <= _MAX_TAPS:
        x = x._replace(zero=x.zero.view()).stored_as(U8)
        rows = x._replace(codes=_window_rows(x, conv, result.shape[2:]))
        y = _byte_product(rows, np.moveaxis(w, 1, -1).reshape(len(w), -1).T)
        y = None if y is None else y.move_axis(-1, 1)
    if y is None and np.abs(w).reshape(len(w), -1).sum(1).max() * 255 < 2**24:
        exact = conv._replace(input=conv.input.to(F32), weight=constant(w, F32), bias=None)
        y = op(aten.convolution, *exact).to(I32)
    return y if y is None or conv.bias is None else y + conv.bias.along(1, y.rank)


@FORMS.on(aten.sub)
def _centre_once(difference: Binary[Tensor], result: Tensor) -> Tensor | None:
    """A mean is exact enough here that a second one, of what is left, would be wasted."""
    second, first = centring(result), centring(difference.input)
    is_repeated = first and second and first.dim == second.dim and result.dtype == F32
    return difference.input if is_repeated else None


WIDE_MEANS = Rewrites()


@WIDE_MEANS.on(aten.mean)
def _wide_mean(mean: Reduction[Tensor], result: Tensor) -> Tensor | None:
    """In float64, the mean of equal narrower values is exactly that value."""
    if not dtypes.is_float(result.dtype) or result.dtype == dtypes.F64:
        return None
    return op(aten.mean, *mean._replace(input=mean.input.to(dtypes.F64))).to(result.dtype)


def use_native_forms(graph: Graph) -> None:
    fuse_quantization(graph)
    decompose(graph, QUANTIZING)
    rewrite(graph, FORMS, RULES, expands=True)
    rewrite(graph, WIDE_MEANS, folds=False)
    decompose(graph, {aten.mean})
    precompute(graph)
    if use_general_forms(graph):
        precompute(graph)
