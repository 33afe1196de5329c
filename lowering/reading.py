"""xDSL ops of the torch dialect as a graph. Every op is checked against its record on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl import ir
from xdsl.dialects.builtin import ModuleOp

from onnx_lower.dialects.errors import Error, Invalid
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.plain_attributes import values_of
from onnx_lower.dialects.signature import inputs_of, main_function, outputs_of
from onnx_lower.dialects.sizes import Condition, select
from onnx_lower.dialects.torch import OPS
from onnx_lower.dialects.torch.constants import ConstantOp, LiteralOp
from onnx_lower.dialects.torch.control import IfOp, LoopOp
from onnx_lower.dialects.torch.record import TensorInfo, refined, type_of
from onnx_lower.dialects.torch.syntax import CastOperation, ListOp, RecordOperation, TorchOperation
from onnx_lower.dialects.types import BOOLEAN, INT, TensorType, TorchType
from onnx_lower.lowering.builder import Builder, Rules
from onnx_lower.lowering.graph import IF, LOOP, Block, Graph, Node
from onnx_lower.lowering.writing import SEED


class _BadOp(Error):
    pass


def _scalar_types(types: Sequence[Any]) -> list[Any]:
    """The builder tells scalars by identity."""
    return [INT if of == INT else BOOLEAN if of == BOOLEAN else of for of in types]


class _Reader:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.values: dict[ir.SSAValue, Any] = {}
        self.on_entry = True  # nothing but sizes has been computed yet

    def operands(self, op: ir.Operation) -> list[Any]:
        try:
            return [self.values[operand] for operand in op._operands]
        except KeyError:
            raise Invalid("an operand is used before it is defined") from None

    def block(self, block: ir.Block, args: Sequence[Any]) -> tuple[Any, ...]:
        self.values.update(zip(block.args, args))
        for op in block.ops:
            origin = self.builder.origin = Origin.of(op.location)
            try:
                if op.next_op is None:
                    return tuple(self.operands(op))
                if not isinstance(op, TorchOperation):
                    raise Invalid("only the torch dialect can be read here; lower the module first")
                op.check_form()
                if self.on_entry and not isinstance(op, ConstantOp):
                    self.on_entry = not op.regions and {*op.result_types} <= {INT, BOOLEAN}
                self.values.update(zip(op.results, self.op(op, self.operands(op))))
            except _BadOp:
                raise
            except Error as error:
                raise _BadOp(f"{op.name}{f' of {origin}' if origin else ''}: {error}") from None
        raise Invalid("a block is empty")

    def region(self, region: ir.Region) -> Block:
        origin = self.builder.origin
        with self.builder.region(Block()) as block:
            block.args = tuple(map(self.builder.value, _scalar_types(region.block.arg_types)))
            block.results = self.block(
                region.block,
                [self.builder.usable(arg, counts=not at) for at, arg in enumerate(block.args)],
            )
        self.builder.origin = origin
        return block

    def op(self, op: TorchOperation, operands: list[Any]) -> Sequence[Any]:
        builder, types = self.builder, op.result_types
        if isinstance(op, ConstantOp):
            return [op.value]
        if isinstance(op, LiteralOp):
            return [builder.literal(op.literal)]
        if isinstance(op, ListOp):
            if op.is_operand_list:
                return [tuple(operands)]
            return builder.append(
                Node(OPS["prim.ListConstruct"], (tuple(operands),), builder.origin), types
            )
        if isinstance(op, CastOperation):
            op.check_types()
            return self.cast(op.record.name, operands[0], types[0])
        if isinstance(op, IfOp | LoopOp):
            blocks = tuple(map(self.region, op.regions))
            if (
                isinstance(op, IfOp)
                and types == (INT,)
                and not any(block.nodes for block in blocks)
            ):
                return [select(operands[0], *(block.results[0] for block in blocks))]
            node = Node(
                IF if isinstance(op, IfOp) else LOOP, tuple(operands), builder.origin, blocks=blocks
            )
            return builder.append(node, _scalar_types(types))
        if not isinstance(op, RecordOperation):
            raise Invalid("it must end a block")
        record = op.definition
        args = record.arguments(op.operand_values(operands), types)
        if record.name == "runtime.assert" and isinstance(args[0], Condition):
            builder.require(*args)
            if self.on_entry:
                builder.share_argument_sizes()
            return []
        results = refined(record.infer(*args), types)
        seed = values_of(op.attributes).get(SEED) if op.attributes else None
        if not isinstance(seed, float | None):
            raise Invalid("a seed must be a float")
        if builder.rules is not None and not record.random and len(results) == 1:
            return [builder.op(record.name, *args, inferred=results[0])]
        built = builder.build(
            record, args, results[0] if len(results) == 1 else tuple(results), seed
        )
        return [built] if len(results) == 1 else built

    def cast(self, name: str, value: Any, wanted: ir.Attribute) -> Sequence[Any]:
        like: Any = wanted
        if name == "tensor_static_info_cast":
            if not isinstance(type_of(value), TensorType):
                raise Invalid("it takes a tensor")
            (like,) = refined(value if isinstance(value, TensorInfo) else type_of(value), [wanted])
            if isinstance(value, TensorInfo) and like.static_shape == value.static_shape:
                return [value]
        return self.builder.append(Node(OPS[name], (value,), self.builder.origin), [like])


def read_graph(module: ModuleOp, rules: Rules | None = None) -> Graph:
    """With `rules`, the graph is also folded and simplified; without, it is what the ops say."""
    main = main_function(module)
    graph = Graph(inputs_of(main), outputs_of(main), attributes=dict(module.attributes))
    if not all(isinstance(of, TorchType) and of.holds_tensors for of in main.function_type.outputs):
        raise Error(
            "the results must be torch tensors, sequences or optionals; lower the module first"
        )
    with Builder(graph, rules, folds=rules is not None) as builder:
        graph.body.results = _Reader(builder).block(main.body.block, builder.declare_inputs())
    graph.prune()
    return graph
