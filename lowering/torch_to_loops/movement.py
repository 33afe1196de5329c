"""The loops of the ops that read one tensor at affine indices."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects.loops.nest import Affine, Load, Nest, Shaped, counters
from onnx_lower.dialects.sizes import select
from onnx_lower.dialects.torch.movement import slice_bound
from onnx_lower.dialects.torch.operands import OnAxes, Reshape, Slice
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.torch_to_loops.table import NESTS, broadcast_load


@NESTS.on(aten.permute)
def _permute(permute: OnAxes[Any], result: Shaped) -> Nest:
    loops = counters(len(permute.dims))
    indices = tuple([loops[permute.dims.index(axis)] for axis in range(len(loops))])
    return Nest.map(result.shape, Load(permute.input, indices))


@NESTS.on(aten.broadcast_to)
def _broadcast(broadcast: Reshape[Any], result: Shaped) -> Nest:
    return Nest.map(result.shape, broadcast_load(broadcast.input, result.shape))


@NESTS.on(aten.slice)
def _slice(part: Slice[Any], result: Shaped) -> Nest:
    sizes = result.shape
    axis, size = part.dim % len(sizes), part.input.shape[part.dim]
    # A huge step takes one element, and must not overflow a stride.
    step = part.step if part.step < 2**31 else select(sizes[axis] > 1, part.step, 1)
    index = Affine(((axis, step),), slice_bound(part.start, size, 0, size))
    return Nest.map(sizes, Load(part.input, replaced(counters(len(sizes)), axis, index)))


@NESTS.on(aten.flip)
def _flip(flip: OnAxes[Any], result: Shaped) -> Nest:
    sizes = result.shape
    indices = counters(len(sizes))
    for axis in (axis % len(sizes) for axis in flip.dims):
        indices = replaced(indices, axis, Affine(((axis, -1),), sizes[axis] - 1))
    return Nest.map(sizes, Load(flip.input, indices))
