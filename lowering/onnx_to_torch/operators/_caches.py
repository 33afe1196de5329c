"""The key and value caches of GroupQueryAttention, in which each batch row has its own length."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_lower.dialects.dtypes import I8, U8
from onnx_lower.lowering import Size, Tensor, arange, cat, require, require_all, where, zeros
from onnx_lower.lowering.onnx_to_torch.operators._fields import unpacked
from onnx_lower.lowering.onnx_to_torch.operators.quantization import quantized


@dataclass
class Cache:
    """Past and new entries, by their position in the sequence. Positions are [batch, 1, 1, 1]."""

    past: Tensor  # [batch, heads, slots, size]
    new: Tensor
    oldest: Tensor | int  # the position in the first slot of `past`
    kept: Tensor  # the position at which `new` takes over

    def __post_init__(self) -> None:
        in_past = self.kept - self.oldest <= self.past.shape[2]
        require_all(in_past, "seqlens_k counts more tokens than the cache holds")

    def read(self, first: Tensor | int, count: Size, stop: Tensor) -> Tensor:
        """`count` entries from position `first`. From `stop` on they are 0, whatever was there."""
        batch, heads, length, size = self.new.shape
        slots = self.past.shape[2]
        entries = cat([self.past, self.new, zeros([batch, heads, 1, size], self.new.dtype)], 2)
        places = arange(count).unsqueeze(1) + first
        sources = where(places < self.kept, places - self.oldest, places - self.kept + slots)
        sources = where(places < stop, sources, slots + length)
        return entries.gather(sources.expand(batch, heads, count, size), 2)


def evicted(lengths: Tensor, slots: Size, window: int) -> Tensor:
    """How many tokens a window-sized cache has dropped. When full, it drops all that it can."""
    require(window > 0, "sliding_window_cache needs a local window")
    require(slots >= window, "the cache is smaller than the local window")
    spare = slots - window + 1
    return (lengths - slots + (spare - 1)).maximum(0).quotient(spare) * spare


@dataclass
class Coding:
    """How a cache stores its floats: as they are, as int8, or as two 4-bit codes to a byte."""

    bits: int
    scale: Tensor | None

    def _scale(self, heads: Size, size: Size) -> Tensor:
        assert self.scale is not None
        count = self.scale.numel
        if isinstance(count, int) and count == 1:
            return self.scale.view()
        require(count == heads * size, "a cache needs one scale, or one for each channel")
        return self.scale.view(heads, 1, size)

    def encode(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        codes = quantized(x / self._scale(x.shape[1], x.shape[3]), None, I8)
        if self.bits == 8:
            return codes
        codes = (codes.clamp(-8, 7) + 8).to(U8)
        return codes.slice(3, 0, step=2) | (codes.slice(3, 1, step=2) << 4)

    def decode(self, stored: Tensor) -> Tensor:
        if self.scale is None:
            return stored
        if self.bits == 4:
            stored = unpacked(stored, 4, 2 * stored.shape[3]).to(I8) - 8
        return stored.to(self.scale.dtype) * self._scale(stored.shape[1], stored.shape[3])
