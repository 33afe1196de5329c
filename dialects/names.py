"""Names from a model, as attributes, string literals and locations."""

from __future__ import annotations

import re
from typing import Any, NamedTuple, TypeVar

from xdsl.dialects.builtin import BytesAttr, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.parser import AttrParser

from onnx_lower.dialects.dtypes import decoded, encoded
from onnx_lower.dialects.errors import quoted
from onnx_lower.dialects.types import consume

_T = TypeVar("_T")
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_ESCAPE = re.compile(rb'\\([0-9A-Fa-f]{2}|[nt"\\])')
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_STRING_BODY = r'"((?:[^"\\\n]|\\.)*+)"'
_STRING = re.compile(_STRING_BODY)
_LOCATION = re.compile(rf"loc\({_STRING_BODY}(?:\({_STRING_BODY}\))?\)")
_LABEL = re.compile(r"(.*)#([\d.]+)", re.DOTALL)
_NO_CHILD = NoneAttr()


def unique_name(name: str, taken: dict[str, int]) -> str:
    """`taken` counts how often each name has been asked for."""
    while (count := taken.get(name, 0)) > 0:
        taken[name] = count + 1
        name = f"{name}_{count}"
    taken[name] = 1
    return name


def string_literal(text: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % match[0][0], encoded(text))
    return f'"{escaped.decode()}"'


def unescaped(body: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return _NAMED_ESCAPES.get(match[1]) or bytes([int(match[1], 16)])

    return decoded(_ESCAPE.sub(byte, encoded(body))) if "\\" in body else body


def parse_optional_string(parser: AttrParser) -> str | None:
    match = consume(parser, _STRING)
    return unescaped(match[1]) if match else None


def parse_string(parser: AttrParser) -> str:
    return parser.expect(lambda: parse_optional_string(parser), "expected a string")


def text_attribute(text: str) -> StringAttr | BytesAttr:
    """xDSL parses any string that is not ASCII as bytes, so such text is bytes from the start."""
    return StringAttr(text) if text.isascii() else BytesAttr(encoded(text))


def text_of(attribute: Attribute | None) -> str:
    return decoded(attribute.data) if isinstance(attribute, StringAttr | BytesAttr) else ""


def unchecked(cls: type[_T], **fields: Any) -> _T:
    """An attribute built without xDSL's verifier, which takes longer than lowering a node."""
    attribute = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(attribute, name, value)
    return attribute


def _name_location(text: str, child: Attribute = _NO_CHILD) -> NameLoc:
    printable = text if text.isascii() else encoded(text).decode(errors="replace")
    return unchecked(NameLoc, desc=unchecked(StringAttr, data=printable), location=child)


class Origin(NamedTuple):
    """An ONNX node. Names repeat, so `path` holds its index, after those of the nodes around it."""

    name: str
    op_type: str
    path: str

    def __str__(self) -> str:
        label = f"{quoted(self.op_type)[1:-1]} #{self.path}"
        if not self.path:
            return quoted(self.name)
        return f"node {quoted(self.name)} ({label})" if self.name else f"node {label}"

    def location(self) -> NameLoc:
        if not self.path:
            return _name_location(self.name)
        label = _name_location(f"{self.op_type}#{self.path}")
        return _name_location(self.name, label) if self.name else label

    @staticmethod
    def of(location: Attribute) -> Origin | None:
        if not isinstance(location, NameLoc):
            return None
        name, child = location.desc.data, location.location
        label = _LABEL.fullmatch(child.desc.data if isinstance(child, NameLoc) else name)
        if not label:
            return Origin(name, "", "")
        return Origin(name if isinstance(child, NameLoc) else "", label[1], label[2])


def location_text(location: NameLoc) -> str:
    child = location.location
    inner = f"({location_text(child)})" if isinstance(child, NameLoc) else ""
    return string_literal(location.desc.data) + inner


def with_parsed_location(op: Operation, parser: AttrParser) -> Any:
    """Reads a trailing name location, which xDSL's parser refuses unless it is ASCII."""
    if match := consume(parser, _LOCATION):
        child = _NO_CHILD if match[2] is None else _name_location(unescaped(match[2]))
        op.location = _name_location(unescaped(match[1]), child)
    return op
