"""Scatters as gathers: each element looks for the updates that name it."""

from __future__ import annotations

import math

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL
from onnx_lower.dialects.sizes import Size, product
from onnx_lower.dialects.torch.operands import IndexPut, Scatter, ScatterReduce
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.broadcasting import common_shape
from onnx_lower.lowering.ir.calls import outlined
from onnx_lower.lowering.ir.functions import arange, where
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions.ordering import stable_order
from onnx_lower.lowering.passes.decompositions.scans import (
    COMBINATIONS,
    Combination,
    count_up_to,
    running,
)
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

# Up to these, every place is compared with every update. Beyond, the updates are sorted.
_FEW, _FEW_PAIRS = 32, 1 << 18


def _are_few(places: Size, updates: Size) -> bool:
    known = [size for size in (places, updates) if isinstance(size, int)]
    return min(known, default=_FEW + 1) <= _FEW or (
        len(known) == 2 and math.prod(known) <= _FEW_PAIRS
    )


def _rows(x: Tensor, numbers: Tensor) -> Tensor:
    return x.gather(numbers.unsqueeze(2).expand(*numbers.shape, x.shape[2]), 1)


def _last_updates(targets: Tensor, places: Tensor) -> Tensor:
    """For each place, the number of the last update that names it, from 1. With none, 0."""
    order = stable_order(targets)
    ascending = targets.gather(order, 1)
    ends = count_up_to(ascending, places.unsqueeze(0))
    is_hit = ascending.pad([(1, 0)], -1).gather(ends, 1).eq(places)
    return where(is_hit, order.pad([(1, 0)]).gather(ends, 1) + 1, 0)


def _scattered(x: Tensor, targets: Tensor, updates: Tensor, how: Combination | None) -> Tensor:
    """Takes [batch, places, row], [batch, count] and [batch, count, row]. The last update wins."""
    places, count = arange(x.shape[1]), targets.shape[1]
    if _are_few(x.shape[1], count):
        hits = targets.unsqueeze(1).eq(places.unsqueeze(1))
        if how:
            terms = where(hits.unsqueeze(3), updates.unsqueeze(1), how.identity(x.dtype))
            return how.pair(x, how.axis(terms, 2))
        numbers = where(hits, arange(count) + 1, 0).max(2).relu()
    else:
        if how:  # the last update of each place takes in the earlier ones
            order = stable_order(targets)
            targets = targets.gather(order, 1)
            updates = running(_rows(updates, order), 1, how.pair, targets.unsqueeze(2))
        numbers = outlined(_last_updates, targets, places, shape=x.shape[:2])
    last = _rows(updates.pad([(1, 0), (0, 0)]), numbers)  # the pad is read where there is none
    return where((numbers > 0).unsqueeze(2), how.pair(x, last) if how else last, x)


def _scatter_elements(scatter: Scatter[Tensor], how: Combination | None) -> Tensor:
    data, targets, updates = (
        x.move_axis(scatter.dim, -1) for x in (scatter.input, scatter.index, scatter.src)
    )
    for axis, size in enumerate(targets.shape):
        updates = updates.narrow(axis, 0, size)
    *others, size = data.shape
    margins = [*((0, own - used) for own, used in zip(others, targets.shape)), (0, 0)]
    batch, count = product(others), targets.shape[-1]
    y = _scattered(
        data.view(batch, size, 1),
        targets.pad(margins, -1).view(batch, count),
        updates.pad(margins).view(batch, count, 1),
        how,
    )
    return y.view(*data.shape).move_axis(-1, scatter.dim)


@DECOMPOSITIONS.on(aten.scatter)
def _scatter(scatter: Scatter[Tensor], result: Tensor) -> Tensor | None:
    return None if result.dtype == dtypes.STRING else _scatter_elements(scatter, None)


@DECOMPOSITIONS.on(aten.scatter_reduce)
def _scatter_reduce(scatter: ScatterReduce[Tensor], result: Tensor) -> Tensor:
    x, axis, targets, updates, name = scatter
    name = {"sum": "amax", "prod": "amin"}.get(name, name) if x.dtype == BOOL else name
    wide = Scatter(x.widen(), axis, targets, updates.widen())
    return _scatter_elements(wide, COMBINATIONS[name]).to(result.dtype)


@DECOMPOSITIONS.on(aten.index_put)
def _index_put(put: IndexPut[Tensor], result: Tensor) -> Tensor | None:
    x, indices, values = put
    if x.dtype == dtypes.STRING:
        return None
    shape, trailing = common_shape(*(index.shape for index in indices)), x.shape[len(indices) :]
    targets = indices[0]
    for index, size in zip(indices[1:], x.shape[1:]):
        targets = targets * size + index
    count, row = product(shape), product(trailing)
    y = _scattered(
        x.view(1, product(x.shape[: len(indices)]), row),
        targets.expand(*shape).view(1, count),
        values.expand(*shape, *trailing).view(1, count, row),
        None,
    )
    return y.view(*result.shape)
