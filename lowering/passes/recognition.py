"""Recognises layer norm, GELU and attention in their exported pieces."""

from __future__ import annotations

import math
from collections import Counter
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.torch.operands import Binary, Reduction
from onnx_lower.dialects.torch.record import TorchOp
from onnx_lower.dialects.torch.special import GELU_TANH_COEFFICIENTS
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import full, where
from onnx_lower.lowering.ir.graph import Graph, Value
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.simplify import RULES, same_shape

BinaryOp: TypeAlias = TorchOp[..., Binary[Tensor]]
Uses: TypeAlias = Counter[Value]

_MAX_PLAIN_ROW = 1 << 13  # a longer row with no scale is an instance or group norm
_DEPTH = 6


def _number(x: Tensor, beside: Tensor) -> float | None:
    """The value of a float constant that does not change the shape of what it meets."""
    usable = dtypes.is_float(x.dtype) and x.rank <= beside.rank and x.scalar() is not None
    return float(x.scalar()) if usable else None


def _either_order(x: Tensor, record: BinaryOp) -> list[tuple[Tensor, Tensor]]:
    found = x.made_by(record)
    return [(found.input, found.other), (found.other, found.input)] if found else []


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """`x` as a tensor times a constant."""
    factor = 1.0
    for _ in range(_DEPTH):
        for inner, other in _either_order(x, aten.mul) or _either_order(x, aten.div)[:1]:
            if (number := _number(other, inner)) and math.isfinite(number):
                factor = factor * number if x.made_by(aten.mul) else factor / number
                x = inner
                break
        else:
            break
    return x, factor


# GELU.


def _polynomial(y: Tensor, x: Tensor, depth: int = _DEPTH) -> Array | None:
    """The coefficients of `y` in powers of `x`, lowest first, if it is a polynomial."""
    if y is x or _number(y, x) is not None:
        return np.array([0.0, 1.0] if y is x else [y.scalar()], float)
    operands = next(filter(None, map(y.made_by, (aten.add, aten.mul, aten.div, aten.pow))), None)
    if not depth or operands is None:
        return None
    a, b = (_polynomial(operand, x, depth - 1) for operand in operands)
    if a is None or b is None or len(a) + len(b) > 8:
        return None
    if y.made_by(aten.add):
        length = max(len(a), len(b))
        return np.asarray(np.pad(a, (0, length - len(a))) + np.pad(b, (0, length - len(b))))
    if y.made_by(aten.mul):
        return np.convolve(a, b)
    if len(b) != 1 or not b[0]:
        return None
    if y.made_by(aten.div):
        return np.asarray(a / b[0])
    return np.convolve(np.convolve(a, a), a) if b[0] == 3 else None


def _near(found: Array | None, wanted: list[float], x: Tensor) -> bool:
    """Equal but for the rounding of constants to the type of `x`."""
    tolerance = {dtypes.F64: 1e-14, dtypes.F32: 3e-7}.get(x.dtype, 2e-3)
    return (
        found is not None and len(found) == len(wanted) and np.allclose(found, wanted, tolerance, 0)
    )


def _gelu(result: Tensor) -> Tensor | None:
    linear, cubic = GELU_TANH_COEFFICIENTS
    forms = [(aten.erf, [0, 0.5**0.5], "none"), (aten.tanh, [0, linear, 0, cubic], "tanh")]
    product, factor = _unscaled(result)
    for left, right in _either_order(product, aten.mul):
        (x, scale), (gate, more) = _unscaled(left), _unscaled(right)
        for curve, one in _either_order(gate, aten.add) if factor * scale * more == 0.5 else ():
            for function, wanted, approximate in forms if _number(one, x) == 1 else ():
                inner = curve.made_by(function)
                if inner and _near(_polynomial(inner.input, x), wanted, x):
                    return op(aten.gelu, x, approximate)
    return None


# Layer norm.


def _mean(y: Tensor) -> Reduction[Tensor] | None:
    """Also finds a sum that is divided by its count."""
    if whole := y.made_by(aten.mean):
        return whole
    quotient = y.made_by(aten.div)
    if not quotient or not (total := quotient.input.made_by(aten.sum)):
        return None
    count = math.prod(total.input.static_shape[axis] or 0 for axis in total.dim)
    is_mean = count and _number(quotient.other, y) == count
    return Reduction(total.input, total.dim, total.keepdim) if is_mean else None


def centring(y: Tensor) -> Reduction[Tensor] | None:
    """The mean, if `y` is a tensor less its own mean."""
    difference = y.made_by(aten.sub)
    mean = _mean(difference.other) if difference else None
    return mean if difference and mean and mean.input is difference.input and mean.keepdim else None


def _plain_layer_norm(centred: Tensor, deviation: Tensor) -> Tensor | None:
    """Of `x - mean` and `sqrt(variance + epsilon)`."""
    root, mean = deviation.made_by(aten.sqrt), centring(centred)
    if not root or not mean:
        return None
    earlier = centring(mean.input)  # our own pieces centre twice
    x = earlier.input if earlier and earlier.dim == mean.dim else mean.input
    sizes = tuple(size or 0 for size in x.static_shape[-len(mean.dim) :])
    is_trailing = x.axes(mean.dim) == tuple(range(x.rank - len(sizes), x.rank))
    if not is_trailing or not 0 < math.prod(sizes) <= _MAX_PLAIN_ROW:
        return None
    for variance, addend in _either_order(root.input, aten.add):
        spread, epsilon = _mean(variance), _number(addend, x)
        if not spread or epsilon is None or (spread.dim, spread.keepdim) != (mean.dim, True):
            continue
        if spread.input.made_by(aten.mul) == (centred, centred):
            ones, zeros = full(sizes, 1, x.dtype), full(sizes, 0, x.dtype)
            return op(aten.layer_norm, x, sizes, ones, zeros, epsilon)
    return None


def _quotients(result: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The ways to read it as a dividend and a divisor."""
    return _either_order(result, aten.div)[:1] + [
        (dividend, inverse.other)
        for dividend, factor in _either_order(result, aten.mul)
        if (inverse := factor.made_by(aten.div)) and _number(inverse.input, factor) == 1
    ]


def _is_filled_with(x: Tensor, value: float) -> bool:
    if filled := x.made_by(aten.full):
        return bool(filled.fill_value == value)
    return x.value is not None and bool((x.value == value).all())


def _affine_layer_norm(uses: Uses, record: BinaryOp, result: Tensor) -> Tensor | None:
    """Moves the scale, or the bias, into a layer norm that has none yet."""
    for normalized, values in _either_order(result, record):
        norm = normalized.made_by(aten.layer_norm)
        if not norm or uses[normalized] != 1 or not _is_filled_with(norm.bias, 0):
            continue
        sizes = norm.normalized_shape
        units = (1,) * (values.rank - len(sizes))
        if values.rank > norm.input.rank or not same_shape(values.shape, units + sizes):
            continue
        if record is aten.add:
            return op(aten.layer_norm, *norm._replace(bias=values.view(*sizes)))
        if _is_filled_with(norm.weight, 1):
            return op(aten.layer_norm, *norm._replace(weight=values.view(*sizes)))
    return None


# Attention.


class _Scores(NamedTuple):
    query: Tensor
    transposed_key: Tensor
    scale: float


def _scores(scores: Tensor) -> _Scores | None:
    product, scale = _unscaled(scores)
    if not (operands := product.made_by(aten.matmul)):
        return None
    (q, q_scale), (k, k_scale) = map(_unscaled, operands)
    return _Scores(q, k, scale * q_scale * k_scale)


def _attention(uses: Uses, product: Binary[Tensor], result: Tensor) -> Tensor | None:
    weights, v = product
    guard = weights.made_by(aten.where)  # zeroes the rows that are masked out altogether
    if not guard or uses[weights] != 1 or _number(guard.input, v) != 0:
        return _unguarded_attention(uses, weights, v, 1)
    rows, weights = guard.condition, guard.other
    finds_nan = rows.made_by(aten.ne) == (weights, weights)
    is_by_row = rows.static_shape[-1:] == (1,) and same_shape(weights.shape[:-1], result.shape[:-1])
    if not finds_nan and not is_by_row:
        return None
    if (y := _unguarded_attention(uses, weights, v, 3 if finds_nan else 1)) is None:
        return None
    # A row of zero weights gives 0, unless a value is not finite.
    return where(y.ne(y) if finds_nan else rows, (v * 0).sum(-2, keep=True), y)


def _unguarded_attention(uses: Uses, weights: Tensor, v: Tensor, own_uses: int) -> Tensor | None:
    softmax = weights.made_by(aten.softmax)
    if not softmax or weights.axis(softmax.dim) != weights.rank - 1 or uses[weights] != own_uses:
        return None
    for scores, mask in [(softmax.input, None), *_either_order(softmax.input, aten.add)]:
        if not (found := _scores(scores)) or uses[scores] != 1:
            continue
        q, k, scale = found
        batches_agree = all(
            x.rank >= 3 and same_shape(x.shape[:-2], weights.shape[:-2]) for x in (q, k, v)
        )
        if batches_agree and same_shape(scores.shape, weights.shape):
            return op(aten.attention, q, k.transpose(), v, mask, 0.0, False, scale)
    return None


def _product(uses: Uses, _: Binary[Tensor], result: Tensor) -> Tensor | None:
    if not dtypes.is_float(result.dtype):
        return None
    if (gelu := _gelu(result)) is not None:
        return gelu
    for centred, deviation in _quotients(result):
        if (norm := _plain_layer_norm(centred, deviation)) is not None:
            return norm
    return _affine_layer_norm(uses, aten.mul, result)


def recognise_whole_ops(graph: Graph) -> bool:
    if graph.ops().isdisjoint([aten.erf, aten.tanh, aten.sqrt, aten.softmax]):
        return False
    uses, patterns = graph.use_counts(), Rewrites()
    patterns.on(aten.mul, aten.div)(partial(_product, uses))
    patterns.on(aten.add)(lambda _, result: _affine_layer_norm(uses, aten.add, result))
    patterns.on(aten.matmul)(partial(_attention, uses))
    return rewrite(graph, patterns, RULES)
