"""Views and broadcasts of unknown sizes, in the terms that back ends have for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects.sizes import Size, Term, product, select
from onnx_lower.dialects.torch.elementwise import ELEMENTWISE
from onnx_lower.dialects.torch.record import Shape, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.broadcasting import broadcast
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.graph import Graph, with_tensors
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.simplify import same_shape
from onnx_lower.lowering.targets.forms import LEGAL, legal, op_of


def view_groups(source: Shape, target: Shape) -> list[tuple[Shape, Shape]]:
    """Cuts two shapes of one element count into the shortest runs with equal products."""
    groups = []
    while source and target:
        cuts = (
            (m, total - m)
            for total in range(2, len(source) + len(target) + 1)
            for m in range(max(1, total - len(target)), min(len(source), total - 1) + 1)
            if same_shape([product(source[:m])], [product(target[: total - m])])
        )
        m, n = next(cuts, (len(source), len(target)))
        groups.append((source[:m], target[:n]))
        source, target = source[m:], target[n:]
    if source or target:
        before, after = groups.pop() if groups else ((), ())
        groups.append((before + source, after + target))
    # The last runs need not be equal if an earlier one can be empty, so that one joins them.
    while len(groups) > 1 and not same_shape(*([product(run)] for run in groups[-1])):
        if current().knows(product(size for run, _ in groups[:-1] for size in run) != 0):
            break
        (a, b), (c, d) = groups[-2:]
        groups[-2:] = [(a + c, b + d)]
    return groups


def stretched(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` with its unknown sizes broadcast to `shape`, by repeats along a new axis of size 1."""
    for axis, target in enumerate(shape[len(shape) - x.rank :]):
        size = x.shape[axis]
        if isinstance(size, Term) and not same_shape([size], [target]):
            copies = replaced(x.shape, axis, size, select(size == 1, target, 1))
            repeated = op(aten.broadcast_to, op(aten.unsqueeze, x, axis + 1), copies)
            x = op(aten.flatten, repeated, axis, axis + 1)
    return x


def _with_operands_stretched(operands: Any, result: Tensor) -> Tensor | None:
    trailing = 2 * (op_of(result) is aten.matmul)
    tensors = [x for x in operands if isinstance(x, Tensor)]
    new = dict(zip(tensors, broadcast(*tensors, trailing=trailing)))
    is_same = all(old is x for old, x in new.items())
    return None if is_same else legal(op_of(result), *with_tensors(operands, new.get))


def with_explicit_broadcasts(graph: Graph) -> Graph:
    """Our lowerings leave no unknown size to stretch by itself, but someone else's IR may."""
    rewrites = Rewrites(dict.fromkeys([*ELEMENTWISE, aten.matmul], _with_operands_stretched))
    rewrite(graph, rewrites, folds=False, expands=True, but=LEGAL)
    for node in graph.body.walk():  # so that no form of another target keeps an op from ours
        node.attributes = {k: v for k, v in (node.attributes or {}).items() if k != LEGAL} or None
    return graph
