"""Weights that stay in 8 or 4 bits in memory, and become floats one panel at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import F32, U8, Array
from onnx_lower.native.kernels.tiles import Tile, constant_pointer, packed
from onnx_lower.native.llvm.assembly import Value
from onnx_lower.native.llvm.kernel import KernelCode

_MIN_BLOCK = 8  # rows that share a scale; with fewer, the scales would outweigh the codes


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedMatrix:
    """`(codes - zeros) * scales`, with one row of zeros and scales for each `block` of rows."""

    codes: Array
    zeros: Array
    scales: Array
    shape: tuple[int, ...]
    block: int
    bits: int

    @staticmethod
    def of(codes: Array, zeros: Array, scales: Array) -> QuantizedMatrix | None:
        """From three float matrices of one shape."""
        changes = ((zeros[1:] != zeros[:-1]) | (scales[1:] != scales[:-1])).any(1)
        block = math.gcd(*(np.flatnonzero(changes) + 1).tolist()) or len(codes) + len(codes) % 2
        low, high = codes.min(), codes.max()
        if (
            block < _MIN_BLOCK
            or not high - low < 256
            or ((zeros != np.rint(zeros)).any() and low != 0)
        ):
            return None
        bits = 4 if high - low < 16 and block % 2 == len(codes) % 2 == 0 else 8
        small = (codes - low).astype(U8)
        small = small[::2] | small[1::2] << 4 if bits == 4 else small
        return QuantizedMatrix(
            small, zeros[::block] - low, scales[::block].copy(), codes.shape, block, bits
        )

    def arguments(self, tile: Tile) -> dict[str, Any]:
        arrays = {
            "codes": (self.codes, U8),
            "zeros": (self.zeros, F32),
            "scales": (self.scales, F32),
        }
        pointers = {
            name: constant_pointer(packed(x[None], tile.width, dtype))
            for name, (x, dtype) in arrays.items()
        }
        return pointers | {"block": self.block, "blocks": len(self.scales)}


def expand_panel(f: KernelCode, tile: Tile, bits: int, index: Value, panel: Value) -> None:
    depth, lanes, together = f["depth"], tile.lanes, 8 // bits
    codes = f.pointer("codes").at(index * (depth // together) * tile.width, "i8")
    columns = range(0, tile.width, lanes)
    with f.loop(0, f["blocks"]) as block:
        row = (index * f["blocks"] + block) * tile.width
        zeros, scales = (
            [f.pointer(name).at(row + at).load("float", lanes) for at in columns]
            for name in ("zeros", "scales")
        )
        with f.loop(block * f["block"], ((block + 1) * f["block"]).min(depth), together) as k:
            for at, zero, scale in zip(columns, zeros, scales):
                byte = (
                    codes.at(k // together * tile.width + at, "i8")
                    .load("i8", lanes)
                    .cast("zext", "i32")
                )
                for part, code in enumerate([byte & 15, byte >> 4] if bits == 4 else [byte]):
                    panel.at((k + part) * tile.width + at).store(
                        (code.cast("sitofp", "float") - zero) * scale
                    )
