"""Recognises layer norm, GELU and attention in their exported pieces."""

from __future__ import annotations

import math
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.torch.special import GELU_TANH_COEFFICIENTS
from onnx_lower.lowering.context import op
from onnx_lower.lowering.functions import full, where
from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.passes.simplify import RULES, same_shape
from onnx_lower.lowering.rewriting import Rewrites, rewrite
from onnx_lower.lowering.tensor import Tensor

ADD, SUB, MUL, DIV = (f"aten.{name}.Tensor" for name in ("add", "sub", "mul", "div"))
SUM = "aten.sum.dim_IntList"
_MAX_PLAIN_ROW = 1 << 13  # a longer row with no scale is an instance or group norm
_DEPTH = 6


def _number(x: Tensor, beside: Tensor) -> float | None:
    """The value of a float constant that does not change the shape of what it meets."""
    usable = dtypes.is_float(x.dtype) and x.rank <= beside.rank and x.scalar() is not None
    return float(x.scalar()) if usable else None


def _either_order(x: Tensor, name: str) -> list[tuple[Tensor, Tensor]]:
    args = x.made_by(name)
    return [(args[0], args[1]), (args[1], args[0])] if args else []


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """`x` as a tensor times a constant."""
    factor = 1.0
    for _ in range(_DEPTH):
        for inner, other in _either_order(x, MUL) or _either_order(x, DIV)[:1]:
            if (number := _number(other, inner)) and math.isfinite(number):
                x, factor = inner, factor * number if x.made_by(MUL) else factor / number
                break
        else:
            break
    return x, factor


def _polynomial(y: Tensor, x: Tensor, depth: int = _DEPTH) -> Any:
    """The coefficients of `y` in powers of `x`, lowest first, if it is a polynomial."""
    if y is x or _number(y, x) is not None:
        return np.array([0.0, 1.0] if y is x else [y.scalar()], float)
    if (
        not depth
        or y.node is None
        or y.node.op.name not in (ADD, MUL, DIV, "aten.pow.Tensor_Tensor")
    ):
        return None
    a, b = (_polynomial(arg, x, depth - 1) for arg in y.node.args)
    if a is None or b is None or len(a) + len(b) > 8:
        return None
    if y.made_by(ADD):
        return np.pad(a, (0, max(len(b) - len(a), 0))) + np.pad(b, (0, max(len(a) - len(b), 0)))
    if y.made_by(MUL):
        return np.convolve(a, b)
    if len(b) != 1 or not b[0]:
        return None
    return a / b[0] if y.made_by(DIV) else np.convolve(np.convolve(a, a), a) if b[0] == 3 else None


def _near(found: Any, wanted: list[float], x: Tensor) -> bool:
    """Equal but for the rounding of constants to the type of `x`."""
    tolerance = {dtypes.F64: 1e-14, dtypes.F32: 3e-7}.get(x.dtype, 2e-3)
    return (
        found is not None and len(found) == len(wanted) and np.allclose(found, wanted, tolerance, 0)
    )


def _gelu(result: Tensor) -> Tensor | None:
    product, factor = _unscaled(result)
    for left, right in _either_order(product, MUL):
        (x, scale), (gate, more) = _unscaled(left), _unscaled(right)
        for curve, one in _either_order(gate, ADD) if factor * scale * more == 0.5 else ():
            linear, cubic = GELU_TANH_COEFFICIENTS
            for name, wanted, form in [
                ("aten.erf", [0, 0.5**0.5], "none"),
                ("aten.tanh", [0, linear, 0, cubic], "tanh"),
            ]:
                inner = curve.made_by(name)
                if inner and _number(one, x) == 1 and _near(_polynomial(inner[0], x), wanted, x):
                    return op("aten.gelu", x, form)
    return None


def _mean(y: Tensor) -> tuple[Any, ...] | None:
    """The input, the axes and whether they are kept, also of a sum divided by its count."""
    if whole := y.made_by("aten.mean.dim"):
        return whole[:3]
    quotient = y.made_by(DIV)
    if not quotient or not (total := quotient[0].made_by(SUM)):
        return None
    sizes = [total[0].static_shape[axis] for axis in total[1]]
    return total[:3] if None not in sizes and _number(quotient[1], y) == math.prod(sizes) else None


def _standardized(centred: Tensor, deviation: Tensor) -> tuple[Tensor, int, float] | None:
    """The input, the number of axes and epsilon, given (x - mean) and sqrt(variance + epsilon)."""
    root, difference = deviation.made_by("aten.sqrt"), centred.made_by(SUB)
    if not root or not difference:
        return None
    x, mean = difference[0], _mean(difference[1])
    for variance, epsilon in _either_order(root[0], ADD):
        spread = _mean(variance)
        if not (mean and spread and mean[0] is x and mean[1:] == spread[1:] and mean[2]):
            continue
        trailing = x.axes(mean[1]) == tuple(range(x.rank - len(mean[1]), x.rank))
        static = None not in x.static_shape[-len(mean[1]) :]
        if (
            trailing
            and static
            and spread[0].made_by(MUL) == (centred, centred)
            and _number(epsilon, x) is not None
        ):
            return x, len(mean[1]), float(epsilon.scalar())
    return None


def _plain_layer_norm(result: Tensor) -> Tensor | None:
    pairs = _either_order(result, DIV)[:1] + [
        (centred, inverse[1])
        for centred, other in _either_order(result, MUL)
        if (inverse := other.made_by(DIV)) and _number(inverse[0], other) == 1
    ]
    for pair in pairs:
        if found := _standardized(*pair):
            x, count, epsilon = found
            sizes: Any = x.shape[-count:]
            if math.prod(sizes) <= _MAX_PLAIN_ROW:
                return op(
                    "aten.layer_norm",
                    x,
                    sizes,
                    full(sizes, 1, x.dtype),
                    full(sizes, 0, x.dtype),
                    epsilon,
                )
    return None


def _is_filled_with(x: Tensor, value: float) -> bool:
    filled = x.made_by("aten.full")
    return bool(filled[1] == value if filled else x.value is not None and (x.value == value).all())


def _affine_layer_norm(result: Tensor, name: str, uses: Counter[Any]) -> Tensor | None:
    """Moves the scale, or the bias, into a layer norm that has none yet."""
    for normalized, values in _either_order(result, name):
        if (norm := normalized.made_by("aten.layer_norm")) and uses[normalized] == 1:
            x, sizes, scale, bias, epsilon = norm
            fits = values.rank <= x.rank and same_shape(
                values.shape, (1,) * (values.rank - len(sizes)) + sizes
            )
            if fits and _is_filled_with(bias, 0) and (name == ADD or _is_filled_with(scale, 1)):
                pair = (scale, values.view(*sizes)) if name == ADD else (values.view(*sizes), bias)
                return op("aten.layer_norm", x, sizes, *pair, epsilon)
    return None


def _scores(scores: Tensor) -> tuple[Tensor, Tensor, float] | None:
    product, scale = _unscaled(scores)
    if not (operands := product.made_by("aten.matmul")):
        return None
    (q, q_scale), (k, k_scale) = map(_unscaled, operands)
    return q, k, scale * q_scale * k_scale


def _attention(uses: Counter[Any], result: Tensor, weights: Tensor, v: Tensor) -> Tensor | None:
    guard = weights.made_by("aten.where.self")  # zeroes the rows that are masked out altogether
    if not guard or uses[weights] != 1 or _number(guard[1], v) != 0:
        return _unguarded_attention(uses, weights, v, 1)
    rows, _, weights = guard
    finds_nan = rows.made_by("aten.ne.Tensor") == (weights, weights)
    if not finds_nan and not (
        rows.static_shape[-1:] == (1,) and same_shape(guard[2].shape[:-1], result.shape[:-1])
    ):
        return None
    if (y := _unguarded_attention(uses, weights, v, 3 if finds_nan else 1)) is None:
        return None
    # A row of zero weights gives 0, unless a value is not finite.
    return where(y.ne(y) if finds_nan else rows, (v * 0).sum(-2, keep=True), y)


def _unguarded_attention(
    uses: Counter[Any], weights: Tensor, v: Tensor, own_uses: int
) -> Tensor | None:
    softmax = weights.made_by("aten._softmax")
    if not softmax or weights.axis(softmax[1]) != weights.rank - 1 or uses[weights] != own_uses:
        return None
    for scores, mask in [(softmax[0], None), *_either_order(softmax[0], ADD)]:
        if not (found := _scores(scores)) or uses[scores] != 1:
            continue
        q, k, scale = found
        batches_agree = all(
            x.rank >= 3 and same_shape(x.shape[:-2], weights.shape[:-2]) for x in (q, k, v)
        )
        if batches_agree and same_shape(scores.shape, weights.shape):
            return op(
                "aten.scaled_dot_product_attention", q, k.transpose(), v, mask, 0.0, False, scale
            )
    return None


def _product(uses: Counter[Any], result: Tensor, *_: Tensor) -> Tensor | None:
    if not dtypes.is_float(result.dtype):
        return None
    for recognise in _gelu, _plain_layer_norm, partial(_affine_layer_norm, name=MUL, uses=uses):
        if (whole := recognise(result)) is not None:
            return whole
    return None


def recognise_whole_ops(graph: Graph) -> None:
    names = {node.op.name for node in graph.body.walk()}
    if names.isdisjoint(["aten.erf", "aten.tanh", "aten.sqrt", "aten._softmax"]):
        return
    uses = graph.use_counts()
    rewrites: Rewrites = {
        MUL: partial(_product, uses),
        DIV: partial(_product, uses),
        ADD: lambda result, *_: _affine_layer_norm(result, ADD, uses),
        "aten.matmul": partial(_attention, uses),
    }
    rewrite(graph, rewrites, RULES)
