"""Views and joins."""

from __future__ import annotations

from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch.movement import pad_pairs
from onnx_lower.dialects.torch.operands import Cat, Pad, Reshape, Vector
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.native.kernels import caches
from onnx_lower.native.ops import APPEND, BORDER, RESAMPLE, Append, Border
from onnx_lower.native.rules.gathers import taken_along
from onnx_lower.native.rules.table import Site, from_loops, rule
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.joining import concatenated, padded
from onnx_lower.native.schedule.lazy import Lazy

VIEWS: set[AnyOp] = {
    aten.view,
    aten.static_cast,
    aten.flatten,
    aten.unflatten,
    aten.unsqueeze,
    aten.squeeze,
}


JOINS: set[AnyOp] = {aten.cat, aten.pad, BORDER, RESAMPLE}  # they write to any destination


from_loops(aten.permute, aten.broadcast_to, aten.flip, computes=False, inlines=True)
from_loops(aten.slice, computes=False)


@rule(*VIEWS, computes=False, inlines=True)
def _view(view: Reshape[Lazy], site: Site) -> Lazy:
    return storing.view(site.schedule, view.input, *site.shape)


@rule(aten.cat, computes=False)
def _cat(cat: Cat[Lazy], site: Site) -> Lazy:
    parts = cat.tensors
    assert isinstance(parts, tuple)
    largest = max(parts, key=lambda part: storing.guess(part.shape[cat.dim]))
    return concatenated(site.schedule, parts, cat.dim % len(site.shape), site.buffer_like(largest))


@rule(aten.pad, computes=False)
def _pad(pad: Pad[Lazy], site: Site) -> Lazy:
    befores = [before for before, _ in pad_pairs(pad.pad, len(site.shape))]
    value = storing.scalar(pad.value, site.dtype)
    return padded(site.schedule, pad.input, befores, value, site.buffer_like(pad.input))


@rule(BORDER, computes=False)
def _border(border: Border[Lazy], site: Site) -> Lazy:
    """Each margin is gathered from what the result has already."""
    schedule, x = site.schedule, border.input
    stages = [site.buffer_like(x)]
    for axis, before in zip(border.dims, border.befores):
        stages.append(storing.narrow(schedule, stages[-1], axis, before, x.shape[axis]))
    storing.store(schedule, x, filled := stages.pop())
    for axis, before, sources in reversed(list(zip(border.dims, border.befores, border.sources))):
        wider, end = stages.pop(), before + x.shape[axis]
        for start, count in (0, before), (end, site.shape[axis] - end):
            if not same(count, 0):
                margin = storing.narrow(schedule, wider, axis, start, count)
                indices = storing.narrow(schedule, sources, 0, start, count)
                storing.store(schedule, taken_along(schedule, filled, axis, indices), margin)
        filled = wider
    return filled


@rule(aten.tensor)
def _vector(vector: Vector, site: Site) -> Lazy:
    parts = [storing.view(site.schedule, storing.scalar(n, site.dtype), 1) for n in vector.data]
    return concatenated(
        site.schedule, parts, 0, site.destination or storing.fresh(site.dtype, site.shape)
    )


@rule(APPEND, computes=False)
def _append(cache: Append[Lazy], site: Site) -> Lazy:
    y = site.destination or storing.fresh(site.dtype, site.shape)
    return caches.append(site.schedule, site.shape, y, *cache[:3])
