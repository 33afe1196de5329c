"""Constant scalars and tensors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from xdsl.parser import Parser
from xdsl.printer import Printer

from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.literals import Literal, literal_text, parse_literal
from onnx_lower.dialects.plain_attributes import parse_value, plain, value_text
from onnx_lower.dialects.torch.syntax import TorchOperation, attributes_text, parse_attributes
from onnx_lower.dialects.types import (
    BOOLEAN,
    FLOAT,
    INT,
    NONE,
    STR,
    TorchType,
    parse_type,
    tensor_type,
)


class ConstantOp(TorchOperation):
    """`torch.constant.int 3`"""

    python_type: ClassVar[type]
    result_type: ClassVar[TorchType]

    @property
    def value(self) -> Any:
        return getattr(self.properties.get("value"), "data", None)

    @classmethod
    def of(cls, value: Any) -> Self:
        properties = {} if value is None else {"value": plain(value)}
        return cls.create(result_types=[cls.result_type], properties=properties)

    def check_form(self) -> None:
        if type(self.value) is not self.python_type or self.result_types != (self.result_type,):
            raise Invalid(f"expected a constant {self.python_type.__name__}")

    def static_value(self, serials: Iterator[int]) -> Any:
        return self.value

    def print(self, printer: Printer) -> None:
        if self.value is not None:
            printer.print_string(f" {value_text(self.value, printer)}")
        printer.print_string(attributes_text(self, printer))

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        op = cls.of(None if cls.result_type is NONE else parse_value(parser))
        op.attributes = parse_attributes(parser)
        return op


CONSTANT_OPS: dict[type, type[ConstantOp]] = {
    python_type: type(
        f"Constant{word.title()}Op",
        (ConstantOp,),
        {"name": f"torch.constant.{word}", "python_type": python_type, "result_type": result_type},
    )
    for word, python_type, result_type in [
        ("int", int, INT),
        ("float", float, FLOAT),
        ("bool", bool, BOOLEAN),
        ("str", str, STR),
        ("none", type(None), NONE),
    ]
}


class LiteralOp(TorchOperation):
    """`torch.vtensor.literal(dense<[1, 2]> : tensor<2xsi64>) : T`"""

    name = "torch.vtensor.literal"

    @property
    def literal(self) -> Literal:
        literal = getattr(self.properties.get("value"), "data", None)
        if not isinstance(literal, Literal):
            raise Invalid("has no tensor")
        return literal

    def check_form(self) -> None:
        if self.result_types != (tensor_type(self.literal.shape, self.literal.dtype),):
            raise Invalid("the result type is not the tensor's")

    def print(self, printer: Printer) -> None:
        value, attributes = literal_text(self.literal, printer), attributes_text(self, printer)
        printer.print_string(f"({value}){attributes} : {self.results[0].type}")

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        with parser.in_parens():
            properties = {"value": plain(parse_literal(parser))}
        attributes = parse_attributes(parser)
        parser.parse_punctuation(":")
        return cls.create(
            result_types=[parse_type(parser)], properties=properties, attributes=attributes
        )
