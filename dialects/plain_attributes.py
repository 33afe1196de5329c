"""Attributes that hold plain Python values: numbers, strings, tensors, types, and lists of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Data
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from onnx_lower.dialects.dtypes import F64
from onnx_lower.dialects.literals import (
    Literal,
    float_text,
    literal_text,
    number_from,
    parse_literal,
)
from onnx_lower.dialects.names import (
    parse_optional_string,
    parse_string,
    string_literal,
    unchecked,
)
from onnx_lower.dialects.types import TorchType, consume, parse_type

_INTEGER = re.compile(r"(-?\d{1,20})(?![\w.])(?:\s*:\s*i64)?")
_FLOAT = re.compile(r"(0x[0-9A-Fa-f]{1,16}\b|-?\d+\.\d*(?:[eE][-+]?\d+)?)(?:\s*:\s*f64)?")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)


def value_text(value: Any, printer: Printer) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int() | TorchType():
            return str(value)
        case float():
            return float_text(value, F64)
        case str():
            return string_literal(value)
        case Literal():
            return literal_text(value, printer)
    return f"[{', '.join(value_text(item, printer) for item in value)}]"


def parse_value(parser: AttrParser) -> Any:
    if match := consume(parser, _INTEGER):
        return int(match[1])
    if match := consume(parser, _FLOAT):
        return float(number_from(match[1], F64))
    if (text := parse_optional_string(parser)) is not None:
        return text
    if (flag := parser.parse_optional_boolean()) is not None:
        return flag
    first = parser.lexer.input.content[parser.pos : parser.pos + 1]
    if first == "[":
        items = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parse_value(parser)
        )
        return tuple(items)
    return parse_type(parser) if first == "!" else parse_literal(parser)


def _identity(value: Any) -> object:
    """Tells -0.0 from 0.0 and 1 from 1.0, and lets NaN equal itself."""
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, float | bool) else value


@dataclass(frozen=True, eq=False)
class PlainAttr(Data[Any]):
    name = "torch.value"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlainAttr) and _identity(self.data) == _identity(other.data)

    def __hash__(self) -> int:
        return hash(_identity(self.data))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parse_value(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{value_text(self.data, printer)}>")


def plain(value: Any) -> PlainAttr:
    return unchecked(PlainAttr, data=value)


def values_of(attributes: Mapping[str, Attribute]) -> dict[str, Any]:
    return {name: attr.data for name, attr in attributes.items() if isinstance(attr, PlainAttr)}


def key_text(name: str) -> str:
    return name if _IDENTIFIER.fullmatch(name) else string_literal(name)


def dictionary_text(attributes: Mapping[str, Attribute], printer: Printer) -> str:
    """` {name = value, ...}`, or nothing."""
    entries = [
        f"{key_text(name)} = "
        + (value_text(attr.data, printer) if isinstance(attr, PlainAttr) else str(attr))
        for name, attr in attributes.items()
    ]
    return f" {{{', '.join(entries)}}}" if entries else ""


def parse_dictionary(parser: AttrParser, is_plain: Callable[[str], bool]) -> dict[str, Attribute]:
    """An entry that is not ours to read as a plain value may be any attribute."""

    def entry() -> tuple[str, Attribute]:
        name = parser.parse_optional_identifier() or parse_string(parser)
        if not parser.parse_optional_punctuation("="):
            return name, UnitAttr()
        return name, plain(parse_value(parser)) if is_plain(name) else parser.parse_attribute()

    return dict(parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry) or ())
