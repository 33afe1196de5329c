"""A library's constants, end to end: inside its object file, or in a file beside it."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from onnx_lower.dialects.dtypes import U8, Array
from onnx_lower.native.runtime.state import LINE

# Code reaches 2 GiB on either side, and a program may hold more than one model.
MAX_EMBEDDED = 768 << 20
SECTION = ".rodata.weights"


def _memory(array: Array) -> Array:
    """The bytes from its first element to its last, which its strides may skip about in."""
    low, high = byte_bounds(array)
    first = as_strided(array, (1,), (array.itemsize,)).view(U8) if array.size else np.empty(0, U8)
    return as_strided(first, (high - low,), (1,))


class Weights:
    """The first line is for a checksum, by which a library knows its own file."""

    def __init__(self, constants: Iterable[Array]) -> None:
        self._parts: dict[tuple[int, int], tuple[int, Array]] = {}
        self.size = LINE
        for array in constants:
            if (key := byte_bounds(array)) not in self._parts:
                self._parts[key] = self.size, (memory := _memory(array))
                self.size += memory.size + -memory.size % LINE
        self.size += LINE
        self.is_embedded, self.checksum = self.size <= MAX_EMBEDDED, 0
        for _, memory in () if self.is_embedded else self._parts.values():
            self.checksum = zlib.crc32(memory.data, self.checksum)

    def offset_of(self, array: Array) -> int:
        return self._parts[byte_bounds(array)][0]

    def _pieces(self) -> Iterator[bytes | memoryview]:
        yield self.checksum.to_bytes(LINE, "little")
        for _, memory in self._parts.values():
            yield from (memory.data, bytes(-memory.size % LINE))
        yield bytes(LINE)

    def write(self, stream: IO[bytes]) -> None:
        stream.writelines(self._pieces())

    def write_object(self, elf: bytes, stream: IO[bytes]) -> None:
        """LLVM would be slow on so much data, so its empty section is pointed at the file's end."""
        patched = bytearray(elf + bytes(-len(elf) % LINE))
        table, entry_bytes, count, names_at = struct.unpack_from("<Q10xHHH", elf, 40)
        (names,) = struct.unpack_from("<Q", elf, table + names_at * entry_bytes + 24)
        for header in range(table, table + count * entry_bytes, entry_bytes):
            if elf.startswith(
                f"{SECTION}\0".encode(), names + struct.unpack_from("<I", elf, header)[0]
            ):
                struct.pack_into("<QQ", patched, header + 24, len(patched), self.size)
        stream.write(patched)
        if self.is_embedded:
            self.write(stream)
