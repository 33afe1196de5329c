"""Replaces each run of ops that have kernels by one node, which the plan calls like any other."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects.sizes import Term, product, symbols, term
from onnx_lower.dialects.torch.record import TorchOp
from onnx_lower.interpreter.precompute import release
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import (
    Block,
    Graph,
    Node,
    values_in,
    values_used_by,
    with_tensors,
)
from onnx_lower.lowering.ir.own_sizes import detach_own_sizes
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.rules import RULES, Site, runs_natively
from onnx_lower.native.runtime.guards import Guards, terms_in
from onnx_lower.native.runtime.segment import Runtime, Segment
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Buffer, Schedule
from onnx_lower.native.schedule.exactness import scrutiny
from onnx_lower.native.schedule.lazy import Lazy

_MAX_RUN = 4000  # nodes; it bounds the arrays that one table can address
_MAX_STEPS, _MAX_ACCESSES = 32, 8


def _roots(nodes: Sequence[Node], leaving: set[Tensor]) -> set[Tensor]:
    """The results that go to memory: those that more than one loop nest needs."""
    nests: dict[Any, set[Any]] = defaultdict(set)
    roots = set(leaving)
    for node in reversed(nodes):
        (result,) = node.results
        if len(nests[result]) != 1:
            roots.add(result)
        nest = result if result in roots else next(iter(nests[result]))
        for position, operand in enumerate(values_in(node.args, sizes=False)):
            nests[operand].add(nest if RULES[node.op].inlines else (node, position))
    return roots


class Partitioner:
    def __init__(self, graph: Graph, target: Target, runtime: Runtime) -> None:
        self.target, self.runtime, self.uses = target, runtime, graph.use_counts()
        self.scrutiny = scrutiny(graph)
        self.segments: list[Segment] = []

    def is_native(self, node: Node, made: set[Any]) -> bool:
        # NumPy's view of an array costs nothing, and a slice that moves would need a new table.
        views = node.op in (aten.view, aten.static_cast)
        moves = node.op is aten.slice and isinstance(node.args.start, Term)
        return not ((views or moves) and node.args[0] not in made) and runs_natively(
            node, self.target
        )

    def block(self, block: Block) -> None:
        nodes, block.nodes = block.nodes, []
        run: list[Node] = []
        made: set[Any] = set()
        for node in nodes:
            for inner in node.blocks:
                self.block(inner)
            sizes = detach_own_sizes(node) if self.is_native(node, made) else None
            if run and (
                len(run) >= _MAX_RUN
                if sizes is not None
                else not made.isdisjoint(values_used_by(node))
            ):
                block.nodes.append(self.segment(run))
                run, made = [], set()
            if sizes is None:
                block.nodes.append(node)  # it needs nothing from the run, so it goes first
            else:
                block.nodes += sizes
                run.append(node)
                made.add(node.results[0])
        if run:
            block.nodes.append(self.segment(run))

    def segment(self, nodes: Sequence[Node]) -> Node:
        inside = Counter(operand for node in nodes for operand in values_in(node.args, sizes=False))
        made = {node.results[0] for node in nodes}
        inputs = [x for x in inside if x not in made and x.value is None]
        results = [y for node in nodes if inside[y := node.results[0]] < self.uses[y]]
        arrays = {
            x: Lazy.reading(Buffer(product(x.shape), x.dtype, external=index), x.dtype, x.shape)
            for index, x in enumerate([*inputs, *results])
        }
        sizes = {size: None for node in nodes for size in terms_in((node.args, node.results))}
        used = {symbol: None for size in sizes for symbol in symbols(size)}
        guards, schedule, roots = Guards(nodes), Schedule(self.target), _roots(nodes, set(results))
        lazies = {x: arrays[x] for x in inputs}

        def lazy(x: Tensor) -> Lazy:
            if x not in lazies:
                lazies[x] = storing.constant(x.value)  # type: ignore[arg-type]
            return lazies[x]

        for node in nodes:
            (result,), schedule.origin = node.results, node.origin
            site = Site(
                schedule, result.shape, result.dtype, arrays.get(result), self.scrutiny[result]
            )
            y = storing.converted(
                RULES[node.op].build(with_tensors(node.args, lazy), site), result.dtype
            )
            y = y if y.shape == result.shape else storing.view(schedule, y, *result.shape)
            if site.destination and y is not site.destination:
                storing.store(schedule, y, site.destination)
            # A long nest ends at a value with several uses if it can, so that none is made twice.
            room = 1 if self.uses[result] > 1 else 2
            ends = (
                result in roots
                or len(y.steps) > room * _MAX_STEPS
                or len(y.accesses) > room * _MAX_ACCESSES
            )
            lazies[result] = site.destination or (storing.settled(schedule, y) if ends else y)
            for operand in values_in(node.args, sizes=False):
                inside[operand] -= 1
                if not inside[operand]:
                    lazies.pop(operand)
                if operand.value is not None:
                    release(operand, self.uses)  # its packed copy is all that is needed
        self.segments.append(
            Segment(
                self.runtime,
                schedule,
                len(inputs),
                [(y.shape, y.dtype) for y in results],
                list(used),
                list(sizes),
                guards,
            )
        )
        call = TorchOp("native.segment", tuple, self.segments[-1], self.segments[-1])
        joined = Node(call, (*inputs, *map(term, used)), nodes[0].origin, tuple(results))
        for result in results:
            result.node = joined
        return joined
