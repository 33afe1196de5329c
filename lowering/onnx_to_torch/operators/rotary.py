"""onnxruntime's rotary position embedding. ONNX's own comes from its function body."""

from __future__ import annotations

from onnx_lower.dialects.sizes import same
from onnx_lower.lowering import Size, Tensor, arange, cat, lowers, require, stack
from onnx_lower.lowering.onnx_to_torch.operators.attention import (
    MICROSOFT,
    merge_heads,
    split_heads,
)


def rotated(
    x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, width: Size = 0
) -> Tensor:
    """`x` is [batch, heads, length, size]; `positions` is [batch or 1, length]."""
    half = cos.sizes(rank=2)[1] if same(width, 0) else width // 2
    cos, sin = (
        table.to(x.dtype).narrow(1, 0, half).take(positions).unsqueeze(1) for table in (cos, sin)
    )
    turning = x.narrow(3, 0, 2 * half)
    if interleaved:
        a, b = (turning.slice(3, start, step=2) for start in (0, 1))
    else:
        a, b = turning.chunks(2)
    turned = stack([a * cos - b * sin, b * cos + a * sin], 4 if interleaved else 3).flatten(3)
    return cat([turned, x.slice(3, 2 * half)], 3)


@lowers("RotaryEmbedding", domain=MICROSOFT, widen=True)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Tensor:
    """`scale` and `is_packed_batching` change no value in onnxruntime."""
    heads = x if x.rank == 4 else split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    if positions.rank < 2:
        require(positions.numel == 1, "it takes the first token's position, or one for each token")
        positions = positions.view(1, 1) + arange(heads.shape[2])
    y = rotated(heads, positions, cos, sin, interleaved, rotary_embedding_dim)
    return y if x.rank == 4 else merge_heads(y)
