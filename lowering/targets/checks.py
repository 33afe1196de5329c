"""Asserts what our engines check as they go, for the targets whose ops check nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import Size, any_of, maximum, minimum
from onnx_lower.dialects.torch.operands import (
    Binary,
    Gather,
    Index,
    IndexPut,
    Scatter,
    ScatterReduce,
)
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import current, require
from onnx_lower.lowering.ir.functions import require_all
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.simplify import RULES

_OUT_OF_RANGE = "an index is out of range"
_DEPTH = 8  # of the ops that are looked through for a bound


class _Bounds(NamedTuple):
    """Each of these is one that no element passes."""

    lows: Sequence[Size] = ()
    highs: Sequence[Size] = ()


def _bounds(x: Tensor, depth: int = _DEPTH) -> _Bounds:
    node = x.node
    if x.value is not None and x.value.size:
        return _Bounds([int(x.value.min())], [int(x.value.max())])
    if x.elements is not None and x.elements.size == 1:
        return _Bounds(x.ints(), x.ints())
    if node is None or not depth:
        return _Bounds()
    if counting := node.operands_of(aten.arange):
        return _Bounds([counting.start], [counting.end - 1])
    if position := node.operands_of(aten.argmax) or node.operands_of(aten.argmin):
        return _Bounds([0], [position.input.shape[position.dim] - 1])
    if node.op.moves_only and isinstance(node.args[0], Tensor):
        return _bounds(node.args[0], depth - 1)
    if node.op not in (aten.maximum, aten.minimum, aten.add):
        return _Bounds()
    a, b = (_bounds(operand, depth - 1) for operand in node.args)
    if node.op is aten.add:
        return _Bounds(*([m + n for m in ours for n in theirs][:2] for ours, theirs in zip(a, b)))
    if node.op is aten.maximum:
        return _Bounds([*a.lows, *b.lows], [maximum(m, n) for m in a.highs for n in b.highs][:2])
    return _Bounds([minimum(m, n) for m in a.lows for n in b.lows][:2], [*a.highs, *b.highs])


def _require_in_range(indices: Tensor, size: Size) -> None:
    """The elements are looked at only where their bounds do not settle it."""
    lows, highs = _bounds(indices)
    is_empty, knows = indices.numel == 0, current().knows
    # A clamp to `[0, size - 1]` passes 0 only where there are no elements to index.
    is_bounded = any(knows(low >= minimum(0, size - 1)) for low in lows) and any(
        knows(high < size) for high in highs
    )
    if is_bounded or indices.value is not None:
        fits = any_of(low >= 0 for low in lows) & any_of(high < size for high in highs)
        require(fits | is_empty, _OUT_OF_RANGE)
    else:
        require_all((indices >= 0) & (indices < size), _OUT_OF_RANGE)


def _on_axis(
    at: Gather[Tensor] | Scatter[Tensor] | ScatterReduce[Tensor], result: Tensor
) -> Tensor:
    _require_in_range(at.index, at.input.shape[at.dim])
    for axis, size in enumerate(at.index.shape if at.index.rank == at.input.rank > 1 else ()):
        if axis != at.input.axis(at.dim):
            require(size <= at.input.shape[axis], "the indices are larger than the data")
    return result


def _on_leading_axes(at: Index[Tensor] | IndexPut[Tensor], result: Tensor) -> Tensor:
    for indices, size in zip(at.indices, at.input.shape):
        _require_in_range(indices, size)
    return result


def _division(division: Binary[Tensor], result: Tensor) -> Tensor | None:
    divisor = division.other
    if not dtypes.is_integer(result.dtype) or (divisor.value is not None and divisor.value.all()):
        return None
    require_all(divisor.ne(0), "integer division by zero")
    return result


def _window(_: object, result: Tensor) -> Tensor:
    for size in result.shape[2:]:
        require(size > 0, "the kernel is larger than the padded input")
    return result


DIVISIONS = Rewrites(dict.fromkeys([aten.truncating_div, aten.fmod, aten.remainder], _division))
_CHECKS = Rewrites(DIVISIONS)
_CHECKS |= dict.fromkeys(
    [aten.index_select, aten.gather, aten.scatter, aten.scatter_reduce], _on_axis
)
_CHECKS |= dict.fromkeys([aten.index, aten.index_put], _on_leading_axes)
_CHECKS |= dict.fromkeys([aten.convolution, aten.max_pool2d, aten.max_pool3d], _window)
_CHECKS |= dict.fromkeys([aten.avg_pool2d, aten.avg_pool3d], _window)


def add_checks(graph: Graph) -> bool:
    return rewrite(graph, _CHECKS, RULES, expands=True)
