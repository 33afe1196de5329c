"""The fused `com.microsoft` operators that onnxruntime's optimizer writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from onnx_lower.dialects.dtypes import F32, I32
from onnx_lower.lowering import Tensor, arange, lowers, zeros
from onnx_lower.lowering.onnx_to_torch.operators._named_activations import activation_named
from onnx_lower.lowering.onnx_to_torch.operators.activations import gelu, swish
from onnx_lower.lowering.onnx_to_torch.operators.attention import MICROSOFT, both
from onnx_lower.lowering.onnx_to_torch.operators.convolution import conv
from onnx_lower.lowering.onnx_to_torch.operators.matrices import gemm
from onnx_lower.lowering.onnx_to_torch.operators.normalization import (
    group_norm,
    layer_norm,
    rms_norm,
)
from onnx_lower.lowering.onnx_to_torch.operators.pooling import max_pool
from onnx_lower.lowering.passes.decompositions.networks import moments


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


@lowers("BiasSplitGelu", domain=MICROSOFT, widen=True)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    values, gates = (x + bias).chunks(2)
    return values * gelu(gates)


@lowers("BiasAdd", domain=MICROSOFT, widen=True)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@lowers("FusedConv", domain=MICROSOFT, widen=True)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    *,
    activation: str | None,
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    y = plus(conv(x, w, bias, **geometry), addend)
    if activation is None:
        return y
    parameters = iter(activation_params)
    return activation_named(activation, lambda _: next(parameters, None))(y)


@lowers("NhwcConv", domain=MICROSOFT)
def nhwc_conv(x: Tensor, w: Tensor, bias: Tensor | None, **geometry: Any) -> Tensor:
    """The weights have their input channels last too."""
    return conv(x.move_axis(-1, 1), w.move_axis(-1, 1), bias, **geometry).move_axis(1, -1)


@lowers("NhwcMaxPool", domain=MICROSOFT)
def nhwc_max_pool(x: Tensor, **geometry: Any) -> Tensor:
    return max_pool(x.move_axis(-1, 1), output_count=1, **geometry)[0].move_axis(1, -1)


@lowers("FusedGemm", domain=MICROSOFT, widen=True)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: bool = False,
    transB: bool = False,
    activation: str | None,
    activation_alpha: float | None,
    activation_beta: float | None,
    activation_gamma: float | None,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, opset=13)
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return y if activation is None else activation_named(activation, parameters.get)(y)


def _arranged(x: Tensor, batch_moved: bool, transposed: bool) -> Tensor:
    x = x.move_axis(0, -2) if batch_moved else x
    return x.transpose() if transposed and x.rank > 1 else x


@lowers("FusedMatMul", "TransposeMatMul", domain=MICROSOFT, widen=True)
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
    return (_arranged(a, transBatchA, transA) @ _arranged(b, transBatchB, transB)) * alpha


@lowers("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _wide_sum(x, bias, skip)
    y = layer_norm(total, scale.widen(), None if shift is None else shift.widen(), -1, epsilon)
    mean, variance = moments(total, [-1])
    return _skip_outputs(x, y, mean, 1 / (variance + epsilon).sqrt(), total)


@lowers("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _wide_sum(x, bias, skip)
    y, inverse = rms_norm(total, scale.widen(), epsilon=epsilon)
    return _skip_outputs(x, y, zeros(inverse.shape, F32), inverse, total)


def _wide_sum(x: Tensor, *terms: Tensor | None) -> Tensor:
    return plus(x.widen(), *(term.widen() for term in terms if term is not None))


def _skip_outputs(
    x: Tensor, y: Tensor, mean: Tensor, inverse: Tensor, total: Tensor
) -> list[Tensor]:
    """The statistics are float32 whatever `x` is."""
    return [y.to(x.dtype), mean.to(F32), inverse.to(F32), total.to(x.dtype)]


@lowers("GroupNorm", "SkipGroupNorm", domain=MICROSOFT, widen=True)
def skip_group_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    skip: Tensor | None,
    bias: Tensor | None,
    *,
    groups: int,
    activation: Literal[0, 1],
    channels_last: bool = True,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    channels = -1 if channels_last else 1
    total = x.move_axis(channels, 1)
    if skip is not None:
        skip = skip.move_axis(channels, 1)
        total = total + skip.view(*skip.shape, *[1] * (x.rank - skip.rank))
    if bias is not None:
        total = total + bias.along(1, x.rank)
    y = group_norm(total, scale, shift, epsilon=epsilon, num_groups=groups, opset=21)
    y = swish(y, alpha=1) if activation else y
    return [y.move_axis(1, channels), total.move_axis(1, channels)]


def embedding_outputs(
    total: Tensor, scale: Tensor, shift: Tensor, mask: Tensor | None, epsilon: float
) -> list[Tensor]:
    """The normalized embeddings, and the number of tokens in each row."""
    lengths = zeros(total.shape[:1], I32) if mask is None else mask.eq(1).to(I32).sum(1)
    return [layer_norm(total, scale, shift, -1, epsilon), lengths]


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
    positions = arange(tokens.sizes(rank=2)[1]) if positions is None else positions
    total = words.take(tokens) + places.take(positions)
    if pair := both(kinds, segments, "segment ids and their embedding"):
        total = total + pair[0].take(pair[1])
    return [*embedding_outputs(total, scale, shift, mask, epsilon), total]
