"""What torch cannot say: text and image decoding. Each is written as a `torch.operator`."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I64, STRING, U8, Array, DType
from onnx_lower.dialects.errors import Invalid, MissingPackage, quoted
from onnx_lower.dialects.torch.record import (
    TensorInfo,
    broadcast_shapes,
    check,
    common_dtype,
    torch_op,
)


def _each(function: Callable[[Any], Any], x: Array, dtype: DType) -> Array:
    return np.fromiter(map(function, x.flat), dtype, x.size).reshape(x.shape)


def _from_strings(x: TensorInfo, dtype: DType) -> TensorInfo:
    common_dtype(x, kinds="s")
    return TensorInfo(x.shape, dtype)


def _joined_type(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    return TensorInfo(broadcast_shapes(a.shape, b.shape), common_dtype(a, b, kinds="s"))


@torch_op("onnx_lower.string_concat", _joined_type)
def concat(a: Array, b: Array) -> Any:
    return np.add(a, b)


@torch_op("onnx_lower.string_case", lambda x, upper: _from_strings(x, STRING))
def change_case(x: Array, upper: bool) -> Array:
    return _each(str.upper if upper else str.lower, x, STRING)


def _pieces_type(x: TensorInfo, delimiter: str, limit: int) -> tuple[TensorInfo, ...]:
    return TensorInfo((*x.shape, None), STRING), _from_strings(x, I64)


@torch_op("onnx_lower.string_split", _pieces_type)
def split(x: Array, delimiter: str, limit: int) -> tuple[Array, Array]:
    rows = [text.split(delimiter or None, limit) for text in x.flat]
    counts = np.array([len(row) for row in rows], I64)
    pieces = np.full((x.size, counts.max(initial=0)), "", STRING)
    for index, row in enumerate(rows):
        pieces[index, : len(row)] = row
    return pieces.reshape(*x.shape, pieces.shape[1]), counts.reshape(x.shape)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.ASCII)  # as in RE2, \w and \d are ASCII
    except re.error as error:
        raise Invalid(f"bad pattern {quoted(pattern)}: {error}") from None


def _matches_type(x: TensorInfo, pattern: str) -> TensorInfo:
    _compiled(pattern)
    return _from_strings(x, BOOL)


@torch_op("onnx_lower.regex_match", _matches_type)
def regex_match(x: Array, pattern: str) -> Array:
    matches = _compiled(pattern).fullmatch
    return _each(lambda text: matches(text) is not None, x, BOOL)


@torch_op("onnx_lower.parse_number", _from_strings)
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


@torch_op("onnx_lower.format_number", lambda x: TensorInfo(x.shape, STRING))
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


@torch_op("onnx_lower.lookup", _positions_type)
def lookup(x: Array, keys: Array) -> Array:
    """The position of the last key that equals each element, or the number of keys."""
    if x.dtype == STRING:
        positions = {key: position for position, key in enumerate(keys)}
        return _each(lambda text: positions.get(text, len(keys)), x, I64)
    if not len(keys):
        return np.zeros(x.shape, I64)
    if x.dtype == I64 and keys.min() >= 0 and keys.max() < x.size // 4 - 1:
        # Searching for each possible value once is quicker. Negative ones wrap, and are clipped.
        table = lookup(np.arange(keys.max() + 2), keys)
        return table.take(np.minimum(x.view(np.uint64), len(table) - 1).view(I64))
    order = np.argsort(keys, kind="stable")
    nearest = order[np.searchsorted(keys[order], x, "right") - 1]
    found = keys[nearest]
    return np.where((found == x) | ((found != found) & (x != x)), nearest, len(keys))


def _image_type(data: TensorInfo, grey: bool) -> TensorInfo:
    check(data.dtype == U8 and data.rank == 1, "an encoded image is a vector of bytes")
    return TensorInfo((None, None, 1 if grey else 3), U8)


@torch_op("onnx_lower.decode_image", _image_type)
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
