"""Local simplifications, applied as each op is built. None changes a result, not even -0.0."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.sizes import Size, call_of, same, select
from onnx_lower.dialects.torch.operands import (
    Binary,
    Cat,
    Conversion,
    Flatten,
    OnAxes,
    OnAxis,
    Reduction,
    Reshape,
    Slice,
    Sum,
    Unary,
    Unflatten,
    Where,
)
from onnx_lower.dialects.torch.record import TensorInfo, replaced
from onnx_lower.dialects.transposition import reduce_transpose
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.folding import MAX_FOLDED
from onnx_lower.lowering.ir.functions import full, zeros
from onnx_lower.lowering.ir.rules import Rules
from onnx_lower.lowering.ir.tensor import Tensor

RULES = Rules()


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    canonical = current().canonical
    return len(a) == len(b) and all(same(canonical(m), canonical(n)) for m, n in zip(a, b))


# Movement.


@RULES.on(aten.view)
def _view(view: Reshape[Tensor], _: TensorInfo) -> Tensor | None:
    if same_shape(view.input.shape, view.size):
        return view.input
    inner = view.input.made_by(aten.view)
    return op(aten.view, inner.input, view.size) if inner else None


def _as_view(reshape: OnAxis[Tensor] | Unflatten[Tensor], result: TensorInfo) -> Tensor:
    return op(aten.view, reshape.input, result.shape)


RULES.on(aten.unflatten)(_as_view)
RULES.on(aten.unsqueeze, aten.squeeze)(_as_view)


@RULES.on(aten.flatten)
def _flatten(flatten: Flatten[Tensor], result: TensorInfo) -> Tensor:
    """Also finds a broadcast of an unknown size again, in the form that torch-mlir is given."""
    x, axis = flatten.input, flatten.input.axis(flatten.start_dim)
    repeated = x.made_by(aten.broadcast_to)
    if repeated and x.axis(flatten.end_dim) == axis + 1 and repeated.input.rank == x.rank:
        size, copies = x.shape[axis : axis + 2]
        chosen = call_of(copies, "select")
        stretches = chosen and chosen[0] == (size == 1) and same(chosen[2], 1)
        if (
            chosen
            and stretches
            and same_shape(repeated.input.shape, replaced(x.shape, axis + 1, 1))
        ):
            target = chosen[1]
            if not current().knows((size == 1) | (size == target)):
                target = select(size == 1, target, size)
            source = repeated.input.unflatten(axis + 1)
            return op(aten.broadcast_to, source, replaced(source.shape, axis, target))
    return op(aten.view, x, result.shape)


@RULES.on(aten.permute)
def _permute(permute: OnAxes[Tensor], result: TensorInfo) -> Tensor | None:
    x, order = permute
    if inner := x.made_by(aten.permute):
        return inner.input.permute(*(inner.dims[axis] for axis in order))
    return x.view(*result.shape) if len(reduce_transpose(x.shape, order)[1]) < 2 else None


@RULES.on(aten.broadcast_to)
def _broadcast_to(broadcast: Reshape[Tensor], result: TensorInfo) -> Tensor | None:
    x = broadcast.input
    only_adds_units = same_shape((1,) * (result.rank - x.rank) + x.shape, result.shape)
    return x.view(*result.shape) if only_adds_units else None


@RULES.on(aten.slice)
def _slice(part: Slice[Tensor], result: TensorInfo) -> Tensor | None:
    return part.input if same_shape(result.shape, part.input.shape) else None


@RULES.on(aten.cat)
def _cat(cat: Cat[Tensor], _: TensorInfo) -> Tensor | None:
    if not isinstance(parts := cat.tensors, tuple):
        return None
    filled = tuple(part for part in parts if not same(part.shape[cat.dim], 0)) or parts[:1]
    if len(filled) == 1:
        return filled[0]
    return op(aten.cat, filled, cat.dim) if len(filled) < len(parts) else None


# Elementwise.


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if dtypes.is_integer(narrow) and dtypes.is_integer(wide):
        (low, high), (least, most) = dtypes.finite_range(narrow), dtypes.finite_range(wide)
        return bool(least <= low and high <= most)
    is_wider = wide in (dtypes.F32, dtypes.F64) and wide.itemsize > narrow.itemsize
    return is_wider and dtypes.is_float(narrow)


@RULES.on(aten.to_dtype)
def _to_dtype(conversion: Conversion[Tensor], _: TensorInfo) -> Tensor | None:
    x, dtype = conversion
    if x.dtype == dtype:
        return x
    inner = x.made_by(aten.to_dtype)
    if inner and inner.input.dtype == dtype and _holds_every_value(x.dtype, dtype):
        return inner.input
    return None


@RULES.on(aten.view_dtype)
def _view_dtype(cast: Conversion[Tensor], _: TensorInfo) -> Tensor | None:
    return cast.input if cast.input.dtype == cast.dtype else None


def _unless_changed(x: Tensor, other: Tensor, neutral: int) -> Tensor | None:
    """`x`, if `other` is that neutral element. Floats have no 0, as -0.0 + 0.0 is 0.0."""
    exact = dtypes.is_integer(x.dtype) or (neutral == 1 and dtypes.is_float(x.dtype))
    return x if other.scalar() == neutral and exact and other.rank <= x.rank else None


def _either_unchanged(a: Tensor, b: Tensor, neutral: int) -> Tensor | None:
    first = _unless_changed(a, b, neutral)
    return _unless_changed(b, a, neutral) if first is None else first


RULES.on(aten.add)(lambda add, _: _either_unchanged(add.input, add.other, 0))
RULES.on(aten.sub)(lambda sub, _: _unless_changed(sub.input, sub.other, 0))
RULES.on(aten.mul)(lambda mul, _: _either_unchanged(mul.input, mul.other, 1))
RULES.on(aten.div)(lambda div, _: _unless_changed(div.input, div.other, 1))


@RULES.on(aten.pow)
def _square(power: Binary[Tensor], _: TensorInfo) -> Tensor | None:
    x, exponent = power
    return x * x if exponent.scalar() == 2 and exponent.rank <= x.rank else None


@RULES.on(aten.where)
def _where(where: Where[Tensor], result: TensorInfo) -> Tensor | None:
    flags = where.condition.value
    if flags is None or flags.size > MAX_FOLDED or flags.all() != flags.any():
        return None
    chosen = where.input if flags.all() else where.other
    return chosen if same_shape(result.shape, chosen.shape) else None


@RULES.on(aten.sign)
def _sign(sign: Unary[Tensor], result: TensorInfo) -> Tensor | None:
    return sign.input.minimum(1) if dtypes.kind(result.dtype) == "u" else None


@RULES.on(aten.abs)
def _abs(absolute: Unary[Tensor], result: TensorInfo) -> Tensor | None:
    return absolute.input if dtypes.kind(result.dtype) == "u" else None


# Of no elements.


@RULES.on(aten.matmul)
def _empty_product(product: Binary[Tensor], result: TensorInfo) -> Tensor | None:
    return zeros(result.shape, result.dtype) if same(product.input.shape[-1], 0) else None


def _if_empty(x: Tensor, result: TensorInfo, identity: float) -> Tensor | None:
    return full(result.shape, identity, result.dtype) if 0 in x.static_shape else None


@RULES.on(aten.sum)
def _empty_sum(total: Sum[Tensor], result: TensorInfo) -> Tensor | None:
    return _if_empty(total.input, result, 0)


@RULES.on(aten.amax)
def _empty_maximum(largest: Reduction[Tensor], result: TensorInfo) -> Tensor | None:
    return _if_empty(largest.input, result, dtypes.extremes(result.dtype)[0])


@RULES.on(aten.amin)
def _empty_minimum(smallest: Reduction[Tensor], result: TensorInfo) -> Tensor | None:
    return _if_empty(smallest.input, result, dtypes.extremes(result.dtype)[1])
