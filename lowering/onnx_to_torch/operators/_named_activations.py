"""Activations that an attribute names, as in the recurrent and the fused operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from onnx_lower.dialects.errors import quoted
from onnx_lower.lowering import Tensor, require
from onnx_lower.lowering.onnx_to_torch.operators import activations as named

Activation: TypeAlias = Callable[[Tensor], Tensor]

# The function, and the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "relu": (Tensor.relu, {}),
    "tanh": (Tensor.tanh, {}),
    "sigmoid": (Tensor.sigmoid, {}),
    "softsign": (named.softsign, {}),
    "softplus": (named.softplus, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, {"alpha": 1, "beta": 1}),
    "leakyrelu": (named.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (named.thresholded_relu, {"alpha": 1}),
    "hardsigmoid": (named.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (named.elu, {"alpha": 1}),
    # onnxruntime fuses these too.
    "celu": (named.celu, {"alpha": 1}),
    "selu": (named.selu, {"alpha": 1.6732632, "gamma": 1.050701}),
    "hardswish": (named.hard_swish, {}),
    "clip": (Tensor.clamp, {"low": -math.inf, "high": math.inf}),
    "parametricsoftplus": (
        lambda x, alpha, beta: named.softplus(x * beta) * alpha,
        {"alpha": 1, "beta": 1},
    ),
}


def activation_named(name: str, parameter: Callable[[str], float | None]) -> Activation:
    """`parameter` is asked for each one that the activation takes, in order, and may have none."""
    require(name.lower() in _ACTIVATIONS, f"unknown activation {quoted(name)}")
    function, defaults = _ACTIVATIONS[name.lower()]
    given = {key: value for key in defaults if (value := parameter(key)) is not None}
    return partial(function, **defaults | given)
