"""The onnx dialect's ops and its one type."""

from __future__ import annotations

from functools import cache
from typing import Any, ClassVar, Self

import onnx.defs
from xdsl.ir import Attribute, Dialect, Operation, Region
from xdsl.parser import Parser
from xdsl.printer import Printer

from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.names import parse_string, string_literal, with_parsed_location
from onnx_lower.dialects.plain_attributes import (
    dictionary_text,
    parse_dictionary,
    plain,
    values_of,
)
from onnx_lower.dialects.torch.control import YieldOp as TorchYieldOp
from onnx_lower.dialects.torch.syntax import (
    NO_TRAITS,
    parse_typed,
    parse_types,
    print_values,
    signature_text,
)
from onnx_lower.dialects.types import TorchType

OPSETS = "onnx.opsets"  # on the module: the version of each domain
FUNCTION = "function"  # the region of a node that calls a model-local function, where it is kept


def node_names(domain: str, op_type: str, name: str) -> list[str]:
    """What a user may call a node."""
    return [op_type, *[f"{domain}.{op_type}"] * bool(domain), *[name] * bool(name)]


class ValueType(TorchType):
    """Any ONNX value. Its real type is found by lowering, as declared ones are often stale."""

    name = "onnx.value"


VALUE = ValueType(None)


class NodeOp(Operation):
    """`onnx.Conv(%x, %w) {group = 2} : (A, B) -> R`

    Graph attributes follow the operands as named regions. An omitted input or output has the type
    `!torch.none`. `opset N` marks a node whose version is not the module's.
    """

    traits = NO_TRAITS
    schema_name: ClassVar[str] = ""

    @property
    def header(self) -> dict[str, Any]:
        return values_of(self.properties)

    @property
    def operator(self) -> tuple[str, str]:
        """The domain and the operator's name."""
        if self.schema_name:
            return "", self.schema_name
        return str(self.header.get("domain", "")), str(self.header.get("op_type", ""))

    @property
    def graphs(self) -> dict[str, Region]:
        return dict(zip(self.header.get("graphs", ()), self.regions)) if self.regions else {}

    def print(self, printer: Printer) -> None:
        if not self.schema_name:
            printer.print_string("".join(f" {string_literal(word)}" for word in self.operator))
        printer.print_string("(")
        print_values(printer, self._operands)
        printer.print_string(")" + dictionary_text(self.attributes, printer))
        if self.properties and "opset" in self.header:
            printer.print_string(f" opset {self.header['opset']}")
        for name, region in self.graphs.items():
            printer.print_string(f" {string_literal(name)} ")
            printer.print_region(region)
        printer.print_string(f" : {signature_text(self)}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        header: dict[str, Attribute] = {}
        for key in () if cls.schema_name else ("domain", "op_type"):
            header[key] = plain(parse_string(parser))
        unresolved = parser.parse_op_args_list()
        # No standard operator has a dot in an attribute's name, so that marks someone's own.
        attributes = parse_dictionary(parser, lambda name: not cls.schema_name or "." not in name)
        if parser.parse_optional_keyword("opset"):
            header["opset"] = plain(parser.parse_integer())
        graphs = {}
        while parser.lexer.input.content.startswith('"', parser.pos):
            name = parse_string(parser)
            graphs[name] = parser.parse_region()
        if graphs:
            header["graphs"] = plain(tuple(graphs))
        operands = parse_typed(parser, unresolved)
        parser.parse_punctuation("->")
        op: Self = cls.create(
            operands=operands,
            result_types=parse_types(parser),
            attributes=attributes,
            properties=header,
            regions=list(graphs.values()),
        )
        with_parsed_location(op, parser)
        return op


class OtherNodeOp(NodeOp):
    """`onnx.operator "com.microsoft" "Gelu"(%x)`: a node outside ONNX's default domain."""

    name = "onnx.operator"


class NoValueOp(NodeOp):
    """Stands for an omitted input."""

    name, schema_name = "onnx.NoValue", "NoValue"


class InitializerOp(NodeOp):
    """A constant of the graph that no node makes. Its location holds its name."""

    name, schema_name = "onnx.Initializer", "Initializer"

    @property
    def literal(self) -> Literal:
        literal = values_of(self.attributes).get("value")
        if not isinstance(literal, Literal):
            raise Invalid("an initializer needs a tensor as its value")
        return literal


class YieldOp(TorchYieldOp):
    name = "onnx.Yield"


@cache
def node_class(domain: str, op_type: str) -> type[NodeOp]:
    if domain or not op_type.isidentifier() or not onnx.defs.has(op_type):
        return OtherNodeOp
    return type(f"{op_type}Op", (NodeOp,), {"name": f"onnx.{op_type}", "schema_name": op_type})


def dialect() -> Dialect:
    generated = {node_class(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    return Dialect(
        "onnx", [*generated | {OtherNodeOp}, NoValueOp, InitializerOp, YieldOp], [ValueType]
    )
