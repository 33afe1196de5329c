"""Which ops run natively, and what each is in terms of lazy tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I64, DType
from onnx_lower.dialects.sizes import Size, product, select
from onnx_lower.dialects.torch import OPS
from onnx_lower.dialects.torch.movement import pad_pairs, slice_bound
from onnx_lower.dialects.torch.record import Shape, replaced
from onnx_lower.lowering.graph import Node, values_in
from onnx_lower.lowering.tensor import Tensor
from onnx_lower.native import convolutions, matrices, reductions, storing
from onnx_lower.native.attention import attention
from onnx_lower.native.commands import Schedule
from onnx_lower.native.exactness import Scrutiny
from onnx_lower.native.instructions import instruction, is_computable, is_movable
from onnx_lower.native.joining import concatenated, padded
from onnx_lower.native.lazy import Lazy, combined
from onnx_lower.native.normalizing import normalize
from onnx_lower.native.target import Target
from onnx_lower.native.windows import MAX_TAPS


@dataclass
class Site:
    """One op on its way into a schedule."""

    schedule: Schedule
    shape: Shape
    dtype: DType
    destination: Lazy | None  # where the result must end up, if it leaves the segment
    scrutiny: Scrutiny

    def apply(self, name: str, *operands: Lazy, dtype: DType | None = None) -> Lazy:
        return storing.apply(
            self.schedule, name, self.dtype if dtype is None else dtype, self.shape, *operands
        )

    def buffer_like(self, lazy: Lazy) -> Lazy:
        return self.destination or storing.laid_out_like(lazy, self.shape)


class Rule(NamedTuple):
    build: Callable[..., Lazy]  # takes the site and the op's arguments, with tensors made lazy
    accepts: Callable[..., object]  # takes the op's arguments
    computes: bool  # or only moves elements
    inlines: bool  # its operands' loops become its own


RULES: dict[str, Rule] = {}


def _rule(
    name: str,
    accepts: Callable[..., object] = lambda *_: True,
    computes: bool = True,
    inlines: bool = False,
) -> Callable[[Callable[..., Lazy]], Callable[..., Lazy]]:
    return lambda build: RULES.setdefault(name, Rule(build, accepts, computes, inlines)).build


def runs_natively(node: Node, target: Target) -> bool:
    rule = RULES.get(node.op.name)
    if rule is None or len(node.results) != 1:
        return False
    for value in (*values_in(node.args, sizes=False), *node.results):
        if not isinstance(value, Tensor) or 0 in value.static_shape:
            return False
        if not (is_computable(value.dtype, target) if rule.computes else is_movable(value.dtype)):
            return False
    return bool(rule.accepts(*node.args))


def _single(x: Tensor, *_: Any) -> bool:
    return dtypes.working(x.dtype) == F32


def _is_number(x: Lazy) -> bool:
    value = storing.constant_value(x)
    return value is not None and value.size == 1 and value.item() == value.item()


# Elementwise.


def _elementwise(name: str, site: Site, *operands: Lazy) -> Lazy:
    bounded = {"aten.maximum": "at least", "aten.minimum": "at most"}
    if name in bounded and dtypes.is_float(site.dtype) and any(map(_is_number, operands)):
        return site.apply(bounded[name], *sorted(operands, key=_is_number))
    return site.apply(name, *operands)


for _name in OPS:
    if instruction(_name, F32):
        _rule(
            _name,
            partial(lambda name, *args: instruction(name, args[-1].dtype), _name),
            inlines=True,
        )(partial(_elementwise, _name))

_rule("aten.gelu", _single, inlines=True)(lambda site, x, form: x.then(f"gelu {form}", site.dtype))
_rule("aten.to.dtype", inlines=True)(lambda site, x, dtype: storing.converted(x, dtype))


@_rule(
    "aten.pow.Tensor_Tensor",
    lambda x, n: n.scalar() in (1, 2, 3, 4) and n.rank <= x.rank,
    inlines=True,
)
def _power(site: Site, x: Lazy, exponent: Any) -> Lazy:
    power: Any = storing.constant_value(exponent)
    return reduce(partial(site.apply, "aten.mul.Tensor"), [x] * int(power.item()))


_rule("aten.full", inlines=True)(
    lambda site, sizes, value, dtype: storing.expand(
        site.schedule, storing.scalar(value, dtype), site.shape
    )
)
_rule("aten.arange.start_step", inlines=True)(
    lambda site, start, end, step, dtype: storing.converted(
        Lazy.reading(None, I64, site.shape, [step], start), dtype
    )
)

# Movement.

_moves = partial(_rule, computes=False)
for _name in "aten.view", "tensor_static_info_cast":
    _moves(_name, inlines=True)(lambda site, x, *_: storing.view(site.schedule, x, *site.shape))
_moves("aten.permute", inlines=True)(lambda site, x, order: x.permute(order))
_moves("aten.broadcast_to", inlines=True)(
    lambda site, x, sizes: storing.expand(site.schedule, x, site.shape)
)


@_moves("aten.slice.Tensor")
def _slice(site: Site, x: Lazy, axis: int, start: Size, end: Size, step: int) -> Lazy:
    axis, size = axis % len(site.shape), x.shape[axis]
    return storing.narrow(
        site.schedule,
        x,
        axis,
        slice_bound(start, size, 0, size),
        site.shape[axis],
        # A huge step takes one element, and must not overflow a stride.
        step if step < 2**31 else select(site.shape[axis] > 1, step, 1),
    )


@_moves("aten.flip", inlines=True)
def _flip(site: Site, x: Lazy, axes: Sequence[int]) -> Lazy:
    for axis in (axis % len(site.shape) for axis in axes):
        x = storing.narrow(site.schedule, x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@_moves("aten.cat", lambda parts, axis: isinstance(parts, tuple) and len(parts) <= 256)
def _cat(site: Site, parts: Sequence[Lazy], axis: int) -> Lazy:
    largest = max(parts, key=lambda part: storing.guess(part.shape[axis]))
    return concatenated(site.schedule, parts, axis % len(site.shape), site.buffer_like(largest))


@_moves("aten.constant_pad_nd")
def _pad(site: Site, x: Lazy, pads: Shape, value: Any) -> Lazy:
    befores = [before for before, _ in pad_pairs(pads, len(site.shape))]
    return padded(site.schedule, x, befores, storing.scalar(value, site.dtype), site.buffer_like(x))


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
        index = storing.apply(
            schedule, f"check {len(schedule.fault_sites)}", I64, index.shape, index, size
        )
        offsets.append(storing.apply(schedule, "aten.mul.Tensor", I64, index.shape, index, stride))
    offset = storing.expand(
        schedule, reduce(partial(site.apply, "aten.add.Tensor", dtype=I64), offsets), site.shape
    )
    buffer, start = storing.pointer(x)
    rest = Lazy.reading(
        buffer,
        x.dtype,
        site.shape,
        layout([0 if at in indices else n for at, n in enumerate(strides)]),
        start,
    )
    taken = combined("take", x.dtype, [offset], rest)
    assert taken is not None
    result = site.buffer_like(x if len(x.groups) == len(site.shape) else taken)
    storing.store(schedule, taken, result)  # so that no later slice can skip a check
    return result


@_moves("aten.index_select")
def _index_select(site: Site, x: Lazy, axis: int, indices: Lazy) -> Lazy:
    along = storing.view(
        site.schedule, indices, *replaced([1] * len(site.shape), axis, site.shape[axis])
    )
    return _taken(site, x, {axis % len(site.shape): along}, list)


@_moves("aten.gather")
def _gather(site: Site, x: Lazy, axis: int, indices: Lazy) -> Lazy:
    return _taken(site, x, {axis % len(site.shape): indices}, list)


@_moves(
    "aten.index.Tensor_hacked_twin", lambda x, indices: len({index.rank for index in indices}) == 1
)
def _index(site: Site, x: Lazy, indices: Sequence[Lazy]) -> Lazy:
    trailing = len(x.groups) - len(indices)
    spread = [
        storing.view(site.schedule, index, *index.shape, *[1] * trailing) for index in indices
    ]
    leading: list[Size] = [0] * (len(site.shape) - trailing)
    return _taken(
        site, x, dict(enumerate(spread)), lambda strides: leading + strides[len(indices) :]
    )


# Reductions.


def _reducible(x: Tensor, *_: Any) -> bool:
    return x.dtype != dtypes.U64


def _reduce(kind: str, site: Site, x: Lazy, axes: Sequence[int], keep: bool, *_: Any) -> Lazy:
    axes, small = (
        [axis % len(x.groups) for axis in axes],
        dtypes.kind(x.dtype) in "bu" or x.dtype.itemsize < 4,
    )
    wide = (
        dtypes.working(x.dtype)
        if dtypes.is_float(x.dtype) or not small
        else I64
        if x.dtype == dtypes.U32
        else dtypes.I32
    )
    y = reductions.reduce(
        site.schedule, "sum" if kind == "mean" else kind, storing.converted(x, wide), axes, keep
    )
    if kind == "mean":
        return site.apply(
            "aten.div.Tensor",
            y,
            storing.scalar(product(x.shape[axis] for axis in axes), y.dtype),
            dtype=y.dtype,
        )
    if (
        kind != "sum" and wide != x.dtype and not dtypes.is_float(wide)
    ):  # of no elements, it is its own type's extreme
        bound = storing.scalar(dtypes.extremes(x.dtype)[kind == "min"], wide)
        return site.apply("aten.maximum" if kind == "max" else "aten.minimum", y, bound, dtype=wide)
    return y


for _name, _kind in {"sum.dim_IntList": "sum", "amax": "max", "amin": "min"}.items():
    _rule(f"aten.{_name}", _reducible)(partial(_reduce, _kind))
_rule("aten.mean.dim", lambda x, *_: dtypes.is_float(x.dtype))(partial(_reduce, "mean"))


@_rule("aten._softmax", _single)
def _softmax(site: Site, x: Lazy, axis: int) -> Lazy:
    order = [*replaced(range(len(site.shape)), axis), axis % len(site.shape)]
    return normalize(site.schedule, x.permute(order), 1, None).permute(
        [order.index(at) for at in range(len(order))]
    )


@_rule("aten.layer_norm", _single)
def _layer_norm(site: Site, x: Lazy, sizes: Shape, scale: Lazy, bias: Lazy, epsilon: float) -> Lazy:
    y = site.apply(
        "aten.mul.Tensor",
        normalize(site.schedule, x, len(sizes), epsilon),
        storing.converted(scale, F32),
        dtype=F32,
    )
    return site.apply("aten.add.Tensor", y, storing.converted(bias, F32), dtype=F32)


# Products.


@_rule("aten.matmul", _single)
def _matmul(site: Site, a: Lazy, b: Lazy) -> Lazy:
    schedule, shape = site.schedule, site.shape
    if len(b.groups) == 1:
        b, shape = storing.view(schedule, b, *b.shape, 1), (*shape, 1)
    if len(a.groups) == 1:
        a, shape = storing.view(schedule, a, 1, *a.shape), (*shape[:-1], 1, shape[-1])
    return storing.view(schedule, matrices.matmul(schedule, shape, a, b), *site.shape)


_rule("native.quantized_matmul")(
    lambda site, *args: matrices.quantized_matmul(site.schedule, site.shape, *args)
)
_rule("native.byte_matmul")(
    lambda site, *args: matrices.byte_matmul(site.schedule, site.shape, *args)
)
_rule("aten.scaled_dot_product_attention", _single)(
    lambda site, q, k, v, mask, dropout, causal, scale: attention(
        site.schedule, site.shape, q, k, v, mask, scale
    )
)


def _convolves(
    x: Tensor,
    w: Tensor,
    bias: Any,
    strides: Any,
    pads: Any,
    dilations: Any,
    transposed: bool,
    *_: Any,
) -> bool:
    usable = not transposed or (
        w.value is not None and max(dilations) == 1 and math.prod(strides) <= 64
    )
    return _single(x) and None not in w.static_shape and usable


@_rule("aten.convolution", _convolves)
def _convolution(site: Site, *args: Any) -> Lazy:
    return convolutions.convolution(site.schedule, site.shape, *args, scrutiny=site.scrutiny)  # type: ignore[misc]


def _pools(x: Tensor, kernel: Sequence[int], *_: Any) -> bool:
    return (_single(x) or x.dtype.itemsize <= 2) and math.prod(kernel) <= 4 * MAX_TAPS


def _max_pool(site: Site, x: Lazy, *window: Sequence[int]) -> Lazy:
    y = convolutions.pooled(site.schedule, "max", site.shape, x, *window)
    return (
        y
        if dtypes.is_float(site.dtype)
        else site.apply(
            "at least", y, storing.scalar(dtypes.extremes(site.dtype)[0], F32), dtype=F32
        )
    )


def _average_pool(
    site: Site, x: Lazy, kernel: Any, strides: Any, pads: Any, ceil: bool, count_pads: bool
) -> Lazy:
    window, counts = (
        (kernel, strides, pads, [1] * len(kernel)),
        storing.scalar(math.prod(kernel), F32),
    )
    if any(pads) and not count_pads:
        ones = storing.expand(site.schedule, storing.scalar(1, F32), (1, 1, *x.shape[2:]))
        counts = convolutions.pooled(site.schedule, "sum", (1, 1, *site.shape[2:]), ones, *window)
    return site.apply(
        "aten.div.Tensor",
        convolutions.pooled(site.schedule, "sum", site.shape, x, *window),
        counts,
        dtype=F32,
    )


for _rank in 2, 3:
    _rule(f"aten.max_pool{_rank}d", _pools)(_max_pool)
    _rule(f"aten.avg_pool{_rank}d", _pools)(_average_pool)
