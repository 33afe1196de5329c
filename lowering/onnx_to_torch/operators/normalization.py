"""Normalizations. Statistics are computed in float32 or wider, around the mean."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import product
from onnx_lower.lowering import Tensor, aten, lowers, op, require, where, zeros
from onnx_lower.lowering.ir.broadcasting import expand
from onnx_lower.lowering.passes.decompositions.networks import moments, standardized


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    """Shaped [1, C, 1, ...]"""
    require(x.rank >= 2, "the input needs a batch axis and a channel axis")
    require(
        values.rank == 1 and values.shape[0] == x.shape[1], "it needs one value for each channel"
    )
    return values.to(x.dtype).along(1, x.rank)


@lowers("BatchNormalization", widen=True)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: bool = False,
    spatial: bool = True,
    is_test: bool = True,
    output_count: int,
    opset: int,
) -> list[Tensor]:
    shape, x = x.shape, x.unsqueeze(1) if x.rank == 1 else x
    # Only opsets 7 and 8 give `spatial` a say in the shapes.
    per_channel = spatial or (opset < 7 and scale.rank == 1)
    given = [
        _per_channel(v, x) if per_channel else v.to(x.dtype) for v in (scale, bias, mean, variance)
    ]
    scale, bias, *stored = given
    statistics, running = stored, []
    if training_mode or (opset < 14 and output_count > 1):
        statistics = list(moments(x, [0, *range(2, x.rank)] if per_channel else [0]))
        blended = [old * momentum + new * (1 - momentum) for old, new in zip(stored, statistics)]
        running = [value.view(*mean.shape).to(mean.dtype) for value in blended + statistics]
    y = (x - statistics[0]) * (scale / (statistics[1] + epsilon).sqrt()) + bias
    return [y.view(*shape), *running]


@lowers("InstanceNormalization", widen=True)
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    scale, bias = _per_channel(scale, x), _per_channel(bias, x)
    return standardized(x, range(2, x.rank), epsilon) * scale + bias


@lowers("GroupNormalization", widen=True)
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
    opset: int,
) -> Tensor:
    require(x.rank >= 2 and num_groups > 0, "it needs a channel axis and at least one group")
    require(x.shape[1] % num_groups == 0, "num_groups must divide the channels")
    groups = x.unflatten(1, num_groups, x.shape[1] // num_groups).flatten(2)
    y = standardized(groups, [2], epsilon)
    y = y if opset < 21 else y.view(*x.shape)  # the scale was once per group
    return (y * _per_channel(scale, y) + _per_channel(bias, y)).view(*x.shape)


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None, axis: int, epsilon: float) -> Tensor:
    axes, sizes = range(x.axis(axis), x.rank), x.shape[axis:]
    bias = zeros((), x.dtype) if bias is None else bias
    known = tuple(size for size in sizes if isinstance(size, int))
    if max(scale.rank, bias.rank) <= len(axes) == len(known):
        return op(aten.layer_norm, x, known, scale.expand(*sizes), bias.expand(*sizes), epsilon)
    scale, bias = (expand(values.widen(), x.shape, keep_units=True) for values in (scale, bias))
    return (standardized(x.widen(), axes, epsilon) * scale + bias).to(x.dtype)


@lowers("LayerNormalization")
def layer_norm_node(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    output_count: int,
) -> list[Tensor]:
    y = layer_norm(x, scale, bias, axis, epsilon)
    if output_count == 1:
        return [y]
    mean, variance = moments(x.widen(), range(x.axis(axis), x.rank))
    return [
        y,
        *(
            value.to(dtypes.from_onnx(stash_type))
            for value in (mean, 1 / (variance + epsilon).sqrt())
        ),
    ]


def inverse_rms(x: Tensor, axis: int, epsilon: float) -> Tensor:
    x = x.widen()
    return 1 / ((x * x).mean(range(x.axis(axis), x.rank), keep=True) + epsilon).sqrt()


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    """onnxruntime's optimizer writes its own form into the default domain, with a second output."""
    inverse = inverse_rms(x, axis, epsilon)
    y = x.widen() * inverse * expand(scale.to(inverse.dtype), x.shape, keep_units=True)
    return [y.to(scale.dtype), inverse]


@lowers("MeanVarianceNormalization", widen=True)
def mean_variance_norm(x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9) -> Tensor:
    mean, variance = moments(x, axes or range(x.rank))
    return (x - mean) / (variance.sqrt() + epsilon)


@lowers("LpNormalization", widen=True)
def lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    require(p in (1, 2), "p must be 1 or 2")
    # Scaling by the peak first keeps the squares from overflowing or vanishing.
    peak = x.abs().max(axis, keep=True)
    x = x / where((peak > 0) & (peak < math.inf), peak, 1)
    norm = x.abs().sum(axis, keep=True) if p == 1 else (x * x).sum(axis, keep=True).sqrt()
    return x / where(norm.eq(0), 1, norm)


@lowers("LRN", widen=True)
def local_response_norm(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    require(x.rank >= 2 and size > 0, "it needs a channel axis and a positive size")
    squares = (x * x).view(x.shape[0], 1, x.shape[1], product(x.shape[2:]))
    padded = squares.pad([((size - 1) // 2, size // 2), (0, 0)])
    means = op(aten.avg_pool2d, padded, (size, 1), (1, 1), (0, 0), False, True)
    return x / (means.view(*x.shape) * alpha + bias) ** beta
