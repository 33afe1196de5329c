"""The `com.microsoft` operators that onnxruntime's quantizers write."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnx_lower.dialects.dtypes import F32, I64, DType
from onnx_lower.lowering import Invalid, Tensor, constant, lowers, positions, require, where
from onnx_lower.lowering.onnx_to_torch.operators import activations, pooling
from onnx_lower.lowering.onnx_to_torch.operators.attention import MICROSOFT, Attender, require_unset
from onnx_lower.lowering.onnx_to_torch.operators.microsoft import embedding_outputs, plus
from onnx_lower.lowering.onnx_to_torch.operators.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    per_column,
    qlinear_conv,
    quantize_linear,
    requantized,
)
from onnx_lower.lowering.onnx_to_torch.operators.recurrent import Weights, run_lstm
from onnx_lower.lowering.onnx_to_torch.operators.slicing import concat

lowers("QuantizeLinear", domain=MICROSOFT)(quantize_linear)
lowers("DequantizeLinear", domain=MICROSOFT)(dequantize_linear)


@lowers("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None,
    b_zero: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    factor = per_column(a_scale).widen() * per_column(b_scale).widen()
    sums = matmul_integer(a, b, a_zero, b_zero)
    y = (sums.to(F32) * factor).view(*sums.shape)  # scales must not give a vector more axes
    return plus(y.to(a_scale.dtype), bias)


@lowers("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None, bias: Tensor | None
) -> Tensor:
    a, a_scale, a_zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@lowers("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None,
    scale: Tensor | None,
    zero: Tensor | None,
    *,
    alpha: float = 1,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    a = a.transpose() if transA else a
    b = b.transpose() if transB else b
    sums = plus(matmul_integer(a, b, a_zero, b_zero), c)
    factor = a_scale.view() * per_column(b_scale) * alpha
    factor = factor if scale is None else factor / scale.view()
    return sums.to(F32) * factor if zero is None else requantized(sums, factor, zero.view(), -1)


@dataclass
class _QuantizedWeights(Weights):
    scales: Tensor
    zero_points: Tensor

    def product(self, x: Tensor, direction: int) -> Tensor:
        scale, zero = self.scales.at(0, direction), self.zero_points.at(0, direction)
        return dynamic_quantize_matmul(x, self.matrix(direction), scale, zero, None)


@lowers("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    **options: Any,
) -> list[Tensor]:
    """As in onnxruntime, the input is quantized as a whole, and the state at every step."""
    if lengths is not None:  # steps that no row reaches stay out of the range
        x = where(positions(x, 0) < lengths.to(I64).max(0), x, 0)
    weights = _QuantizedWeights(w.transpose(), w_scale, w_zero)
    recurrence = _QuantizedWeights(r.transpose(), r_scale, r_zero)
    return run_lstm((x, weights, recurrence, bias, lengths), [h, c], peepholes, **options)


@lowers("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask: Tensor | None,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    past: Tensor | None,
    *,
    num_heads: int,
    scale: float | None,
    mask_filter_value: float = -10000,
    unidirectional: bool = False,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
) -> list[Tensor]:
    require_unset(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(x, w, x_scale, w_scale, x_zero, w_zero, bias).widen()
    past = None if past is None else past.widen()
    attender = Attender(num_heads, scale, mask_filter_value, unidirectional)
    outputs = attender.packed(projected.chunks(3), past, mask, None, output_count)
    return [y.to(bias.dtype) for y in outputs]


@lowers("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(
    tokens: Tensor,
    segments: Tensor | None,
    words: Tensor,
    places: Tensor,
    kinds: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    place_scale: Tensor,
    kind_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    place_zero: Tensor,
    kind_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _real(words.take(tokens), word_scale, word_zero)
    total = total + _real(places.narrow(0, 0, tokens.sizes(rank=2)[1]), place_scale, place_zero)
    if segments is not None:
        if kinds is None or kind_scale is None:
            raise Invalid("segment ids need their embedding and its scale")
        total = total + _real(kinds.take(segments), kind_scale, kind_zero)
    gamma, beta = _real(gamma, gamma_scale, gamma_zero), _real(beta, beta_scale, beta_zero)
    return embedding_outputs(total, gamma, beta, mask, epsilon)


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantize_linear(x, scale.view().to(F32), None if zero is None else zero.view())


def _requantized(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return quantize_linear(y, scale.view(), constant(0, dtype) if zero is None else zero.view())


def _binary(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def lowering(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None,
    ) -> Tensor:
        return _requantized(
            combine(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero, a.dtype
        )

    return lowering


def _unary(function: Callable[..., Tensor], **defaults: Any) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None,
        *,
        channels_last: bool = False,
        **attributes: Any,
    ) -> Tensor:
        real = _real(x.move_axis(-1, 1) if channels_last else x, x_scale, x_zero)
        y = _requantized(function(real, **defaults | attributes), scale, zero, x.dtype)
        return y.move_axis(1, -1) if channels_last else y

    return lowering


def _average_pool(x: Tensor, count_include_pad: bool = False, **geometry: Any) -> Tensor:
    """Unlike in AveragePool, what `ceil_mode` reads beyond the padding counts as padding."""
    if count_include_pad:
        return pooling.window_means(x, **geometry)
    return pooling.average_pool(x, **geometry)


def _mean(x: Tensor, axes: tuple[int, ...], keepdims: int) -> Tensor:
    return x.mean(axes or range(x.rank), bool(keepdims))


for _name, _lowering in {
    "QLinearAdd": _binary(operator.add),
    "QLinearMul": _binary(operator.mul),
    "QLinearSigmoid": _unary(Tensor.sigmoid),
    "QLinearLeakyRelu": _unary(activations.leaky_relu, alpha=0.01),
    "QLinearAveragePool": _unary(_average_pool),
    "QLinearGlobalAveragePool": _unary(pooling.global_average_pool),
    "QLinearReduceMean": _unary(_mean),
}.items():
    lowers(_name, domain=MICROSOFT)(_lowering)


@lowers("QLinearConv", domain=MICROSOFT)
def qlinear_conv_either_layout(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None,
    *,
    channels_last: bool = False,
    **geometry: Any,
) -> Tensor:
    """The weights keep their layout."""
    channels = -1 if channels_last else 1
    x = x.move_axis(channels, 1)
    y = qlinear_conv(x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias, **geometry)
    return y.move_axis(1, channels)


@lowers("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
    **attributes: int,
) -> Tensor:
    y = activations.softmax(_real(x, x_scale, x_zero), **{"axis": -1} | attributes)
    return _requantized(y, scale, zero, x.dtype)


@lowers("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Tensor, *triples: Tensor) -> Tensor:
    require(len(triples) == 8, "it needs nine inputs")
    y = where(condition, _real(*triples[:3]), _real(*triples[3:6]))
    return _requantized(y, triples[6], triples[7], triples[0].dtype)


@lowers("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    require(
        len(triples) > 0 and len(triples) % 3 == 0, "each tensor needs a scale and a zero point"
    )
    parts = [_real(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _requantized(concat(*parts, axis=axis), scale, zero, zero.dtype)
