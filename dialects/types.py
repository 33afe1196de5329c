"""The torch dialect's types. The onnx dialect uses them for a graph's signature."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, TypeAlias

from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from onnx_lower.dialects.dtypes import BY_MLIR_NAME, ELEMENT_TYPES, DType

StaticShape: TypeAlias = tuple[int | None, ...]

MAX_RANK = 64  # NumPy's limit
ELEMENT_PATTERN = r"complex<\w+>|[!\w.]+"
_TENSOR_PARAMETERS = re.compile(rf"<\s*(\*|\[[\d?,\s]*\])\s*,\s*({ELEMENT_PATTERN})\s*>")


def consume(parser: AttrParser, pattern: re.Pattern[str]) -> re.Match[str] | None:
    """Skips what `pattern` matches; many times quicker than going token by token."""
    match = pattern.match(parser.lexer.input.content, parser.pos)
    if match:
        parser._resume_from(match.end())
    return match


@dataclass(frozen=True)
class TorchType(Data[Any], TypeAttribute):
    name: ClassVar[str]
    # With these two, code that handles a call's data need not import xDSL.
    container: ClassVar[str] = ""

    @property
    def tensor(self) -> TensorType:
        return innermost(self)

    @property
    def parameters_text(self) -> str:
        return ""

    @property
    def holds_tensors(self) -> bool:
        """Whether it is a tensor with an element type, or lists and optionals around one."""
        if isinstance(self.data, TorchType):
            return self.data.holds_tensors
        return isinstance(self, TensorType) and self.data[1] is not None

    @cached_property
    def text(self) -> str:
        return f"!{self.name}{self.parameters_text}"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        return None

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.parameters_text)

    def __str__(self) -> str:
        return self.text


class IntType(TorchType):
    name = "torch.int"


class FloatType(TorchType):
    name = "torch.float"


class BoolType(TorchType):
    name = "torch.bool"


class StrType(TorchType):
    name = "torch.str"


class NoneType(TorchType):
    name = "torch.none"


class TensorType(TorchType):
    """`None` stands for an unknown size, rank or element type."""

    name = "torch.vtensor"
    data: tuple[StaticShape | None, str | None]

    @property
    def shape(self) -> StaticShape | None:
        return self.data[0]

    @property
    def dtype(self) -> DType:
        return BY_MLIR_NAME[self.data[1] or ""]

    @property
    def parameters_text(self) -> str:
        shape, element = self.data
        if element is None:
            return ""
        sizes = ",".join("?" if size is None else str(size) for size in shape or ())
        return f"<*,{element}>" if shape is None else f"<[{sizes}],{element}>"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        start = parser.pos
        match = consume(parser, _TENSOR_PARAMETERS)
        if not match:
            return None, None
        words = match[1].strip("[]").replace(",", " ").split()
        if match[2] not in BY_MLIR_NAME:
            parser.raise_error(f"unknown element type {match[2]}", start)
        if words == ["*"]:
            return None, match[2]
        if len(words) > MAX_RANK or not all(
            w == "?" or (w.isdigit() and len(w) < 20) for w in words
        ):
            parser.raise_error("malformed tensor shape", start)
        return tuple(None if word == "?" else int(word) for word in words), match[2]


class _ContainerType(TorchType):
    data: TorchType

    @property
    def parameters_text(self) -> str:
        return f"<{self.data.text.removeprefix('!torch.')}>"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return _parse_contained(parser)


class ListType(_ContainerType):
    name, container = "torch.list", "sequence"


class OptionalType(_ContainerType):
    name, container = "torch.optional", "optional"


class MapType(TorchType):
    """From scalar keys to scalar values, both written as tensors of rank 0."""

    name, container = "torch.dict", "map"
    data: tuple[TensorType, TensorType]

    @property
    def key_dtype(self) -> DType:
        return self.data[0].dtype

    @property
    def holds_tensors(self) -> bool:
        return True

    @property
    def parameters_text(self) -> str:
        return f"<{', '.join(part.text.removeprefix('!torch.') for part in self.data)}>"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        parts = parser.parse_comma_separated_list(
            parser.Delimiter.ANGLE, lambda: _parse_contained(parser)
        )
        if [isinstance(part, TensorType) and part.shape for part in parts] != [(), ()]:
            parser.raise_error("a dictionary's keys and values are tensors of rank 0")
        return tuple(parts)


def _parse_contained(parser: AttrParser) -> TorchType:
    word = parser.parse_optional_identifier()
    if word is None:
        return parse_type(parser)
    inner = _BY_NAME.get(f"torch.{word}") or parser.raise_error(f"unknown type {word}")
    return inner(inner.parse_parameter(parser))


TYPES = [IntType, FloatType, BoolType, StrType, NoneType, TensorType]
TYPES += [ListType, OptionalType, MapType]
_BY_NAME: dict[str, type[TorchType]] = {cls.name: cls for cls in TYPES}

INT, FLOAT, BOOLEAN = IntType(None), FloatType(None), BoolType(None)
STR, NONE = StrType(None), NoneType(None)
ANY_TENSOR = TensorType((None, None))
INT_LIST, TENSOR_LIST = ListType(INT), ListType(ANY_TENSOR)

# The element shape of a sequence that is known to be empty. It is never printed.
NO_ELEMENTS: StaticShape = (-1,)

_COMMON_TYPE = re.compile(
    r"!torch\.(?:(?:int|bool|none|list<int>)(?![\w.<])|vtensor<\[[\d?,]*\],\w+>)"
)
_parsed: dict[str, TorchType] = {}


def parse_type(parser: AttrParser) -> TorchType:
    match = _COMMON_TYPE.match(parser.lexer.input.content, parser.pos)
    if match and (known := _parsed.get(match[0])):
        parser._resume_from(match.end())
        return known
    start, parsed = parser.pos, parser.parse_type()
    if not isinstance(parsed, TorchType):
        parser.raise_error("expected a torch type", start)
    if match and len(_parsed) < 4096:
        _parsed[match[0]] = parsed
    return parsed


@lru_cache(maxsize=4096)
def tensor_type(shape: StaticShape | None, dtype: DType) -> TensorType:
    return TensorType((shape, ELEMENT_TYPES[dtype].mlir))


def innermost(of: Attribute) -> TensorType:
    """The tensor type inside any lists and optionals, or that of a dictionary's values."""
    while isinstance(of, _ContainerType):
        of = of.data
    of = of.data[1] if isinstance(of, MapType) else of
    assert isinstance(of, TensorType)
    return of


def with_shape(of: TorchType, shape: StaticShape | None) -> TorchType:
    """The same containers around tensors of another shape."""
    if isinstance(of, _ContainerType):
        return type(of)(with_shape(of.data, shape))
    return tensor_type(shape, of.dtype) if isinstance(of, TensorType) else of


def as_written(of: TorchType) -> TorchType:
    """Containers are written without shapes, as torch has no cast between list types."""
    return with_shape(of, None) if isinstance(of, _ContainerType) else of


def join(a: TorchType, b: TorchType) -> TorchType | None:
    """The most exact type that holds the values of both, if there is one."""
    if a == b:
        return a
    if isinstance(a, OptionalType) != isinstance(b, OptionalType):
        a, b = (t if isinstance(t, OptionalType) else OptionalType(t) for t in (a, b))
    if with_shape(a, None) != with_shape(b, None):
        return None
    first, second = innermost(a).shape, innermost(b).shape
    if NO_ELEMENTS in (first, second):
        return b if first == NO_ELEMENTS else a
    if first is None or second is None or len(first) != len(second):
        return with_shape(a, None)
    return with_shape(a, tuple(m if m == n else None for m, n in zip(first, second)))
