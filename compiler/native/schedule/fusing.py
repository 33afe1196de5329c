"""Applies each op's rule to a run of nodes, and decides which of their results go to memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from onnx_lower.interpreter.precompute import release
from onnx_lower.lowering.ir.graph import Graph, Node, values_in, with_tensors
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.rules import RULES, Site
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Buffer, Command, Schedule, calls_in
from onnx_lower.native.schedule.exactness import scrutiny
from onnx_lower.native.schedule.lazy import Lazy
from onnx_lower.native.schedule.places import Places, reading

_MAX_STEPS, _MAX_ACCESSES = 32, 8


def _roots(nodes: Sequence[Node], leaving: Collection[Tensor]) -> set[Tensor]:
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


class Fuser:
    """`observe` is shown each schedule, and `announce` each kernel as soon as it is known."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        observe: Callable[[Schedule], None] | None = None,
        announce: Callable[[Iterable[Kernel]], None] | None = None,
    ) -> None:
        self.target, self.observe, self.announce = target, observe, announce
        self.uses, self.scrutiny = graph.use_counts(), scrutiny(graph)

    def scheduled(self, nodes: Sequence[Node], buffers: Mapping[Tensor, Buffer]) -> Schedule:
        """`buffers` has those of the run's inputs, and of the results that leave it."""
        schedule, roots = Schedule(self.target), _roots(nodes, buffers)
        inside = Counter(x for node in nodes for x in values_in(node.args, sizes=False))
        places = Places(nodes, buffers, self.uses)
        lazies = dict(places.known)

        def lazy(x: Tensor) -> Lazy:
            if x not in lazies:
                value = None if 0 in x.static_shape else x.value
                lazies[x] = (
                    reading(x, Buffer(0, x.dtype)) if value is None else storing.constant(value)
                )
            return lazies[x]

        for node in nodes:
            (result,), schedule.origin = node.results, node.origin
            known = len(schedule.commands)
            if 0 not in result.static_shape:
                in_join = partial(places.in_join, schedule, result)
                place, looked_at = places.known.get(result), self.scrutiny[result]
                site = Site(schedule, result.shape, result.dtype, place, looked_at, in_join)
                y = RULES[node.op].build(with_tensors(node.args, lazy), site)
                lazies[result] = self._kept(y, site, result in roots, self.uses[result] > 1)
            self._announce(schedule.commands[known:])
            for operand in values_in(node.args, sizes=False):
                inside[operand] -= 1
                if not inside[operand]:
                    lazies.pop(operand, None)
                if operand.value is not None:
                    release(operand, self.uses)  # its packed copy is all that is needed
        if self.observe:
            self.observe(schedule)
        return schedule

    def copying(self, source: Buffer, target: Buffer) -> Schedule:
        schedule = Schedule(self.target)
        storing.store(schedule, *(Lazy.reading(x, x.dtype, [x.count]) for x in (source, target)))
        self._announce(schedule.commands)
        return schedule

    def _announce(self, commands: Sequence[Command]) -> None:
        if self.announce and commands:
            self.announce(call.kernel for command in commands for call in calls_in(command.call))

    def _kept(self, y: Lazy, site: Site, is_root: bool, is_shared: bool) -> Lazy:
        y = storing.reshaped(site.schedule, storing.converted(y, site.dtype), site.shape)
        if is_root and not site.destination and not y.is_stored:
            site.destination = site.in_join(y)
        if site.destination:
            if not y.is_plain or y.accesses[0].buffer is not site.destination.accesses[0].buffer:
                storing.store(site.schedule, y, site.destination)
            return site.destination
        # A long nest ends at a value with several uses if it can, so that none is made twice.
        room = 1 if is_shared else 2
        is_long = len(y.steps) > room * _MAX_STEPS or len(y.accesses) > room * _MAX_ACCESSES
        return storing.settled(site.schedule, y) if is_root or is_long else y
