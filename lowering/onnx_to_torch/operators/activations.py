"""Activation functions. Those that are built from pieces compute narrow floats in float32."""

from __future__ import annotations

from typing import Literal

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import product
from onnx_lower.lowering import Tensor, aten, lowers, op, positions, where


@lowers("Relu")
def relu(x: Tensor) -> Tensor:
    return x.relu()


@lowers("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


@lowers("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return op(aten.gelu, x, approximate)


@lowers("LeakyRelu", widen=True)
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return x.maximum(x * alpha) if 0 < alpha <= 1 else where(x < 0, x * alpha, x)


@lowers("PRelu")
def prelu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    if opset < 7 and slope.rank == 1 and x.rank > 1:
        slope = slope.along(1, x.rank)
    return where(x < 0, x * slope, x)


@lowers("ThresholdedRelu", widen=True)
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x > alpha, x, 0)


@lowers("Elu", widen=True)
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, x.expm1() * alpha, x)


@lowers("Selu", widen=True)
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@lowers("Celu", widen=True)
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return x.relu() + ((x / alpha).expm1() * alpha).minimum(0)


@lowers("HardSigmoid", widen=True)
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@lowers("HardSwish", widen=True)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@lowers("Swish", widen=True)
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return x * (x * alpha).sigmoid()


@lowers("Softplus", widen=True)
def softplus(x: Tensor) -> Tensor:
    return x.relu() + (-x.abs()).exp().log1p()


@lowers("Softsign", widen=True)
def softsign(x: Tensor) -> Tensor:
    return x / (x.abs() + 1)


@lowers("Mish", widen=True)
def mish(x: Tensor) -> Tensor:
    return x * softplus(x).tanh()


@lowers("Shrink", widen=True)
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    real = x if dtypes.is_float(x.dtype) else x.to(dtypes.F64)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).to(x.dtype)


def _as_rows(x: Tensor, axis: int, opset: int) -> tuple[Tensor, int]:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = x.axis(axis)
    return (x.view(*x.shape[:axis], product(x.shape[axis:])) if opset < 13 else x), axis


@lowers("Softmax")
def softmax(x: Tensor, *, axis: int, opset: int) -> Tensor:
    return Tensor.softmax(*_as_rows(x, axis, opset)).view(*x.shape)


@lowers("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int, opset: int) -> Tensor:
    return Tensor.log_softmax(*_as_rows(x, axis, opset)).view(*x.shape)


@lowers("Hardmax")
def hardmax(x: Tensor, *, axis: int, opset: int) -> Tensor:
    rows, axis = _as_rows(x, axis, opset)
    if rows.static_shape[axis] == 0:
        return x
    return rows.argmax(axis, keep=True).eq(positions(rows, axis)).to(x.dtype).view(*x.shape)
