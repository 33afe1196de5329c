"""Updates. Each gets its first operand's memory as its destination, if nothing else needs it."""

from __future__ import annotations

from functools import partial, reduce

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.torch.operands import IndexPut, Scatter, ScatterReduce, Slice, SliceScatter
from onnx_lower.dialects.torch.record import AnyOp, broadcast_shapes, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.torch_to_loops import NESTS
from onnx_lower.native.kernels import serial
from onnx_lower.native.rules.table import Site, rule
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.lazy import Lazy, dense_strides
from onnx_lower.native.schedule.nests import Body, checked_offset

UPDATES: set[AnyOp] = {aten.slice_scatter, aten.scatter, aten.scatter_reduce, aten.index_put}


def _updatable(x: Lazy, site: Site) -> Lazy:
    y = site.destination or storing.fresh(site.dtype, site.shape)
    if x.accesses[0].buffer is not y.accesses[0].buffer:
        storing.store(site.schedule, storing.reshaped(site.schedule, x, y.shape), y)
    return y


@rule(aten.slice_scatter, computes=False)
def _slice_scatter(update: SliceScatter[Lazy], site: Site) -> Lazy:
    y, new = _updatable(update.input, site), update.src
    part = NESTS[aten.slice](Slice(y, *update[2:]), new)
    storing.store(site.schedule, new, Body(site.schedule, new.shape).whole(part.value))
    return y


@rule(aten.scatter, computes=False)
@rule(aten.scatter_reduce)
def _scatter(update: Scatter[Lazy] | ScatterReduce[Lazy], site: Site) -> Lazy:
    schedule, index, axis = site.schedule, update.index, update.dim
    y, strides = _updatable(update.input, site), dense_strides(site.shape)
    own = checked_offset(schedule, index, site.shape[axis], strides[axis])
    others = Lazy.reading(None, I64, index.shape, replaced(strides, axis, 0))
    offsets = storing.apply(schedule, aten.add, I64, index.shape, own, others)
    serial.scatter(
        schedule, y, offsets, update.src, getattr(update, "reduce", ""), axis % len(site.shape)
    )
    return y


@rule(aten.index_put, computes=False)
def _index_put(put: IndexPut[Lazy], site: Site) -> Lazy:
    schedule, y = site.schedule, _updatable(put.input, site)
    places = broadcast_shapes(*(index.shape for index in put.indices))
    terms = map(
        partial(checked_offset, schedule), put.indices, site.shape, dense_strides(site.shape)
    )
    offsets = reduce(partial(storing.apply, schedule, aten.add, I64, places), terms)
    values = storing.expand(schedule, put.values, (*places, *site.shape[len(put.indices) :]))
    serial.scatter(schedule, y, offsets, values)
    return y
