"""The ops that take elements by index."""

from __future__ import annotations

from functools import partial, reduce

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.operands import Gather
from onnx_lower.dialects.torch.record import TensorInfo, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.torch_to_loops import NESTS
from onnx_lower.native.kernels import columns
from onnx_lower.native.ops import RESAMPLE, Resample
from onnx_lower.native.rules.table import Site, from_loops, mapped, rule
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.lazy import Lazy
from onnx_lower.native.schedule.nests import Body, checked_offset

from_loops(aten.gather, aten.index, computes=False)
_MANY_ROWS = 8


def _takes_columns(x: Lazy, dim: int, site: Site) -> bool:
    """Whether the same elements are taken from many rows that lie in memory."""
    has_rows = dim == len(site.shape) - 1 and storing.guess(product(site.shape[:-1])) >= _MANY_ROWS
    return has_rows and x.dtype == F32 and x.is_dense and columns.can_shuffle(site.schedule.target)


@rule(aten.index_select, computes=False)
def _index_select(gather: Gather[Lazy], site: Site) -> Lazy:
    schedule, x = site.schedule, storing.settled(site.schedule, gather.input)
    if not _takes_columns(x, gather.dim, site):
        return mapped(aten.index_select, gather._replace(input=x), site)
    indices = checked_offset(schedule, gather.index, x.shape[-1], 1)
    return columns.take_columns(schedule, x, storing.view(schedule, indices, 1, site.shape[-1]))


def taken_along(schedule: Schedule, x: Lazy, axis: int, indices: Lazy) -> Lazy:
    """Never stored here, so that the caller can choose the layout."""
    result = TensorInfo(replaced(x.shape, axis, *indices.shape), x.dtype)
    nest = NESTS[aten.index_select](Gather(x, axis, indices), result)
    return Body(schedule, result.shape, is_deferred=True).whole(nest.value)


@rule(RESAMPLE)
def _resample(resample: Resample[Lazy], site: Site) -> Lazy:
    x, dim, indices, weights = resample
    schedule, x = site.schedule, storing.settled(site.schedule, x)
    if _takes_columns(x, dim, site):
        return columns.take_columns(schedule, x, indices, weights)
    indices, weights = (storing.settled(schedule, each) for each in (indices, weights))
    count, terms = site.shape[dim], []
    for tap in range(storing.guess(indices.shape[0])):
        index, weight = (storing.narrow(schedule, each, 0, tap, 1) for each in (indices, weights))
        taken = taken_along(schedule, x, dim, storing.view(schedule, index, count))
        weight = storing.view(schedule, weight, *replaced([1] * len(site.shape), dim, count))
        terms.append(site.apply(aten.mul, taken, weight))
    y = site.buffer_like(x)
    storing.store(schedule, reduce(partial(site.apply, aten.add), terms), y)
    return y
