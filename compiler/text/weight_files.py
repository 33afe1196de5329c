"""Weights in a safetensors file beside the IR, which names the file and a checksum of each."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from onnx_lower.data.files import file_contents
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.literals import from_raw_bytes, raw_bytes

# Attributes of the module.
WEIGHT_FILE, CHECKSUM = "onnx_lower.weights", "onnx_lower.weights_crc32"

_TYPE_NAMES = {
    dtypes.BY_MLIR_NAME[mlir]: name
    for mlir, name in {
        **{f"si{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
        **{f"ui{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
        **{f"f{bits}": f"F{bits}" for bits in (16, 32, 64)},
        **{"i1": "BOOL", "bf16": "BF16", "f8E4M3FN": "F8_E4M3", "f8E5M2": "F8_E5M2"},
    }.items()
}


def _entry(shape: tuple[int, ...], dtype: DType) -> dict[str, object]:
    """A type that safetensors lacks is stored as bytes, with one more axis."""
    if dtype in _TYPE_NAMES:
        return {"dtype": _TYPE_NAMES[dtype], "shape": list(shape)}
    return {"dtype": "U8", "shape": [*shape, dtype.itemsize]}


def checksum(weights: Mapping[str, Array]) -> str:
    total = 0
    for key in sorted(weights):
        total = zlib.crc32(raw_bytes(weights[key]).data, zlib.crc32(key.encode(), total))
    return f"{total:08x}"


def write_weights(weights: Mapping[str, Array], stream: IO[bytes]) -> None:
    ordered = sorted(weights, key=lambda key: -weights[key].itemsize)  # keeps each one aligned
    header, offset = {}, 0
    for key in ordered:
        array = weights[key]
        header[key] = _entry(array.shape, array.dtype) | {
            "data_offsets": [offset, offset + array.nbytes]
        }
        offset += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 8) % 64)
    stream.write(len(text).to_bytes(8, "little") + text)
    stream.writelines(raw_bytes(weights[key]).data for key in ordered)


class WeightFile:
    def __init__(self, path: Path) -> None:
        self.path, self.weights = path, dict[str, Array]()
        data = file_contents(path)
        self._start, self._size = 8 + int.from_bytes(data[:8], "little"), len(data)
        try:
            self._header = dict(
                json.loads(bytes(data[8 : self._start]) if self._start <= len(data) else b"")
            )
        except (ValueError, TypeError, RecursionError):
            raise Error(f"{quoted(str(path))} is not a safetensors file") from None

    def mismatch(self, reason: str) -> Error:
        return Error(f"the weights in {quoted(str(self.path))} do not match the IR: {reason}")

    def tensor(self, key: str, shape: tuple[int, ...], dtype: DType) -> Array:
        entry = self._header.get(key)
        if not isinstance(entry, dict) or entry | _entry(shape, dtype) != entry:
            raise self.mismatch(f"{key} is missing, or has another type or shape")
        match entry.get("data_offsets"):
            case [int(start), int(end)] if 0 <= start <= end <= self._size - self._start:
                data = np.fromfile(self.path, np.uint8, end - start, offset=self._start + start)
                self.weights[key] = from_raw_bytes(data, shape, dtype)
                return self.weights[key]
        raise self.mismatch(f"the data of {key} is cut short")

    def verify(self, expected: str) -> None:
        if checksum(self.weights) != expected:
            raise self.mismatch("their values differ from those that were written with it")
