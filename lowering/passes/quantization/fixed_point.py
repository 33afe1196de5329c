"""Float arithmetic on dequantized tensors as int32 arithmetic, with a bound on what that loses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F64, I32, Array
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.operands import (
    AveragePool,
    Binary,
    OnAxis,
    Quantization,
    Reduction,
    Sum,
)
from onnx_lower.dialects.torch.record import AnyOp, aligned, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import constant_value
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.quantization import centred, spread
from onnx_lower.lowering.passes.quantization.moves import move_of, moved
from onnx_lower.lowering.passes.quantization.products import LARGEST_TERM, result_terms

_LIMIT = 2.0**30
_INNER_BITS = 11  # that a sum spends on its factors where further sums follow it
_SUMS = 2.0**16  # from this bound on, a step is too fine for a constant's rounding to matter
_PROBABILITY_BITS = 11
_MAX_OPS = 64


class Scaled(NamedTuple):
    """`whole * scale`, which is within `error` of the tensor that it stands for."""

    whole: Tensor
    scale: Array  # float64; it broadcasts
    bound: float  # on the magnitude of `whole`
    error: float = 0


class _NotWhole(Exception):
    pass


def _need(holds: object) -> None:
    if not holds:
        raise _NotWhole


def _compact(values: Array) -> Array:
    """With one element along each axis on which it does not vary."""
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return values.reshape(()) if values.size == 1 else values


def _number(x: Tensor) -> Array | None:
    value = constant_value(x)
    _need(value is None or (value.size and np.isfinite(value).all()))
    return None if value is None else _compact(value.astype(F64))


def _bound(x: Tensor) -> float:
    """Of integers that no float op has touched."""
    if conv := x.made_by(aten.convolution):
        terms, bias = result_terms(conv), 0 if conv.bias is None else _bound(conv.bias)
    elif matmul := x.made_by(aten.matmul):
        terms, bias = matmul.input.shape[-1], 0
    else:
        value = constant_value(x)
        return 2.0**31 if value is None else float(np.abs(value.astype(F64)).max(initial=0))
    return min(terms * LARGEST_TERM + bias, 2.0**31) if isinstance(terms, int) else 2.0**31


def _combined(terms: Sequence[Scaled], offset: Any, limit: float) -> Scaled:
    """Their sum and a constant, at one scale, in integers of at most about `limit`."""
    reach = sum(np.abs(term.scale).max() * term.bound for term in terms) + np.abs(offset).max()
    unit = 2.0 ** math.ceil(math.log2(max(reach, 1e-30) / limit))
    factors = [np.rint(values / unit) for values in (*(term.scale for term in terms), offset)]
    while unit < reach and not any((values % 2).any() for values in factors):
        unit, factors = unit * 2, [values / 2 for values in factors]
    *factors, shift = factors
    parts = [term.whole * constant(factor, I32) for term, factor in zip(terms, factors)]
    whole = sum(parts[1:], parts[0]) + constant(shift, I32)
    bound, error = np.abs(shift).max(), np.abs(offset - shift * unit).max()
    for term, factor in zip(terms, factors):
        bound += np.abs(factor).max() * term.bound
        error += term.error + np.abs(term.scale - factor * unit).max() * term.bound
    _need(bound < 2**31)
    return Scaled(whole, np.array(unit), bound, error)


def _shifted(x: Scaled, offset: Array, limit: float) -> Scaled:
    """A constant is added in the steps that `x` has, if those are fine enough."""
    if x.scale.all():
        exact = offset / x.scale
        shift = np.rint(exact)
        bound = x.bound + np.abs(shift).max()
        if bound < 2**31 and (x.bound >= _SUMS or np.array_equal(shift, exact)):
            error = x.error + np.abs(offset - shift * x.scale).max()
            return Scaled(x.whole + constant(_compact(shift), I32), x.scale, bound, error)
    return _combined([x], offset, limit)


class FixedPoint:
    def __init__(self) -> None:
        self.known: dict[tuple[Tensor, bool], Scaled] = {}
        self.visits = 0
        self.is_last = True  # whether no sum or product follows

    def for_rescale(self, x: Tensor) -> Scaled | None:
        """With scales that are not negative, and vary along at most one axis."""
        try:
            y = self.scaled(x)
            if sum(size > 1 for size in y.scale.shape) > 1:
                return _combined([y], 0, _LIMIT)
        except _NotWhole:
            return None
        if (y.scale < 0).any():
            y = y._replace(whole=y.whole * constant(np.sign(y.scale), I32), scale=np.abs(y.scale))
        return y

    def scaled(self, x: Tensor) -> Scaled:
        key, node = (x, self.is_last), x.node
        if key not in self.known:
            self.visits += 1
            _need(node and not node.attributes and x.dtype == dtypes.F32 and self.visits < _MAX_OPS)
            assert node is not None
            _need(node.op in _RULES or move_of(x))
            self.known[key] = _RULES.get(node.op, _move)(self, node.args, x)
        return self.known[key]

    def inner(self, x: Tensor) -> Scaled:
        outer, self.is_last = self.is_last, False
        try:
            return self.scaled(x)
        finally:
            self.is_last = outer

    def limit(self, terms: Sequence[Scaled]) -> float:
        largest = max(term.bound for term in terms)
        return _LIMIT if self.is_last else min(largest * 2**_INNER_BITS, _LIMIT)

    def even(self, x: Scaled, axes: Sequence[int], count: int = 1) -> Scaled:
        """With one scale along those axes, and room for a sum of `count` elements."""
        shape = aligned(x.scale.shape, x.whole.rank)
        if any(shape[axis] != 1 for axis in axes):
            x = _combined([x], 0, min(self.limit([x]), _LIMIT / count))
        _need(x.bound * count < 2**31)
        return x


def _dequantize(_: FixedPoint, stored: Quantization[Tensor], result: Tensor) -> Scaled:
    codes, axis = stored.input, stored.axis
    scale, zero = _number(stored.scale), _number(stored.zero_point)
    _need(scale is not None and zero is not None and not stored.block_size)
    assert scale is not None and zero is not None
    _need(dtypes.is_integer(codes.dtype) and (dtypes.bits(codes.dtype) <= 16 or not zero.any()))
    scale = scale.reshape(replaced((1,) * codes.rank, axis, -1)) if scale.ndim else scale
    low, high = dtypes.finite_range(codes.dtype)
    bound = _bound(codes) if codes.dtype == I32 else max(high - np.min(zero), np.max(zero) - low)
    _need(bound <= 2**31)
    return Scaled(centred(codes, spread(stored.zero_point, codes, axis)), scale, bound)


def _move(walk: FixedPoint, operands: Any, result: Tensor) -> Scaled:
    x = walk.scaled(operands[0])
    x = walk.even(x, range(x.whole.rank))
    assert result.node is not None
    return x._replace(whole=moved(result.node, x.whole.expand(*operands[0].shape)))


def _times(x: Scaled, factor: Any) -> Scaled:
    return x._replace(scale=np.asarray(x.scale * factor), error=x.error * np.abs(factor).max())


def _sum_of_two(walk: FixedPoint, operands: Binary[Tensor], result: Tensor) -> Scaled:
    signs = 1, -1 if result.made_by(aten.sub) else 1
    terms, offset = [], np.array(0.0)
    for x, sign in zip(operands, signs):
        if (value := _number(x)) is None:
            terms.append(_times(walk.inner(x), sign))
        else:
            offset = np.asarray(offset + value * sign)
    _need(terms)
    limit = walk.limit(terms)
    return _shifted(terms[0], offset, limit) if len(terms) == 1 else _combined(terms, offset, limit)


def _product(walk: FixedPoint, operands: Binary[Tensor], _: Tensor) -> Scaled:
    for x, other in operands, operands[::-1]:
        if (factor := _number(other)) is not None:
            return _times(walk.scaled(x), factor)
    a, b = map(walk.inner, operands)
    _need(a.bound * b.bound < 2**31 and not a.error and not b.error)
    return Scaled(a.whole * b.whole, np.asarray(a.scale * b.scale), a.bound * b.bound)


def _quotient(walk: FixedPoint, operands: Binary[Tensor], _: Tensor) -> Scaled:
    divisor = _number(operands.other)
    _need(divisor is not None and divisor.all())
    assert divisor is not None
    return _times(walk.scaled(operands.input), 1 / divisor)


def _total(walk: FixedPoint, total: Sum[Tensor] | Reduction[Tensor], result: Tensor) -> Scaled:
    source, axes = total.input, total.input.axes(total.dim)
    count = product(source.shape[axis] for axis in axes)
    _need(isinstance(count, int) and count > 0)
    assert isinstance(count, int)
    x = walk.inner(source)
    x = walk.even(x._replace(whole=x.whole.expand(*source.shape)), axes, count)
    scale = x.scale.reshape(aligned(x.scale.shape, source.rank))  # type: ignore[arg-type]
    scale = _compact(scale if total.keepdim else scale.squeeze(axes))
    y = Scaled(x.whole.sum(axes, total.keepdim), scale, x.bound * count, x.error * count)
    return _times(y, 1 / count) if result.made_by(aten.mean) else y


def _average_pool(walk: FixedPoint, pool: AveragePool[Tensor], result: Tensor) -> Scaled:
    """A depthwise convolution with ones sums each window."""
    source, kernel, count = pool.input, pool.kernel_size, math.prod(pool.kernel_size)
    channels, *sizes = source.static_shape[1:]
    x = walk.inner(source)
    x = walk.even(x._replace(whole=x.whole.expand(*source.shape)), range(2, source.rank), count)
    _need(channels)
    ones, none = constant(np.ones((channels or 1, 1, *kernel)), I32), (0,) * len(kernel)
    window = pool.stride, pool.padding, (1,) * len(kernel), False, none, channels or 1
    sums = op(aten.convolution, x.whole, ones, None, *window)
    shares = np.array(1.0)
    if any(pool.padding) and not pool.count_include_pad:
        _need(all(sizes))
        assert result.node is not None
        filled = pool._replace(input=np.ones((1, 1, *filter(None, sizes))), count_include_pad=True)  # type: ignore[arg-type]
        shares = _compact(result.node.op.evaluate(*filled))
        _need(shares.all())
    return _times(Scaled(sums, x.scale, x.bound * count, x.error * count), 1 / (count * shares))


def _softmax(walk: FixedPoint, softmax: OnAxis[Tensor], _: Tensor) -> Scaled:
    """Each power comes from a table, by its distance below the largest."""
    x, axis, count = walk.inner(softmax.input), softmax.dim, softmax.input.static_shape[softmax.dim]
    _need(count and x.bound <= 255 and not x.error and not x.scale.ndim and x.scale > 0)
    assert count is not None
    bits = min(31 - _PROBABILITY_BITS - 1, 30 - count.bit_length())
    table = constant(np.rint(np.exp(-np.arange(511) * x.scale) * 2.0**bits), I32)
    powers = table.take(x.whole.max(axis, keep=True) - x.whole)
    total = powers.sum(axis, keep=True)
    whole = (powers * 2**_PROBABILITY_BITS + (total >> 1)).quotient(total)
    error = count * 2.0 ** -(bits + 1) + 2.0 ** -(_PROBABILITY_BITS + 1)
    return Scaled(whole, np.array(2.0**-_PROBABILITY_BITS), 2**_PROBABILITY_BITS, error)


_RULES: dict[AnyOp, Callable[[FixedPoint, Any, Tensor], Scaled]] = {
    aten.dequantize: _dequantize,
    aten.add: _sum_of_two,
    aten.sub: _sum_of_two,
    aten.neg: lambda walk, negation, _: _times(walk.scaled(negation.input), -1),
    aten.mul: _product,
    aten.div: _quotient,
    aten.sum: _total,
    aten.mean: _total,
    aten.avg_pool2d: _average_pool,
    aten.avg_pool3d: _average_pool,
    aten.softmax: _softmax,
}
