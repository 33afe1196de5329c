"""Runs a model that is one call without the interpreter's plan, which a tiny model would feel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_lower.dialects.errors import RunError
from onnx_lower.dialects.sizes import Term, as_python
from onnx_lower.lowering.ir.graph import Graph, Node, values_in
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.runtime.calls import CALL_NAME


def is_one_call(graph: Graph) -> bool:
    """On the graph's own inputs, with a result of its own for each output."""
    body = graph.body
    if len(body.nodes) != 1 or body.nodes[0].op.name != CALL_NAME:
        return False
    (node,) = body.nodes
    inputs = {x for x in body.args if isinstance(x, Tensor)}
    are_own = len(node.results) == len(body.results) and set(node.results) == set(body.results)
    return are_own and inputs.issuperset(values_in(node.args))


class DirectPlan:
    def __init__(self, graph: Graph) -> None:
        node: Node = graph.body.nodes[0]
        names = {x: f"x[{at}]" for at, x in enumerate(graph.body.args)}
        tensors = "".join(f"{names[x]}, " for x in node.args if not isinstance(x, Term))
        sizes = "".join(
            f"{as_python(n, lambda s: f'{names[s.source]}.shape[{s.axis}]')}, "
            for n in node.args
            if isinstance(n, Term)
        )
        call: Any = node.op.evaluate
        source = f"lambda x: results(({tensors}), ({sizes}))"  # only numbers and operators
        self._results: Callable[[list[Any]], list[Any]] = eval(source, {"results": call.results})
        places = {y: at for at, y in enumerate(node.results)}
        self._order, self._origin = [places[y] for y in graph.body.results], node.origin

    def run(self, inputs: list[Any]) -> list[Any]:
        try:
            return list(map(self._results(inputs).__getitem__, self._order))
        except (ValueError, ArithmeticError, MemoryError) as error:
            raise RunError.at(self._origin, error) from None
