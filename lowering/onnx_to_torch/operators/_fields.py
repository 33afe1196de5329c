"""Bytes that hold several small unsigned fields."""

from __future__ import annotations

from onnx_lower.dialects.dtypes import U8
from onnx_lower.lowering import Size, Tensor, constant


def unpacked(packed: Tensor, bits: int, count: Size, high_first: bool = False) -> Tensor:
    """The first `count` fields along the last axis."""
    if bits < 8:
        shifts = sorted(range(0, 8, bits), reverse=high_first)
        packed = ((packed.unsqueeze(-1) >> constant(shifts, U8)) & (2**bits - 1)).flatten(-2)
    return packed.narrow(-1, 0, count)
