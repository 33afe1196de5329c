"""The `com.microsoft` operators on weights that are quantized in blocks, which stay packed."""

from __future__ import annotations

from typing import Literal

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, U8
from onnx_lower.dialects.sizes import ceil_div, maximum, same
from onnx_lower.lowering import Tensor, constant, if_else, lowers, require, where, wrapped, zeros
from onnx_lower.lowering.ir.context import shortcuts
from onnx_lower.lowering.ir.shortcuts import BlockWeights
from onnx_lower.lowering.onnx_to_torch.operators._fields import unpacked
from onnx_lower.lowering.onnx_to_torch.operators.attention import MICROSOFT
from onnx_lower.lowering.onnx_to_torch.operators.microsoft import plus
from onnx_lower.lowering.onnx_to_torch.operators.quantization import dequantize_linear
from onnx_lower.lowering.passes.decompositions.quantization import spread

_BYTE_ACCURACY = 4  # the `accuracy_level` that lets the input be rounded to int8
# What the 16 codes of bitsandbytes stand for, as shares of a block's largest magnitude.
_FP4 = [sign * step / 12 for sign in (1, -1) for step in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]


def _block_weights(
    codes: Tensor, scales: Tensor, zero_points: Tensor | None, bits: int
) -> BlockWeights:
    rows, blocks, _ = codes.shape
    offsets = constant(2 ** (bits - 1), scales.dtype)
    if zero_points is not None:
        offsets = zero_points.view(rows, zero_points.numel // rows)
        offsets = unpacked(offsets, bits, blocks) if offsets.dtype == U8 else offsets
        offsets = offsets.to(scales.dtype).view(rows, blocks, 1)
    return BlockWeights(codes, offsets, scales.view(rows, blocks, 1), bits)


def _dequantized(weights: BlockWeights, groups: Tensor | None, depth: int) -> Tensor:
    """[rows, depth]"""
    codes, offsets, scales, bits = weights
    values = unpacked(codes, bits, codes.shape[2] * 8 // bits).to(scales.dtype)
    if groups is not None:  # each column names its own block
        values = values.flatten(1).narrow(1, 0, depth).unsqueeze(2)
        scales, offsets = (
            t.take(groups.narrow(0, 0, depth), 1) if t.rank else t for t in (scales, offsets)
        )
    return ((values - offsets) * scales).flatten(1).narrow(1, 0, depth)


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
    """`accuracy_level` is the least precision allowed. The pieces compute in full."""
    require(block_size > 0 and N > 0, "N and block_size must be positive")

    def projected() -> list[Tensor]:
        codes = b.view(N, ceil_div(K, block_size), block_size * bits // 8)
        weights = _block_weights(codes, scales, zero_points, bits)
        require(a.rank > 0 and a.shape[-1] == K, "the input's last size must be K")
        may_round = accuracy_level == _BYTE_ACCURACY
        y = shortcuts().block_product(a, weights, may_round) if groups is None else None
        return [a @ _dequantized(weights, groups, K).transpose() if y is None else y]

    # Empty weights stand for a projection that is left out, such as an adapter's.
    (y,) = if_else(b.numel == 0, lambda: [zeros([*a.shape[:-1], N], a.dtype)], projected)
    return plus(y, bias)


@lowers("MatMulBnb4", domain=MICROSOFT, widen=True)
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    peaks: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    transB: bool = True,
    training_mode: bool = False,
) -> Tensor:
    """The blocks run through the flattened [N, K] matrix, across its rows."""
    require(block_size > 0, "block_size must be positive")
    codes = unpacked(b.flatten(), 4, N * K, high_first=True)
    values = constant(_NF4 if quant_type else _FP4, a.dtype).take(codes)
    peaks = peaks.flatten().narrow(0, 0, ceil_div(N * K, block_size))
    weights = (values * spread(peaks, values, 0, block_size)).view(N, K)
    return a @ (weights.transpose() if transB else weights)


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
    require(block_size > 0 or dtypes.is_float(data.dtype), "block_size must be positive")
    size = data.shape[gather_axis]
    wanted = wrapped(indices, size).flatten()
    rows = wanted.clamp(0, size - 1)
    y = data.take(rows, gather_axis)

    def gathered(values: Tensor) -> Tensor:
        """Scales or zero points for the rows. A single one serves them all."""
        if gather_axis == quantize_axis:
            return values.take(rows.quotient(block_size or maximum(size, 1)), gather_axis)
        return values if same(values.shape[gather_axis], 1) else values.take(rows, gather_axis)

    scales = gathered(scales)
    offsets = None if zero_points is None else gathered(zero_points)
    if data.dtype == U8:
        last = gather_axis != quantize_axis == data.rank - 1
        require(
            last or bits == 8,
            "packed data must be quantized on its last axis, and gathered on another",
        )
        y = unpacked(y, bits, y.shape[-1] * (8 // bits))
        if offsets is None:
            offsets = constant(2 ** (bits - 1), U8)
        else:
            offsets = unpacked(offsets, bits, scales.shape[-1])
    if gather_axis == quantize_axis:
        block_size = 1
    if block_size:
        y = dequantize_linear(y, scales, offsets, axis=quantize_axis, block_size=block_size)
    else:
        require(scales.shape[quantize_axis] == 1, "it needs one scale for each block")
        y = (y.to(F32) * scales.to(F32)).to(scales.dtype)
    # Unlike in Gather, an index that is out of range gives zeros.
    y = where(wanted.eq(rows).along(gather_axis, y.rank), y, 0)
    return y.unflatten(gather_axis, *indices.shape)
