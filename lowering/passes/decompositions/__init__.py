"""Takes ops apart. A target is a set of ops that it takes, and the one table does the rest."""

from __future__ import annotations

from collections.abc import Set

from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.passes.decompositions import (
    fourier,
    functions,
    matrices,
    networks,
    ordering,
    quantization,
    scans,
    scatters,
    windows,
)
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS
from onnx_lower.lowering.passes.simplify import RULES

__all__ = [
    "DECOMPOSITIONS",
    "fourier",
    "functions",
    "matrices",
    "networks",
    "ordering",
    "quantization",
    "scans",
    "scatters",
    "windows",
]

NORMS: Set[AnyOp] = {aten.layer_norm, aten.mean}
WHOLE_OPS: Set[AnyOp] = {*NORMS, aten.gelu, aten.attention}


def decompose_to(graph: Graph, kept: Set[AnyOp]) -> bool:
    """Takes ops apart, and their pieces too, until all are among `kept` or have no pieces."""
    return rewrite(graph, DECOMPOSITIONS.only(DECOMPOSITIONS.keys() - kept), RULES, expands=True)


def decompose(graph: Graph, unwanted: Set[AnyOp]) -> bool:
    return decompose_to(graph, DECOMPOSITIONS.keys() - unwanted)
