"""Builds a graph again from its first node on, so that the builder's rules see every op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects.errors import Error, Invalid, Unsupported
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.graph import CALL, Block, Graph, Node, with_tensors
from onnx_lower.lowering.ir.rules import Rules


class Rebuilder:
    """As it is, this takes only ops on tensors of known shape."""

    def __init__(self, graph: Graph, rules: Rules) -> None:
        self.graph, self.builder = graph, Builder(graph, rules)
        self.values: dict[Any, Any] = {}

    def run(self) -> None:
        old = self.graph.body
        self.graph.body = self.builder.block = Block(old.args)
        with self.builder:
            self.graph.body.results = tuple(self.block(old, old.args))
        self.graph.prune()

    def value(self, old: Any) -> Any:
        return self.values.get(old, old)

    def block(self, block: Block, args: Sequence[Any]) -> list[Any]:
        self.values.update(zip(block.args, args))
        outer = self.builder.origin, self.builder.attributes
        for node in block.nodes:
            self.builder.origin, self.builder.attributes = node.origin, node.attributes
            try:
                self.values.update(zip(node.results, self.node(node)))
            except (Invalid, Unsupported) as error:
                raise Error(f"{node.origin or node.op}: {error}") from None
        self.builder.origin, self.builder.attributes = outer
        return list(map(self.value, block.results))

    def node(self, node: Node) -> Sequence[Any]:
        return self.built(node, with_tensors(node.args, self.value))

    def built(self, node: Node, args: Any) -> Sequence[Any]:
        builder = self.builder
        if node.op is aten.static_cast:
            return [args.input]
        if not node.blocks and node.op is not CALL:
            results = builder.op(node.op, args)
            return results if isinstance(results, tuple) else [results]
        blocks = []
        for old in node.blocks:
            with builder.region(Block()) as block:
                block.args = tuple(map(builder.value, old.args))
                block.results = tuple(self.block(old, block.args))
            blocks.append(block)
        return builder.append(Node(node.op, args, node.origin, (), tuple(blocks)), node.results)
