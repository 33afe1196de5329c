"""Reductions, and running sums and products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import maximum, product, select
from onnx_lower.dialects.torch.operands import Position, Running
from onnx_lower.dialects.torch.record import TorchOp
from onnx_lower.lowering import (
    Size,
    Sizes,
    Tensor,
    aten,
    constant,
    if_else,
    lowers,
    op,
    require,
    switch,
    where,
)
from onnx_lower.lowering.onnx_to_torch.operators._axes import (
    checked_axes,
    checked_axis,
    membership,
    without_axes,
)

Reducer: TypeAlias = Callable[[Tensor, Sequence[int], bool], Tensor]


@dataclass
class Over:
    """Applies reductions over one node's axes, which may be known only at run time."""

    axes: Sizes
    keep: bool

    def __call__(self, reducer: Reducer, x: Tensor, keep: bool = False) -> Tensor:
        keep |= self.keep
        fixed = [axis for axis in self.axes if isinstance(axis, int)]
        if len(fixed) == len(self.axes):
            return reducer(x, fixed, keep)
        for axis, reduced in enumerate(membership(self.axes, x.rank)):
            (x,) = if_else(reduced, lambda: [reducer(x, [axis], True)], lambda: [x])  # noqa: B023
        return x if keep else self.dropped(x)

    def dropped(self, kept: Tensor) -> Tensor:
        return kept if self.keep else kept.view(*without_axes(kept.shape, self.axes))

    def count(self, x: Tensor) -> Size:
        return product(select(r, n, 1) for r, n in zip(membership(self.axes, x.rank), x.shape))


def _reduction(name: str, widen: bool = True) -> Callable[[Callable[[Tensor, Over], Tensor]], None]:
    def register(formula: Callable[[Tensor, Over], Tensor]) -> None:
        @lowers(name, widen=widen)
        def lowering(
            x: Tensor, axes: Sizes | None, *, keepdims: bool, noop_with_empty_axes: bool = False
        ) -> Tensor:
            axes = list(dict.fromkeys(axes or ([] if noop_with_empty_axes else range(x.rank))))
            return formula(x, Over(checked_axes(axes, x.rank), keepdims)).to(x.dtype)

    return register


def _real(x: Tensor) -> Tensor:
    return x if dtypes.is_float(x.dtype) else x.to(dtypes.F64)


def _product(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if x.elements is not None and x.rank == len(axes):
        return constant(product(x.elements.flat), x.dtype).view(*[1] * (x.rank * keep))
    for axis in sorted(axes, reverse=True):
        x = op(aten.prod, x, axis, keep, x.dtype)
    return x


_reduction("ReduceSum")(lambda x, over: over(Tensor.sum, x))
_reduction("ReduceProd")(lambda x, over: over(_product, x))
_reduction("ReduceMax", widen=False)(lambda x, over: over(Tensor.max, x))
_reduction("ReduceMin", widen=False)(lambda x, over: over(Tensor.min, x))
_reduction("ReduceL1")(lambda x, over: over(Tensor.sum, x.abs()))
_reduction("ReduceL2")(lambda x, over: over(Tensor.sum, _real(x) * _real(x)).sqrt())
_reduction("ReduceSumSquare")(lambda x, over: over(Tensor.sum, x * x))
_reduction("ReduceLogSum")(lambda x, over: over(Tensor.sum, _real(x)).log())


@_reduction("ReduceMean")
def _mean(x: Tensor, over: Over) -> Tensor:
    if dtypes.is_float(x.dtype):
        return over(Tensor.mean, x)
    wide = x if x.dtype == dtypes.U64 else x.to(dtypes.I64)
    return over(Tensor.sum, wide).quotient(maximum(over.count(x), 1))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(x: Tensor, over: Over) -> Tensor:
    x = _real(x)
    peak = over(Tensor.max, x, keep=True)
    peak = where(peak.abs() < math.inf, peak, 0)
    return over.dropped(over(Tensor.sum, (x - peak).exp(), keep=True).log() + peak)


def _position_of_extreme(record: TorchOp[..., Position[Tensor]]) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor, *, axis: int, keepdims: bool, select_last_index: bool = False
    ) -> Tensor:
        axis = x.axis(axis)
        require(x.shape[axis] > 0, "the axis is empty")
        if select_last_index:
            return x.shape[axis] - 1 - op(record, x.flip(axis), axis, keepdims)
        return op(record, x, axis, keepdims)

    return lowering


lowers("ArgMax")(_position_of_extreme(aten.argmax))
lowers("ArgMin")(_position_of_extreme(aten.argmin))


def _running(record: TorchOp[..., Running[Tensor]], identity: int) -> Callable[..., Tensor]:
    def along(x: Tensor, exclusive: bool, reverse: bool, axis: int) -> Tensor:
        size = x.shape[axis]
        x = x.flip(axis) if reverse else x
        if exclusive:
            x = x.pad([(1, 0)] + [(0, 0)] * (x.rank - axis - 1), identity).narrow(axis, 0, size)
        x = op(record, x, axis, x.dtype)
        return x.flip(axis) if reverse else x

    def lowering(x: Tensor, axis: Size, *, exclusive: bool, reverse: bool) -> Tensor:
        return switch(checked_axis(axis, x.rank), x.rank, partial(along, x, exclusive, reverse))

    return lowering


lowers("CumSum")(_running(aten.cumsum, 0))
lowers("CumProd")(_running(aten.cumprod, 1))
