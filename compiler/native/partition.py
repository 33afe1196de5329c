"""Finds the nodes that can be compiled. In a numeric model, that is all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import groupby
from typing import Any, TypeAlias

from onnx_lower.dialects.types import BOOLEAN, INT
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import IF, LOOP, Block, Graph, Node, values_in
from onnx_lower.lowering.ir.own_sizes import detach_own_sizes
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.llvm.instructions import is_movable
from onnx_lower.native.rules import RULES, VIEWS, has_kernel
from onnx_lower.native.runtime.host import SCALAR_OPS

# Takes nodes, and those of their results that are needed later. Gives one node in their place.
Compile: TypeAlias = Callable[[Sequence[Node], Sequence[Any]], Node]


def is_numeric(value: Any) -> bool:
    return is_movable(value.dtype) if isinstance(value, Tensor) else value.type in (INT, BOOLEAN)


def uncompilable_nodes(graph: Graph) -> dict[Node, None]:
    """A loop or a branch counts if any node in it does. The others get their sizes beforehand."""
    found: dict[Node, None] = {}

    def visit(block: Block) -> bool:
        nodes, block.nodes, before = block.nodes, [], len(found)
        for node in nodes:
            values = [*values_in(node.args, sizes=False), *node.results]
            if node.op is IF or node.op is LOOP:
                inside = (y for inner in node.blocks for y in values_in(inner.results, sizes=False))
                fits = all([*map(visit, node.blocks), *map(is_numeric, (*values, *inside))])
            elif node.op in SCALAR_OPS:
                fits = all(map(is_numeric, values))
            elif has_kernel(node) and (sizes := detach_own_sizes(node)) is not None:
                block.nodes += sizes
                fits = True
            else:
                fits = False
            if not fits:
                found[node] = None
            block.nodes.append(node)
        return len(found) == before

    visit(graph.body)
    return found


def _with_size_sources(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield value
        yield from values_in(getattr(value, "shape", ()))


def _mentioned(nodes: Sequence[Node]) -> Iterator[Any]:
    for node in Block(nodes=list(nodes)).walk():
        given = (block.results for block in node.blocks)
        yield from _with_size_sources((*values_in((node.args, *given)), *node.results))


def _is_worth_a_call(nodes: Sequence[Node]) -> bool:
    """Among interpreted ops. NumPy's view of an array costs nothing."""
    return any(node.blocks or (node.op in RULES and node.op not in VIEWS) for node in nodes)


def _looks_up(node: Node, given: Set[Any]) -> bool:
    lookup = node.operands_of(aten.lookup)
    return bool(lookup and lookup.input in given and lookup.other.value is not None)


def partition(graph: Graph, compiled: Compile) -> None:
    """Replaces each run of nodes that can be compiled by one node, for the interpreter's plan."""
    interpreted = uncompilable_nodes(graph)

    def visit(block: Block) -> None:
        # Looking an input up cannot fail, so it goes first and does not divide a run.
        given = set(block.args)
        block.nodes.sort(key=lambda node: not _looks_up(node, given))
        runs = [list(run) for _, run in groupby(block.nodes, interpreted.__contains__)]
        needed = set(values_in(block.results))
        for at, run in reversed(list(enumerate(runs))):
            results = [y for node in run for y in node.results if y in needed]
            needed.update(_mentioned(run) if at else ())
            if run[0] in interpreted:
                for inner in (inner for node in run for inner in node.blocks):
                    visit(inner)
            elif not interpreted or _is_worth_a_call(run):
                runs[at] = [compiled(run, results)]
        block.nodes = [node for run in runs for node in run]

    visit(graph.body)
