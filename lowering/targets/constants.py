"""Large constants of the types that back ends cannot read from a resource, stored as bytes."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, U8, Array, DType
from onnx_lower.dialects.literals import SMALL, Literal
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.functions import arange
from onnx_lower.lowering.ir.graph import LITERAL, Graph, Node, values_in, values_used_by
from onnx_lower.lowering.ir.tensor import Tensor

PACKED_TYPES = {dtype for dtype in dtypes.ELEMENT_TYPES if dtypes.bits(dtype) in (2, 4)}


def _packed(array: Array, bits: int) -> Array:
    """As ONNX packs them, with the first element in the lowest bits."""
    flat = array.view(U8).reshape(-1)
    rows = np.pad(flat, (0, -flat.size % (8 // bits))).reshape(-1, 8 // bits)
    packed = np.zeros(len(rows), U8)
    for column in range(8 // bits):
        packed |= (rows[:, column] & (2**bits - 1)) << (column * bits)
    return packed


def _unpacked(x: Tensor, literal: Literal, builder: Builder) -> Tensor:
    """Bytes whose lowest bits are the elements."""
    assert x.node is not None
    if x.dtype == BOOL:
        array = None if literal.array is None else literal.array.view(U8)
        return builder.literal(replace(literal, dtype=U8, array=array), x.node.attributes)
    bits, count, last = dtypes.bits(x.dtype), int(np.prod(literal.shape)), literal.shape[-1]
    each = 8 // bits
    shape = (-(-count // each),) if last % each else (*literal.shape[:-1], last // each)
    array = None if literal.array is None else _packed(literal.array, bits).reshape(shape)
    stored = builder.literal(Literal(shape, U8, array, literal.name), x.node.attributes)
    spread = stored.unsqueeze(-1) >> arange(each, U8) * bits
    return (spread.flatten().narrow(0, 0, count) if last % each else spread).view(*x.shape)


def _needs_bytes(x: Tensor) -> bool:
    return x.value is None or x.value.size > (SMALL if x.dtype == BOOL else 1)


def store_as_bytes(graph: Graph, types: Container[DType]) -> bool:
    used = [x for node in graph.body.nodes for x in values_used_by(node)]
    nodes, graph.body.nodes = graph.body.nodes, []
    with Builder(graph, folds=False) as builder:
        for x in dict.fromkeys([*used, *values_in(graph.body.results)]):
            if x.node and x.node.op is LITERAL and x.dtype in types and _needs_bytes(x):
                builder.origin = x.node.origin
                wide, cast = _unpacked(x, x.node.args.literal, builder), aten.to_dtype
                if dtypes.is_float(x.dtype):
                    wide, cast = wide.to(dtypes.BY_MLIR_NAME["ui4"]), aten.view_dtype
                x.value, x.node = (
                    None,
                    Node(cast, cast.operands(wide, x.dtype), builder.origin, (x,)),
                )
                graph.body.nodes.append(x.node)
    changed = bool(graph.body.nodes)
    graph.body.nodes += nodes
    return changed
