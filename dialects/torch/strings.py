"""What torch cannot say: text and image decoding. Each is written as a `torch.operator`."""

from __future__ import annotations

import io
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I64, STRING, U8, Array, DType, decoded, encoded
from onnx_lower.dialects.errors import Invalid, MissingPackage, quoted
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import (
    TensorInfo,
    broadcast_shapes,
    check,
    common_dtype,
    torch_op,
)

# scikit-learn's tokens. Python's own engine finds the same ones, in a tenth of the time.
_RUN_OF_ASCII = re.compile(r"\[(\w-\w|\w)+\]\+", re.ASCII)


def _each(function: Callable[[Any], Any], x: Array, dtype: DType) -> Array:
    return np.fromiter(
        map(function, x.ravel().tolist() if x.dtype == STRING else x.flat), dtype, x.size
    ).reshape(x.shape)


def _from_strings(x: TensorInfo, dtype: DType) -> TensorInfo:
    common_dtype(x, kinds="s")
    return TensorInfo(x.shape, dtype)


def _joined_type(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    return TensorInfo(broadcast_shapes(a.shape, b.shape), common_dtype(a, b, kinds="s"))


@torch_op("onnx_lower.string_concat", operands.Binary, _joined_type)
def concat(a: Array, b: Array) -> Any:
    return np.add(a, b)


@torch_op("onnx_lower.string_case", operands.StringCase, lambda x, upper: _from_strings(x, STRING))
def change_case(x: Array, upper: bool) -> Array:
    return _each(str.upper if upper else str.lower, x, STRING)


def _pieces_type(x: TensorInfo, delimiter: str, limit: int) -> tuple[TensorInfo, ...]:
    return TensorInfo((*x.shape, None), STRING), _from_strings(x, I64)


def _padded(rows: Sequence[Sequence[str]], shape: Sequence[int], filler: str) -> Array:
    width = max(map(len, rows), default=0)
    filling = [filler] * width
    flat: list[str] = []
    for row in rows:
        flat += row
        flat += filling[len(row) :]
    return np.fromiter(flat, STRING, len(flat)).reshape(*shape, width)


@torch_op("onnx_lower.string_split", operands.StringSplit, _pieces_type)
def split(x: Array, delimiter: str, limit: int) -> tuple[Array, Array]:
    if delimiter:
        rows = [text.split(delimiter, limit) for text in x.flat]
    else:  # Python would leave trailing whitespace on the last piece when it reaches the limit
        rows = [text.rstrip().split(None, limit) for text in x.flat]
    return _padded(rows, x.shape, ""), np.array([len(row) for row in rows], I64).reshape(x.shape)


class _Pattern:
    """A regular expression in RE2, which defines them for ONNX and onnxruntime."""

    def __init__(self, pattern: str, longest: bool = False) -> None:
        try:
            import re2
        except ImportError:
            raise MissingPackage(
                "regular expressions need RE2: pip install 'onnx-lower[regex]'"
            ) from None
        options = re2.Options()
        options.longest_match, options.never_capture, options.log_errors = longest, True, False
        try:
            self._compiled = re2.compile(encoded(pattern), options)
        except re2.error as error:
            reason = quoted(decoded(error.args[0]))[1:-1]
            raise Invalid(f"bad pattern {quoted(pattern)}: {reason}") from None

    def matches(self, text: str) -> bool:
        return self._compiled.fullmatch(encoded(text)) is not None

    def _search(self, data: bytes, start: int) -> tuple[int, int] | None:
        match = self._compiled.search(data, start) if start <= len(data) else None
        return match.span() if match else None

    def find_all(self, text: str, shortest: int) -> Iterator[str]:
        data, start = encoded(text), 0
        while span := self._search(data, start):
            token = decoded(data[span[0] : span[1]])
            if len(token) >= shortest:
                yield token
            start = span[1] if len(token) >= shortest else _next_character(data, span[0])

    def between_matches(self, text: str, shortest: int) -> list[str]:
        """As in onnxruntime, an empty match takes the character after it along."""
        data, start, pieces = encoded(text), 0, []
        while span := self._search(data, start):
            pieces.append(data[start : span[0]])
            start = max(span[1], _next_character(data, span[0]))
        return [token for token in map(decoded, [*pieces, data[start:]]) if len(token) >= shortest]


def _next_character(data: bytes, position: int) -> int:
    position += 1
    while position < len(data) and data[position] >> 6 == 0b10:  # inside a UTF-8 sequence
        position += 1
    return position


def check_pattern(pattern: str) -> None:
    """Without RE2, a model can still be lowered and its text loaded; only running it fails."""
    with suppress(MissingPackage):
        _Pattern(pattern)


def _matches_type(x: TensorInfo, pattern: str) -> TensorInfo:
    check_pattern(pattern)
    return _from_strings(x, BOOL)


@torch_op("onnx_lower.regex_match", operands.RegexMatch, _matches_type)
def regex_match(x: Array, pattern: str) -> Array:
    return _each(_Pattern(pattern).matches, x, BOOL)


@lru_cache(maxsize=64)
def _cutter(expression: str, separates: bool, shortest: int) -> Callable[[str], list[str]]:
    pattern = _Pattern(expression, longest=True)
    if separates:
        return partial(pattern.between_matches, shortest=shortest)
    if _RUN_OF_ASCII.fullmatch(expression) and shortest < 1 << 16:
        return re.compile(f"{expression[:-1]}{{{shortest},}}").findall
    return lambda text: list(pattern.find_all(text, shortest))


def _tokens_type(
    x: TensorInfo, expressions: TensorInfo, separates: bool, shortest: int, mark: bool, filler: str
) -> TensorInfo:
    check(expressions.rank == 1, "the expressions must be a vector")
    check(shortest > 0, "a token must have at least one character")
    return TensorInfo((*x.shape, None), common_dtype(x, expressions, kinds="s"))


@torch_op("onnx_lower.tokenize", operands.Tokenize, _tokens_type)
def tokenize(
    x: Array, expressions: Array, separates: bool, shortest: int, mark: bool, filler: str
) -> Array:
    """Each expression in turn cuts up the tokens so far. With none, each character is a token."""
    texts = x.ravel().tolist()
    cutters = [_cutter(expression, separates, shortest) for expression in expressions.tolist()]
    rows = list(map(cutters[0] if cutters else list, texts))
    for cut in cutters[1:]:
        rows = [[token for text in row for token in cut(text)] for row in rows]
    if mark and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    return _padded(rows, x.shape, filler)


@torch_op("onnx_lower.parse_number", operands.Conversion, _from_strings)
def parse_number(x: Array, dtype: DType) -> Array:
    def number(text: str) -> Any:
        try:
            whole = dtypes.is_integer(dtype) and text.strip().lstrip("+-").isdigit()
            return int(text) if whole else float(text)
        except ValueError:
            raise Invalid(f"{quoted(text)} is not a number") from None

    if dtypes.is_integer(dtype):
        return dtypes.converted(_each(lambda text: int(number(text)) % 2**64, x, dtypes.U64), dtype)
    return dtypes.converted(_each(number, x, dtypes.F64), dtype)


@torch_op("onnx_lower.format_number", operands.Unary, lambda x: TensorInfo(x.shape, STRING))
def format_number(x: Array) -> Array:
    def text(value: Any) -> str:
        words = np.format_float_positional(value, trim="-")
        return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(words, words)

    return _each(
        text if dtypes.is_float(x.dtype) else lambda v: str(int(v)), dtypes.widened(x), STRING
    )


def _positions_type(x: TensorInfo, keys: TensorInfo) -> TensorInfo:
    common_dtype(x, keys)
    check(keys.rank == 1, "the keys must be a vector")
    return TensorInfo(x.shape, I64)


_INDEXES: dict[int, dict[str, int]] = {}  # by the id of a constant that is still alive


def _index_of(keys: Array) -> dict[str, int]:
    """Indexing a vocabulary takes far longer than looking up a text, so a constant's is kept."""
    index = _INDEXES.get(id(keys))
    if index is None:
        index = {key: position for position, key in enumerate(keys)}
        if not keys.flags.writeable:
            _INDEXES[id(keys)] = index
            weakref.finalize(keys, _INDEXES.pop, id(keys), None)
    return index


@torch_op("onnx_lower.lookup", operands.Binary, _positions_type)
def lookup(x: Array, keys: Array) -> Array:
    """The position of each string among the keys: the last that equals it, or their number.

    Numbers occur only in the text of earlier releases.
    """
    if x.dtype == STRING:
        found = map(_index_of(keys).get, x.ravel().tolist(), repeat(len(keys)))
        return np.fromiter(found, I64, x.size).reshape(x.shape)
    if not len(keys):
        return np.zeros(x.shape, I64)
    order = np.argsort(keys, kind="stable")
    nearest = order[np.searchsorted(keys[order], x, "right") - 1]
    key = keys[nearest]
    return np.where((key == x) | ((key != key) & (x != x)), nearest, len(keys))


def _image_type(data: TensorInfo, grey: bool) -> TensorInfo:
    check(data.dtype == U8 and data.rank == 1, "an encoded image is a vector of bytes")
    return TensorInfo((None, None, 1 if grey else 3), U8)


@torch_op("onnx_lower.decode_image", operands.DecodeImage, _image_type)
def decode_image(data: Array, grey: bool) -> Array:
    try:
        from PIL import Image
    except ImportError:
        raise MissingPackage("decoding images needs Pillow: pip install pillow") from None
    formats = ["BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"]
    try:
        image = Image.open(io.BytesIO(data.tobytes()), formats=formats)
        pixels = np.array(image.convert("L" if grey else "RGB"))
    except (OSError, Image.DecompressionBombError):
        return np.empty((0, 0, 1 if grey else 3), U8)  # what ONNX asks for
    return pixels.reshape(*pixels.shape[:2], -1)
