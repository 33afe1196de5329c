"""Calls of functions that are built beside the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx_lower.dialects.signature import Input, Output
from onnx_lower.dialects.sizes import Size, Term
from onnx_lower.dialects.torch.record import TensorInfo
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.graph import CALL, Call, Function, Graph, Node
from onnx_lower.lowering.ir.tensor import Tensor


def declare_like(builder: Builder, operands: Sequence[Any]) -> list[Any]:
    """The graph's arguments. Two sizes share a symbol where they do in `operands`."""
    arguments = builder.declare_inputs()
    symbols: dict[str, Size] = {}
    for argument, operand in zip(arguments, operands):
        if isinstance(operand, Tensor):
            argument.shape = tuple(
                symbols.setdefault(outer.key, own) if isinstance(outer, Term) else own
                for outer, own in zip(operand.shape, argument.shape)
            )
    return arguments


def call(callee: Function, operands: Sequence[Any], results: Sequence[object]) -> tuple[Any, ...]:
    builder = current()
    return builder.append(Node(CALL, Call(callee, tuple(operands)), builder.origin), results)


def _function(body: Callable[..., Tensor], operands: Sequence[Tensor], caller: Builder) -> Function:
    inputs = [Input("", x.type) for x in operands]
    graph = Graph(inputs, [Output("")], outlined=caller.graph.outlined)
    with Builder(graph, caller.rules) as builder:
        graph.body.results = (body(*declare_like(builder, operands)),)
    graph.prune()
    return Function(body.__name__.lstrip("_"), graph, {})


def outlined(body: Callable[..., Tensor], *operands: Tensor, shape: Sequence[Size]) -> Tensor:
    """`body(*operands)`, which has that shape. Where a size is unknown, it may become a call.

    So an algorithm that is long there is written once, however many ops use it.
    """
    builder = current()
    functions = builder.graph.outlined
    unknown = [size.key for x in operands for size in x.shape if isinstance(size, Term)]
    if functions is None or not unknown:
        return body(*operands)
    key = body, *(x.type for x in operands), *map(unknown.index, unknown)
    if key not in functions:
        functions[key] = _function(body, operands, builder)
    like = TensorInfo(tuple(shape), functions[key].graph.body.results[0].dtype)
    result: Tensor = call(functions[key], operands, [like])[0]
    return result
