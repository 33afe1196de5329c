"""The xDSL classes of the ops that records describe: their text and their verifier."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, Self

from xdsl.ir import Attribute, Operation, OpResult, OpTraits, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from onnx_lower.dialects.errors import Error, Invalid
from onnx_lower.dialects.names import (
    parse_string,
    string_literal,
    text_attribute,
    text_of,
    with_parsed_location,
)
from onnx_lower.dialects.plain_attributes import dictionary_text, parse_dictionary
from onnx_lower.dialects.sizes import Symbol, term
from onnx_lower.dialects.torch import OPS
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, ValueInfo, op_named, refined
from onnx_lower.dialects.types import (
    ANY_TENSOR,
    BOOLEAN,
    INT,
    INT_LIST,
    TENSOR_LIST,
    TensorType,
    TorchType,
    parse_type,
)

PURE = OpTraits(lambda: (Pure(),))
NO_TRAITS = OpTraits(tuple)
OWN_ATTRIBUTES = "onnx_lower."  # how the names of ours start; any other is someone else's


def types_text(values: Sequence[SSAValue]) -> str:
    return ", ".join([str(value.type) for value in values])


def signature_text(op: Operation) -> str:
    results = types_text(op.results)
    return f"({types_text(op._operands)}) -> {results if len(op.results) == 1 else f'({results})'}"


def print_values(printer: Printer, values: Sequence[SSAValue]) -> None:
    printer.print_list(values, printer.print_ssa_value)


def attributes_text(op: Operation, printer: Printer) -> str:
    return dictionary_text(op.attributes, printer) if op.attributes else ""


def parse_attributes(parser: Parser) -> dict[str, Attribute]:
    if not parser.lexer.input.content.startswith("{", parser.pos):
        return {}
    return parse_dictionary(parser, lambda name: name.startswith(OWN_ATTRIBUTES))


def parse_operands(parser: Parser) -> list[UnresolvedOperand]:
    found = parser.parse_optional_undelimited_comma_separated_list(
        parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
    )
    return found or []


def parse_types(parser: Parser) -> list[TorchType]:
    """A list in parentheses, or a bare one that is not empty."""
    bracketed = parser.lexer.input.content.startswith("(", parser.pos)
    delimiter = parser.Delimiter.PAREN if bracketed else parser.Delimiter.NONE
    return parser.parse_comma_separated_list(delimiter, lambda: parse_type(parser))


def parse_typed(parser: Parser, operands: Sequence[UnresolvedOperand]) -> Sequence[SSAValue]:
    parser.parse_punctuation(":")
    start = parser.pos
    return parser.resolve_operands(operands, parse_types(parser), start)


class TorchOperation(Operation):
    """Base of the dialect's ops. None is an IRDL op, as IRDL is slow to define and to build."""

    traits = PURE

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op: Self = with_parsed_location(cls.parse_body(parser), parser)
        return op

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        raise NotImplementedError

    def verify_(self) -> None:
        try:
            self.check_form()
            self.check_types()
        except Error as error:
            raise VerifyException(f"{self.name}: {error}") from None

    def check_form(self) -> None:
        """Checks what can be checked without knowing the operands' values."""
        for value in (*self._operands, *self.results):
            if not isinstance(value.type, TorchType) or value.type == ANY_TENSOR:
                raise Invalid(f"{value.type} is not a complete torch type")

    def check_types(self) -> None:
        """Applies the shape rule."""

    def static_value(self, serials: Iterator[int]) -> Any:
        """What a shape rule can know of this op's first result."""
        return stand_in(self.results[0].type, serials)


def stand_in(of: Attribute, serials: Iterator[int]) -> Any:
    """An unknown value of a type."""

    def unknown(signed: bool = False) -> Any:
        return term(Symbol(next(serials), None, None, signed))

    if isinstance(of, TensorType) and of.shape is not None:
        return TensorInfo([unknown() if size is None else size for size in of.shape], of.dtype)
    if of in (INT, BOOLEAN):
        return unknown(signed=True) if of == INT else unknown() != 0
    if not isinstance(of, TorchType):
        raise Invalid(f"{of} is not a torch type")
    return ValueInfo(of)


def static_value(value: SSAValue, serials: Iterator[int]) -> Any:
    if isinstance(value, OpResult) and isinstance(value.op, TorchOperation) and not value.index:
        return value.op.static_value(serials)
    return stand_in(value.type, serials)


class RecordOperation(TorchOperation):
    """`torch.NAME %a, %b : A, B -> R`. Each operand is also a property, such as `conv.stride`."""

    record: ClassVar[AnyOp]
    arrow: ClassVar[str] = "->"

    @property
    def definition(self) -> AnyOp:
        return self.record

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_values(printer, self._operands)
        attributes = attributes_text(self, printer)
        operands, results = types_text(self._operands), types_text(self.results)
        printer.print_string(f"{attributes} : {operands} {self.arrow} {results}")

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        unresolved, attributes = parse_operands(parser), parse_attributes(parser)
        operands = parse_typed(parser, unresolved)
        parser.parse_characters(cls.arrow)
        return cls.create(
            operands=operands, result_types=parse_types(parser), attributes=attributes
        )

    def operand_values(self, values: Sequence[Any]) -> Sequence[Any]:
        """The operands as the record lists them."""
        return values

    def constant(self, operand: str) -> Any:
        """The Python value of an operand that is a constant, or a list of constants."""
        value = self.operands[self.definition.operand_names.index(operand)]
        found = static_value(value, itertools.count())
        items = found if isinstance(found, tuple) else (found,)
        if not all(isinstance(item, int | float | str | None) for item in items):
            raise Invalid(f"{operand} is not a constant")
        return found

    def check_types(self) -> None:
        serials, record = itertools.count(), self.definition
        operands = self.operand_values([static_value(value, serials) for value in self._operands])
        refined(record.infer(*record.arguments(operands, self.result_types)), self.result_types)


class CastOperation(RecordOperation):
    arrow = "to"

    def check_types(self) -> None:
        if len(self._operands) != 1 or len(self.results) != 1:
            raise Invalid("takes one operand and gives one result")


class OperatorOp(RecordOperation):
    """`torch.operator "onnx_lower.NAME"(%a) : (A) -> R`"""

    name, traits = "torch.operator", NO_TRAITS

    @property
    def is_foreign(self) -> bool:
        return not text_of(self.properties.get("name")).startswith(OWN_ATTRIBUTES)

    @property
    def definition(self) -> AnyOp:
        name = text_of(self.properties.get("name"))
        if name not in OPS or not OPS[name].is_operator:
            raise Invalid(f"unknown operator {string_literal(name)}")
        return OPS[name]

    def verify_(self) -> None:
        if not self.is_foreign:
            super().verify_()

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {string_literal(text_of(self.properties.get('name')))}(")
        print_values(printer, self._operands)
        printer.print_string(f"){attributes_text(self, printer)} : {signature_text(self)}")

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        properties = {"name": text_attribute(parse_string(parser))}
        unresolved, attributes = parser.parse_op_args_list(), parse_attributes(parser)
        operands = parse_typed(parser, unresolved)
        parser.parse_punctuation("->")
        return cls.create(
            operands=operands,
            result_types=parse_types(parser),
            properties=properties,
            attributes=attributes,
        )


class AssertOp(RecordOperation):
    """`torch.runtime.assert %holds, "message"`"""

    name, record, traits = "torch.runtime.assert", OPS["runtime.assert"], NO_TRAITS

    def operand_values(self, values: Sequence[Any]) -> Sequence[Any]:
        return [*values, text_of(self.properties.get("message"))]

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_values(printer, self._operands)
        printer.print_string(f", {string_literal(text_of(self.properties.get('message')))}")
        printer.print_string(attributes_text(self, printer))

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        holds = parser.resolve_operand(parser.parse_unresolved_operand(), BOOLEAN)
        parser.parse_punctuation(",")
        properties = {"message": text_attribute(parse_string(parser))}
        return cls.create(
            operands=[holds], properties=properties, attributes=parse_attributes(parser)
        )


class ListOp(TorchOperation):
    """`torch.prim.ListConstruct %a, %b : (A, B) -> L`"""

    name = "torch.prim.ListConstruct"

    @property
    def is_operand_list(self) -> bool:
        """Whether it only groups an op's operands; any other list is an ONNX sequence."""
        return self.results[0].type in (INT_LIST, TENSOR_LIST)

    def check_form(self) -> None:
        if len(self.results) != 1 or self.results[0].type.name != "torch.list":
            raise Invalid("gives one list")
        wanted = INT.name if self.results[0].type == INT_LIST else TensorType.name
        if any(value.type.name != wanted for value in self._operands):
            raise Invalid(f"the items must be of type {wanted}")

    def static_value(self, serials: Iterator[int]) -> Any:
        if not self.is_operand_list:
            return super().static_value(serials)
        return tuple(static_value(value, serials) for value in self._operands)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_values(printer, self._operands)
        printer.print_string(f"{attributes_text(self, printer)} : {signature_text(self)}")

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        unresolved, attributes = parse_operands(parser), parse_attributes(parser)
        operands = parse_typed(parser, unresolved)
        parser.parse_punctuation("->")
        return cls.create(
            operands=operands, result_types=[parse_type(parser)], attributes=attributes
        )


def _operand(index: int) -> property:
    return property(lambda op: op.operands[index])


@cache
def op_class(op: AnyOp | str) -> type[TorchOperation]:
    """The xDSL class of an op: `op_class(aten.relu)` or `op_class("aten.relu")`."""
    if isinstance(op, str):
        return op_class(op_named(op))
    if op.is_operator:
        return OperatorOp
    for written_out in AssertOp, ListOp:
        if written_out.name == f"torch.{op.name}":
            return written_out
    base = CastOperation if op.name in ("derefine", "tensor_static_info_cast") else RecordOperation
    members = {"name": f"torch.{op.name}", "record": op, "traits": NO_TRAITS if op.random else PURE}
    members |= {name: _operand(index) for index, name in enumerate(op.operand_names)}
    return type(re.sub(r"[\W_]", "", op.name.title()) + "Op", (base,), members)
