"""Divides a block into runs of nodes that are fused, and the host's own nodes between those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Node, values_in, values_used_by
from onnx_lower.native.rules import RULES, UPDATES, VIEWS

_STRIDED = {*VIEWS, aten.slice, aten.permute, aten.broadcast_to}


def _postponed(run: Sequence[Node], following: Node) -> dict[Node, None]:
    """The views of earlier results that are not needed yet. Ending the run would copy them."""
    computed: set[Any] = set()
    for node in run:
        if node.op not in _STRIDED or node.args.input in computed:
            computed.update(node.results)
    needed, later = set(values_used_by(following, sizes=True)), []
    for node in reversed(run):
        if node.results[0] in computed or node.results[0] in needed:
            needed.update(values_in(node.args))
        else:
            later.append(node)
    return dict.fromkeys(reversed(later))


def steps_of(nodes: Sequence[Node]) -> Iterator[Node | list[Node]]:
    """A list is a run of nodes that are fused. What needs nothing from a run goes before it."""
    run: list[Node] = []
    made: dict[Any, Node] = {}
    for node in nodes:
        source = made.get(node.args[0]) if node.op in VIEWS or node.op in UPDATES else None
        has_kernel = node.op in RULES and (source is not None or node.op not in VIEWS)
        if has_kernel:  # only at the start of a run can an update take its operand's memory
            ends_run = node.op in UPDATES and (source is None or source.op in UPDATES)
        else:
            ends_run = not made.keys().isdisjoint(values_used_by(node))
        if run and ends_run:
            later = {} if has_kernel else _postponed(run, node)
            if len(later) < len(run):
                yield [each for each in run if each not in later]
            run, made = list(later), {each.results[0]: each for each in later}
        if has_kernel:
            run.append(node)
            made[node.results[0]] = node
        else:
            yield node
    if run:
        yield run
