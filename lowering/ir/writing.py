"""A graph as xDSL ops of the torch dialect."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl import ir
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr, UnknownLoc
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.names import Origin, text_attribute, unique_name
from onnx_lower.dialects.plain_attributes import plain
from onnx_lower.dialects.signature import build_module, entry_block
from onnx_lower.dialects.sizes import Call, Condition, Expression, Symbol, Term
from onnx_lower.dialects.torch.constants import CONSTANT_OPS, LiteralOp
from onnx_lower.dialects.torch.control import ConditionOp, IfOp, LoopOp, YieldOp
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, ValueInfo
from onnx_lower.dialects.torch.syntax import ListOp, op_class
from onnx_lower.dialects.types import (
    BOOLEAN,
    INT,
    INT_LIST,
    NONE,
    TENSOR_LIST,
    OptionalType,
    TensorType,
    as_written,
)
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import (
    CALL,
    FOREIGN,
    IF,
    LOOP,
    Block,
    Foreign,
    Function,
    Graph,
    Node,
)

SCALAR_OPS: dict[str, AnyOp] = {
    "floordiv": aten.floordiv_int,
    "min": aten.min_int,
    "max": aten.max_int,
    "eq": aten.eq_int,
    "ne": aten.ne_int,
    "ge": aten.ge_int,
    "and": aten.and_bool,
    "or": aten.or_bool,
}


class Callees:
    """The functions that the written bodies call."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.functions: dict[Function, FuncOp] = {}
        self._taken = dict.fromkeys(["main", *taken], 1)

    def written(self, callee: Function) -> FuncOp:
        if callee not in self.functions:
            name, body = unique_name(callee.name, self._taken), callee.graph.body
            types = [[as_written(x.type) for x in side] for side in (body.args, body.results)]
            region = ir.Region([write_body(callee.graph, None, self)] if callee.has_body else [])
            self.functions[callee] = FuncOp(name, (types[0], types[1]), region, "private")
            self.functions[callee].attributes.update(callee.attributes)
        return self.functions[callee]


class _Writer:
    def __init__(self, entry: ir.Block, callees: Callees) -> None:
        self.callees = callees
        self.entry = self.block = entry
        self.values: dict[Any, ir.SSAValue] = {}
        self.shared: dict[Any, ir.SSAValue] = {}  # sizes and lists written in the open regions
        self.constants: dict[Any, ir.Operation] = {}  # they go first, once all are known
        self.unknown = self.location = UnknownLoc()
        self.origin: Origin | None = None

    def locate(self, origin: Origin | None) -> None:
        if origin is not self.origin:
            self.origin, self.location = origin, origin.location() if origin else self.unknown  # type: ignore[assignment]

    def add(
        self, cls: type[ir.Operation], operands: Sequence[Any], results: Sequence[Any], **rest: Any
    ) -> Any:
        op = cls.create(operands=operands, result_types=results, location=self.location, **rest)
        self.block.add_op(op)
        return op.results

    def operand(self, arg: Any) -> ir.SSAValue:
        if isinstance(arg, TensorInfo | ValueInfo):
            return self.values.get(arg) or self.literal(arg)
        if isinstance(arg, Expression | tuple):
            if arg not in self.shared:
                self.shared[arg] = (
                    self.list(arg) if isinstance(arg, tuple) else self.expression(arg)
                )
            return self.shared[arg]
        if isinstance(arg, np.dtype):
            arg = dtypes.ELEMENT_TYPES[arg].torch
        key = arg if type(arg) is int else repr(arg)
        if key not in self.constants:
            self.constants[key] = CONSTANT_OPS[type(arg)].of(arg)
            hints = {int: f"int{arg}", float: "float", str: "str"}
            self.constants[key].results[0].name_hint = hints.get(type(arg), str(arg).lower())
        return self.constants[key].results[0]

    def literal(self, tensor: Any) -> ir.SSAValue:
        """Goes in the function's own block, where every later use can see it."""
        block, origin = self.block, self.origin
        self.block = self.entry
        self.locate(tensor.node.origin)
        properties = {"value": plain(tensor.node.args.literal)}
        op = self.add(LiteralOp, [], [tensor.type], properties=properties)[0].op
        op.attributes.update(tensor.node.attributes or ())
        self.block, self.values[tensor] = block, op.results[0]
        self.locate(origin)
        return self.values[tensor]

    def list(self, items: tuple[Any, ...]) -> Any:
        kind = TENSOR_LIST if items and isinstance(items[0], TensorInfo) else INT_LIST
        return self.add(ListOp, [self.operand(item) for item in items], [kind])[0]

    def scalar(self, record: AnyOp, *args: Any, result: ir.Attribute = INT) -> Any:
        operands = tuple(arg if isinstance(arg, ir.SSAValue) else self.operand(arg) for arg in args)
        if (record, operands) not in self.shared:
            self.shared[record, operands] = self.add(op_class(record), operands, [result])[0]
        return self.shared[record, operands]

    def expression(self, size: Expression) -> Any:
        if isinstance(size, Term):
            return self.polynomial(size)
        if isinstance(size, Symbol):
            if size.axis is not None:
                return self.scalar(aten.size, size.source, size.axis)
            value = self.values[size.source]
            return value if value.type == INT else self.select(value, 1, 0)
        if isinstance(size, Call):
            if size.function == "select":
                return self.select(self.operand(size.args[0]), *size.args[1:])
            return self.scalar(SCALAR_OPS[size.function], *size.args)
        assert isinstance(size, Condition)
        left, right = size.args
        flag = left.atom if isinstance(left, Term) and str(right) == "0" else None
        if size.relation == "ne" and isinstance(flag, Symbol) and flag.source.type == BOOLEAN:
            return self.values[flag.source]
        return self.scalar(SCALAR_OPS[size.relation], left, right, result=BOOLEAN)

    def polynomial(self, size: Term) -> Any:
        total = None
        for monomial, factor in sorted(size.parts.items(), key=lambda part: part[1] < 0):
            subtracts = total is not None and factor < 0
            scale = -factor if subtracts else factor
            factors: list[Any] = [*monomial, *([scale] if scale != 1 or not monomial else [])]
            first, *others = factors
            value = self.operand(first)
            for other in others:
                value = self.scalar(aten.mul_int, value, other)
            combine = aten.sub_int if subtracts else aten.add_int
            total = value if total is None else self.scalar(combine, total, value)
        return total

    def select(self, condition: ir.SSAValue, yes: Any, no: Any) -> Any:
        values = self.operand(yes), self.operand(no)
        regions = [ir.Region(ir.Block([YieldOp.create(operands=[value])])) for value in values]
        return self.add(IfOp, [condition], [INT], regions=regions)[0]

    def coerced(self, arg: Any, wanted: ir.Attribute) -> Any:
        value = self.operand(arg)
        if value.type == wanted or not isinstance(wanted, TensorType | OptionalType):
            return value
        if not isinstance(wanted, OptionalType):
            return self.add(op_class(aten.static_cast), [value], [wanted])[0]
        value = value if value.type == NONE else self.coerced(arg, wanted.data)
        return self.add(op_class(aten.derefine), [value], [wanted])[0]

    def region(
        self, block: Block, end: type[ir.Operation], gives: Sequence[ir.Attribute]
    ) -> ir.Region:
        outer, known, origin = self.block, len(self.shared), self.origin
        self.block = inner = ir.Block(arg_types=[as_written(arg.type) for arg in block.args])
        self.fill(block)
        self.locate(origin)
        self.end(block, end, list(map(self.coerced, block.results, gives)))
        self.block = outer
        while len(self.shared) > known:
            self.shared.popitem()
        return ir.Region(inner)

    def end(self, block: Block, cls: type[ir.Operation], results: Sequence[ir.SSAValue]) -> None:
        self.add(cls, results, [], attributes=block.attributes or {})

    def fill(self, block: Block) -> None:
        self.values.update(zip(block.args, self.block.args))
        for node in block.nodes:
            self.locate(node.origin)
            results = self.node(node)
            self.values.update(zip(node.results, results))

    def foreign(self, foreign: Foreign) -> Sequence[ir.SSAValue]:
        mapping = {
            source: self.coerced(value, source.type)
            for source, value in zip(foreign.sources, foreign.values)
        }
        self.block.add_op(op := foreign.op.clone(mapping))
        return op.results

    def call(self, call: Any, types: Sequence[ir.Attribute]) -> Sequence[ir.SSAValue]:
        callee = self.callees.written(call.callee)
        operands = list(map(self.coerced, call.operands, callee.function_type.inputs))
        name = {"callee": SymbolRefAttr(callee.sym_name)}
        gives = callee.function_type.outputs.data
        results = self.add(
            CallOp, operands, gives, properties=name, attributes=call.callee.attributes
        )
        cast = op_class(aten.static_cast)
        return [
            self.add(cast, [y], [of])[0] if y.type != of and isinstance(of, TensorType) else y
            for y, of in zip(results, types)
        ]

    def node(self, node: Node) -> Sequence[ir.SSAValue]:
        record, types = node.op, [as_written(result.type) for result in node.results]
        add = partial(self.add, attributes=node.attributes) if node.attributes else self.add
        results: Sequence[ir.SSAValue]
        if record is FOREIGN:
            results = self.foreign(node.args)
        elif record is CALL:
            results = self.call(node.args, types)
        elif record is IF:
            operands = [self.operand(node.args[0])]
            regions = [self.region(block, YieldOp, types) for block in node.blocks]
            results = add(IfOp, operands, types, regions=regions)
        elif record is LOOP:
            operands = list(map(self.coerced, node.args, [INT, BOOLEAN, *types]))
            body = self.region(node.blocks[0], ConditionOp, [BOOLEAN, *types])
            results = add(LoopOp, operands, types, regions=[body])
        elif record is aten.static_cast or record is aten.derefine:
            results = [self.coerced(node.args.input, types[0])]
        elif record is aten.list_construct:
            results = add(
                ListOp, [self.coerced(x, types[0].data) for x in node.args.elements], types
            )
        elif record is aten.runtime_assert:
            message = {"message": text_attribute(node.args.message)}
            results = add(
                op_class(record), [self.operand(node.args.condition)], [], properties=message
            )
        else:
            results = self.computation(node, types, add)
        return results

    def computation(
        self, node: Node, types: Sequence[ir.Attribute], add: Callable[..., Any]
    ) -> Any:
        record, cls = node.op, op_class(node.op)
        operands = [self.operand(arg) for arg in node.args + record.fixed]
        if record in (aten.unwrap, aten.list_item) and isinstance(types[0], TensorType):
            element = add(cls, operands, [operands[0].type.data])  # type: ignore[attr-defined]
            is_exact = element[0].type == types[0]
            return element if is_exact else self.add(op_class(aten.static_cast), element, types)
        if record.is_operator:
            return add(cls, operands, types, properties={"name": text_attribute(record.name)})
        return add(cls, operands, types)


def write_body(
    graph: Graph, result_types: Sequence[ir.Attribute] | None = None, callees: Callees | None = None
) -> ir.Block:
    """A function's block. Without `result_types`, the results have the types that were inferred."""
    entry = entry_block(graph.inputs)
    writer = _Writer(entry, callees or Callees())
    writer.fill(graph.body)
    if result_types is None:
        results = list(map(writer.operand, graph.body.results))
    else:
        results = list(map(writer.coerced, graph.body.results, result_types))
    writer.locate(None)
    writer.end(graph.body, ReturnOp, results)
    assert entry.first_op is not None
    entry.insert_ops_before(list(writer.constants.values()), entry.first_op)
    return entry


def write_graph(graph: Graph) -> ModuleOp:
    body = write_body(graph, None, callees := Callees())
    module = build_module(body, graph.inputs, graph.outputs, graph.attributes)
    module.body.block.add_ops(callees.functions.values())
    return module
