"""Turns dequantize, compute, quantize into integer work, within one step of the float result."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.names import Origin
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Graph, values_used_by
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions import decompose
from onnx_lower.lowering.passes.decompositions.quantization import TORCH_SPELLINGS
from onnx_lower.lowering.passes.quantization.products import INTEGER_PRODUCTS
from onnx_lower.lowering.passes.quantization.requantizing import requantized
from onnx_lower.lowering.passes.simplify import RULES

_FUSIONS = Rewrites(INTEGER_PRODUCTS)
_FUSIONS.on(aten.quantize)(requantized)


def fuse_quantization(graph: Graph) -> bool:
    changed = decompose(graph, TORCH_SPELLINGS.keys())
    return changed | (aten.dequantize in graph.ops() and rewrite(graph, _FUSIONS, RULES))


def nodes_left_in_float(graph: Graph) -> list[Origin]:
    """Of a fused graph: those that compute floats after a dequantize and before a quantize."""
    nodes = list(graph.body.walk())
    varying: set[Any] = {*graph.body.args, *(x for n in nodes for b in n.blocks for x in b.args)}
    dequantized: set[Any] = set()
    for node in nodes:
        used = list(values_used_by(node))
        if not varying.isdisjoint(used):
            varying.update(node.results)
            if node.op is aten.dequantize or not dequantized.isdisjoint(used):
                dequantized.update(filter(_is_float, node.results))
    quantized: set[Any] = set()
    for node in reversed(nodes):
        if node.op is aten.quantize or not quantized.isdisjoint(node.results):
            quantized.update(filter(_is_float, values_used_by(node)))
    between = dequantized & quantized
    computing = (node for node in nodes if node.op is not aten.dequantize)
    origins = (node.origin for node in computing if not between.isdisjoint(node.results))
    return list(dict.fromkeys(filter(None, origins)))


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and dtypes.is_float(value.dtype)
