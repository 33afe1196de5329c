"""Forms of loops and branches."""

from __future__ import annotations

from onnx_lower.dialects.dtypes import BOOL
from onnx_lower.dialects.plain_attributes import plain
from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch.movement import SLICE_END
from onnx_lower.dialects.types import INT
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.context import results_of
from onnx_lower.lowering.ir.graph import LOOP, Graph, Node, Opaque, values_used_by
from onnx_lower.lowering.ir.rewriting import rewrite_regions
from onnx_lower.lowering.ir.tensor import constant
from onnx_lower.lowering.targets.forms import LEGAL, legal
from onnx_lower.lowering.targets.joins import isolate_joined_values


def _as_while_loop(loop: Node, builder: Builder) -> None:
    """torch-mlir honours either the limit or the condition, and gives a while loop no number.

    So a loop with a condition carries its own count. It is a while loop only if its first condition
    does not fold to true, so that goes through an op that torch-mlir does not fold.
    """
    limit, start, *initial = loop.args
    (body,) = loop.blocks
    number, *carried = body.args
    again, *results = body.results
    if not same(limit, SLICE_END) or number in values_used_by(loop, sizes=True):
        following = builder.symbol(number, None) + 1
        body.args = (Opaque(INT, None, number.depth), *carried, number)
        body.results = (again & (same(limit, SLICE_END) or following < limit), *results, following)
        loop.results += (Opaque(INT, loop, number.depth - 1),)
        start, initial = start & (limit > 0), [*initial, 0]
    unfolded_true = results_of(aten.truth, legal(aten.logical_not, constant(False, BOOL)))
    loop.args = (SLICE_END, start & unfolded_true, *initial)


def _respell(node: Node, builder: Builder) -> bool:
    if LEGAL in (node.attributes or ()):
        return False
    changed = isolate_joined_values(node, builder)
    if node.op is LOOP and not (node.args[1] is True and node.blocks[0].results[0] is True):
        _as_while_loop(node, builder)
        changed = True
    if changed:
        node.attributes = {**(node.attributes or {}), LEGAL: plain(True)}
    return changed


def respell_control_flow(graph: Graph) -> bool:
    return rewrite_regions(graph, _respell)
