"""The form of large constants of bools, which IREE cannot read from a resource."""

from __future__ import annotations

from dataclasses import replace

from onnx_lower.dialects.dtypes import BOOL, U8
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.graph import LITERAL, Graph, Node, values_in, values_used_by


def widen_bool_weights(graph: Graph) -> bool:
    used = [x for node in graph.body.nodes for x in values_used_by(node)]
    casts = []
    for x in dict.fromkeys([*used, *values_in(graph.body.results)]):
        if x.node and x.node.op is LITERAL and x.dtype == BOOL and x.node.args.literal.is_weight:
            literal, builder = x.node.args.literal, Builder(graph)
            builder.origin = x.node.origin
            array = None if literal.array is None else literal.array.view(U8)
            stored = builder.literal(replace(literal, dtype=U8, array=array), x.node.attributes)
            x.value = None
            x.node = Node(aten.to_dtype, aten.to_dtype.operands(stored, BOOL), builder.origin, (x,))
            casts.append(x.node)
    graph.body.nodes[:0] = casts
    return bool(casts)
