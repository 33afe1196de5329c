"""Operators that draw random numbers. They are never folded or merged."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, DType
from onnx_lower.lowering import Size, Tensor, aten, constant, full, if_else, lowers, require, where
from onnx_lower.lowering.ir.functions import random

Shape = Sequence[Size]


def _dtype(code: int | None, x: Tensor) -> DType:
    return dtypes.from_onnx(code) if code else x.dtype


def _uniform(shape: Shape, dtype: DType, low: float, high: float, seed: float | None) -> Tensor:
    return (random(aten.rand, shape, dtype, seed) * (high - low) + low).to(dtype)


def _normal(shape: Shape, dtype: DType, mean: float, scale: float, seed: float | None) -> Tensor:
    return (random(aten.randn, shape, dtype, seed) * scale + mean).to(dtype)


@lowers("RandomUniform")
def random_uniform(
    *, shape: Shape, dtype: int, low: float, high: float, seed: float | None
) -> Tensor:
    return _uniform(shape, dtypes.from_onnx(dtype), low, high, seed)


@lowers("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, dtype: int | None, low: float, high: float, seed: float | None
) -> Tensor:
    return _uniform(x.shape, _dtype(dtype, x), low, high, seed)


@lowers("RandomNormal")
def random_normal(
    *, shape: Shape, dtype: int, mean: float, scale: float, seed: float | None
) -> Tensor:
    return _normal(shape, dtypes.from_onnx(dtype), mean, scale, seed)


@lowers("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int | None, mean: float, scale: float, seed: float | None
) -> Tensor:
    return _normal(x.shape, _dtype(dtype, x), mean, scale, seed)


@lowers("Bernoulli")
def bernoulli(p: Tensor, *, dtype: int | None, seed: float | None) -> Tensor:
    return (random(aten.rand, p.shape, p.dtype, seed) < p.widen()).to(_dtype(dtype, p))


@lowers("Multinomial")
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float | None) -> Tensor:
    batch, classes = logits.sizes(rank=2)
    require(classes > 0, "there must be at least one class")
    edges = logits.widen().softmax().cumsum(1).unsqueeze(1)
    draws = random(aten.rand, [batch, sample_size, 1], logits.dtype, seed) * edges.slice(2, -1)
    return (edges <= draws).to(dtypes.I64).sum(2).minimum(classes - 1).to(dtypes.from_onnx(dtype))


@lowers("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | None,
    training: Tensor | None,
    *,
    seed: int | None,
    is_test: bool = True,
    opset: int,
) -> list[Tensor]:
    def drop() -> list[Tensor]:
        wide = x.widen()
        share = constant(0.5, wide.dtype) if ratio is None else ratio.view().to(wide.dtype)
        require(((share >= 0) & (share < 1)).truth(), "ratio must be at least 0 and below 1")
        mask = random(aten.rand, x.shape, x.dtype, None if seed is None else float(seed)) >= share
        return [where(mask, wide / (1 - share), 0).to(x.dtype), mask]

    y, mask = if_else(
        training is not None and training.truth(), drop, lambda: [x, full(x.shape, True, BOOL)]
    )
    return [y, mask if opset >= 10 else mask.to(x.dtype)]
