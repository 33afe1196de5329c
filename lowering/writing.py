"""A graph as xDSL ops of the torch dialect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl import ir
from xdsl.dialects.builtin import ModuleOp, UnknownLoc

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.names import Origin, text_attribute
from onnx_lower.dialects.plain_attributes import plain
from onnx_lower.dialects.signature import build_module, entry_block
from onnx_lower.dialects.sizes import Call, Condition, Expression, Symbol, Term
from onnx_lower.dialects.torch import OPS
from onnx_lower.dialects.torch.constants import CONSTANT_OPS, LiteralOp
from onnx_lower.dialects.torch.control import ConditionOp, IfOp, LoopOp, YieldOp
from onnx_lower.dialects.torch.record import TensorInfo, ValueInfo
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
    tensor_type,
)
from onnx_lower.lowering.graph import IF, LOOP, Block, Graph, Node

SEED = "onnx_lower.seed"
SCALAR_OPS = {
    "floordiv": "aten.floordiv.int",
    "min": "prim.min.int",
    "max": "prim.max.int",
    "eq": "aten.eq.int",
    "ne": "aten.ne.int",
    "ge": "aten.ge.int",
    "and": "aten.__and__.bool",
    "or": "aten.__or__.bool",
}


class _Writer:
    def __init__(self, entry: ir.Block) -> None:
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

    def literal(self, tensor: Any) -> Any:
        """Goes in the function's own block, where every later use can see it."""
        literal, (block, origin) = tensor.node.args[0], (self.block, self.origin)
        self.block = self.entry
        self.locate(tensor.node.origin)
        # IREE cannot read bools from a resource.
        if literal.dtype == dtypes.BOOL and literal.is_weight:
            array = None if literal.array is None else literal.array.view(dtypes.U8)
            literal = replace(literal, dtype=dtypes.U8, array=array)

        properties = {"value": plain(literal)}
        (value,) = self.add(
            LiteralOp, [], [tensor_type(literal.shape, literal.dtype)], properties=properties
        )
        if literal.dtype != tensor.dtype:
            options = map(self.operand, (tensor.dtype, *OPS["aten.to.dtype"].fixed))
            (value,) = self.add(op_class("aten.to.dtype"), [value, *options], [tensor.type])
        self.block, self.values[tensor] = block, value
        self.locate(origin)
        return value

    def list(self, items: tuple[Any, ...]) -> Any:
        kind = TENSOR_LIST if items and isinstance(items[0], TensorInfo) else INT_LIST
        return self.add(ListOp, [self.operand(item) for item in items], [kind])[0]

    def scalar(self, name: str, *args: Any, result: ir.Attribute = INT) -> Any:
        operands = tuple(arg if isinstance(arg, ir.SSAValue) else self.operand(arg) for arg in args)
        if (name, operands) not in self.shared:
            self.shared[name, operands] = self.add(op_class(name), operands, [result])[0]
        return self.shared[name, operands]

    def expression(self, size: Expression) -> Any:
        if isinstance(size, Term):
            return self.polynomial(size)
        if isinstance(size, Symbol):
            if size.axis is not None:
                return self.scalar("aten.size.int", size.source, size.axis)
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
                value = self.scalar("aten.mul.int", value, other)
            name = "aten.sub.int" if subtracts else "aten.add.int"
            total = value if total is None else self.scalar(name, total, value)
        return total

    def select(self, condition: ir.SSAValue, yes: Any, no: Any) -> Any:
        values = self.operand(yes), self.operand(no)
        regions = [ir.Region(ir.Block([YieldOp.create(operands=[value])])) for value in values]
        return self.add(IfOp, [condition], [INT], regions=regions)[0]

    def coerced(self, arg: Any, wanted: ir.Attribute) -> Any:
        value = self.operand(arg)
        if value.type == wanted:
            return value
        if not isinstance(wanted, OptionalType):
            return self.add(op_class("tensor_static_info_cast"), [value], [wanted])[0]
        value = value if value.type == NONE else self.coerced(arg, wanted.data)
        return self.add(op_class("derefine"), [value], [wanted])[0]

    def region(
        self, block: Block, end: type[ir.Operation], gives: Sequence[ir.Attribute]
    ) -> ir.Region:
        outer, known, origin = self.block, len(self.shared), self.origin
        self.block = inner = ir.Block(arg_types=[as_written(arg.type) for arg in block.args])
        self.fill(block)
        self.locate(origin)
        self.add(end, list(map(self.coerced, block.results, gives)), [])
        self.block = outer
        while len(self.shared) > known:
            self.shared.popitem()
        return ir.Region(inner)

    def fill(self, block: Block) -> None:
        self.values.update(zip(block.args, self.block.args))
        for node in block.nodes:
            self.locate(node.origin)
            self.values.update(zip(node.results, self.node(node)))

    def node(self, node: Node) -> Any:
        record, types = node.op, [as_written(result.type) for result in node.results]
        if record is IF:
            operands = [self.operand(node.args[0])]
            regions = [self.region(block, YieldOp, types) for block in node.blocks]
            return self.add(IfOp, operands, types, regions=regions)
        if record is LOOP:
            operands = list(map(self.coerced, node.args, [INT, BOOLEAN, *types]))
            body = self.region(node.blocks[0], ConditionOp, [BOOLEAN, *types])
            return self.add(LoopOp, operands, types, regions=[body])
        if record.name in ("tensor_static_info_cast", "derefine"):
            return [self.coerced(node.args[0], types[0])]
        if record.name == "prim.ListConstruct":
            return self.add(
                ListOp, [self.coerced(item, types[0].data) for item in node.args[0]], types
            )
        cls = op_class(record.name)
        if record.name == "runtime.assert":
            message = {"message": text_attribute(node.args[1])}
            return self.add(cls, [self.operand(node.args[0])], [], properties=message)
        operands = [self.operand(arg) for arg in node.args + record.fixed]
        if record.name in ("prim.unchecked_cast", "aten.__getitem__.t") and isinstance(
            types[0], TensorType
        ):
            element = self.add(cls, operands, [operands[0].type.data])  # type: ignore[attr-defined]
            same = element[0].type == types[0]
            return (
                element if same else self.add(op_class("tensor_static_info_cast"), element, types)
            )
        if record.is_operator:
            return self.add(cls, operands, types, properties={"name": text_attribute(record.name)})
        if node.seed is not None:
            return self.add(cls, operands, types, attributes={SEED: plain(node.seed)})
        return self.add(cls, operands, types)


def write_graph(graph: Graph) -> ModuleOp:
    entry = entry_block(graph.inputs)
    writer = _Writer(entry)
    writer.fill(graph.body)
    results = [writer.operand(result) for result in graph.body.results]
    module = build_module(entry, graph.inputs, graph.outputs, results, graph.attributes)
    assert entry.first_op is not None
    entry.insert_ops_before(list(writer.constants.values()), entry.first_op)
    return module
