"""Local simplifications, applied as each op is built. None changes a result, not even -0.0."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.sizes import Size, call_of, same, select
from onnx_lower.dialects.torch import OPS
from onnx_lower.dialects.torch.record import Shape, replaced
from onnx_lower.dialects.transposition import reduce_transpose
from onnx_lower.lowering.builder import Rules
from onnx_lower.lowering.context import current, op
from onnx_lower.lowering.folding import MAX_FOLDED
from onnx_lower.lowering.functions import full, zeros
from onnx_lower.lowering.tensor import Tensor


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    canonical = current().canonical
    return len(a) == len(b) and all(same(canonical(m), canonical(n)) for m, n in zip(a, b))


def _view(x: Tensor, sizes: Shape) -> Tensor | None:
    if same_shape(x.shape, sizes):
        return x
    if inner := x.made_by("aten.view"):
        return op("aten.view", inner[0], sizes)
    return None


def _as_view(name: str) -> Callable[..., Tensor]:
    return lambda x, *args: op("aten.view", x, OPS[name].infer(x, *args).shape)


def _flatten(x: Tensor, first: int, last: int) -> Tensor:
    """Undoes the form that `backend_forms` gives a broadcast of an unknown size."""
    repeated, axis = x.made_by("aten.broadcast_to"), x.axis(first)
    if repeated and x.axis(last) == axis + 1 and repeated[0].rank == x.rank:
        source, (size, copies) = repeated[0], x.shape[axis : axis + 2]
        chosen = call_of(copies, "select")
        stretches = chosen and chosen[0] == (size == 1) and same(chosen[2], 1)
        if chosen and stretches and same_shape(source.shape, replaced(x.shape, axis + 1, 1)):
            target = chosen[1]
            if not current().knows((size == 1) | (size == target)):
                target = select(size == 1, target, size)
            source = source.unflatten(axis + 1)
            return op("aten.broadcast_to", source, replaced(source.shape, axis, target))
    return _as_view("aten.flatten.using_ints")(x, first, last)


def _permute(x: Tensor, order: Sequence[int]) -> Tensor | None:
    if inner := x.made_by("aten.permute"):
        return op("aten.permute", inner[0], tuple(inner[1][axis] for axis in order))
    if len(reduce_transpose(x.shape, order)[1]) < 2:
        return x.view(*(x.shape[axis] for axis in order))
    return None


def _broadcast_to(x: Tensor, sizes: Shape) -> Tensor | None:
    shape = OPS["aten.broadcast_to"].infer(x, sizes).shape
    added = len(shape) - x.rank
    if same_shape((1,) * added + x.shape, shape):
        return x.view(*shape)
    return None


def _slice(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor | None:
    whole = same_shape(OPS["aten.slice.Tensor"].infer(x, axis, start, end, step).shape, x.shape)
    return x if whole else None


def _cat(parts: Any, axis: int) -> Tensor | None:
    if not isinstance(parts, tuple):
        return None
    filled = tuple(part for part in parts if not same(part.shape[axis], 0)) or parts[:1]
    if len(filled) == 1:
        return filled[0]  # type: ignore[no-any-return]
    return op("aten.cat", filled, axis) if len(filled) < len(parts) else None


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if dtypes.is_integer(narrow) and dtypes.is_integer(wide):
        (low, high), (least, most) = dtypes.finite_range(narrow), dtypes.finite_range(wide)
        return bool(least <= low and high <= most)
    return (
        dtypes.is_float(narrow)
        and wide in (dtypes.F32, dtypes.F64)
        and wide.itemsize > narrow.itemsize
    )


def _to_dtype(x: Tensor, dtype: DType) -> Tensor | None:
    if x.dtype == dtype:
        return x
    inner = x.made_by("aten.to.dtype")
    if inner and inner[0].dtype == dtype and _holds_every_value(x.dtype, dtype):
        return inner[0]  # type: ignore[no-any-return]
    return None


def _neutral(
    value: int, either_side: bool, floats: bool
) -> Callable[[Tensor, Tensor], Tensor | None]:
    def rule(a: Tensor, b: Tensor) -> Tensor | None:
        for x, other in [(a, b), (b, a)][: 1 + either_side]:
            exact = dtypes.is_integer(x.dtype) or (floats and dtypes.is_float(x.dtype))
            if (
                other.value is not None
                and exact
                and other.scalar() == value
                and other.rank <= x.rank
            ):
                return x
        return None

    return rule


def _where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    loses_nan = b.made_by("aten.maximum") or b.made_by("aten.minimum") or b.made_by("aten.sign")
    if loses_nan and loses_nan[0] is a and condition.made_by("aten.ne.Tensor") == (a, a):
        return b  # only a back end would lose it, and its form puts this back
    flags = condition.value
    if flags is None or flags.size > MAX_FOLDED or flags.all() != flags.any():
        return None
    chosen = a if flags.all() else b
    return (
        chosen
        if same_shape(OPS["aten.where.self"].infer(condition, a, b).shape, chosen.shape)
        else None
    )


def _matmul(a: Tensor, b: Tensor) -> Tensor | None:
    return zeros(OPS["aten.matmul"].infer(a, b).shape, a.dtype) if same(a.shape[-1], 0) else None


def _of_nothing(identity: Callable[[DType], Any], name: str) -> Callable[..., Tensor | None]:
    def rule(x: Tensor, *args: Any) -> Tensor | None:
        return (
            full(OPS[name].infer(x, *args).shape, identity(x.dtype), x.dtype)
            if 0 in x.static_shape
            else None
        )

    return rule


def _power(x: Tensor, exponent: Tensor) -> Tensor | None:
    return x * x if exponent.scalar() == 2 and exponent.rank <= x.rank else None


RULES: Rules = {
    "aten.view": _view,
    "aten.flatten.using_ints": _flatten,
    **{
        name: _as_view(name)
        for name in ("aten.unflatten.int", "aten.unsqueeze", "aten.squeeze.dim")
    },
    "aten.permute": _permute,
    "aten.broadcast_to": _broadcast_to,
    "aten.slice.Tensor": _slice,
    "aten.cat": _cat,
    "aten.to.dtype": _to_dtype,
    "aten.view.dtype": lambda x, dtype: x if x.dtype == dtype else None,
    "aten.add.Tensor": _neutral(0, either_side=True, floats=False),  # -0.0 + 0.0 is 0.0
    "aten.sub.Tensor": _neutral(0, either_side=False, floats=False),
    "aten.mul.Tensor": _neutral(1, either_side=True, floats=True),
    "aten.div.Tensor": _neutral(1, either_side=False, floats=True),
    "aten.pow.Tensor_Tensor": _power,
    "aten.where.self": _where,
    "aten.sign": lambda x: x.minimum(1) if dtypes.kind(x.dtype) == "u" else None,
    "aten.abs": lambda x: x if dtypes.kind(x.dtype) == "u" else None,
    # Back ends stumble over empty operands.
    "aten.matmul": _matmul,
    "aten.sum.dim_IntList": _of_nothing(lambda dtype: 0, "aten.sum.dim_IntList"),
    "aten.amax": _of_nothing(lambda dtype: dtypes.extremes(dtype)[0], "aten.amax"),
    "aten.amin": _of_nothing(lambda dtype: dtypes.extremes(dtype)[1], "aten.amin"),
}
