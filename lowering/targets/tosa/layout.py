"""Keeps images channels-last from one of TOSA's convolutions to the next.

Each is built between two permutations. The second one then moves down past the ops that follow,
until it meets the next one's first, and the two cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.torch.elementwise import ELEMENTWISE
from onnx_lower.dialects.torch.movement import pad_pairs
from onnx_lower.dialects.torch.operands import Cat, OnAxes, Pad, Reshape, Table
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, aligned
from onnx_lower.dialects.transposition import reduce_transpose
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import weight_name
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.graph import Graph, Node, with_tensors
from onnx_lower.lowering.ir.rebuilding import Rebuilder
from onnx_lower.lowering.ir.rules import Rules
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.shapes import view_groups
from onnx_lower.lowering.targets.tosa.table import PRODUCTS

_SINKING = Rules()


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _before(x: Tensor, order: Sequence[int]) -> Tensor:
    """What that permutation turns into `x`, or into something that broadcasts like it."""
    return x.view(*aligned(x.shape, len(order))).permute(*_inverse(order)) if x.rank else x


def _shared_order(tensors: Sequence[Tensor], rank: int) -> tuple[int, ...] | None:
    """A permutation that some have just had, if undoing it costs the others little."""
    permutes = (x.made_by(aten.permute) for x in tensors if x.rank == rank)
    order = next((permute.dims for permute in permutes if permute), None)
    if order is None or (rank > 3 and order == (0, rank - 1, *range(1, rank - 1))):
        return order

    def is_free(x: Tensor) -> bool:
        permute = x.made_by(aten.permute)
        is_view = len(reduce_transpose(aligned(x.shape, rank), _inverse(order))[1]) < 2
        return is_view or x.value is not None or (permute is not None and permute.dims == order)

    return order if all(map(is_free, tensors)) else None


def _elementwise(record: AnyOp, operands: Any, result: TensorInfo) -> Tensor | None:
    order = _shared_order([x for x in operands if isinstance(x, Tensor)], result.rank)
    if order is None:
        return None
    return op(record, *with_tensors(operands, lambda x: _before(x, order))).permute(*order)


def _on_axes(record: AnyOp, operands: Any, result: TensorInfo) -> Tensor | None:
    """For an op whose second operand is an axis or several."""
    x, axes, *rest = operands
    if not (permute := x.made_by(aten.permute)):
        return None
    moved = [permute.dims[axis] for axis in x.axes(axes)]
    before = record.operands(
        permute.input, moved[0] if isinstance(axes, int) else tuple(moved), *rest
    )
    before = before._replace(keepdim=True) if hasattr(before, "keepdim") else before
    return op(record, *before).permute(*permute.dims).view(*result.shape)


for _op in *ELEMENTWISE, aten.rescale:
    _SINKING[_op] = partial(_elementwise, _op)
for _op in aten.slice, aten.index_select, aten.flip, aten.sum, aten.amax, aten.amin, aten.argmax:
    _SINKING[_op] = partial(_on_axes, _op)


@_SINKING.on(aten.table)
def _table(look_up: Table[Tensor], _: TensorInfo) -> Tensor | None:
    permute = look_up.input.made_by(aten.permute)
    return permute and op(aten.table, permute.input, look_up.table).permute(*permute.dims)


@_SINKING.on(aten.cat)
def _cat(cat: Cat[Tensor], result: TensorInfo) -> Tensor | None:
    assert isinstance(cat.tensors, tuple)
    if (order := _shared_order(cat.tensors, result.rank)) is None:
        return None
    return op(aten.cat, tuple(_before(x, order) for x in cat.tensors), order[cat.dim]).permute(
        *order
    )


@_SINKING.on(aten.pad)
def _pad(pad: Pad[Tensor], result: TensorInfo) -> Tensor | None:
    if not (permute := pad.input.made_by(aten.permute)):
        return None
    pairs = pad_pairs(pad.pad, result.rank)
    padded = permute.input.pad([pairs[axis] for axis in _inverse(permute.dims)], pad.value)  # type: ignore[arg-type]
    return padded.permute(*permute.dims)


@_SINKING.on(aten.broadcast_to)
def _broadcast(broadcast: Reshape[Tensor], result: TensorInfo) -> Tensor | None:
    permute = broadcast.input.made_by(aten.permute)
    if not permute or len(permute.dims) != result.rank:
        return None
    sizes = [result.shape[axis] for axis in _inverse(permute.dims)]
    return permute.input.expand(*sizes).permute(*permute.dims)


@_SINKING.on(aten.view)
def _view(view: Reshape[Tensor], result: TensorInfo) -> Tensor | None:
    """If the axes that it merges were neighbours before the permutation too."""
    if not (permute := view.input.made_by(aten.permute)) or 0 in result.static_shape:
        return None
    x, sources, targets = permute.input, iter(permute.dims), iter(range(result.rank))
    long_axes = [axis for axis, size in enumerate(x.shape) if size != 1]
    runs = []
    for old, new in view_groups(view.input.shape, result.shape):
        axes = [next(sources) for _ in old]
        places = [long_axes.index(axis) for axis in axes if axis in long_axes]
        if places and places != list(range(places[0], places[0] + len(places))):
            return None
        runs.append((long_axes[places[0]] if places else axes[0], [next(targets) for _ in new]))
    order = [axis for _, axes in sorted(runs) for axis in axes]
    return x.view(*(result.shape[axis] for axis in order)).permute(*_inverse(order))


@_SINKING.on(aten.permute)
def _permuted_weights(permute: OnAxes[Tensor], _: TensorInfo) -> Tensor | None:
    """Constants of any size are stored in the layout in which they are used."""
    x = permute.input
    if x.value is None:
        return None
    return current().literal(Literal.of(x.value.transpose(permute.dims), weight_name(x)))


def _either_rule(record: AnyOp, operands: Any, result: TensorInfo) -> Tensor | None:
    simpler = RULES[record](operands, result) if record in RULES else None
    return _SINKING[record](operands, result) if simpler is None else simpler


class _Layout(Rebuilder):
    def node(self, node: Node) -> Sequence[Any]:
        if node.op not in PRODUCTS:
            return super().node(node)
        return [PRODUCTS[node.op](with_tensors(node.args, self.value), node.results[0])]


def to_channels_last(graph: Graph) -> None:
    _Layout(
        graph, Rules(RULES | {record: partial(_either_rule, record) for record in _SINKING})
    ).run()
