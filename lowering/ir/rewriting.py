"""Rewrites a graph in place, one node at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_lower.dialects.errors import Error, Invalid, Unsupported
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.graph import Block, Graph, Node, foreign_attributes
from onnx_lower.lowering.ir.own_sizes import without_own_sizes
from onnx_lower.lowering.ir.rules import Rewrites, Rules
from onnx_lower.lowering.ir.tensor import Tensor


def rewrite(
    graph: Graph,
    rewrites: Rewrites,
    rules: Rules | None = None,
    *,
    folds: bool = True,
    expands: bool = False,
    but: str = "",
) -> bool:
    """Visits each node, producers first, and says whether any changed.

    Rewrites that join ops leave alone any that has attributes. With `expands`, each takes one op
    apart instead: the pieces inherit its attributes, and are rewritten in their turn. `but` names
    an attribute that exempts an op even so. A rewrite that gives the op's own result keeps the op,
    after whatever it has built.
    """
    if expands and graph.unwanted:  # so that no form brings one of them back
        rewrites = Rewrites({**rewrites, **graph.unwanted})
    if graph.ops().isdisjoint(rewrites):
        return False
    with Builder(graph, rules, folds) as builder:
        changed = _Rewriter(builder, rewrites, expands, but).block(graph.body)
    if changed:
        graph.prune()
    return changed


def rewrite_regions(graph: Graph, change: Callable[[Node, Builder], bool]) -> bool:
    """Lets `change` alter each loop and branch, inner ones first, and build ops before it."""

    def visit(block: Block) -> bool:
        nodes, block.nodes = block.nodes, []
        changed = False
        for node in nodes:
            for inner in node.blocks:
                with builder.region(inner):
                    changed |= visit(inner)
            if node.blocks:
                builder.origin = node.origin
                changed |= change(node, builder)
            block.nodes.append(node)
        return changed

    with Builder(graph, folds=False) as builder:
        changed = visit(graph.body)
    if changed:
        graph.prune()
    return changed


class _Rewriter:
    def __init__(self, builder: Builder, rewrites: Rewrites, expands: bool, but: str) -> None:
        self.builder, self.rewrites, self.expands, self.but = builder, rewrites, expands, but

    def block(self, block: Block) -> bool:
        pending, block.nodes = block.nodes[::-1], []
        changed = False
        while pending:
            node = pending.pop()
            for inner in node.blocks:
                with self.builder.region(inner):
                    changed |= self.block(inner)
            if assertion := node.operands_of(aten.runtime_assert):
                self.builder.assume(assertion.condition)
            start, known = len(block.nodes), self.builder.checkpoint()
            if node.op not in self.rewrites or not self.replace(node):
                block.nodes.append(node)
                continue
            changed = True
            if self.expands:
                pending += reversed(block.nodes[start:])
                del block.nodes[start:]
                self.builder.forget_since(known)  # or a piece could reuse one that comes after it
        return changed

    def replace(self, node: Node) -> bool:
        builder, attributes = self.builder, node.attributes or {}
        is_exempt = self.but in attributes and node.op not in builder.graph.unwanted
        if attributes and (not self.expands or is_exempt):
            return False
        builder.origin = node.origin
        builder.attributes = foreign_attributes(node)
        start, known = len(builder.block.nodes), builder.checkpoint()
        result = without_own_sizes(node)
        try:
            replacement = self.rewrites[node.op](node.args, result)
        except (Invalid, Unsupported) as error:
            raise Error(f"{node.origin or node.op}: {error}") from None
        if replacement is None:
            del builder.block.nodes[start:]
            builder.forget_since(known)
            return False
        if replacement is result:
            return False
        new: Sequence[Tensor] = [replacement] if isinstance(replacement, Tensor) else replacement
        built = builder.block.nodes[start:]
        for old, tensor in zip(node.results, new, strict=True):
            self.take_over(old, tensor, built)
        return True

    def take_over(self, old: Tensor, new: Tensor, built: Sequence[Node]) -> None:
        """Users keep the old tensor, whose sizes they may hold; it gets a new producer."""
        last, origin = new.node, self.builder.origin
        if built and last is built[-1] and len(last.results) == 1 and not last.blocks:
            old.node = Node(last.op, last.args, origin, (old,), attributes=last.attributes)
        else:
            old.node = Node(aten.static_cast, aten.static_cast.operands(new), origin, (old,))
        self.builder.block.nodes.append(old.node)
