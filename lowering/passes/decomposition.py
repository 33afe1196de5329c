"""Takes whole ops apart, for back ends that lack them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.special import GELU_TANH_COEFFICIENTS
from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.operators.normalization import standardized
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.rewriting import Rewrites, rewrite
from onnx_lower.lowering.tensor import Tensor


def _layer_norm_pieces(
    _: Tensor, x: Tensor, sizes: Any, scale: Tensor, bias: Tensor, epsilon: float
) -> Tensor:
    y = standardized(x.widen(), range(x.rank - len(sizes), x.rank), epsilon)
    return (y * scale.widen() + bias.widen()).to(x.dtype)


def _gelu_pieces(_: Tensor, x: Tensor, approximate: str) -> Tensor:
    wide, (linear, cubic) = x.widen(), GELU_TANH_COEFFICIENTS
    curve = (
        (wide * 0.5**0.5).erf()
        if approximate == "none"
        else (wide * (wide * wide * cubic + linear)).tanh()
    )
    return (wide * 0.5 * (curve + 1)).to(x.dtype)


def _attention_pieces(
    _: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *options: Any
) -> Tensor:
    scores: Tensor = (q.widen() @ k.widen().transpose()) * options[2]
    scores = scores if mask is None else scores + mask.widen()
    return (scores.softmax() @ v.widen()).to(q.dtype)


def mean_pieces(_: Tensor, x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return (x.widen().sum(axes, keep) / product(x.shape[axis] for axis in axes)).to(x.dtype)


def _decompose(graph: Graph, *rounds: Rewrites) -> None:
    for pieces in rounds:
        if any(node.op.name in pieces for node in graph.body.walk()):
            rewrite(graph, pieces, RULES)


def decompose_norms(graph: Graph) -> None:
    """torch-mlir's linalg pipeline takes neither layer norms nor means."""
    _decompose(graph, {"aten.layer_norm": _layer_norm_pieces}, {"aten.mean.dim": mean_pieces})


def decompose_whole_ops(graph: Graph) -> None:
    attention = "aten.scaled_dot_product_attention"
    _decompose(graph, {"aten.gelu": _gelu_pieces, attention: _attention_pieces})
    decompose_norms(graph)
