"""Forms for the ops that no tuned kernel takes, so that every numeric op is compiled."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I32, I64, STRING, U64
from onnx_lower.dialects.plain_attributes import values_of
from onnx_lower.dialects.sizes import Term, maximum
from onnx_lower.dialects.torch.movement import MAX_UNKNOWN_PARTS
from onnx_lower.dialects.torch.operands import Binary, Cat, TopK, Unary
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op, require, results_of
from onnx_lower.lowering.ir.functions import arange, cat, where, zeros
from onnx_lower.lowering.ir.graph import SEED, Graph, values_in
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.passes.decompositions.ordering import ordering_keys
from onnx_lower.lowering.passes.decompositions.scans import coordinates
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.checks import DIVISIONS
from onnx_lower.lowering.targets.draws import draws
from onnx_lower.lowering.targets.forms import again, in_pieces
from onnx_lower.lowering.targets.refusal import unless_numbers, value_problems
from onnx_lower.lowering.targets.sequences import is_ranked_sequence, store_sequences
from onnx_lower.native.ops import DRAW, LEAST
from onnx_lower.native.rules import has_kernel


def _turns(result: Tensor) -> list[Tensor]:
    """Each draw counts on from the last, and from a random start if it has no seed."""
    assert result.node is not None
    count = constant(results_of(DRAW, SEED in values_of(result.node.attributes or {})), I64)
    return [count.to(I32), (count >> 32).to(I32)]


_FORMS = Rewrites(DECOMPOSITIONS | draws(_turns))


@_FORMS.on(aten.topk)
def _top_k(top: TopK[Tensor], _: Tensor) -> list[Tensor]:
    x, axis = top.input, top.input.axis(top.dim)
    require((top.k >= 0) & (top.k <= x.shape[axis]), "k must be between 0 and the size of the axis")
    keys = ordering_keys(x.widen()).move_axis(axis, -1)
    positions = op(LEAST, ~keys if top.largest else keys, top.k).move_axis(-1, axis)
    return [x.gather(positions, axis), positions]


@_FORMS.on(aten.nonzero)
def _nonzero(nonzero: Unary[Tensor], _: Tensor) -> Tensor:
    """Each element that is set goes to its number among those. The others go to number 0."""
    flags = nonzero.input.flatten().to(BOOL)
    count = maximum(flags.to(I64).sum(0).item(), 0)
    numbers = where(flags, flags.to(I64).cumsum(0), 0)
    places = op(aten.scatter, zeros([count + 1], I64), 0, numbers, arange(flags.numel))
    return coordinates(places.narrow(0, 1, count), nonzero.input.shape)


@_FORMS.on(aten.matmul)
def _matmul(matmul: Binary[Tensor], result: Tensor) -> Tensor:
    """Of integers that are not bytes."""
    a, b = matmul
    a, b = (x if x.rank > 1 else x.unsqueeze(axis) for x, axis in ((a, 0), (b, 1)))
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2).view(*result.shape)


_FORMS.on(aten.convolution)(in_pieces)


def _extreme(reduction: Any, result: Tensor) -> Tensor:
    """Of uint64, whose order is that of int64 with the top bit turned."""
    return (again(result, ordering_keys(reduction.input), *reduction[1:]) ^ -(2**63)).to(U64)


_FORMS.update(dict.fromkeys([aten.amax, aten.amin], _extreme))


def _unless_it_has_a_kernel(record: AnyOp, operands: Any, result: Tensor) -> Any:
    assert result.node is not None
    values = [*values_in(operands, sizes=False), result]
    if has_kernel(result.node) or any(getattr(x, "dtype", STRING) == STRING for x in values):
        return None
    if record not in (aten.fft, aten.view_as_real) and any(
        dtypes.kind(x.dtype) == "c" for x in values
    ):
        return None
    return _FORMS[record](operands, result)


_WHERE_NEEDED = Rewrites({record: partial(_unless_it_has_a_kernel, record) for record in _FORMS})


@_WHERE_NEEDED.on(aten.cat)
def _long_join(join: Cat[Tensor], _: Tensor) -> Tensor | None:
    parts: Sequence[Tensor] = join.tensors if isinstance(join.tensors, tuple) else ()
    if sum(isinstance(part.shape[join.dim], Term) for part in parts) <= MAX_UNKNOWN_PARTS:
        return None
    starts = range(0, len(parts), MAX_UNKNOWN_PARTS)
    return cat([cat(parts[at : at + MAX_UNKNOWN_PARTS], join.dim) for at in starts], join.dim)


def use_general_forms(graph: Graph) -> bool:
    has_sequences = any(is_ranked_sequence(y) for node in graph.body.walk() for y in node.results)
    changed = has_sequences and not value_problems(graph, "", unless_numbers(graph))
    if changed:
        store_sequences(graph)
    rewrite(graph, DIVISIONS, RULES, expands=True)
    return rewrite(graph, _WHERE_NEEDED, RULES, expands=True) or changed
