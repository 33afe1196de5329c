"""The loops of the gathers."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects.loops.nest import Load, Nest, Shaped, counters
from onnx_lower.dialects.torch.operands import Gather, Index
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.torch_to_loops.table import NESTS, broadcast_load


@NESTS.on(aten.index_select)
def _index_select(gather: Gather[Any], result: Shaped) -> Nest:
    loops = counters(len(result.shape))
    place = Load(gather.index, (loops[gather.dim],))
    return Nest.map(result.shape, Load(gather.input, replaced(loops, gather.dim, place)))


@NESTS.on(aten.gather)
def _gather(gather: Gather[Any], result: Shaped) -> Nest:
    loops = counters(len(result.shape))
    place = Load(gather.index, loops)
    return Nest.map(result.shape, Load(gather.input, replaced(loops, gather.dim, place)))


@NESTS.on(aten.index)
def _index(index: Index[Any], result: Shaped) -> Nest:
    sizes = result.shape
    leading = len(sizes) - (len(index.input.shape) - len(index.indices))
    places = [broadcast_load(places, sizes[:leading]) for places in index.indices]
    return Nest.map(sizes, Load(index.input, (*places, *counters(len(sizes))[leading:])))
