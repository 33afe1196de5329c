"""The one forward walk that lowers the onnx dialect, node by node."""

from __future__ import annotations

from collections.abc import Sequence, Set
from contextlib import suppress
from functools import cache, partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from onnx_lower.dialects.errors import Error, Invalid, LoweringError, Unsupported, quoted
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.onnx.inputs import DEFAULTED_INPUTS
from onnx_lower.dialects.onnx.ops import FUNCTION, OPSETS, VALUE, InitializerOp, NodeOp, NoValueOp
from onnx_lower.dialects.onnx.schemas import Schema, schema_of
from onnx_lower.dialects.plain_attributes import PlainAttr, values_of
from onnx_lower.dialects.signature import inputs_of, main_function, outputs_of
from onnx_lower.dialects.sizes import Condition, symbols
from onnx_lower.dialects.types import NONE, TensorType, TorchType, tensor_type, with_shape
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.control import Undecided, if_else
from onnx_lower.lowering.ir.graph import Attributes, Graph, Keyed
from onnx_lower.lowering.ir.reading import append_foreign, outer_values
from onnx_lower.lowering.ir.rules import Rules
from onnx_lower.lowering.ir.shortcuts import NO_SHORTCUTS, Shortcuts
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.onnx_to_torch.dimension_names import NewTie, Ties
from onnx_lower.lowering.onnx_to_torch.function_bodies import function_body
from onnx_lower.lowering.onnx_to_torch.keeping import (
    declared_call,
    description,
    kept_call,
    kept_nodes,
)
from onnx_lower.lowering.onnx_to_torch.operators import find_lowering
from onnx_lower.lowering.onnx_to_torch.registry import Lowering

MAX_RANK_SPLITS = 64  # copies of what follows nodes whose rank is decided at run time
# Loop bodies are lowered again until their shapes settle, and nested loops multiply that.
MAX_RELOWERINGS = 2000
_PROCESSOR_SPECIFIC = ("com.microsoft.nchwc", "com.ms.internal.nhwc")


def module_opsets(module: ModuleOp) -> dict[str, int]:
    try:
        return {
            str(domain): int(version) for domain, version in values_of(module.attributes)[OPSETS]
        }
    except (KeyError, TypeError, ValueError):
        raise Error(f"the module has no valid {OPSETS}, so it is not in the onnx dialect") from None


@cache
def _unranked(of: Any) -> TorchType:
    return with_shape(of, None) if isinstance(of, TorchType) else tensor_type(None, of)


def _plain_type(value: Any) -> TorchType | None:
    if value is None:
        return None
    return _unranked(value.dtype if isinstance(value, Tensor) else value.type)


def _foreign_attributes(op: NodeOp) -> Attributes:
    """They pass to the ops that the node is lowered to."""
    return {name: x for name, x in op.attributes.items() if not isinstance(x, PlainAttr)}


class _Walk:
    def __init__(self, module: ModuleOp, kept: Set[Operation]) -> None:
        self.opsets, self.kept = module_opsets(module), kept
        self.entry = main_function(module).body.block
        self.values: dict[SSAValue, Any] = {}
        self.problems: dict[Operation, str] = {}
        self.visits: dict[Block, int] = {}
        self.in_body = False  # of an ONNX function, whose nodes take the caller's origin
        self.splits = 0
        self.depth = -1  # of the region that the current block's nodes go into

    @property
    def builder(self) -> Builder:
        """A kept node's body has its own."""
        return current()

    def opset(self, op: NodeOp) -> int:
        domain = op.operator[0]
        version = (op.header if op.properties else {}).get("opset", self.opsets.get(domain))
        if version is None and domain in ("com.microsoft", *_PROCESSOR_SPECIFIC):
            return 1  # its only version, which onnxruntime's optimizer does not always import
        if not isinstance(version, int):
            raise Invalid("the model does not import its domain")
        return version

    def definitions(self, op: NodeOp) -> tuple[Schema | None, Lowering | None]:
        key = (*op.operator, self.opset(op))
        return schema_of(*key), find_lowering(*key)

    def described(self, op: NodeOp, error: object) -> str:
        domain, op_type = op.operator
        origin = Origin.of(op.location) or Origin("", op_type, "?")
        version = op.header.get("opset", self.opsets.get(domain, "?"))
        return f"{origin}, domain {ascii(domain or 'ai.onnx')[1:-1]}, opset {version}: {error}"

    def check_support(self, block: Block) -> None:
        """Finds what is wrong whatever the inputs are, also behind a node that fails."""
        for op in block.ops:
            if not isinstance(op, NodeOp):
                if op is not block.last_op and VALUE in op.result_types:
                    raise Error(
                        f"{op.name} is not in the onnx dialect, so it must type its results"
                    )
                continue
            try:
                if not isinstance(op, InitializerOp | NoValueOp):
                    self.check_node(op)
            except Error as error:
                self.problems[op] = self.described(op, error)
            for region in op.regions:
                known = len(self.problems)
                if len(region.blocks) != 1 or region.block.last_op is None:
                    raise Error(self.described(op, "a subgraph must be one block"))
                self.check_support(region.block)
                if len(self.problems) > known:
                    self.problems.setdefault(op, "")

    def check_node(self, op: NodeOp) -> None:
        schema, lowering = self.definitions(op)
        if lowering is None and op.operator[0] in _PROCESSOR_SPECIFIC:
            raise Unsupported(
                "onnxruntime's optimizer wrote it for one kind of processor; use the original model"
            )
        if lowering is None and not (schema and schema.has_body) and op not in self.kept:
            raise Unsupported("the operator is not supported")
        attributes = values_of(op.attributes)
        if schema:
            present = [operand.type != NONE for operand in op._operands]
            while present and not present[-1]:
                present.pop()
            schema.check_node(present, len(op.results), attributes, op.graphs)
        if lowering:
            lowering.check_attributes(attributes, schema.defaults if schema else {})

    def block(self, block: Block, *inputs: Any) -> list[Any]:
        if len(inputs) != len(block.args):
            raise Invalid(f"a subgraph takes {len(block.args)} inputs, not {len(inputs)}")
        self.visits[block] = self.visits.get(block, 0) + 1
        if self.visits[block] > MAX_RELOWERINGS:
            raise Unsupported("loops nest too deeply")
        for argument, value in zip(block.args, inputs):
            is_vector = block is not self.entry and isinstance(argument.type, TensorType)
            self.values[argument] = value.view(1) if is_vector else value
        builder, outer_depth = self.builder, self.depth
        origin, attributes = builder.origin, builder.attributes
        try:
            return self.rest(block.first_op, outer_depth)
        finally:
            builder.origin, builder.attributes, self.depth = origin, attributes, outer_depth

    def rest(self, op: Operation | None, outer_depth: int) -> list[Any]:
        """Lowers from `op` to the end of its block, and gives the block's results."""
        values, self.depth = self.values, self.builder.depth
        outermost = op is not None and op.parent is self.entry
        assert op is not None
        while op.next_op is not None:
            if not isinstance(op, NodeOp):
                if all(source in values for source in outer_values(op)):
                    self.builder.attributes = None
                    values.update(zip(op.results, append_foreign(self.builder, op, values)))
            elif op not in self.problems and all(operand in values for operand in op._operands):
                try:
                    values.update(zip(op.results, self.node(op)))
                except Undecided as undecided:
                    sources = [symbol.source for symbol in symbols(undecided.condition)]
                    if max(source.depth for source in sources) <= outer_depth:
                        raise  # the block around this one can decide it too
                    return self.split(op, undecided.condition, outer_depth)
                except Error as error:
                    if not outermost or self.splits:
                        cause = error if self.in_body else self.described(op, error)
                        raise type(error)(cause) from error
                    self.problems[op] = self.described(op, error)
            op = op.next_op
        results = [values.get(operand) for operand in op._operands]
        return self.outputs(results) if outermost else results

    def outputs(self, results: list[Any]) -> list[Any]:
        """Where a rank is decided at run time, the ways to another than the declared one fail."""
        outputs = self.builder.graph.outputs
        for at, (result, output) in enumerate(zip(results, outputs)):
            if isinstance(result, Keyed):
                results[at], outputs[at] = result.matrix, output._replace(keys=result.keys)
            elif (
                self.splits
                and isinstance(result, Tensor)
                and output.rank not in (None, result.rank)
            ):
                raise Invalid(
                    f"output {quoted(output.name)} is declared with rank {output.rank}, "
                    f"but these sizes give it rank {result.rank}"
                )
        return results

    def split(self, op: NodeOp, condition: Condition, outer_depth: int) -> list[Any]:
        """Lowers `op` and all that follows it twice, once for each outcome."""
        self.splits += 1
        if self.splits > MAX_RANK_SPLITS:
            reason = f"ranks depend on run-time values in over {MAX_RANK_SPLITS} ways"
            raise Unsupported(self.described(op, reason))
        rest = partial(self.rest, op, outer_depth)
        return list(if_else(condition, rest, rest))

    def node(self, op: NodeOp) -> list[Any]:
        if isinstance(op, NoValueOp):
            return [None]
        if not self.in_body:
            self.builder.origin = Origin.of(op.location)
            self.builder.attributes = _foreign_attributes(op)
        if isinstance(op, InitializerOp):
            return [self.builder.literal(op.literal, self.builder.attributes)]
        inputs = [self.values[operand] for operand in op._operands]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if Keyed in map(type, inputs):
            raise Unsupported("a sequence of maps can only be an output of the model")
        return self.call(op, inputs) if op in self.kept else self.lowered(op, inputs)

    def call(self, op: NodeOp, inputs: list[Any]) -> list[Any]:
        schema, lowering = self.definitions(op)
        attributes = (schema.defaults if schema else {}) | values_of(op.attributes)
        described = description(op.operator, self.opset(op), attributes, inputs)
        if lowering is None and not (schema and schema.has_body) and FUNCTION not in op.graphs:
            types = [None if of == NONE else of for of in op.result_types]
            return declared_call(inputs, types, described)
        taken = [x for x in outer_values(op) if x not in op._operands and x in self.values]
        sources = [*op._operands[: len(inputs)], *taken]
        outside = {source: self.values[source] for source in sources}

        def lower(given: Sequence[Any]) -> list[Any]:
            self.values.update(zip(sources, given))
            try:
                if FUNCTION in op.graphs:
                    return self.block(op.graphs[FUNCTION].block)
                return self.lowered(op, list(given[: len(inputs)]))
            finally:
                self.values.update(outside)

        # A node is lowered again once a rank has been decided, and its sizes must be the same ones.
        given = [outside[source] for source in sources]
        return list(self.builder.once((op, *given), lambda: kept_call(lower, given, described)))

    def lowered(self, op: NodeOp, inputs: list[Any]) -> list[Any]:
        schema, lowering = self.definitions(op)
        attributes = values_of(op.attributes)
        if schema:
            if not self.in_body:
                schema.check_types(tuple(map(_plain_type, inputs)))
            attributes = schema.defaults | attributes
        wanted = [result.type != NONE for result in op.results]
        if lowering is None:
            return self.inline(schema, inputs, attributes, wanted)
        for name, region in op.graphs.items():
            attributes[name] = partial(self.block, region.block)
        try:
            results = lowering(inputs, attributes, opset=self.opset(op), output_count=len(wanted))
        except (Error, Undecided, NewTie, RecursionError, MemoryError):
            raise
        except Exception as error:
            raise Invalid(f"the node is malformed ({type(error).__name__}: {error})") from error
        results += [None] * (len(wanted) - len(results))
        for index, (result, value) in enumerate(zip(op.results, results)):
            if value is None and result.first_use is not None:
                raise Unsupported(f"output {index} is not supported")
        return results

    def inline(
        self,
        schema: Schema | None,
        inputs: list[Any],
        attributes: dict[str, Any],
        wanted: list[bool],
    ) -> list[Any]:
        if schema is None or not schema.has_body:
            raise Unsupported("its function body needs an operator that is not supported")
        body = function_body(schema, self.opsets, inputs, attributes, wanted)
        outer, self.in_body = self.in_body, True
        try:
            return self.block(body, *inputs)
        finally:
            self.in_body = outer


def _unsupported(module: ModuleOp, kept: Set[Operation]) -> dict[Operation, str]:
    walk = _Walk(module, kept)
    walk.check_support(walk.entry)
    return walk.problems


def unsupported_nodes(module: ModuleOp, keep: Sequence[str] = ()) -> list[str]:
    """Those that fail whatever their inputs are."""
    return [
        problem for problem in _unsupported(module, kept_nodes(module, keep)).values() if problem
    ]


def lower_module(
    module: ModuleOp,
    rules: Rules | None,
    declared_ranks: bool = True,
    keep: Sequence[str] = (),
    shortcuts: Shortcuts = NO_SHORTCUTS,
) -> Graph:
    """With `declared_ranks`, an output whose rank depends on sizes gets the declared one."""
    main = main_function(module)
    for declared, argument in zip(inputs_of(main), main.args):
        is_unranked = isinstance(declared.type, TensorType) and declared.type.shape is None
        if is_unranked and argument.first_use:
            raise Error(
                f"input {quoted(declared.name)} has no declared shape; give one with --shape"
            )
    kept = kept_nodes(module, keep)
    ties, unsupported = Ties(inputs_of(main)), _unsupported(module, kept)
    while True:
        with suppress(NewTie):
            return _lower(module, rules, ties, kept, unsupported, declared_ranks, shortcuts)


def _lower(
    module: ModuleOp,
    rules: Rules | None,
    ties: Ties,
    kept: Set[Operation],
    unsupported: dict[Operation, str],
    declared_ranks: bool,
    shortcuts: Shortcuts,
) -> Graph:
    main = main_function(module)
    attributes = {
        name: value
        for name, value in module.attributes.items()
        if name not in (OPSETS, DEFAULTED_INPUTS)
    }
    outputs = [y if declared_ranks else y._replace(rank=None) for y in outputs_of(main)]
    graph = Graph(inputs_of(main), outputs, attributes=attributes, shortcuts=shortcuts)
    with Builder(graph, rules) as builder:
        walk = _Walk(module, kept)
        walk.problems.update(unsupported)
        arguments = builder.declare_inputs()
        ties.assert_on_entry(builder)
        try:
            graph.body.results = tuple(walk.block(walk.entry, *arguments))
        except (Invalid, Unsupported) as error:
            walk.problems[main] = str(error)
    if walk.problems and walk.splits and declared_ranks:  # perhaps a declaration is stale
        return _lower(module, rules, ties, kept, unsupported, False, shortcuts)
    if walk.problems:
        raise LoweringError([problem for problem in walk.problems.values() if problem])
    if any(result is None for result in graph.body.results):
        raise Error("an output of the graph has no name")
    graph.outputs = [output._replace(rank=None) for output in graph.outputs]
    graph.prune()
    return graph
