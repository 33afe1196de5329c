"""The pieces of the ops that networks are made of: norms, GELU, softmax and attention."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.operands import Attention, Gelu, LayerNorm, OnAxis, Reduction
from onnx_lower.dialects.torch.special import GELU_TANH_COEFFICIENTS
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance, with the axes kept."""
    centred = _centred(x, axes)
    return x.mean(axes, keep=True), (centred * centred).mean(axes, keep=True)


def _centred(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The second step takes off what rounding left of the mean, which a norm would magnify."""
    for _ in range(2):
        x = x - x.mean(axes, keep=True)
    return x


def standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return _centred(x, axes) / (moments(x, axes)[1] + epsilon).sqrt()


@DECOMPOSITIONS.on(aten.mean)
def _mean(mean: Reduction[Tensor], result: Tensor) -> Tensor:
    x, axes, keep = mean
    return (x.widen().sum(axes, keep) / product(x.shape[axis] for axis in axes)).to(result.dtype)


@DECOMPOSITIONS.on(aten.layer_norm)
def _layer_norm(norm: LayerNorm[Tensor], result: Tensor) -> Tensor:
    axes = range(result.rank - len(norm.normalized_shape), result.rank)
    y = standardized(norm.input.widen(), axes, norm.eps)
    return (y * norm.weight.widen() + norm.bias.widen()).to(result.dtype)


@DECOMPOSITIONS.on(aten.gelu)
def _gelu(gelu: Gelu[Tensor], result: Tensor) -> Tensor:
    x = gelu.input.widen()
    linear, cubic = GELU_TANH_COEFFICIENTS
    if gelu.approximate == "none":
        gated: Tensor = x * 0.5 * ((x * 0.5**0.5).erf() + 1)
    else:  # a sigmoid, as 1 + tanh would cancel
        gated = x * (x * (x * x * (2 * cubic) + 2 * linear)).sigmoid()
    return gated.to(result.dtype)


def _below_peak(softmax: OnAxis[Tensor]) -> Tensor:
    x = softmax.input.widen()
    return x - x.max(softmax.dim, keep=True)


@DECOMPOSITIONS.on(aten.softmax)
def _softmax(softmax: OnAxis[Tensor], result: Tensor) -> Tensor:
    powers = _below_peak(softmax).exp()
    return (powers / powers.sum(softmax.dim, keep=True)).to(result.dtype)


@DECOMPOSITIONS.on(aten.log_softmax)
def _log_softmax(softmax: OnAxis[Tensor], result: Tensor) -> Tensor:
    """Each peak adds exactly 1. Summing the rest apart keeps probabilities near 1 accurate."""
    x, axis = _below_peak(softmax), softmax.dim
    rest = where(x.eq(0), 0, x.exp()).sum(axis, keep=True)
    further_peaks = x.eq(0).to(x.dtype).sum(axis, keep=True) - 1
    return (x - (rest + further_peaks).log1p()).to(result.dtype)


@DECOMPOSITIONS.on(aten.attention)
def _attention(attention: Attention[Tensor], result: Tensor) -> Tensor:
    scores = (attention.query.widen() @ attention.key.widen().transpose()) * attention.scale
    if attention.attn_mask is not None:
        scores = scores + attention.attn_mask.widen()
    return (scores.softmax() @ attention.value.widen()).to(result.dtype)
