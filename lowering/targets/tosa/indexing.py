"""TOSA's ops that make, move and pick elements."""

from __future__ import annotations

from onnx_lower.dialects.dtypes import BOOL, I8
from onnx_lower.dialects.sizes import Size, product
from onnx_lower.dialects.torch.movement import pad_pairs, slice_bound
from onnx_lower.dialects.torch.operands import (
    Arange,
    Cat,
    Gather,
    Index,
    OnAxes,
    Pad,
    Reshape,
    Slice,
)
from onnx_lower.dialects.torch.record import TensorInfo, aligned, broadcast_shapes, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.functions import arange, positions, where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.targets.spelling import (
    WINDOW,
    WINDOW_UPDATE,
    Numbers,
    Window,
    WindowUpdate,
    array_text,
    filled,
    slice_update,
    spelt,
)
from onnx_lower.lowering.targets.tosa.table import FORMS, SPELLINGS

_MAX_RANK = 6  # at TOSA's one level with limits; beyond it, ops take one axis at a time
_RESHAPE = "tosa.reshape"

SPELLINGS.on(aten.full)(filled)
FORMS.on(aten.slice_scatter)(slice_update)


@SPELLINGS.on(aten.arange)
def _arange(counting: Arange, result: Tensor) -> Tensor:
    return constant(aten.arange.evaluate(*counting), result.dtype)


@SPELLINGS.on(aten.view)
def _view(view: Reshape[Tensor], result: Tensor) -> Tensor:
    x = view.input
    while x.node and (
        x.node.op is aten.static_cast or getattr(x.node.args, "name", "") == _RESHAPE
    ):
        x = x.node.args.input if x.node.op is aten.static_cast else x.node.args.inputs[0]
    return spelt(_RESHAPE if x.shape != result.shape else "", [x, Numbers(result.shape)], result)


@SPELLINGS.on(aten.broadcast_to)
def _broadcast(broadcast: Reshape[Tensor], result: Tensor) -> Tensor:
    x = broadcast.input.view(*aligned(broadcast.input.shape, result.rank))
    copies = tuple([new if old == 1 else 1 for old, new in zip(x.shape, result.shape)])
    if x.rank > _MAX_RANK:
        for axis, count in enumerate(copies):
            rows = x.view(product(x.shape[:axis]), 1, product(x.shape[axis:]))
            shape = replaced(x.shape, axis, result.shape[axis])
            x = rows.expand(*replaced(rows.shape, 1, count)).view(*shape)
        return x
    return spelt("tosa.tile", [x, Numbers(copies)], result)


@SPELLINGS.on(aten.permute)
def _permute(permute: OnAxes[Tensor], result: Tensor) -> Tensor:
    x, order = permute
    if x.rank > _MAX_RANK:
        axes = list(range(x.rank))
        for place, axis in enumerate(order):
            at, sizes = axes.index(axis), [permute.input.shape[axis] for axis in axes]
            runs = sizes[:place], sizes[place:at], sizes[at : at + 1], sizes[at + 1 :]
            x = x.view(*map(product, runs)).transpose(1, 2)
            axes.insert(place, axes.pop(at))
        return x.view(*result.shape)
    return spelt("tosa.transpose", [x], result, perms=array_text(order, "i32"))


@SPELLINGS.on(aten.flip)
def _flip(flip: OnAxes[Tensor], result: Tensor) -> Tensor:
    x = flip.input
    for axis in x.axes(flip.dims):
        x = spelt("tosa.reverse", [x], x, axis=f"{axis} : i32")
    return x


def padding_after(x: Tensor, axis: int, amount: Size) -> Tensor:
    later_axes: list[tuple[Size, Size]] = [(0, 0)] * (x.rank - axis - 1)
    return x.pad([(0, amount), *later_axes])


@SPELLINGS.on(aten.slice)
def _slice(part: Slice[Tensor], result: Tensor) -> Tensor:
    x, axis = part.input, part.input.axis(part.dim)
    start, length = slice_bound(part.start, x.shape[axis], 0, x.shape[axis]), result.shape[axis]
    if part.step == 1 or length == 1:
        starts = Numbers(replaced((0,) * x.rank, axis, start))
        return spelt("tosa.slice", [x, starts, Numbers(result.shape)], result)
    x = x.slice(axis, start, start + length * part.step)
    x = padding_after(x, axis, length * part.step - x.shape[axis])
    rows = x.view(product(result.shape[: axis + 1]), part.step, product(x.shape[axis + 1 :]))
    return rows.narrow(1, 0, 1).view(*result.shape)


@SPELLINGS.on(aten.cat)
def _cat(cat: Cat[Tensor], result: Tensor) -> Tensor:
    assert isinstance(cat.tensors, tuple)
    return spelt("tosa.concat", cat.tensors, result, axis=f"{result.axis(cat.dim)} : i32")


@SPELLINGS.on(aten.pad)
def _pad(pad: Pad[Tensor], result: Tensor) -> Tensor:
    amounts = Numbers(tuple([n for pair in pad_pairs(pad.pad, result.rank) for n in pair]))
    return spelt("tosa.pad", [pad.input, amounts, constant([pad.value], result.dtype)], result)


def _gathered(rows: Tensor, places: Tensor) -> Tensor:
    """From [batch, rows, width], at [batch, count]."""
    if rows.dtype == BOOL:
        return _gathered(rows.to(I8), places).to(BOOL)
    return spelt(
        "tosa.gather", [rows, places], TensorInfo((*places.shape, rows.shape[2]), rows.dtype)
    )


@SPELLINGS.on(aten.index_select)
def _index_select(gather: Gather[Tensor], result: Tensor) -> Tensor:
    x, axis, places = gather.input, gather.input.axis(gather.dim), gather.index
    rows = x.view(product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :]))
    return _gathered(rows, places.expand(rows.shape[0], *places.shape)).view(*result.shape)


@SPELLINGS.on(aten.gather)
def _gather(gather: Gather[Tensor], result: Tensor) -> Tensor:
    x, places = (t.move_axis(gather.dim, -1) for t in (gather.input, gather.index))
    for axis, size in enumerate(places.shape[:-1]):
        x = x.narrow(axis, 0, size)
    batch = product(places.shape[:-1])
    y = _gathered(x.view(batch, x.shape[-1], 1), places.view(batch, places.shape[-1]))
    return y.view(*places.shape).move_axis(-1, gather.dim)


@SPELLINGS.on(aten.index)
def _index(index: Index[Tensor], result: Tensor) -> Tensor:
    x, (places, *others) = index
    for more, size in zip(others, x.shape[1:]):
        places = places * size + more
    rows = x.flatten(0, len(others))
    return rows.take(places.expand(*broadcast_shapes(*(i.shape for i in index.indices)))).view(
        *result.shape
    )


@FORMS.on(WINDOW)
def _window(window: Window, _: Tensor) -> Tensor:
    return window.input.take(arange(window.length) + window.start, window.dim)


@FORMS.on(WINDOW_UPDATE)
def _window_update(update: WindowUpdate, _: Tensor) -> Tensor:
    x, axis, start, patch = update
    sources, length = positions(x, axis) - start, patch.shape[axis]
    spread = patch if length == 1 else patch.take(sources.clamp(0, length - 1).flatten(), axis)
    return where((sources >= 0) & (sources < length), spread, x)
