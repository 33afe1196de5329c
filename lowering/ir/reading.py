"""A function of the torch dialect as a graph. Every op is checked against its record on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl import ir
from xdsl.dialects.builtin import ModuleOp, UnregisteredOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.traits import SymbolTable

from onnx_lower.dialects.errors import Error, Invalid, Unsupported, quoted
from onnx_lower.dialects.names import Origin, text_of
from onnx_lower.dialects.plain_attributes import values_of
from onnx_lower.dialects.signature import inputs_of, is_one_block, main_function, outputs_of
from onnx_lower.dialects.sizes import Condition, select
from onnx_lower.dialects.torch.constants import ConstantOp, LiteralOp
from onnx_lower.dialects.torch.control import IfOp, LoopOp
from onnx_lower.dialects.torch.record import TensorInfo, refined, type_of
from onnx_lower.dialects.torch.syntax import (
    CastOperation,
    ListOp,
    OperatorOp,
    RecordOperation,
    TorchOperation,
)
from onnx_lower.dialects.types import BOOLEAN, INT, TensorType, TorchType
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.graph import (
    FOREIGN,
    IF,
    LOOP,
    SEED,
    Block,
    Foreign,
    Graph,
    Node,
    Opaque,
)
from onnx_lower.lowering.ir.rules import Rules
from onnx_lower.lowering.ir.tensor import Tensor

MAX_CALL_DEPTH = 40
MAX_CALLED_OPS = 4_000_000


class _BadOp(Error):
    """An error that already names its op."""


def _name_of(op: ir.Operation) -> str:
    if isinstance(op, OperatorOp):
        return f"{op.name} {quoted(text_of(op.properties.get('name')))}"
    return quoted(op.op_name.data)[1:-1] if isinstance(op, UnregisteredOp) else op.name


def outer_values(op: ir.Operation) -> list[ir.SSAValue]:
    """Its operands, and whatever its regions take from outside it."""
    used = (operand for inner in op.walk() for operand in inner.operands)
    return [value for value in dict.fromkeys(used) if not op.is_ancestor(value.owner)]


def append_foreign(builder: Builder, op: ir.Operation, values: dict[ir.SSAValue, Any]) -> Any:
    sources = outer_values(op)
    if not all(map(values.__contains__, sources)):
        raise Invalid("an operand is used before it is defined")
    operands = Foreign(op, sources, tuple(values[source] for source in sources))
    return builder.append(Node(FOREIGN, operands, builder.origin), op.result_types)


class Reader:
    """With `to_run`, it inlines calls, drops foreign attributes and refuses foreign ops."""

    def __init__(self, builder: Builder, to_run: bool) -> None:
        self.builder, self.to_run = builder, to_run
        self.values: dict[ir.SSAValue, Any] = {}
        self.on_entry = True  # nothing but sizes has been computed yet
        self.call_depth = self.called_ops = 0

    def block(self, block: ir.Block, args: Sequence[object]) -> tuple[Any, ...]:
        self.values.update(zip(block.args, args))
        outer = self.builder.origin
        for op in block.ops:
            self.read(op, outer if self.to_run else None)
            if op.next_op is None:
                self.builder.origin = outer
                return tuple([self.values[operand] for operand in op._operands])
        raise Invalid("a block is empty")

    def read(self, op: ir.Operation, outer: Origin | None) -> None:
        """An op without a location has the origin `outer`."""
        origin = self.builder.origin = Origin.of(op.location) or outer
        try:
            if not all(map(self.values.__contains__, op._operands)):
                raise Invalid("an operand is used before it is defined")
            if op.next_op is not None:
                self.values.update(zip(op.results, self.op(op)))
        except _BadOp:
            raise
        except Error as error:
            raise _BadOp(f"{_name_of(op)}{f' of {origin}' if origin else ''}: {error}") from None

    def fill(self, block: Block, source: ir.Block, args: Sequence[object]) -> None:
        block.results = self.block(source, args)
        assert source.last_op is not None
        block.attributes = None if self.to_run else source.last_op.attributes

    def region(self, region: ir.Region) -> Block:
        builder = self.builder
        origin, attributes = builder.origin, builder.attributes
        with builder.region(Block()) as block:
            block.args = tuple(map(builder.value, region.block.arg_types))
            args = [builder.usable(arg, counts=not at) for at, arg in enumerate(block.args)]
            self.fill(block, region.block, args)
        builder.origin, builder.attributes = origin, attributes
        return block

    def op(self, op: ir.Operation) -> Sequence[object]:
        builder = self.builder
        builder.attributes = op.attributes
        if self.to_run and op.attributes:
            builder.attributes = {
                name: op.attributes[name] for name in op.attributes.keys() & {SEED}
            }
        if self.on_entry and not isinstance(op, ConstantOp):
            self.on_entry = not op.regions and {*op.result_types} <= {INT, BOOLEAN}
        if not isinstance(op, TorchOperation) or (isinstance(op, OperatorOp) and op.is_foreign):
            return self.foreign(op)
        op.check_form()
        results = self.own(op, [self.values[operand] for operand in op._operands])
        if builder.attributes and results and not isinstance(results[0], Tensor | Opaque):
            append_foreign(builder, op, self.values)  # a size or a list has no node to hold them
        return results

    def foreign(self, op: ir.Operation) -> Sequence[object]:
        if not self.to_run:
            results: Sequence[object] = append_foreign(self.builder, op, self.values)
            return results
        if op.name.startswith("onnx."):
            raise Invalid("it must be lowered first")
        if not isinstance(op, CallOp):
            raise Unsupported("it is not one of our ops, so no engine can run it")
        callee, name = (
            SymbolTable.lookup_symbol(op, op.callee),
            quoted(op.callee.root_reference.data),
        )
        if not isinstance(callee, FuncOp) or not is_one_block(callee):
            raise Unsupported(f"the function {name} has no body that an engine can run")
        if callee.function_type.inputs.data != tuple(op.operand_types):
            raise Invalid(f"the operands do not fit the function {name}")
        self.call_depth += 1
        self.called_ops += len(callee.body.block.ops)
        if self.call_depth > MAX_CALL_DEPTH or self.called_ops > MAX_CALLED_OPS:
            raise Unsupported(
                f"calls of {name} nest over {MAX_CALL_DEPTH} deep, or expand to over "
                f"{MAX_CALLED_OPS:,} ops"
            )
        results = self.block(callee.body.block, [self.values[x] for x in op.operands])
        self.call_depth -= 1
        return results

    def own(self, op: TorchOperation, operands: list[Any]) -> Sequence[object]:
        builder, types = self.builder, op.result_types
        if isinstance(op, ConstantOp):
            return [op.value]
        if isinstance(op, LiteralOp):
            return [builder.literal(op.literal, builder.attributes)]
        if isinstance(op, ListOp):
            if op.is_operand_list:
                return [tuple(operands)]
            return [builder.typed(aten.list_construct, tuple(operands), types[0])]
        if isinstance(op, CastOperation):
            op.check_types()
            return [self.cast(op, operands[0])]
        if isinstance(op, IfOp | LoopOp):
            blocks = tuple(map(self.region, op.regions))
            is_empty = not any(block.nodes for block in blocks)
            if isinstance(op, IfOp) and types == (INT,) and is_empty:
                return [select(operands[0], *(block.results[0] for block in blocks))]
            record = IF if isinstance(op, IfOp) else LOOP
            return builder.append(Node(record, tuple(operands), builder.origin, (), blocks), types)
        if not isinstance(op, RecordOperation):
            raise Invalid("it must end a block")
        return self.computation(op, operands)

    def computation(self, op: RecordOperation, operands: list[Any]) -> Sequence[object]:
        builder, record = self.builder, op.definition
        args = record.operands(*record.arguments(op.operand_values(operands), op.result_types))
        if record is aten.runtime_assert and isinstance(args.condition, Condition):
            builder.require(*args)
            if self.on_entry:
                builder.share_argument_sizes()
            return []
        if SEED in op.attributes and not isinstance(values_of(op.attributes).get(SEED), float):
            raise Invalid("a seed must be a float")
        results = refined(record.infer(*args), op.result_types)
        if len(results) != 1:
            several: Sequence[object] = builder.build(record, args, tuple(results))
            return several
        make = builder.build if builder.rules is None else builder.op
        return [make(record, args, results[0])]

    def cast(self, op: CastOperation, value: Any) -> object:
        like: Any = op.result_types[0]
        if op.record is aten.static_cast:
            if not isinstance(type_of(value), TensorType):
                raise Invalid("it takes a tensor")
            (like,) = refined(value if isinstance(value, TensorInfo) else type_of(value), [like])
            if isinstance(value, TensorInfo) and like.static_shape == value.static_shape:
                return value
        return self.builder.typed(op.record, value, like)


def _read(function: FuncOp, graph: Graph, rules: Rules | None, to_run: bool) -> Graph:
    with Builder(graph, rules, folds=rules is not None) as builder:
        builder.keeps_tagged_ops = True
        args = list(map(builder.usable, builder.declare_inputs()))
        Reader(builder, to_run).fill(graph.body, function.body.block, args)
    graph.prune()
    return graph


def read_function(function: FuncOp, rules: Rules | None = None) -> Graph:
    """For a pass. With `rules`, the graph is also folded and simplified."""
    inputs = inputs_of(function, only_tensors=False)
    return _read(function, Graph(inputs, outputs_of(function)), rules, to_run=False)


def read_program(module: ModuleOp, rules: Rules | None = None) -> Graph:
    """For an engine or a target: the main function, with its calls inlined."""
    main = main_function(module)
    if not all(isinstance(of, TorchType) and of.holds_tensors for of in main.function_type.outputs):
        raise Error(
            "the results must be torch tensors, sequences or optionals; lower the module first"
        )
    graph = Graph(inputs_of(main), outputs_of(main), attributes=dict(module.attributes))
    return _read(main, graph, rules, to_run=True)
