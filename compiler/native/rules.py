"""Which ops run natively, and what each is in terms of lazy tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I64, DType
from onnx_lower.dialects.sizes import product, same
from onnx_lower.dialects.torch.elementwise import ELEMENTWISE
from onnx_lower.dialects.torch.movement import pad_pairs
from onnx_lower.dialects.torch.operands import (
    Attention,
    AveragePool,
    Binary,
    Cat,
    Convolution,
    Gather,
    Gelu,
    IndexPut,
    LayerNorm,
    MaxPool,
    OnAxis,
    Pad,
    Reduction,
    Reshape,
    Running,
    Scatter,
    ScatterReduce,
    Slice,
    SliceScatter,
    Table,
    Unary,
    Vector,
)
from onnx_lower.dialects.torch.record import (
    AnyOp,
    Shape,
    TensorInfo,
    TorchOp,
    broadcast_shapes,
    replaced,
)
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Node, values_in
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.torch_to_loops import NESTS
from onnx_lower.native.kernels import (
    caches,
    columns,
    convolutions,
    forests,
    matrices,
    reductions,
    serial,
    suppression,
)
from onnx_lower.native.kernels.attention import attention
from onnx_lower.native.kernels.determinants import determinants
from onnx_lower.native.kernels.normalizing import normalize
from onnx_lower.native.kernels.recurrences import recurrence
from onnx_lower.native.kernels.sorting import least_positions
from onnx_lower.native.llvm.instructions import Opcode, Own, instruction, is_computable, is_movable
from onnx_lower.native.ops import (
    APPEND,
    BORDER,
    BYTE_CONVOLUTION,
    BYTE_MATMUL,
    LEAST,
    LEAVES,
    LOOK_UP,
    NARROW_MATMUL,
    RECUR,
    RESAMPLE,
    SUPPRESS,
    Append,
    Border,
    ByteConvolution,
    Least,
    Leaves,
    NarrowProduct,
    Recur,
    Resample,
    Suppress,
)
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.exactness import Scrutiny
from onnx_lower.native.schedule.joining import concatenated, padded
from onnx_lower.native.schedule.lazy import Lazy, combined, dense_strides
from onnx_lower.native.schedule.nests import Body, checked_offset


@dataclass
class Site:
    """One op on its way into a schedule."""

    schedule: Schedule
    shape: Shape
    dtype: DType
    destination: Lazy | None  # where the result must end up, if it leaves the run
    scrutiny: Scrutiny
    in_join: Callable[[Lazy], Lazy | None]  # its place in a concatenation, laid out like that

    def apply(self, op: Opcode, *operands: Lazy, dtype: DType | None = None) -> Lazy:
        dtype = self.dtype if dtype is None else dtype
        return storing.apply(self.schedule, op, dtype, self.shape, *operands)

    def buffer_like(self, lazy: Lazy) -> Lazy:
        return self.destination or self.in_join(lazy) or storing.laid_out_like(lazy, self.shape)


Build: TypeAlias = Callable[[Any, Site], Lazy]  # takes the op's operands, with tensors made lazy
_Build = TypeVar("_Build", bound=Build)
_Operands = TypeVar("_Operands")


class Rule(NamedTuple):
    build: Build
    accepts: Callable[[Any], object]  # takes the op's operands
    computes: bool  # or only moves elements
    inlines: bool  # its operands' loops become its own


RULES: dict[AnyOp, Rule] = {}


def _rule(
    *ops: TorchOp[..., _Operands],
    accepts: Callable[[_Operands], object] = lambda _: True,
    computes: bool = True,
    inlines: bool = False,
) -> Callable[[_Build], _Build]:
    def register(build: _Build) -> _Build:
        RULES.update(dict.fromkeys(ops, Rule(build, accepts, computes, inlines)))
        return build

    return register


def has_kernel(node: Node) -> bool:
    rule = RULES.get(node.op)
    if rule is None:
        return False
    fits = is_computable if rule.computes else is_movable
    values = *values_in(node.args, sizes=False), *node.results
    are_tensors = all(isinstance(x, Tensor) and fits(x.dtype) for x in values)
    return are_tensors and bool(rule.accepts(node.args))


def _in_float32(operands: Sequence[Any]) -> bool:
    return bool(dtypes.working(operands[0].dtype) == F32)


# The ops that have no kernel of their own are generated from their loop form.


def _mapped(op: AnyOp, operands: Any, site: Site) -> Lazy:
    return Body(site.schedule, site.shape, site.destination).whole(NESTS[op](operands, site).value)


def _from_loops(*ops: AnyOp, **traits: Any) -> None:
    for op in ops:
        _rule(op, **traits)(partial(_mapped, op))


def _has_instruction(op: AnyOp, operands: Sequence[Tensor]) -> bool:
    return instruction(op, operands[-1].dtype) is not None


for _op in ELEMENTWISE:
    if instruction(_op, F32) or instruction(_op, dtypes.F64):
        _from_loops(_op, accepts=partial(_has_instruction, _op), inlines=True)
_from_loops(aten.to_dtype, aten.view_dtype, aten.full, aten.arange, inlines=True)
_from_loops(aten.permute, aten.broadcast_to, aten.flip, computes=False, inlines=True)
_from_loops(aten.slice, aten.gather, aten.index, computes=False)


_MANY_ROWS = 8


def _takes_columns(x: Lazy, dim: int, site: Site) -> bool:
    """Whether the same elements are taken from many rows that lie in memory."""
    has_rows = dim == len(site.shape) - 1 and storing.guess(product(site.shape[:-1])) >= _MANY_ROWS
    return has_rows and x.dtype == F32 and x.is_dense and columns.can_shuffle(site.schedule.target)


@_rule(aten.index_select, computes=False)
def _index_select(gather: Gather[Lazy], site: Site) -> Lazy:
    schedule, x = site.schedule, storing.settled(site.schedule, gather.input)
    if not _takes_columns(x, gather.dim, site):
        return _mapped(aten.index_select, gather._replace(input=x), site)
    indices = checked_offset(schedule, gather.index, x.shape[-1], 1)
    return columns.take_columns(schedule, x, storing.view(schedule, indices, 1, site.shape[-1]))


def _taken(schedule: Schedule, x: Lazy, axis: int, indices: Lazy) -> Lazy:
    """Never stored here, so that the caller can choose the layout."""
    result = TensorInfo(replaced(x.shape, axis, *indices.shape), x.dtype)
    nest = NESTS[aten.index_select](Gather(x, axis, indices), result)
    return Body(schedule, result.shape, is_deferred=True).whole(nest.value)


@_rule(RESAMPLE)
def _resample(resample: Resample[Lazy], site: Site) -> Lazy:
    x, dim, indices, weights = resample
    schedule, x = site.schedule, storing.settled(site.schedule, x)
    if _takes_columns(x, dim, site):
        return columns.take_columns(schedule, x, indices, weights)
    indices, weights = (storing.settled(schedule, each) for each in (indices, weights))
    count, terms = site.shape[dim], []
    for tap in range(storing.guess(indices.shape[0])):
        index, weight = (storing.narrow(schedule, each, 0, tap, 1) for each in (indices, weights))
        taken = _taken(schedule, x, dim, storing.view(schedule, index, count))
        weight = storing.view(schedule, weight, *replaced([1] * len(site.shape), dim, count))
        terms.append(site.apply(aten.mul, taken, weight))
    y = site.buffer_like(x)
    storing.store(schedule, reduce(partial(site.apply, aten.add), terms), y)
    return y


def _reduced(op: AnyOp, operands: Any, site: Site) -> Lazy:
    nest = NESTS[op](operands, site)
    x = Body(site.schedule, nest.sizes).whole(nest.value)
    kind, wide = _REDUCTIONS[op], _reduction_type(x.dtype)
    y = reductions.reduce(
        site.schedule, kind, storing.converted(x, wide), nest.reduced, None in nest.written
    )
    if kind in ("sum", "prod") or wide == x.dtype or dtypes.is_float(wide):
        return y
    assert nest.combine is not None and nest.initial is not None
    of_nothing = storing.converted(Body(site.schedule, ()).value(nest.initial), wide)
    return site.apply(nest.combine, y, of_nothing, dtype=wide)


def _reduction_type(dtype: DType) -> DType:
    """The kernels take floats, and signed integers of at least 32 bits."""
    if dtypes.is_float(dtype) or dtype == I64:
        return dtypes.working(dtype)
    return I64 if dtype in (dtypes.U32, dtypes.U64) else dtypes.I32


def _has_signed_order(reduction: Reduction[Tensor]) -> bool:
    return bool(reduction.input.dtype != dtypes.U64)


_REDUCTIONS: dict[AnyOp, str] = {
    aten.sum: "sum",
    aten.prod: "prod",
    aten.amax: "max",
    aten.amin: "min",
}
for _op in aten.sum, aten.prod:
    _rule(_op)(partial(_reduced, _op))
for _op in aten.amax, aten.amin:
    _rule(_op, accepts=_has_signed_order)(partial(_reduced, _op))


# Functions with code of their own.

_SMALL_POWERS = 1, 2, 3, 4


@_rule(aten.gelu, accepts=_in_float32, inlines=True)
def _gelu(gelu: Gelu[Lazy], site: Site) -> Lazy:
    return gelu.input.then(Own.GELU_TANH if gelu.approximate == "tanh" else aten.gelu, site.dtype)


def _takes_power(power: Binary[Tensor]) -> bool:
    return dtypes.is_float(power.input.dtype) or power.other.scalar() in _SMALL_POWERS


@_rule(aten.pow, accepts=_takes_power, inlines=True)
def _power(power: Binary[Lazy], site: Site) -> Lazy:
    known = storing.constant_value(power.other)
    if known is None or known.size != 1 or known.item() not in _SMALL_POWERS:
        return _mapped(aten.pow, power, site)
    base = storing.expand(site.schedule, power.input, site.shape)
    return reduce(partial(site.apply, aten.mul), [base] * int(known.item()))


@_rule(LOOK_UP, inlines=True)
def _look_up(look_up: Table[Lazy], site: Site) -> Lazy:
    buffer, offset = storing.pointer(storing.dense(site.schedule, look_up.table))
    table = Lazy.reading(buffer, site.dtype, site.shape, [0] * len(site.shape), offset)
    y = combined(Own.LOOK_UP, site.dtype, [look_up.input], table)
    assert y is not None
    return y


# Views and joins.


VIEWS: set[AnyOp] = {
    aten.view,
    aten.static_cast,
    aten.flatten,
    aten.unflatten,
    aten.unsqueeze,
    aten.squeeze,
}


JOINS: set[AnyOp] = {aten.cat, aten.pad, BORDER, RESAMPLE}  # they write to any destination


@_rule(*VIEWS, computes=False, inlines=True)
def _view(view: Reshape[Lazy], site: Site) -> Lazy:
    return storing.view(site.schedule, view.input, *site.shape)


@_rule(aten.cat, computes=False)
def _cat(cat: Cat[Lazy], site: Site) -> Lazy:
    parts = cat.tensors
    assert isinstance(parts, tuple)
    largest = max(parts, key=lambda part: storing.guess(part.shape[cat.dim]))
    return concatenated(site.schedule, parts, cat.dim % len(site.shape), site.buffer_like(largest))


@_rule(aten.pad, computes=False)
def _pad(pad: Pad[Lazy], site: Site) -> Lazy:
    befores = [before for before, _ in pad_pairs(pad.pad, len(site.shape))]
    value = storing.scalar(pad.value, site.dtype)
    return padded(site.schedule, pad.input, befores, value, site.buffer_like(pad.input))


@_rule(BORDER, computes=False)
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
                storing.store(schedule, _taken(schedule, filled, axis, indices), margin)
        filled = wider
    return filled


@_rule(aten.tensor)
def _vector(vector: Vector, site: Site) -> Lazy:
    parts = [storing.view(site.schedule, storing.scalar(n, site.dtype), 1) for n in vector.data]
    return concatenated(
        site.schedule, parts, 0, site.destination or storing.fresh(site.dtype, site.shape)
    )


# Updates. Each gets its first operand's own memory as its destination, if nothing else needs that.

UPDATES: set[AnyOp] = {aten.slice_scatter, aten.scatter, aten.scatter_reduce, aten.index_put}


def _updatable(x: Lazy, site: Site) -> Lazy:
    y = site.destination or storing.fresh(site.dtype, site.shape)
    if x.accesses[0].buffer is not y.accesses[0].buffer:
        storing.store(site.schedule, storing.reshaped(site.schedule, x, y.shape), y)
    return y


@_rule(aten.slice_scatter, computes=False)
def _slice_scatter(update: SliceScatter[Lazy], site: Site) -> Lazy:
    y, new = _updatable(update.input, site), update.src
    part = NESTS[aten.slice](Slice(y, *update[2:]), new)
    storing.store(site.schedule, new, Body(site.schedule, new.shape).whole(part.value))
    return y


@_rule(aten.scatter, computes=False)
@_rule(aten.scatter_reduce)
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


@_rule(aten.index_put, computes=False)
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


@_rule(APPEND, computes=False)
def _append(cache: Append[Lazy], site: Site) -> Lazy:
    y = site.destination or storing.fresh(site.dtype, site.shape)
    return caches.append(site.schedule, site.shape, y, *cache[:3])


# Along an axis.


@_rule(aten.cumsum)
def _running_sum(total: Running[Lazy], site: Site) -> Lazy:
    return serial.running(site.schedule, aten.add, total.input, total.dim % len(site.shape))


@_rule(aten.cumprod)
def _running_product(total: Running[Lazy], site: Site) -> Lazy:
    return serial.running(site.schedule, aten.mul, total.input, total.dim % len(site.shape))


@_rule(LEAST)
def _least(least: Least[Lazy], site: Site) -> Lazy:
    return least_positions(site.schedule, least.keys, site.shape)


@_rule(RECUR)
def _recur(recur: Recur[Lazy], site: Site) -> Lazy:
    others = {
        "x": recur.input,
        "bias": recur.bias,
        "initial": recur.initial,
        "lengths": recur.lengths,
    }
    return recurrence(site.schedule, site.shape, recur.cell, recur.matrix, **others)


@_rule(LEAVES)
def _leaves(descent: Leaves[Lazy], site: Site) -> Lazy:
    return forests.leaves(site.schedule, *descent)


@_rule(SUPPRESS)
def _suppress(boxes: Suppress[Lazy], site: Site) -> Lazy:
    return suppression.survivors(site.schedule, site.shape, *boxes[:3])


# Norms.


def _softmax(kind: AnyOp, softmax: OnAxis[Lazy], site: Site) -> Lazy:
    order = [*replaced(range(len(site.shape)), softmax.dim), softmax.dim % len(site.shape)]
    rows = normalize(site.schedule, kind, softmax.input.permute(order), 1)
    return rows.permute([order.index(axis) for axis in range(len(order))])


for _op in aten.softmax, aten.log_softmax:
    _rule(_op, accepts=_in_float32)(partial(_softmax, _op))


@_rule(aten.layer_norm, accepts=_in_float32)
def _layer_norm(norm: LayerNorm[Lazy], site: Site) -> Lazy:
    y = normalize(site.schedule, aten.layer_norm, norm.input, len(norm.normalized_shape), norm.eps)
    y = site.apply(aten.mul, y, storing.converted(norm.weight, F32), dtype=F32)
    return site.apply(aten.add, y, storing.converted(norm.bias, F32), dtype=F32)


# Products and windows.


@_rule(BYTE_MATMUL)
@_rule(aten.matmul, accepts=lambda product: dtypes.is_float(product.input.dtype))
def _matmul(product: Binary[Lazy], site: Site) -> Lazy:
    (a, b), schedule, shape = product, site.schedule, site.shape
    if len(b.groups) == 1:
        b, shape = storing.view(schedule, b, *b.shape, 1), (*shape, 1)
    if len(a.groups) == 1:
        a, shape = storing.view(schedule, a, 1, *a.shape), (*shape[:-1], 1, shape[-1])
    return storing.view(schedule, matrices.matmul(schedule, shape, a, b), *site.shape)


@_rule(aten.det)
def _determinant(det: Unary[Lazy], site: Site) -> Lazy:
    return determinants(site.schedule, storing.converted(det.input, dtypes.working(site.dtype)))


@_rule(NARROW_MATMUL)
def _narrow_matmul(product: NarrowProduct[Lazy], site: Site) -> Lazy:
    return matrices.narrow_matmul(site.schedule, site.shape, *product)


@_rule(aten.attention, accepts=_in_float32)
def _attention(operands: Attention[Lazy], site: Site) -> Lazy:
    q, k, v, mask = operands[:4]
    return attention(site.schedule, site.shape, q, k, v, mask, operands.scale)


def _convolves(conv: Convolution[Tensor]) -> bool:
    if conv.transposed and (
        conv.weight.value is None or max(conv.dilation) > 1 or math.prod(conv.stride) > 64
    ):
        return False
    return _in_float32(conv) and all(conv.weight.static_shape)


@_rule(aten.convolution, accepts=_convolves)
def _convolution(conv: Convolution[Lazy], site: Site) -> Lazy:
    return convolutions.convolution(site.schedule, site.shape, conv, site.scrutiny)


@_rule(BYTE_CONVOLUTION)
def _byte_convolution(conv: ByteConvolution[Lazy], site: Site) -> Lazy:
    return convolutions.convolution(
        site.schedule, site.shape, conv.plain(), site.scrutiny, conv.filler
    )


_MAX_POOLED = 196


def _pools(pool: MaxPool[Tensor] | AveragePool[Tensor]) -> bool:
    fits_float32 = _in_float32(pool) or pool.input.dtype.itemsize <= 2
    return fits_float32 and math.prod(pool.kernel_size) <= _MAX_POOLED


@_rule(aten.max_pool2d, aten.max_pool3d, accepts=_pools)
def _max_pool(pool: MaxPool[Lazy], site: Site) -> Lazy:
    y = convolutions.pooled(site.schedule, "max", site.shape, *pool)
    if dtypes.is_float(site.dtype):
        return y
    return site.apply(
        Own.AT_LEAST, y, storing.scalar(dtypes.extremes(site.dtype)[0], F32), dtype=F32
    )


@_rule(aten.avg_pool2d, aten.avg_pool3d, accepts=_pools)
def _average_pool(pool: AveragePool[Lazy], site: Site) -> Lazy:
    schedule, x = site.schedule, pool.input
    window = pool.kernel_size, pool.stride, pool.padding, [1] * len(pool.kernel_size)
    counts = storing.scalar(math.prod(pool.kernel_size), F32)
    if any(pool.padding) and not pool.count_include_pad:
        ones = storing.expand(schedule, storing.scalar(1, F32), (1, 1, *x.shape[2:]))
        counts = convolutions.pooled(schedule, "sum", (1, 1, *site.shape[2:]), ones, *window)
    sums = convolutions.pooled(schedule, "sum", site.shape, x, *window)
    return site.apply(aten.div, sums, counts, dtype=F32)
