"""The fused `com.microsoft` operators that onnxruntime's optimizer writes."""

from __future__ import annotations

from typing import Literal

from onnx_lower.dialects.dtypes import I32
from onnx_lower.lowering import Tensor, arange, lowers, require, zeros
from onnx_lower.lowering.operators.activations import gelu, swish
from onnx_lower.lowering.operators.attention import MICROSOFT
from onnx_lower.lowering.operators.normalization import layer_norm, rms_norm


def plus(x: Tensor, *terms: Tensor | None) -> Tensor:
    for term in terms:
        x = x if term is None else x + term
    return x


@lowers("Gelu", "BiasGelu", domain=MICROSOFT, widen=True)
def bias_gelu(x: Tensor, bias: Tensor | None) -> Tensor:
    return gelu(plus(x, bias))


@lowers("FastGelu", domain=MICROSOFT, widen=True)
def fast_gelu(x: Tensor, bias: Tensor | None) -> Tensor:
    return gelu(plus(x, bias), approximate="tanh")


@lowers("QuickGelu", domain=MICROSOFT, widen=True)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@lowers("FusedMatMul", domain=MICROSOFT, widen=True)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Tensor:
    a, b = (x.move_axis(0, -2) if moved else x for x, moved in ((a, transBatchA), (b, transBatchB)))
    a, b = (
        x.transpose() if swapped and x.rank > 1 else x for x, swapped in ((a, transA), (b, transB))
    )
    return (a @ b) * alpha


@lowers("SkipLayerNormalization", domain=MICROSOFT, widen=True)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor | None]:
    total = plus(x, bias, skip)
    return [layer_norm(total, scale, shift, -1, epsilon), None, None, total]


@lowers("SkipSimplifiedLayerNormalization", domain=MICROSOFT, widen=True)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    total = plus(x, bias, skip)
    return [rms_norm(total, scale, epsilon=epsilon)[0], None, None, total]


@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    tokens: Tensor,
    segments: Tensor | None,
    words: Tensor,
    places: Tensor,
    kinds: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    positions: Tensor | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> list[Tensor]:
    batch, length = tokens.sizes(rank=2)
    require((segments is None) == (kinds is None), "segment ids and their embedding go together")
    segment = None if segments is None or kinds is None else kinds.take(segments)
    total = plus(
        words.take(tokens), places.take(arange(length) if positions is None else positions), segment
    )
    lengths = zeros([batch], I32) if mask is None else mask.eq(1).to(I32).sum(1)
    return [layer_norm(total, scale, shift, -1, epsilon), lengths, total]
