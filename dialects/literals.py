"""Constant tensors: a read-only array, and its exact text.

xDSL's own `dense` text corrupts infinities, NaN and -0.0, and its resources are global to the
process, so neither is used.
"""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, STRING, Array, DType
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.names import parse_string, string_literal, unique_name
from onnx_lower.dialects.types import ELEMENT_PATTERN, MAX_RANK, consume

SMALL = 32  # tensors up to this many elements are written in place; the rest are weights
ELIDED = "__elided__"
IN_PLACE = "\0"  # which a string in the text would have escaped
_BLOB_HEADER = 4  # a resource starts with its alignment
_TYPE = re.compile(rf":\s*tensor<((?:\d{{1,19}}x)*)({ELEMENT_PATTERN})>")
_NUMBER = re.compile(r"0x[0-9A-Fa-f]+|[-+]?\d{1,400}(?:\.\d*(?:[eE][-+]?\d+)?)?|true|false")
_HEX = re.compile(r'"0x([0-9A-Fa-f]*)"')
_RESOURCE = re.compile(r"dense_resource<\s*([\w$.]+)\s*>")
_BLOB = re.compile(r'([\w$.]+)\s*:\s*"0x([0-9A-Fa-f]*)"')


@dataclass(frozen=True, eq=False)
class Literal:
    """A constant tensor. `array` is None where the text that it came from had it elided."""

    shape: tuple[int, ...]
    dtype: DType
    array: Array | None
    name: str = ""

    @staticmethod
    def of(array: Array, name: str = "") -> Literal:
        array = array.view()
        array.flags.writeable = False
        return Literal(array.shape, array.dtype, array, name)

    @property
    def is_weight(self) -> bool:
        return self.array is None or (self.array.size > SMALL and self.dtype != STRING)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Literal) or (self.shape, self.dtype) != (other.shape, other.dtype):
            return False
        if self.array is None or other.array is None:
            return self.array is other.array
        return contents(self.array) == contents(other.array)


def contents(array: Array) -> object:
    """A hashable value that is equal for arrays of one type and shape with the same bits."""
    return tuple(array.flat) if array.dtype == STRING else array.tobytes()


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def from_raw_bytes(data: Any, shape: tuple[int, ...], dtype: DType) -> Array:
    found, needed = memoryview(data).nbytes, math.prod(shape) * dtype.itemsize
    if found != needed or dtype == STRING:
        raise Error(f"{found} bytes of data, where the type and shape need {needed}")
    return np.frombuffer(data, dtype).reshape(shape)


def float_text(value: Any, dtype: DType) -> str:
    """The shortest decimal that reads back exactly, or the bits where no decimal does."""
    if not math.isfinite(value):
        return f"0x{int.from_bytes(np.asarray(value, dtype).tobytes(), 'little'):X}"
    text = str(value) if dtype == dtypes.F32 else repr(float(value))
    if dtype == dtypes.F32 and np.float32(float(text)) != value:
        text = repr(float(value))  # readers round twice, through float64
    return text if "." in text else text.replace("e", ".0e")


def _hex_text(array: Array) -> str:
    return f'"0x{raw_bytes(array).data.hex().upper()}"'


def _elements_text(array: Array) -> str:
    if array.size == 0:
        return ""
    if array.dtype == STRING:
        return _nested(array, string_literal)
    if array.size > SMALL or dtypes.kind(array.dtype) == "c":
        return _hex_text(array)
    if dtypes.is_float(array.dtype):
        return _nested(array, lambda value: float_text(value, array.dtype))
    return _nested(array, (lambda v: str(bool(v)).lower()) if array.dtype == BOOL else str)


def _nested(array: Array, word: Callable[[Any], str]) -> str:
    if array.ndim == 0:
        return word(array[()])
    items = map(word, array) if array.ndim == 1 else (_nested(row, word) for row in array)
    return f"[{', '.join(items)}]"


def dense_text(array: Array) -> str:
    """For other parsers: xDSL's gets infinities, NaN and -0.0 right only from their bits."""
    if dtypes.is_float(array.dtype):
        wide = dtypes.widened(array)
        if not (np.isfinite(wide) & ((wide != 0) | ~np.signbit(wide))).all():
            return f"dense<{_hex_text(array)}>"
    return f"dense<{_elements_text(array)}>"


class WeightNames:
    """Gives each weight a key of its own, and keeps it until the text has been written."""

    def __init__(self, elide: bool = False, in_place: bool = False) -> None:
        self.elide, self.in_place = elide, in_place
        self.arrays: dict[str, Array] = {}
        self._keys: dict[int, tuple[str, Literal]] = {}
        self._taken = {ELIDED: 1}

    def key(self, literal: Literal, stored: Callable[[Array], Array] = np.asarray) -> str:
        if self.elide or literal.array is None:
            return ELIDED
        if id(literal) not in self._keys:
            word = re.sub(r"[^A-Za-z0-9_.]+", "_", literal.name).strip("_.")[-80:]
            key = unique_name(word if word[:1].isalpha() else f"w{word}", self._taken)
            self._keys[id(literal)], self.arrays[key] = (key, literal), stored(literal.array)
        return self._keys[id(literal)][0]

    def reference(self, literal: Literal, stored: Callable[[Array], Array] = np.asarray) -> str:
        """With `in_place`, the key stands between two marks, where the digits must go."""
        key = self.key(literal, stored)
        if self.in_place and key != ELIDED:
            return f'dense<"0x{IN_PLACE}{key}{IN_PLACE}">'
        return f"dense_resource<{key}>"


class LiteralPrinter(Printer):
    """A printer that keeps weights out of the ops. Any other printer gets them inline."""

    weights: WeightNames


def literal_text(literal: Literal, printer: Printer) -> str:
    sizes = "".join(f"{size}x" for size in literal.shape)
    suffix = f" : tensor<{sizes}{dtypes.ELEMENT_TYPES[literal.dtype].mlir}>"
    if literal.array is None:
        return f"dense_resource<{ELIDED}>{suffix}"
    if literal.is_weight and isinstance(printer, LiteralPrinter):
        return f"dense_resource<{printer.weights.key(literal)}>{suffix}"
    return f"dense<{_elements_text(literal.array)}>{suffix}"


def blob_payload(digits: Any) -> Array:
    """The data of a resource from its hex digits, which follow `0x`."""
    return np.frombuffer(binascii.a2b_hex(digits[2 * _BLOB_HEADER :]), np.uint8)


def _resource(parser: AttrParser, key: str, shape: tuple[int, ...], dtype: DType) -> Array:
    """A parser that has `resource` finds its own; for any other, they follow in its text."""
    if hasattr(parser, "resource"):
        return np.asarray(parser.resource(key, shape, dtype))
    state = vars(parser)
    if "blobs" not in state:
        section = parser.lexer.input.content.rpartition("{-#")[2]
        state["blobs"] = dict(_BLOB.findall(section))
    if key not in state["blobs"]:
        raise Error(f"the resource {key} is not in this file")
    return from_raw_bytes(blob_payload(state["blobs"][key]), shape, dtype)


def _parse_words(parser: AttrParser, words: list[str]) -> None:
    if parser.parse_optional_punctuation("["):
        while not parser.parse_optional_punctuation("]"):
            _parse_words(parser, words)
            parser.parse_optional_punctuation(",")
    else:
        number = consume(parser, _NUMBER)
        words.append(number[0] if number else parse_string(parser))


def number_from(word: str, dtype: DType) -> Any:
    if dtype == BOOL:
        return word not in ("false", "0")
    if not dtypes.is_float(dtype):
        return int(word, 16 if word.startswith("0x") else 10)
    if word.startswith("0x"):
        return np.frombuffer(int(word, 16).to_bytes(dtype.itemsize, "little"), dtype)[0]
    return float(word)


def _from_words(words: list[str], shape: tuple[int, ...], dtype: DType) -> Array:
    values = np.empty(len(words), dtype)
    for index, word in enumerate(words):
        values[index] = word if dtype == STRING else number_from(word, dtype)
    return (
        np.broadcast_to(values[0:1].reshape(()), shape)
        if len(words) == 1
        else values.reshape(shape)
    )


def parse_literal(parser: AttrParser) -> Literal:
    resource = consume(parser, _RESOURCE)
    if not resource:
        parser.parse_keyword("dense")
    return parse_elements(parser, resource)


def parse_elements(parser: AttrParser, resource: re.Match[str] | None) -> Literal:
    """What follows `dense`, or the type that follows a resource."""
    start, digits, words = parser.pos, None, list[str]()
    if not resource:
        parser.parse_punctuation("<")
        digits = consume(parser, _HEX)
        if not parser.parse_optional_punctuation(">"):
            _parse_words(parser, words)
            parser.parse_punctuation(">")
    written = consume(parser, _TYPE)
    if not written or written[2] not in dtypes.BY_MLIR_NAME or written[1].count("x") > MAX_RANK:
        parser.raise_error("expected a static tensor type")
    shape, dtype = tuple(map(int, written[1].split("x")[:-1])), dtypes.BY_MLIR_NAME[written[2]]
    if resource and resource[1] == ELIDED:
        return Literal(shape, dtype, None)
    try:
        if resource:
            return Literal.of(_resource(parser, resource[1], shape, dtype), resource[1])
        if digits and dtype != STRING:
            return Literal.of(from_raw_bytes(bytes.fromhex(digits[1]), shape, dtype))
        with np.errstate(all="ignore"):
            return Literal.of(_from_words([digits[0][1:-1]] if digits else words, shape, dtype))
    except (Error, ValueError, OverflowError, TypeError) as error:
        parser.raise_error(f"bad tensor data: {error}", start)
