"""ONNX nodes to ops, one for one. Calls of model-local functions are inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto
from xdsl.ir import Attribute, Block, Region, SSAValue

from onnx_lower.dialects.dtypes import BOOL, I64, decoded
from onnx_lower.dialects.errors import Error, Invalid, Unsupported, quoted
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.onnx.ops import (
    FUNCTION,
    VALUE,
    InitializerOp,
    NoValueOp,
    YieldOp,
    node_class,
    node_names,
)
from onnx_lower.dialects.onnx.ordering import all_nodes, in_order, origin_of
from onnx_lower.dialects.onnx.protos import (
    ExternalReader,
    attribute_value,
    no_external_data,
    sparse_literal,
    tensor_literal,
)
from onnx_lower.dialects.plain_attributes import plain
from onnx_lower.dialects.types import NONE, tensor_type

MAX_NESTING = 40  # subgraphs and function calls together
MAX_INLINED_NODES = 1_000_000


class NodeError(Error):
    """An error that already names its node."""


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else decoded(name)


def opset_versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


@dataclass
class Scope:
    """Where the nodes of one graph or function body go, and what their names mean."""

    block: Block
    opsets: Mapping[str, int]
    values: ChainMap[str, SSAValue] = field(default_factory=ChainMap)
    arguments: Mapping[str, tuple[AttributeProto, Scope]] = field(default_factory=dict)
    path: str = ""
    name: str = ""
    depth: int = 0

    def value(self, name: str) -> SSAValue:
        if not name:
            self.block.add_op(omitted := NoValueOp.create(result_types=[NONE]))
            return omitted.results[0]
        for names in self.values.maps:
            if name in names:
                return names[name]
        raise Invalid(f"the value {quoted(decoded(name))} is not defined")

    def define(self, name: str, value: SSAValue) -> None:
        own = self.values.maps[0]
        if name in own:
            raise Invalid(f"{quoted(decoded(name))} is assigned twice")
        own[name] = value

    def nested(self, origin: Origin, **changes: Any) -> Scope:
        if self.depth >= MAX_NESTING:
            raise Unsupported(f"subgraphs and function calls nest over {MAX_NESTING} deep")
        return replace(self, path=f"{origin.path}.", depth=self.depth + 1, **changes)


class Converter:
    def __init__(
        self,
        opsets: Mapping[str, int],
        functions: Iterable[FunctionProto] = (),
        external: ExternalReader = no_external_data,
        keep: Sequence[str] = (),
        declared: Mapping[str, Attribute] | None = None,
    ) -> None:
        """Calls that `keep` names are not inlined. `declared` types custom operators' outputs."""
        self.opsets, self.external = opsets, external
        self.keep, self.declared = set(keep), declared or {}
        self.functions = {(domain_of(f.domain), f.name, f.overload): f for f in functions}
        self._inlined_sizes: dict[int, int | None] = {}
        self._inlined = 0

    def graph(
        self,
        graph: GraphProto,
        scope: Scope,
        outputs: Sequence[str],
        needed: Container[str] | None = None,
    ) -> list[SSAValue]:
        """The scope must hold the graph's inputs. With `needed`, nothing else is converted."""
        for tensor in graph.initializer:
            if needed is None or tensor.name in needed:
                self._constant(tensor.name, tensor_literal(tensor, self.external), scope)
        for sparse in graph.sparse_initializer:
            if needed is None or sparse.values.name in needed:
                self._constant(sparse.values.name, sparse_literal(sparse, self.external), scope)
        self._nodes(graph.node, scope, None if needed is None else outputs)
        return [scope.value(name) for name in outputs]

    def call(
        self, function: FunctionProto, node: NodeProto, origin: Origin, scope: Scope
    ) -> list[SSAValue]:
        if len(node.input) > len(function.input) or len(node.output) > len(function.output):
            raise Invalid("it has more inputs or outputs than its function")
        actual = [*node.input, *[""] * len(function.input)]
        inner = scope.nested(
            origin,
            opsets={**scope.opsets, **opset_versions(function.opset_import)},
            values=ChainMap({n: scope.value(a) for n, a in zip(function.input, actual)}),
            name=f"{origin.name or origin.op_type}/",
        )
        defaults = {default.name: (default, inner) for default in function.attribute_proto}
        inner.arguments = defaults | _resolved_attributes(node, scope)
        self._nodes(function.node, inner)
        return [
            inner.value(formal if name else "")
            for formal, name in zip(function.output, node.output)
        ]

    def _constant(self, name: str, literal: Literal, scope: Scope) -> None:
        op = InitializerOp.create(
            result_types=[tensor_type(literal.shape, literal.dtype)],
            attributes={"value": plain(literal)},
            location=Origin(literal.name, "", "").location(),
        )
        scope.block.add_op(op)
        scope.define(name, op.results[0])

    def _nodes(
        self, nodes: Iterable[NodeProto], scope: Scope, wanted: Sequence[str] | None = None
    ) -> None:
        nodes = list(nodes)
        for index in in_order(nodes, wanted):
            node = nodes[index]
            origin = origin_of(node, f"{scope.path}{index}")
            if scope.name:
                origin = origin._replace(name=scope.name + origin.name)
            try:
                for name, value in zip(node.output, self._node(node, origin, scope)):
                    if name:
                        scope.define(name, value)
            except NodeError:
                raise
            except Error as error:
                raise NodeError(f"{origin}: {error}") from None

    def _node(self, node: NodeProto, origin: Origin, scope: Scope) -> Sequence[SSAValue]:
        domain = domain_of(node.domain)
        attributes, graphs = {}, {}
        if self.functions and (function := self._function_of(node)):
            self._inlined += 0 if scope.name else self._inlined_size(function)
            if self._inlined > MAX_INLINED_NODES:
                raise Unsupported(f"functions expand to over {MAX_INLINED_NODES:,} nodes")
            if self.keep.isdisjoint(node_names(domain, origin.op_type, origin.name)):
                return self.call(function, node, origin, scope)
            body = replace(scope, block=Block())
            body.block.add_op(YieldOp.create(operands=self.call(function, node, origin, body)))
            graphs[FUNCTION] = Region(body.block)
        cls = node_class(domain, origin.op_type)
        header = {} if cls.schema_name else {"domain": domain, "op_type": origin.op_type}
        properties: dict[str, Attribute] = {key: plain(value) for key, value in header.items()}
        if scope.opsets is not self.opsets and scope.opsets.get(domain) != self.opsets.get(domain):
            properties["opset"] = plain(scope.opsets[domain])
        for name, (attribute, home) in _resolved_attributes(node, scope).items():
            if attribute.type == AttributeProto.GRAPH and FUNCTION in graphs:
                continue  # the function's body has it
            if attribute.type == AttributeProto.GRAPH:
                graphs[name] = self._subgraph(
                    attribute.g, home.nested(origin), origin.op_type == "Loop"
                )
            else:
                attributes[name] = plain(attribute_value(attribute, self.external))
        if graphs:
            properties["graphs"] = plain(tuple(graphs))
        declared = {} if cls.schema_name or scope.name else self.declared
        op = cls.create(
            operands=[scope.value(name) for name in node.input],
            result_types=[declared.get(name, VALUE) if name else NONE for name in node.output],
            attributes=attributes,
            properties=properties,
            regions=list(graphs.values()),
            location=origin.location(),
        )
        scope.block.add_op(op)
        return op.results

    def _subgraph(self, graph: GraphProto, scope: Scope, is_loop: bool) -> Region:
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in constants]
        types: list[Attribute] = [VALUE] * len(inputs)
        # Nothing else says whether a loop's counter and condition are scalars or have one axis.
        for at, (value, dtype) in enumerate(zip(inputs, (I64, BOOL) if is_loop else ())):
            if value.type.tensor_type.shape.dim:
                types[at] = tensor_type((1,), dtype)
        names = [value.name for value in inputs]
        scope.block = Block(arg_types=types)
        scope.values = scope.values.new_child(dict(zip(names, scope.block.args)))
        results = self.graph(graph, scope, [value.name for value in graph.output])
        scope.block.add_op(YieldOp.create(operands=results))
        return Region(scope.block)

    def _function_of(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get((domain_of(node.domain), node.op_type, node.overload))

    def _inlined_size(self, function: FunctionProto, depth: int = 0) -> int:
        """Counted before inlining, so that a model that would explode is refused at once."""
        sizes, key = self._inlined_sizes, id(function)
        if key not in sizes:
            sizes[key] = None
            if depth > MAX_NESTING:
                raise Unsupported(f"function calls nest over {MAX_NESTING} deep")
            callees = map(self._function_of, all_nodes(function.node))
            sizes[key] = sum(1 + (self._inlined_size(f, depth + 1) if f else 0) for f in callees)
        if (size := sizes[key]) is None:
            raise Invalid(f"the function {quoted(decoded(function.name))} is recursive")
        return size


def _resolved_attributes(node: NodeProto, scope: Scope) -> dict[str, tuple[AttributeProto, Scope]]:
    """Each attribute, with the scope that it was written in. A reference to nothing is dropped."""
    resolved = {}
    for attribute in node.attribute:
        name, reference = decoded(attribute.name), attribute.ref_attr_name
        if not reference:
            resolved[name] = attribute, scope
        elif reference in scope.arguments:
            resolved[name] = scope.arguments[reference]
    return resolved
