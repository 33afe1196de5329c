"""Random numbers as a hash of the seed, of the draw's turn and of the element's place."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx_lower.dialects.dtypes import F64, I32, I64
from onnx_lower.dialects.plain_attributes import values_of
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.operands import Random
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.functions import arange
from onnx_lower.lowering.ir.graph import SEED
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor, constant

# Takes a draw's result. Gives int32 scalars that tell one of its turns from another.
Turns: TypeAlias = Callable[[Tensor], Sequence[Tensor]]

# MurmurHash3's finalizer: a shift, then a factor.
_ROUNDS = (16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32), (16, 1)


def _high_bits(x: Tensor, count: int) -> Tensor:
    bits: Tensor = (x >> 32 - count) & (2**count - 1)
    return bits


def _mixed(x: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        x = (x ^ _high_bits(x, 32 - shift)) * factor
    return x


def _bits(draw: Random, result: Tensor, turns: Sequence[Tensor], stream: str) -> Tensor:
    node = result.node
    assert node is not None
    seed = values_of(node.attributes or {}).get(SEED, node.origin or current().graph.symbol_count)
    key = constant(zlib.crc32(f"{seed!r} {stream}".encode()) >> 1, I32)
    for turn in turns:
        key = _mixed(key ^ turn)
    return _mixed(_mixed(arange(product(draw.size), I32) ^ key) ^ _mixed(key)).view(*draw.size)


def _uniform(draw: Random, result: Tensor, turns: Sequence[Tensor], stream: str = "") -> Tensor:
    x: Tensor = _high_bits(_bits(draw, result, turns, stream), 24).to(draw.dtype) * 2.0**-24
    if draw.dtype == F64:
        x += _high_bits(_bits(draw, result, turns, f"{stream} rest"), 29).to(F64) * 2.0**-53
    return x


def _normal(draw: Random, result: Tensor, turns: Sequence[Tensor]) -> Tensor:
    """Box and Muller's transform."""
    radius: Tensor = ((1 - _uniform(draw, result, turns, "radius")).log() * -2).sqrt()
    return radius * (_uniform(draw, result, turns, "angle") * (2 * math.pi)).cos()


def draws(turns: Turns) -> Rewrites:
    forms = Rewrites()
    forms.on(aten.rand)(lambda draw, y: _uniform(draw, y, turns(y)))
    forms.on(aten.randn)(lambda draw, y: _normal(draw, y, turns(y)))
    return forms


def _loop_counts(_: Tensor) -> list[Tensor]:
    builder = current()
    counts = (count for block in builder.open_blocks for count in block.args[:1])
    return [constant(builder.usable(count, counts=True), I64).to(I32) for count in counts]


# For a function that has no state. Every call gives the same draws.
DRAWS = draws(_loop_counts)
