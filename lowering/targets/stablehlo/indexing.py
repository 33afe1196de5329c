"""StableHLO's ops that make, move, pick and sort elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects.dtypes import I64, DType
from onnx_lower.dialects.torch.movement import pad_pairs, slice_bound
from onnx_lower.dialects.torch.operands import (
    Arange,
    Cat,
    Gather,
    Index,
    OnAxes,
    Pad,
    Scatter,
    ScatterReduce,
    Slice,
    TopK,
)
from onnx_lower.dialects.torch.record import AnyOp, Shape, TensorInfo, broadcast_shapes, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op, results_of
from onnx_lower.lowering.ir.functions import stack
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.ordering import ordering_keys
from onnx_lower.lowering.targets.spelling import (
    SPELT,
    WINDOW,
    WINDOW_UPDATE,
    Window,
    WindowUpdate,
    array_text,
    filled,
    slice_update,
    spelling,
    spelt,
)
from onnx_lower.lowering.targets.stablehlo.table import SPELLINGS, combiner, element_name, stretched

_SCATTERS: dict[str, AnyOp] = {
    "sum": aten.add,
    "prod": aten.mul,
    "amax": aten.maximum,
    "amin": aten.minimum,
}

SPELLINGS.on(aten.full)(filled)
SPELLINGS.on(aten.view)(lambda view, y: spelt("stablehlo.reshape", [view.input], y))
SPELLINGS.on(aten.broadcast_to)(lambda broadcast, y: stretched(broadcast.input, y.shape))
SPELLINGS.on(aten.slice_scatter)(slice_update)


def _iota(shape: Shape, axis: int, dtype: DType = I64) -> Tensor:
    return spelt("stablehlo.iota", [], TensorInfo(shape, dtype), iota_dimension=f"{axis} : i64")


@SPELLINGS.on(aten.arange)
def _arange(arange: Arange, result: Tensor) -> Tensor:
    return (_iota(result.shape, 0) * arange.step + arange.start).to(result.dtype)


@SPELLINGS.on(aten.permute)
def _permute(permute: OnAxes[Tensor], result: Tensor) -> Tensor:
    return spelt("stablehlo.transpose", permute[:1], result, permutation=array_text(permute.dims))


@SPELLINGS.on(aten.flip)
def _flip(flip: OnAxes[Tensor], result: Tensor) -> Tensor:
    return spelt(
        "stablehlo.reverse", flip[:1], result, dimensions=array_text(result.axes(flip.dims))
    )


@SPELLINGS.on(aten.slice)
def _slice(part: Slice[Tensor], result: Tensor) -> Tensor:
    x, axis = part.input, part.input.axis(part.dim)
    start, end = (slice_bound(at, x.shape[axis], 0, x.shape[axis]) for at in (part.start, part.end))
    return spelt(
        "stablehlo.slice",
        [x],
        result,
        start_indices=array_text(replaced((0,) * x.rank, axis, start)),
        limit_indices=array_text(replaced(x.shape, axis, end)),
        strides=array_text(
            replaced((1,) * x.rank, axis, min(part.step, x.static_shape[axis] or 1))
        ),
    )


@SPELLINGS.on(WINDOW)
def _window(window: Window, result: Tensor) -> Tensor:
    starts = replaced([constant(0, I64)] * result.rank, window.dim, window.start)
    sizes = array_text(result.shape)
    return spelt("stablehlo.dynamic_slice", [window.input, *starts], result, slice_sizes=sizes)


@SPELLINGS.on(WINDOW_UPDATE)
def _window_update(update: WindowUpdate, result: Tensor) -> Tensor:
    starts = replaced([constant(0, I64)] * result.rank, update.dim, update.start)
    return spelt("stablehlo.dynamic_update_slice", [update.input, update.src, *starts], result)


@SPELLINGS.on(aten.cat)
def _cat(cat: Cat[Tensor], result: Tensor) -> Tensor:
    assert isinstance(cat.tensors, tuple)
    axis = f"{result.axis(cat.dim)} : i64"
    return spelt("stablehlo.concatenate", cat.tensors, result, dimension=axis)


@SPELLINGS.on(aten.pad)
def _pad(pad: Pad[Tensor], result: Tensor) -> Tensor:
    low, high = map(array_text, zip(*pad_pairs(pad.pad, result.rank)))
    inputs, none = [pad.input, constant(pad.value, result.dtype)], array_text([0] * result.rank)
    amounts = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": none}
    return spelt("stablehlo.pad", inputs, result, (), **amounts)


def _numbers(kind: str, **entries: Any) -> str:
    return f"#stablehlo.{kind}<{', '.join(f'{k} = {v}' for k, v in entries.items() if v != [])}>"


def _gathered(x: Tensor, axes: list[int], coordinates: Sequence[Tensor], result: Tensor) -> Tensor:
    """The coordinates are on those neighbouring axes, whose place their own axes take."""
    shape = broadcast_shapes(*(index.shape for index in coordinates))
    tuples = stack([stretched(index, shape) for index in coordinates], -1)
    numbers = _numbers(
        "gather",
        offset_dims=[at for at in range(result.rank) if not axes[0] <= at < axes[0] + len(shape)],
        collapsed_slice_dims=axes,
        start_index_map=axes,
        index_vector_dim=len(shape),
    )
    sizes = array_text([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return spelt(
        "stablehlo.gather", [x, tuples], result, dimension_numbers=numbers, slice_sizes=sizes
    )


def _coordinates(index: Tensor, axis: int) -> Sequence[Tensor]:
    """Of the elements that an index tensor names along one axis."""
    return replaced([_iota(index.shape, at) for at in range(index.rank)], axis, index)


@SPELLINGS.on(aten.index_select)
def _index_select(gather: Gather[Tensor], result: Tensor) -> Tensor:
    return _gathered(gather.input, [result.axis(gather.dim)], [gather.index], result)


@SPELLINGS.on(aten.gather)
def _gather(gather: Gather[Tensor], result: Tensor) -> Tensor:
    coordinates = _coordinates(gather.index, gather.dim)
    return _gathered(gather.input, [*range(result.rank)], coordinates, result)


@SPELLINGS.on(aten.index)
def _index(index: Index[Tensor], result: Tensor) -> Tensor:
    return _gathered(index.input, [*range(len(index.indices))], index.indices, result)


def _scattered(
    x: Tensor, coordinates: Sequence[Tensor], updates: Tensor, combine: AnyOp | None = None
) -> Tensor:
    shape, axes = (
        broadcast_shapes(*(index.shape for index in coordinates)),
        [*range(len(coordinates))],
    )
    tuples = stack([stretched(index, shape) for index in coordinates], -1)
    updates = stretched(updates, (*shape, *x.shape[len(axes) :]))
    numbers = _numbers(
        "scatter",
        update_window_dims=[*range(len(shape), updates.rank)],
        inserted_window_dims=axes,
        scatter_dims_to_operand_dims=axes,
        index_vector_dim=len(shape),
    )
    body = combiner(combine, x.dtype)
    return spelt(
        "stablehlo.scatter", [x, tuples, updates], x, body, scatter_dimension_numbers=numbers
    )


SPELLINGS.on(aten.index_put)(lambda put, _: _scattered(*put))


@SPELLINGS.on(aten.scatter, aten.scatter_reduce)  # type: ignore[arg-type]
def _scatter(scatter: Scatter[Tensor] | ScatterReduce[Tensor], result: Tensor) -> Tensor:
    x, axis, index, updates = scatter[:4]
    for at, size in enumerate(index.shape):
        updates = updates.narrow(at, 0, size)
    if not isinstance(scatter, ScatterReduce):
        return _scattered(x, _coordinates(index, axis), updates)
    y = _scattered(x.widen(), _coordinates(index, axis), updates.widen(), _SCATTERS[scatter.reduce])
    return y.to(result.dtype)


@SPELLINGS.on(aten.topk)
def _top_k(top: TopK[Tensor], _: Tensor) -> list[Tensor]:
    x, axis, keys = top.input, top.input.axis(top.dim), ordering_keys(top.input)
    key, place = f"tensor<{element_name(keys.dtype)}>", "tensor<i64>"
    direction = f"#stablehlo<comparison_direction {'GT' if top.largest else 'LT'}>"
    goes_first = [
        f"^bb0(%a: {key}, %b: {key}, %i: {place}, %j: {place}):",
        f'  %c = "stablehlo.compare"(%a, %b) <{{comparison_direction = {direction}}}>'
        f" : ({key}, {key}) -> tensor<i1>",
        '  "stablehlo.return"(%c) : (tensor<i1>) -> ()',
    ]
    pairs = [keys, _iota(x.shape, axis)]
    sort = spelling(
        "stablehlo.sort", pairs, pairs, goes_first, dimension=f"{axis} : i64", is_stable="true"
    )
    indices = results_of(SPELT, *sort)[1].narrow(axis, 0, top.k)
    return [op(aten.gather, x, axis, indices), indices]
