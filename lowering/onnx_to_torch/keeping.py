"""Lowers a node as a call, so that a back end can put its own kernel in the callee's place."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.builtin_tensors import builtin_type, elements_attribute
from onnx_lower.dialects.errors import Error, Invalid, Unsupported, quoted
from onnx_lower.dialects.literals import SMALL, Literal
from onnx_lower.dialects.names import Origin, text_attribute, text_of
from onnx_lower.dialects.onnx.ops import InitializerOp, NodeOp, NoValueOp, node_names
from onnx_lower.dialects.signature import Input, Output
from onnx_lower.dialects.sizes import Term, negate
from onnx_lower.dialects.torch.record import type_of
from onnx_lower.dialects.types import TensorType
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.calls import call, declare_like
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.control import Undecided, either
from onnx_lower.lowering.ir.graph import Attributes, Block, Function, Graph, Keyed
from onnx_lower.lowering.ir.tensor import Tensor

OPERATOR, DOMAIN, OPSET, ATTRIBUTES = "onnx.op", "onnx.domain", "onnx.opset", "onnx.attributes"
OMITTED = "onnx.omitted_inputs"
KEPT_PREFIX = "onnx_"  # of the functions' names

# Takes the node's inputs, and then what its subgraphs use from outside. Gives its outputs.
Lower: TypeAlias = Callable[[Sequence[Any]], list[Any]]


def kept_nodes(module: builtin.ModuleOp, keep: Sequence[str]) -> set[Operation]:
    kept: set[Operation] = set()
    known: dict[str, None] = {}
    for op in module.walk() if keep else ():
        if isinstance(op, NodeOp) and not isinstance(op, InitializerOp | NoValueOp):
            origin = Origin.of(op.location)
            known |= (
                names := dict.fromkeys(node_names(*op.operator, origin.name if origin else ""))
            )
            if not names.keys().isdisjoint(keep):
                kept.add(op)
    for name in keep:
        if name not in known:
            nearest = ", ".join(map(quoted, difflib.get_close_matches(name, known, cutoff=0.4)))
            hint = f"; the nearest are {nearest}" if nearest else ""
            raise Error(
                f"no node has the type or the name {quoted(name)}, so it cannot be kept{hint}"
            )
    return kept


def _builtin(value: Any) -> Attribute:
    match value:
        case int():
            return builtin.IntegerAttr(int(value), builtin.i64)
        case float():
            return builtin.FloatAttr(value, builtin.f32)
        case Literal(array=array) if value.dtype == dtypes.STRING and array is not None:
            return _builtin(tuple(array.flat))
        case Literal():
            return elements_attribute(builtin_type(value.shape, value.dtype), value.array)
        case tuple():
            return builtin.ArrayAttr(map(_builtin, value))
    return text_attribute(str(value))


def description(
    operator: tuple[str, str], opset: int, attributes: dict[str, Any], inputs: Sequence[Any]
) -> Attributes:
    """What a kernel needs to know of the node, in MLIR's own attributes."""
    domain, op_type = operator
    given = {name: _builtin(value) for name, value in attributes.items() if value is not None}
    omitted = tuple(at for at, x in enumerate(inputs) if x is None)
    return {
        OPERATOR: text_attribute(op_type),
        **({DOMAIN: text_attribute(domain)} if domain else {}),
        OPSET: _builtin(opset),
        ATTRIBUTES: builtin.DictionaryAttr(given),
        **({OMITTED: _builtin(omitted)} if omitted else {}),
    }


def operator_name(callee: Function) -> str:
    """With its domain."""
    domain = text_of(callee.attributes.get(DOMAIN)) or "onnx"
    return f"{domain}.{text_of(callee.attributes[OPERATOR])}"


def _function(graph: Graph, attributes: Attributes, has_body: bool = True) -> Function:
    word = re.sub(r"\W+", "_", text_of(attributes[OPERATOR]), flags=re.ASCII)
    return Function(f"{KEPT_PREFIX}{word.strip('_')}", graph, attributes, has_body)


def _signature(operands: Sequence[Any], count: int) -> Graph:
    return Graph([Input("", type_of(x)) for x in operands], [Output("")] * count)


def _plain(results: Sequence[Any]) -> list[Any]:
    return [y.matrix if isinstance(y, Keyed) else y for y in results if y is not None]


def _is_known(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.value is not None or x.elements is not None)


def _constants_in(x: Any) -> list[int | None]:
    """Of a short list of sizes, the elements that are known. They may decide shapes and ranks."""
    if not isinstance(x, Tensor) or None in x.static_shape or x.numel > SMALL:
        return []
    if x.elements is None and (x.dtype != dtypes.I64 or x.rank != 1):
        return []
    with current().region(Block()):
        return [None if isinstance(size, Term) else size for size in x.ints()]


def _knowing(x: Any, constants: Sequence[int | None]) -> Any:
    if all(known is None for known in constants):
        return x
    elements = np.empty(len(constants), object)
    elements[:] = [read if known is None else known for known, read in zip(constants, x.ints())]
    return current().from_elements(elements.reshape(x.shape), x.dtype)


def _specialised(argument: Any, operand: Any, constants: Sequence[int | None]) -> Any:
    """Small constants decide shapes and axes, so the body has them too. Weights stay arguments."""
    if not isinstance(operand, Tensor) or operand.value is None:
        return _knowing(argument, constants)
    is_fixed = operand.value.size <= SMALL or operand.dtype == dtypes.I64
    return current().from_elements(operand.value, operand.dtype) if is_fixed else argument


def _with_ranks_of(outside: Sequence[Any], lower: Callable[[], list[Any]]) -> list[Any]:
    """Where a rank depends on sizes, the body asserts the case that its caller is in."""
    builder = current()
    try:
        results = _plain(lower())
    except Undecided as undecided:
        for holds in undecided.condition, negate(undecided.condition):
            start, known = len(builder.block.nodes), builder.checkpoint()
            builder.require(holds, "the sizes are not those that this function was made for")
            with suppress(Invalid):  # the node fails in that case, so its caller is not in it
                if results := _with_ranks_of(outside, lower):
                    return results
            del builder.block.nodes[start:]
            builder.forget_since(known)
        return []
    ranks = ([getattr(y, "rank", None) for y in values] for values in (results, outside))
    return results if next(ranks) == next(ranks) else []


def kept_call(lower: Lower, inputs: Sequence[Any], attributes: Attributes) -> list[Any]:
    """A node that folds to constants is not kept, as nothing of it would run."""
    caller = current()
    try:
        with caller.region(Block()):  # only for the results' shapes, in the caller's terms
            outside = lower(inputs)
            given = list(map(_constants_in, _plain(outside)))
    except Undecided:
        return lower(inputs)  # raises it again, with a condition that the caller can see
    if all(map(_is_known, _plain(outside))):
        return lower(inputs)
    operands = [x for x in inputs if x is not None]
    taken = list(map(_constants_in, inputs))
    graph = _signature(operands, len(_plain(outside)))
    with Builder(graph, caller.rules) as builder:
        builder.origin = caller.origin
        arguments = iter(declare_like(builder, operands))
        inner = [
            x if x is None else _specialised(next(arguments), x, known)
            for x, known in zip(inputs, taken)
        ]
        graph.body.results = tuple(_with_ranks_of(_plain(outside), lambda: lower(inner)))
    if not graph.body.results:
        raise Unsupported("it cannot be kept, as the ranks of its results depend on its caller")
    graph.prune()
    likes = [either(y, y) for y in _plain(outside)]
    results = map(_knowing, call(_function(graph, attributes), operands, likes), given)
    return [
        None
        if y is None
        else Keyed(next(results), y.keys)
        if isinstance(y, Keyed)
        else next(results)
        for y in outside
    ]


def declared_call(inputs: Sequence[Any], types: Sequence[Any], attributes: Attributes) -> list[Any]:
    """For an operator that has no lowering. `types` has None for an output that is omitted."""
    wanted = [of for of in types if of is not None]
    if not all(isinstance(of, TensorType) and of.shape is not None for of in wanted):
        raise Invalid("it has no lowering, so the model must declare its outputs' types and shapes")
    operands = [x for x in inputs if x is not None]
    graph = _signature(operands, len(wanted))
    with Builder(graph) as builder:
        builder.declare_inputs()
        graph.body.results = tuple(map(builder.value, wanted))
    results = iter(call(_function(graph, attributes, has_body=False), operands, wanted))
    return [None if of is None else next(results) for of in types]
