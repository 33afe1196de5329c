"""Lists, all at once, whatever a target cannot say."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any

from onnx_lower.dialects.dtypes import STRING
from onnx_lower.dialects.errors import LoweringError, quoted
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, ValueInfo
from onnx_lower.dialects.types import ListType, MapType, OptionalType, TensorType
from onnx_lower.lowering.ir.graph import Graph, Node, values_in
from onnx_lower.lowering.targets.sequences import is_ranked_sequence

_KINDS = {
    ListType: "a sequence",
    OptionalType: "an optional",
    MapType: "a map",
    TensorType: "a tensor whose rank is unknown",
}


def _not_numbers(value: Any) -> str | None:
    """What a value is, unless it is a size or a ranked tensor of numbers."""
    if isinstance(value, TensorInfo):
        return "a tensor of strings" if value.dtype == STRING else None
    return _KINDS.get(type(value.type)) if isinstance(value, ValueInfo) else None


def unless_numbers(graph: Graph) -> Callable[[Any], str | None]:
    """Sequences inside the graph pass too, as they can be stored as tensors."""
    ends = {*graph.body.args, *graph.body.results}
    return lambda x: None if is_ranked_sequence(x) and x not in ends else _not_numbers(x)


def value_problems(graph: Graph, target: str, describe: Callable[[Any], str | None]) -> list[str]:
    """`describe` says what a value is, if the target has no such thing."""
    problems: dict[object, str] = {}
    ends: Any = (
        ("input", graph.inputs, graph.body.args),
        ("output", graph.outputs, graph.body.results),
    )
    for role, declarations, values in ends:
        for declared, value in zip(declarations, values):
            if kind := describe(value):
                problems[role, declared.name] = f"{role} {quoted(declared.name)} is {kind}"
    for node in graph.body.walk():
        for value in (*node.results, *values_in(node.args, sizes=False)):
            if kind := describe(value):
                problems.setdefault(node.origin, f"{node.origin or node.op} needs {kind}")
    return [f"{problem}, which {target} lacks" for problem in problems.values()]


def refuse_values(graph: Graph, target: str, describe: Callable[[Any], str | None]) -> None:
    if problems := value_problems(graph, target, describe):
        raise LoweringError(problems)


def refuse_nodes(nodes: Iterable[Node], target: str) -> None:
    problems = {
        node.origin: f"{node.origin or 'an op'} needs {node.op}, which {target} lacks"
        for node in nodes
    }
    if problems:
        raise LoweringError(list(problems.values()))


def refuse_ops(graph: Graph, target: str, taken: Container[AnyOp]) -> None:
    refuse_nodes((node for node in graph.body.walk() if node.op not in taken), target)
