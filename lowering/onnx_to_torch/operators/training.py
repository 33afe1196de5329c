"""Losses, and the optimizers of the `ai.onnx.preview.training` domain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from onnx_lower.dialects.dtypes import BOOL, I64
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering import Tensor, full, lowers, require, where

DOMAIN = "ai.onnx.preview.training"
Reduction: TypeAlias = Literal["none", "sum", "mean"]


@lowers("NegativeLogLikelihoodLoss", widen=True)
def nll_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    *,
    reduction: Reduction,
    ignore_index: int | None,
) -> Tensor:
    for size, expected in zip(labels.sizes(rank=scores.rank - 1), replaced(scores.shape, 1)):
        require(size == expected, "the labels do not fit the scores")
    labels = labels.to(I64)
    ignored = full((), False, BOOL) if ignore_index is None else labels.eq(ignore_index)
    labels = where(ignored, 0, labels)
    shares = where(
        ignored, 0, full(labels.shape, 1, scores.dtype) if weights is None else weights.take(labels)
    )
    losses = where(ignored, 0, -scores.gather(labels.unsqueeze(1), 1).unflatten(1) * shares)
    if reduction == "none":
        return losses
    total = losses.sum(range(losses.rank))
    return total if reduction == "sum" else total / shares.sum(range(shares.rank))


@lowers("SoftmaxCrossEntropyLoss", widen=True)
def cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    *,
    reduction: Reduction,
    ignore_index: int | None,
) -> list[Tensor]:
    logs = scores.log_softmax(1)
    return [nll_loss(logs, labels, weights, reduction=reduction, ignore_index=ignore_index), logs]


def _updated(
    tensors: Sequence[Tensor], kinds: int, update: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """Inputs and outputs both list every tensor of one kind before the next kind."""
    require(len(tensors) % kinds == 0, f"each optimized tensor needs {kinds} inputs")
    count = len(tensors) // kinds
    results = [update(*tensors[index::count]) for index in range(count)]
    return [tensor for kind in zip(*results) for tensor in kind]


@lowers("Adagrad", domain=DOMAIN)
def adagrad(
    rate: Tensor,
    steps: Tensor,
    *tensors: Tensor,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        squares = squares + gradient * gradient
        decayed = rate.to(x.dtype) / (steps.to(x.dtype) * decay_factor + 1)
        return [x - decayed * gradient / (squares.sqrt() + epsilon), squares]

    return _updated(tensors, 3, update)


@lowers("Adam", domain=DOMAIN)
def adam(
    rate: Tensor,
    steps: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        first, second = (
            1 - full((), decay, x.dtype) ** steps.to(x.dtype) for decay in (alpha, beta)
        )
        corrected = rate.to(x.dtype) * where(steps > 0, second.sqrt() / first, 1)
        return [
            (x - corrected * mean / (squares.sqrt() + epsilon)) * (1 - norm_coefficient_post),
            mean,
            squares,
        ]

    return _updated(tensors, 4, update)


@lowers("Momentum", domain=DOMAIN)
def momentum(
    rate: Tensor,
    steps: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    norm_coefficient: float,
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + where(steps > 0, gradient * beta, gradient)
        step = gradient + velocity * alpha if mode == "nesterov" else velocity
        return [x - rate.to(x.dtype) * step, velocity]

    return _updated(tensors, 3, update)
