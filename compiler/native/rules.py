"""Which ops run natively, and what each is in terms of lazy tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I64, DType
from onnx_lower.dialects.sizes import Size, select
from onnx_lower.dialects.torch import OPS
from onnx_lower.dialects.torch.movement import pad_pairs, slice_bound
from onnx_lower.dialects.torch.operands import (
    Arange,
    Attention,
    AveragePool,
    Binary,
    Cat,
    Conversion,
    Convolution,
    Full,
    Gather,
    Gelu,
    Index,
    LayerNorm,
    MaxPool,
    OnAxes,
    OnAxis,
    Pad,
    Reduction,
    Reshape,
    Slice,
    Sum,
)
from onnx_lower.dialects.torch.record import AnyOp, Shape, TorchOp, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Node, values_in
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.kernels import convolutions, matrices, reductions
from onnx_lower.native.kernels.attention import attention
from onnx_lower.native.kernels.normalizing import normalize
from onnx_lower.native.kernels.windows import MAX_TAPS
from onnx_lower.native.llvm.instructions import Opcode, Own, instruction, is_computable, is_movable
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.ops import BYTE_MATMUL, QUANTIZED_MATMUL, ByteProduct, QuantizedProduct
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.exactness import Scrutiny
from onnx_lower.native.schedule.joining import concatenated, padded
from onnx_lower.native.schedule.lazy import Lazy, combined


@dataclass
class Site:
    """One op on its way into a schedule."""

    schedule: Schedule
    shape: Shape
    dtype: DType
    destination: Lazy | None  # where the result must end up, if it leaves the segment
    scrutiny: Scrutiny

    def apply(self, op: Opcode, *operands: Lazy, dtype: DType | None = None) -> Lazy:
        dtype = self.dtype if dtype is None else dtype
        return storing.apply(self.schedule, op, dtype, self.shape, *operands)

    def buffer_like(self, lazy: Lazy) -> Lazy:
        return self.destination or storing.laid_out_like(lazy, self.shape)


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


def runs_natively(node: Node, target: Target) -> bool:
    rule = RULES.get(node.op)
    if rule is None or len(node.results) != 1:
        return False
    for value in (*values_in(node.args, sizes=False), *node.results):
        if not isinstance(value, Tensor) or 0 in value.static_shape:
            return False
        if not (is_computable(value.dtype, target) if rule.computes else is_movable(value.dtype)):
            return False
    return bool(rule.accepts(node.args))


def _in_float32(operands: Sequence[Any]) -> bool:
    return bool(dtypes.working(operands[0].dtype) == F32)


def _is_number(x: Lazy) -> bool:
    value = storing.constant_value(x)
    return value is not None and value.size == 1 and value.item() == value.item()


# Elementwise.


def _elementwise(op: AnyOp, operands: Sequence[Lazy], site: Site) -> Lazy:
    bounded: dict[AnyOp, Own] = {aten.maximum: Own.AT_LEAST, aten.minimum: Own.AT_MOST}
    if op in bounded and dtypes.is_float(site.dtype) and any(map(_is_number, operands)):
        return site.apply(bounded[op], *sorted(operands, key=_is_number))
    return site.apply(op, *operands)


def _has_instruction(op: AnyOp, operands: Sequence[Tensor]) -> bool:
    return instruction(op, operands[-1].dtype) is not None


for _op in OPS.values():
    if instruction(_op, F32):
        _rule(_op, accepts=partial(_has_instruction, _op), inlines=True)(partial(_elementwise, _op))


@_rule(aten.gelu, accepts=_in_float32, inlines=True)
def _gelu(gelu: Gelu[Lazy], site: Site) -> Lazy:
    return gelu.input.then(Own.GELU_TANH if gelu.approximate == "tanh" else aten.gelu, site.dtype)


@_rule(aten.to_dtype, inlines=True)
def _conversion(conversion: Conversion[Lazy], site: Site) -> Lazy:
    return storing.converted(conversion.input, conversion.dtype)


def _is_small_power(power: Binary[Tensor]) -> bool:
    return power.other.scalar() in (1, 2, 3, 4) and power.other.rank <= power.input.rank


@_rule(aten.pow, accepts=_is_small_power, inlines=True)
def _power(power: Binary[Lazy], site: Site) -> Lazy:
    exponent = storing.constant_value(power.other)
    assert exponent is not None
    return reduce(partial(site.apply, aten.mul), [power.input] * int(exponent.item()))


@_rule(aten.full, inlines=True)
def _full(full: Full, site: Site) -> Lazy:
    return storing.expand(site.schedule, storing.scalar(full.fill_value, full.dtype), site.shape)


@_rule(aten.arange, inlines=True)
def _arange(arange: Arange, site: Site) -> Lazy:
    numbers = Lazy.reading(None, I64, site.shape, [arange.step], arange.start)
    return storing.converted(numbers, arange.dtype)


# Movement.


@_rule(aten.view, computes=False, inlines=True)
@_rule(aten.static_cast, computes=False, inlines=True)
def _view(view: Reshape[Lazy], site: Site) -> Lazy:
    return storing.view(site.schedule, view.input, *site.shape)


@_rule(aten.permute, computes=False, inlines=True)
def _permute(permute: OnAxes[Lazy], site: Site) -> Lazy:
    return permute.input.permute(permute.dims)


@_rule(aten.broadcast_to, computes=False, inlines=True)
def _broadcast(broadcast: Reshape[Lazy], site: Site) -> Lazy:
    return storing.expand(site.schedule, broadcast.input, site.shape)


@_rule(aten.slice, computes=False)
def _slice(part: Slice[Lazy], site: Site) -> Lazy:
    axis, size = part.dim % len(site.shape), part.input.shape[part.dim]
    start, count = slice_bound(part.start, size, 0, size), site.shape[axis]
    # A huge step takes one element, and must not overflow a stride.
    step = part.step if part.step < 2**31 else select(count > 1, part.step, 1)
    return storing.narrow(site.schedule, part.input, axis, start, count, step)


@_rule(aten.flip, computes=False, inlines=True)
def _flip(flip: OnAxes[Lazy], site: Site) -> Lazy:
    x = flip.input
    for axis in (axis % len(site.shape) for axis in flip.dims):
        x = storing.narrow(site.schedule, x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def _has_few_parts(cat: Cat[Tensor]) -> bool:
    return isinstance(cat.tensors, tuple) and len(cat.tensors) <= 256


@_rule(aten.cat, accepts=_has_few_parts, computes=False)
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


def _taken(
    site: Site, x: Lazy, indices: dict[int, Lazy], layout: Callable[[list[Size]], Sequence[Size]]
) -> Lazy:
    """Reads `x` at checked indices on some axes. `layout` maps its strides to the result's axes."""
    schedule = site.schedule
    x = storing.settled(schedule, x).merged()
    x = storing.dense(schedule, x) if any(group[1:] for group in x.groups) else x
    strides, offsets = [x.stride(axis) for axis in range(len(x.groups))], []
    for axis, index in indices.items():
        schedule.fault_sites.append((schedule.origin, x.shape[axis]))
        size, stride = (
            Lazy.reading(None, I64, (), offset=n) for n in (x.shape[axis], strides[axis])
        )
        index = storing.apply(schedule, Own.CHECK, I64, index.shape, index, size)
        *steps, check = index.steps
        index = replace(index, steps=(*steps, check._replace(site=len(schedule.fault_sites))))
        offsets.append(storing.apply(schedule, aten.mul, I64, index.shape, index, stride))
    total = reduce(partial(site.apply, aten.add, dtype=I64), offsets)
    buffer, start = storing.pointer(x)
    others = layout([0 if at in indices else stride for at, stride in enumerate(strides)])
    rest = Lazy.reading(buffer, x.dtype, site.shape, others, start)
    taken = combined(Own.TAKE, x.dtype, [storing.expand(schedule, total, site.shape)], rest)
    assert taken is not None
    result = site.buffer_like(x if len(x.groups) == len(site.shape) else taken)
    storing.store(schedule, taken, result)  # so that no later slice can skip a check
    return result


@_rule(aten.index_select, computes=False)
def _index_select(gather: Gather[Lazy], site: Site) -> Lazy:
    axis = gather.dim % len(site.shape)
    along = replaced([1] * len(site.shape), axis, site.shape[axis])
    return _taken(
        site, gather.input, {axis: storing.view(site.schedule, gather.index, *along)}, list
    )


@_rule(aten.gather, computes=False)
def _gather(gather: Gather[Lazy], site: Site) -> Lazy:
    return _taken(site, gather.input, {gather.dim % len(site.shape): gather.index}, list)


@_rule(aten.index, accepts=lambda index: len({x.rank for x in index.indices}) == 1, computes=False)
def _index(index: Index[Lazy], site: Site) -> Lazy:
    x, indices = index
    trailing = len(x.groups) - len(indices)
    spread = [storing.view(site.schedule, at, *at.shape, *[1] * trailing) for at in indices]
    leading: list[Size] = [0] * (len(site.shape) - trailing)
    return _taken(
        site, x, dict(enumerate(spread)), lambda strides: leading + strides[len(indices) :]
    )


# Reductions.


def _reduction_type(dtype: DType) -> DType:
    """The kernels take floats, and signed integers of at least 32 bits."""
    if dtypes.is_float(dtype) or dtype == I64:
        return dtypes.working(dtype)
    return I64 if dtype == dtypes.U32 else dtypes.I32


def _is_signed_or_narrow(reduction: Sequence[Any]) -> bool:
    return bool(reduction[0].dtype != dtypes.U64)


def _reduce(kind: str, reduction: Reduction[Lazy] | Sum[Lazy], site: Site) -> Lazy:
    x, wide = reduction.input, _reduction_type(site.dtype)
    axes = [axis % len(x.groups) for axis in reduction.dim]
    y = reductions.reduce(site.schedule, kind, storing.converted(x, wide), axes, reduction.keepdim)
    if kind == "sum" or wide == x.dtype or dtypes.is_float(wide):
        return y
    of_nothing = storing.scalar(dtypes.extremes(x.dtype)[kind == "min"], wide)
    return site.apply(aten.maximum if kind == "max" else aten.minimum, y, of_nothing, dtype=wide)


for _op, _kind in (aten.sum, "sum"), (aten.amax, "max"), (aten.amin, "min"):
    _rule(_op, accepts=_is_signed_or_narrow)(partial(_reduce, _kind))


@_rule(aten.softmax, accepts=_in_float32)
def _softmax(softmax: OnAxis[Lazy], site: Site) -> Lazy:
    order = [*replaced(range(len(site.shape)), softmax.dim), softmax.dim % len(site.shape)]
    rows = normalize(site.schedule, softmax.input.permute(order), 1, None)
    return rows.permute([order.index(axis) for axis in range(len(order))])


@_rule(aten.layer_norm, accepts=_in_float32)
def _layer_norm(norm: LayerNorm[Lazy], site: Site) -> Lazy:
    y = normalize(site.schedule, norm.input, len(norm.normalized_shape), norm.eps)
    y = site.apply(aten.mul, y, storing.converted(norm.weight, F32), dtype=F32)
    return site.apply(aten.add, y, storing.converted(norm.bias, F32), dtype=F32)


# Products and windows.


@_rule(aten.matmul, accepts=_in_float32)
def _matmul(product: Binary[Lazy], site: Site) -> Lazy:
    (a, b), schedule, shape = product, site.schedule, site.shape
    if len(b.groups) == 1:
        b, shape = storing.view(schedule, b, *b.shape, 1), (*shape, 1)
    if len(a.groups) == 1:
        a, shape = storing.view(schedule, a, 1, *a.shape), (*shape[:-1], 1, shape[-1])
    return storing.view(schedule, matrices.matmul(schedule, shape, a, b), *site.shape)


@_rule(QUANTIZED_MATMUL)
def _quantized_matmul(product: QuantizedProduct[Lazy], site: Site) -> Lazy:
    return matrices.quantized_matmul(site.schedule, site.shape, *product)


@_rule(BYTE_MATMUL)
def _byte_matmul(product: ByteProduct[Lazy], site: Site) -> Lazy:
    return matrices.byte_matmul(site.schedule, site.shape, *product)


@_rule(aten.attention, accepts=_in_float32)
def _attention(operands: Attention[Lazy], site: Site) -> Lazy:
    q, k, v, mask = operands[:4]
    return attention(site.schedule, site.shape, q, k, v, mask, operands.scale)


def _convolves(conv: Convolution[Tensor]) -> bool:
    if conv.transposed and (
        conv.weight.value is None or max(conv.dilation) > 1 or math.prod(conv.stride) > 64
    ):
        return False
    return _in_float32(conv) and None not in conv.weight.static_shape


@_rule(aten.convolution, accepts=_convolves)
def _convolution(conv: Convolution[Lazy], site: Site) -> Lazy:
    return convolutions.convolution(site.schedule, site.shape, conv, site.scrutiny)


def _pools(pool: MaxPool[Tensor] | AveragePool[Tensor]) -> bool:
    fits_float32 = _in_float32(pool) or pool.input.dtype.itemsize <= 2
    return fits_float32 and math.prod(pool.kernel_size) <= 4 * MAX_TAPS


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
