"""Products and convolutions of dequantized bytes become int32 sums, dequantized once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, F64, I32
from onnx_lower.dialects.sizes import Size, product
from onnx_lower.dialects.torch.operands import Binary, Convolution
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import constant_value
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.quantization import centred, spread
from onnx_lower.lowering.passes.quantization.moves import move_of, moved

INTEGER_PRODUCTS = Rewrites()

LARGEST_TERM = 255 * 255
_BIAS_SLACK = 1e-6  # relative: what float32 loses of a bias that was stored as int32


class _Factor(NamedTuple):
    whole: Tensor  # int32, with the zero point taken off
    scale: Tensor
    axis: int | None  # that the scale varies along


def _factor(x: Tensor) -> _Factor | None:
    if found := x.made_by(aten.dequantize):
        codes, scale, zero, axis, block_size = found
        is_byte = dtypes.is_integer(codes.dtype) and dtypes.bits(codes.dtype) <= 8
        if not is_byte or (block_size and scale.rank) or zero.rank > scale.rank:
            return None
        whole = centred(codes, spread(zero, codes, axis))
        return _Factor(whole, scale, codes.axis(axis) if scale.rank else None)
    if not (move := move_of(x)) or not (inner := _factor(move.args[0])):
        return None
    if inner.axis is not None and move.op is not aten.permute:
        return None
    place = None if inner.axis is None else move.args.dims.index(inner.axis)
    return _Factor(moved(move, inner.whole), inner.scale, place)


def _room_after(terms: Size) -> int:
    """What int32 has left for a bias. With a count that is unknown, a sum could overflow."""
    return 2**31 - 1 - terms * LARGEST_TERM if isinstance(terms, int) else -1


def _dequantized(sums: Tensor, scale: Tensor, axis: int) -> Tensor:
    return op(aten.dequantize, sums, scale, constant(0, I32), axis, 0)


@INTEGER_PRODUCTS.on(aten.matmul)
def _matmul(matmul: Binary[Tensor], _: Tensor) -> Tensor | None:
    a, b = map(_factor, matmul)
    if not a or not b or _room_after(a.whole.shape[-1]) < 0:
        return None
    is_by_rows = a.axis == a.whole.rank - 2 and b.axis is None and b.whole.rank > 1
    if (a.axis is not None and not is_by_rows) or b.axis not in (None, max(b.whole.rank - 1, 1)):
        return None
    sums = op(aten.matmul, a.whole, b.whole)
    return _dequantized(sums, a.scale * b.scale, max(sums.rank - 1 - is_by_rows, 0))


def _whole_bias(bias: Tensor, scale: Tensor, room: int) -> Tensor | None:
    """In steps of the sums, if it was stored so."""
    values, steps = constant_value(bias), constant_value(scale)
    if values is None or steps is None or not steps.all():
        return None
    exact = values.astype(F64) / steps
    fits = np.allclose(np.rint(exact), exact, _BIAS_SLACK, 0) and (np.abs(exact) <= room).all()
    return constant(np.rint(exact), I32) if fits else None


@INTEGER_PRODUCTS.on(aten.convolution)
def _convolution(conv: Convolution[Tensor], result: Tensor) -> Tensor | None:
    x, w = _factor(conv.input), _factor(conv.weight)
    if not x or not w or x.axis is not None or w.axis not in (None, int(conv.transposed)):
        return None
    room = _room_after(result_terms(conv))
    if room < 0:
        return None
    scale = x.scale * w.scale
    if scale.rank and conv.transposed:  # its groups share the scales
        scale = scale.expand(conv.groups, *scale.shape).flatten()
    bias = None if conv.bias is None else _whole_bias(conv.bias, scale, room)
    sums = op(aten.convolution, *conv._replace(input=x.whole, weight=w.whole, bias=bias))
    y = _dequantized(sums, scale, 1)
    return y + conv.bias.to(F32).along(1, y.rank) if bias is None and conv.bias is not None else y


def result_terms(conv: Convolution[Tensor]) -> Size:
    """How many products one result sums, at most."""
    return conv.input.shape[1] // conv.groups * product(conv.weight.shape[2:])
