"""Rewrites a graph in place, one node at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from onnx_lower.dialects.torch import OPS
from onnx_lower.lowering.builder import Builder, Rules
from onnx_lower.lowering.graph import Block, Graph, Node
from onnx_lower.lowering.tensor import Tensor

# Takes an op's result and its arguments. Builds a replacement, or gives None to keep the op.
Rewrites: TypeAlias = Mapping[str, Callable[..., Tensor | None]]


def rewrite(
    graph: Graph, rewrites: Rewrites, rules: Rules | None = None, folds: bool = True
) -> None:
    """Visits each node once, producers first. What a rewrite builds is not visited."""
    with Builder(graph, rules, folds) as builder:
        if _rewrite_block(graph.body, rewrites, builder):
            graph.prune()


def _rewrite_block(block: Block, rewrites: Rewrites, builder: Builder) -> bool:
    nodes, block.nodes = block.nodes, []
    changed = False
    for node in nodes:
        for inner in node.blocks:
            with builder.region(inner):
                changed |= _rewrite_block(inner, rewrites, builder)
        if node.op.name == "runtime.assert" and not isinstance(node.args[0], bool):
            builder.assume(node.args[0])
        if change := rewrites.get(node.op.name):
            builder.origin, built = node.origin, len(block.nodes)
            replacement = change(node.results[0], *node.args)
            if replacement is not None:
                changed = True
                _take_over(node.results[0], replacement, block, built, builder)
                continue
        block.nodes.append(node)
    return changed


def _take_over(old: Tensor, new: Tensor, block: Block, built: int, builder: Builder) -> None:
    """Users keep the old tensor, whose sizes they may hold; it gets a new producer."""
    last = new.node
    if last and len(block.nodes) > built and last is block.nodes[-1] and len(last.results) == 1:
        old.node = Node(last.op, last.args, builder.origin, (old,), last.blocks, last.seed)
        if last.blocks:
            block.nodes.pop()
    else:
        old.node = Node(OPS["tensor_static_info_cast"], (new,), builder.origin, (old,))
    block.nodes.append(old.node)
