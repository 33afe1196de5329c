"""Takes a graph down to the ops that have a loop form and a spelling in linalg."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F16, F32, F64, I32, I64
from onnx_lower.dialects.torch.operands import Binary, Conversion, Reshape, Sum, Unary
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.draws import DRAWS
from onnx_lower.lowering.targets.forms import (
    LEGAL,
    again,
    in_float32,
    in_pieces,
    legal,
    simple_power,
)
from onnx_lower.lowering.targets.functions import FUNCTIONS, float_power
from onnx_lower.lowering.targets.integers import INTEGER_FORMS
from onnx_lower.lowering.targets.joins import NEVER_REACHED
from onnx_lower.lowering.targets.linalg.arithmetic import SPELLINGS
from onnx_lower.lowering.targets.shapes import stretched
from onnx_lower.lowering.targets.sums import UNKNOWN_SUMS, in_two_steps
from onnx_lower.lowering.torch_to_loops.fusion import RESHAPES
from onnx_lower.lowering.torch_to_loops.products import PRODUCTS

_FRACTION_BITS = 23  # of a float32
_QUOTIENT_BITS = 39  # that fit in an int64 above its significand

FORMS = Rewrites(
    DECOMPOSITIONS.only(DECOMPOSITIONS.keys() - {row.op for row in SPELLINGS} - PRODUCTS.keys())
    | DRAWS
    | FUNCTIONS
    | INTEGER_FORMS
)


@FORMS.on(aten.pow)
def _power(power: Binary[Tensor], result: Tensor) -> Tensor | None:
    simpler = simple_power(power, result)
    return float_power(power, result) if simpler is None else simpler


@FORMS.on(aten.tanh)
def _tanh(tanh: Unary[Tensor], result: Tensor) -> Tensor:
    """MLIR's expansion of it cancels near 0."""
    x = tanh.input.widen()
    square, small = x * x, np.finfo(x.dtype).eps ** 0.5
    return where(square < float(small), x - x * square * (1 / 3), legal(aten.tanh, x)).to(
        result.dtype
    )


def _significand_and_exponent(magnitude: Tensor) -> tuple[Tensor, Tensor]:
    """Of a float32, with the exponent's bias."""
    bits = op(aten.view_dtype, magnitude, I32).to(I64)
    exponent = (bits >> _FRACTION_BITS).maximum(1)
    return bits - ((exponent - 1) << _FRACTION_BITS), exponent


@FORMS.on(aten.fmod)
def _fmod(fmod: Binary[Tensor], result: Tensor) -> Tensor | None:
    """xDSL has no `arith.remf`. Long division in int64 needs no loop, which IREE may fail on."""
    if not dtypes.is_float(result.dtype):
        return None
    a, b = fmod.input.widen(), fmod.other.widen()
    if a.dtype != F32:
        return in_pieces(fmod, result)
    rest, high = _significand_and_exponent(a.abs())
    divisor, low = _significand_and_exponent(b.abs())
    left = (high - low).maximum(0)
    for _ in range(0, 255, _QUOTIENT_BITS):
        shift = left.minimum(_QUOTIENT_BITS)
        rest, left = (rest << shift).fmod(divisor.maximum(1)), left - shift
    unit = op(aten.view_dtype, (low << _FRACTION_BITS).to(I32), F32)
    magnitude = where(a.abs() < b.abs(), a.abs(), rest.to(F32) * 2.0**-_FRACTION_BITS * unit)
    signed = where(op(aten.view_dtype, a, I32) < 0, -magnitude, magnitude)
    return where((a.abs() < math.inf) & (b.abs() > 0), signed, math.nan).to(result.dtype)


# MLIR's own lowerings of these add or subtract the 1 as written.
FORMS.update(DECOMPOSITIONS.only({aten.expm1, aten.log1p}))


@FORMS.on(aten.to_dtype)
def _narrowing(conversion: Conversion[Tensor], _: Tensor) -> Tensor | None:
    """Back ends lack this cast, or round twice. Through an odd float32, that does no harm."""
    x, dtype = conversion
    if (x.dtype, dtype) != (F64, F16):
        return None
    near = x.to(F32)
    towards_zero = op(aten.view_dtype, near, I32) - (near.to(F64).abs() > x.abs()).to(I32)
    return op(aten.view_dtype, towards_zero | near.to(F64).ne(x).to(I32), F32).to(F16)


def _reduction(reduction: Any, result: Tensor) -> Tensor | None:
    """An axis that is kept comes from a view, so that no map has a constant."""
    if reduction.keepdim:
        return again(result, *reduction._replace(keepdim=False)).view(*result.shape)
    return in_float32(reduction, result) if hasattr(reduction, "dtype") else None


FORMS.update(dict.fromkeys([aten.prod, aten.amax, aten.amin], _reduction))


@FORMS.on(aten.sum)
def _sum(total: Sum[Tensor], result: Tensor) -> Tensor | None:
    y = in_two_steps(total)
    return _reduction(total, result) if y is None else y


_BROADCASTS = Rewrites()


@_BROADCASTS.on(aten.broadcast_to)
def _broadcast(broadcast: Reshape[Tensor], result: Tensor) -> Tensor | None:
    """An indexing map cannot depend on whether a size turns out to be 1."""
    x = stretched(broadcast.input, result.shape)
    return None if x is broadcast.input else legal(aten.broadcast_to, x, result.shape)


def decompose_for_linalg(graph: Graph) -> bool:
    changed = rewrite(graph, UNKNOWN_SUMS, RULES)
    return changed | rewrite(graph, FORMS, RULES, expands=True, but=LEGAL)


def stretch_unknown_sizes(graph: Graph) -> bool:
    return rewrite(graph, _BROADCASTS, folds=False, expands=True, but=LEGAL)


def _may_be_strided(x: Any) -> bool:
    while isinstance(x, Tensor) and x.node and x.node.op in RESHAPES:
        x = x.node.args.input
    if not isinstance(x, Tensor) or not x.node or None not in x.static_shape:
        return False
    given = (y for block in x.node.blocks for y in block.results)
    return x.node.op is aten.slice or any(map(_may_be_strided, given))


def _dense_copy(x: Tensor, builder: Builder) -> Tensor:
    """A pad whose amount is always 0. MLIR folds plainer copies, and IREE fails on `nofold`."""
    axis = x.static_shape.index(None)
    nothing = builder.symbol(x, axis) // NEVER_REACHED
    return x.pad([(0, nothing if index == axis else 0) for index in range(x.rank)])


def copy_returned_slices(graph: Graph) -> None:
    """MLIR would return a strided view of unknown sizes where it promises a dense buffer."""
    with Builder(graph, folds=False) as builder:
        graph.body.results = tuple(
            _dense_copy(y, builder) if _may_be_strided(y) and None in y.static_shape else y
            for y in graph.body.results
        )
