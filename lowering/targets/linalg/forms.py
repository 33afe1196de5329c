"""Takes a graph down to the ops that have a loop form and a spelling in linalg."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.torch.operands import Binary, Reshape
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.draws import DRAWS
from onnx_lower.lowering.targets.forms import LEGAL, again, in_float32, in_pieces, legal
from onnx_lower.lowering.targets.linalg.arithmetic import SPELLINGS
from onnx_lower.lowering.targets.shapes import stretched

FORMS = Rewrites(DECOMPOSITIONS.only(DECOMPOSITIONS.keys() - {row.op for row in SPELLINGS}) | DRAWS)


@FORMS.on(aten.pow)
def _power(power: Binary[Tensor], result: Tensor) -> Tensor | None:
    return None if dtypes.is_float(result.dtype) else in_pieces(power, result)


@FORMS.on(aten.fmod)
def _fmod(fmod: Binary[Tensor], result: Tensor) -> Tensor | None:
    """xDSL has no `arith.remf`."""
    return in_pieces(fmod, result) if dtypes.is_float(result.dtype) else None


def _reduction(reduction: Any, result: Tensor) -> Tensor | None:
    """An axis that is kept comes from a view, so that no map has a constant."""
    if reduction.keepdim:
        return again(result, *reduction._replace(keepdim=False)).view(*result.shape)
    return in_float32(reduction, result) if hasattr(reduction, "dtype") else None


FORMS.update(dict.fromkeys([aten.sum, aten.prod, aten.amax, aten.amin], _reduction))

_BROADCASTS = Rewrites()


@_BROADCASTS.on(aten.broadcast_to)
def _broadcast(broadcast: Reshape[Tensor], result: Tensor) -> Tensor | None:
    """An indexing map cannot depend on whether a size turns out to be 1."""
    x = stretched(broadcast.input, result.shape)
    return None if x is broadcast.input else legal(aten.broadcast_to, x, result.shape)


def decompose_for_linalg(graph: Graph) -> bool:
    return rewrite(graph, FORMS, RULES, expands=True, but=LEGAL)


def stretch_unknown_sizes(graph: Graph) -> bool:
    return rewrite(graph, _BROADCASTS, folds=False, expands=True, but=LEGAL)
