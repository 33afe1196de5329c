"""The back-end form of loops that have a condition."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects.dtypes import BOOL
from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch.movement import SLICE_END
from onnx_lower.dialects.types import INT
from onnx_lower.lowering.builder import Builder
from onnx_lower.lowering.graph import LOOP, Block, Node, Opaque, values_in
from onnx_lower.lowering.tensor import constant


def _count_iterations(loop: Node, builder: Builder) -> None:
    """torch-mlir honours either the limit or the condition, and gives a while loop no number.

    So a loop with a condition carries its own count, and starts from a value that cannot fold.
    """
    (limit, start, *initial), (body,) = loop.args, loop.blocks
    (number, *carried), (again, *results) = body.args, body.results
    if not same(limit, SLICE_END) or number in _values_used(body):
        following = builder.symbol(number, None) + 1
        body.args = (Opaque(INT, None, number.depth), *carried, number)
        body.results = (again & (same(limit, SLICE_END) or following < limit), *results, following)
        loop.results += (Opaque(INT, loop, number.depth - 1),)
        start, initial = start & (limit > 0), [*initial, 0]
    if start is True:
        start = builder.op("aten.Bool.Tensor", constant(True, BOOL))
    loop.args = (SLICE_END, start, *initial)


def _values_used(block: Block) -> set[Any]:
    blocks = [block, *(inner for node in block.walk() for inner in node.blocks)]
    return {
        *values_in([node.args for node in block.walk()]),
        *values_in([inner.results for inner in blocks]),
    }


def respell_loops(block: Block, builder: Builder) -> None:
    nodes, block.nodes = block.nodes, []
    for node in nodes:
        for inner in node.blocks:
            with builder.region(inner):
                respell_loops(inner, builder)
        if node.op is LOOP and not (node.args[1] is True and node.blocks[0].results[0] is True):
            builder.origin = node.origin
            _count_iterations(node, builder)
        block.nodes.append(node)
