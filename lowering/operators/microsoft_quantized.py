"""The `com.microsoft` operators that onnxruntime's quantizers write."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Literal

from onnx_lower.dialects.dtypes import F32, U8, DType
from onnx_lower.dialects.sizes import ceil_div
from onnx_lower.lowering import Size, Tensor, cat, constant, lowers, require, where, wrapped
from onnx_lower.lowering.operators import activations, pooling
from onnx_lower.lowering.operators.attention import MICROSOFT
from onnx_lower.lowering.operators.microsoft import plus
from onnx_lower.lowering.operators.quantization import (
    centred,
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    per_column,
    quantize_linear,
    quantized,
)

lowers("QuantizeLinear", domain=MICROSOFT)(quantize_linear)
lowers("DequantizeLinear", domain=MICROSOFT)(dequantize_linear)


def _unpacked(packed: Tensor, bits: int, count: Size) -> Tensor:
    """The first `count` fields along the last axis of a byte tensor, low bits first."""
    if bits < 8:
        fields = (packed.unsqueeze(-1) >> constant(list(range(0, 8, bits)), U8)) & (2**bits - 1)
        packed = fields.flatten(-2)
    return packed.narrow(-1, 0, count)


@lowers("MatMulNBits", domain=MICROSOFT, widen=True)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    groups: Tensor | None,
    bias: Tensor | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    """`accuracy_level` is the least precision allowed; this always computes in full."""
    require(block_size > 0 and N > 0, "N and block_size must be positive")
    blocks = ceil_div(K, block_size)
    values = _unpacked(b.view(N, blocks, block_size * bits // 8), bits, block_size).to(a.dtype)
    offsets = constant(2 ** (bits - 1), a.dtype)
    if zero_points is not None:
        rows = zero_points.view(N, zero_points.numel // N)
        offsets = (
            (_unpacked(rows, bits, blocks) if rows.dtype == U8 else rows).to(a.dtype).unsqueeze(2)
        )
    scales = scales.view(N, blocks, 1)
    if groups is not None:  # each column names its own block
        values = values.flatten(1).narrow(1, 0, K).unsqueeze(2)
        scales, offsets = (
            t.take(groups.narrow(0, 0, K), 1) if t.rank else t for t in (scales, offsets)
        )
    weights = ((values - offsets) * scales).flatten(1).narrow(1, 0, K)
    return plus(a @ weights.transpose(), bias)


@lowers("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: Literal[2, 4, 8] = 4,
) -> Tensor:
    gather_axis, quantize_axis = data.axis(gather_axis), data.axis(quantize_axis)
    indices = wrapped(indices, data.shape[gather_axis])
    rows = indices.flatten()
    blocks = rows.quotient(block_size) if gather_axis == quantize_axis else rows
    y, scales = data.take(rows, gather_axis), scales.take(blocks, gather_axis)
    offsets = None if zero_points is None else zero_points.take(blocks, gather_axis)
    if data.dtype == U8:
        y = _unpacked(y, bits, y.shape[-1] * (8 // bits))
        offsets = (
            constant(2 ** (bits - 1), U8)
            if offsets is None
            else _unpacked(offsets, bits, scales.shape[-1])
        )
    y = dequantize_linear(
        y, scales, offsets, axis=quantize_axis, block_size=1 if blocks is not rows else block_size
    )
    return y.unflatten(gather_axis, *indices.shape)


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
    return plus((matmul_integer(a, b, a_zero, b_zero).to(F32) * factor).to(a_scale.dtype), bias)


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
    sums = plus(
        matmul_integer(
            a.transpose() if transA else a, b.transpose() if transB else b, a_zero, b_zero
        ),
        c,
    )
    y = sums.to(F32) * (a_scale.view() * per_column(b_scale) * alpha)
    return (
        y
        if scale is None
        else _requantized(y, scale, zero, a.dtype if zero is None else zero.dtype)
    )


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return centred(x, None if zero is None else zero.view(), F32) * scale.view()


def _requantized(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return quantized(y / scale.view(), None if zero is None else zero.view(), dtype)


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


def _mean(x: Tensor, axes: tuple[int, ...], keepdims: int) -> Tensor:
    return x.mean(axes or range(x.rank), bool(keepdims))


for _name, _lowering in {
    "QLinearAdd": _binary(operator.add),
    "QLinearMul": _binary(operator.mul),
    "QLinearSigmoid": _unary(Tensor.sigmoid),
    "QLinearLeakyRelu": _unary(activations.leaky_relu, alpha=0.01),
    "QLinearAveragePool": _unary(pooling.average_pool),
    "QLinearGlobalAveragePool": _unary(pooling.global_average_pool),
    "QLinearReduceMean": _unary(_mean),
}.items():
    lowers(_name, domain=MICROSOFT)(_lowering)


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
    return _requantized(cat(parts, axis), scale, zero, zero.dtype)
