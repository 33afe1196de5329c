"""Respells ops that torch-mlir or IREE get wrong or refuse. `docs/backends.md` has the cases.

This runs whenever a graph is written out, so the other passes need know only one form of each op.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F16, I64, U64, DType
from onnx_lower.dialects.sizes import Term, product, same
from onnx_lower.dialects.torch.record import Shape
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering.builder import Builder
from onnx_lower.lowering.context import op
from onnx_lower.lowering.functions import where
from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.passes import shape_forms
from onnx_lower.lowering.passes.decomposition import mean_pieces
from onnx_lower.lowering.passes.loop_forms import respell_loops
from onnx_lower.lowering.passes.simplify import same_shape
from onnx_lower.lowering.rewriting import Rewrites, rewrite
from onnx_lower.lowering.tensor import Tensor, constant


def _vector(result: Tensor, items: Shape, dtype: DType) -> Tensor:
    parts = [
        op("aten.full", (1,), n, I64) if isinstance(n, Term) else constant([n], I64) for n in items
    ]
    return (op("aten.cat", tuple(parts), 0) if len(parts) > 1 else parts[0]).to(dtype)


def _with_rank(x: Tensor, rank: int) -> Tensor:
    while x.rank < rank:
        x = op("aten.unsqueeze", x, 0)
    return x


def _attention(
    result: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *options: Any
) -> Tensor | None:
    """IREE multiplies the mask by log2(e), which would turn the lowest floats into -inf."""
    if mask is None:
        return None
    lowest = dtypes.finite_range(mask.dtype)[0]
    harmless = (
        mask.value is not None and not ((mask.value < lowest / 3) & (mask.value >= lowest)).any()
    )
    if not (harmless or mask.dtype == F16 or mask.made_by("aten.maximum")):
        mask = mask.maximum(mask * 0.25 + lowest / 4)
    mask = _with_rank(mask, q.rank)  # torch-mlir stretches only its batch axes
    if not same_shape(mask.shape[-2:], (q.shape[-2], k.shape[-2])):
        sizes = (
            new if same(old, 1) else old
            for old, new in zip(mask.shape[-2:], (q.shape[-2], k.shape[-2]))
        )
        mask = op("aten.broadcast_to", mask, (*mask.shape[:-2], *sizes))
    return op("aten.scaled_dot_product_attention", q, k, v, mask, *options)


def _passes_nan_on(a: Tensor, b: Tensor) -> bool:
    """Whether `b` is NaN wherever `a` is."""
    for _ in range(3):
        if b is a or (
            a.value is not None and a.value.size <= 1 << 16 and (a.value == a.value).all()
        ):
            return True
        b = (b.made_by("aten.mul.Tensor") or b.made_by("aten.add.Tensor") or [b])[0]
    return False


def _extreme(name: str, result: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """torch-mlir keeps a NaN only from the second operand."""
    if not dtypes.is_float(a.dtype) or _passes_nan_on(a, b):
        return None
    return (
        op(name, b, a)
        if _passes_nan_on(b, a)
        else op("aten.where.self", a.ne(a), a, op(name, a, b))
    )


def _sign(result: Tensor, x: Tensor) -> Tensor | None:
    """torch-mlir gives 0 for NaN."""
    return (
        op("aten.where.self", x.ne(x), x, op("aten.sign", x)) if dtypes.is_float(x.dtype) else None
    )


def _unsigned(name: str, result: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """torch-mlir divides unsigned integers as if they were signed."""
    if dtypes.kind(a.dtype) != "u" or a.dtype == U64:
        return None
    return op(name, a.to(I64), b.to(I64)).to(a.dtype)


def _layer_norm(
    result: Tensor, x: Tensor, sizes: Shape, scale: Tensor, bias: Tensor, epsilon: float
) -> Tensor | None:
    """torch-mlir sums in the type of the input, where the variance of halves overflows."""
    if dtypes.working(x.dtype) == x.dtype:
        return None
    return op("aten.layer_norm", x.widen(), sizes, scale.widen(), bias.widen(), epsilon).to(x.dtype)


def _average_pool(
    result: Tensor, x: Tensor, kernel: Any, strides: Any, pads: Any, *options: bool
) -> Tensor | None:
    """torch-mlir takes a single window to cover the whole input."""
    if not all(same(size, 1) for size in result.shape[2:]):
        return None
    counts_pads = options[1]
    x = x.pad(list(zip(pads, pads))) if counts_pads else x
    for axis, (width, pad) in enumerate(zip(kernel, pads), 2):
        x = x.slice(axis, 0, width if counts_pads else width - pad)
    return mean_pieces(result, x, range(2, x.rank), keep=True)


def _power(result: Tensor, x: Tensor, exponent: Tensor) -> Tensor | None:
    """IREE gives NaN for 0 to the power 0, and torch-mlir has no powers of integers."""
    if dtypes.is_float(x.dtype):
        if exponent.value is not None and exponent.value.all():
            return None
        return where(exponent.eq(0), 1, op("aten.pow.Tensor_Tensor", x, exponent))
    power = exponent.scalar() if exponent.rank <= x.rank else None
    return reduce(Tensor.__mul__, [x] * power) if power and 0 < power <= 8 else None


def _max_pool(name: str, result: Tensor, x: Tensor, *window: Any) -> Tensor | None:
    """torch-mlir compares unsigned elements as if they were signed."""
    return op(name, x.to(dtypes.I16), *window).to(x.dtype) if x.dtype == dtypes.U8 else None


def _matmul(result: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """torch-mlir cannot multiply a vector with a batch of matrices."""
    if a.rank == 1 and b.rank > 2:
        return op("aten.squeeze.dim", op("aten.matmul", op("aten.unsqueeze", a, 0), b), b.rank - 2)
    if b.rank == 1 and a.rank > 2:
        return op("aten.squeeze.dim", op("aten.matmul", a, op("aten.unsqueeze", b, 1)), a.rank - 1)
    return None


def _convolution(
    result: Tensor, x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any
) -> Tensor | None:
    """torch-mlir fails on a transposed one with one channel to a group: spread and convolve."""
    strides, pads, dilations, transposed, extra, groups = geometry
    if not transposed or groups == 1 or not same(w.shape[0], groups) or None in w.static_shape:
        return None
    for axis, (stride, pad, gap, more) in enumerate(zip(strides, pads, dilations, extra), 2):
        size, margin, behind = (
            x.shape[axis],
            extent(w.shape[axis], gap) - 1 - pad,
            [(0, 0)] * (x.rank - axis - 1),
        )
        if stride > 1:
            spread = op("aten.unsqueeze", x, axis + 1).pad([(0, stride - 1), *behind])
            x = op("aten.flatten.using_ints", spread, axis, axis + 1)
        x = x.pad([(max(margin, 0), max(margin + more - stride + 1, 0)), *behind])
        if margin < 0 or margin + more < stride - 1:
            x = x.slice(
                axis, max(-margin, 0), max(-margin, 0) + extent(size, stride) + 2 * margin + more
            )
    filters = op("aten.flip", w.view(groups * w.shape[1], 1, *w.shape[2:]), tuple(range(2, w.rank)))
    ones, zeros = (1,) * len(pads), (0,) * len(pads)
    return op("aten.convolution", x, filters, bias, ones, zeros, dilations, False, zeros, groups)


def _index(result: Tensor, x: Tensor, indices: tuple[Tensor, ...]) -> Tensor | None:
    """torch-mlir cannot take several index tensors of unknown size, so they become one."""
    if len(indices) < 2 or all(None not in index.static_shape for index in indices):
        return None
    count, rows = len(indices), product(x.shape[: len(indices)])
    offsets = indices[0]
    for index, size in zip(indices[1:], x.shape[1:]):
        # One that is out of range must not land in a neighbouring row.
        offsets = where(
            (index >= 0) & (index < size) & (offsets >= 0), offsets * size + index, rows
        )
    flat = op("aten.flatten.using_ints", offsets, 0, offsets.rank - 1)
    taken = op("aten.index_select", op("aten.flatten.using_ints", x, 0, count - 1), 0, flat)
    return shape_forms.unflattened(taken, 0, offsets.shape)


def _running_product(result: Tensor, x: Tensor, axis: int, dtype: DType) -> Tensor | None:
    """IREE has no running product, so each round multiplies in what lies twice as far back."""
    size = x.shape[axis]
    if not isinstance(size, int):
        return None
    x = x.widen()
    for step in (1 << power for power in range((size - 1).bit_length())):
        x = x * x.slice(axis, 0, size - step).pad(
            [(step, 0), *[(0, 0)] * (x.rank - x.axis(axis) - 1)], 1
        )
    return x.to(dtype)


def _bit_cast(result: Tensor, x: Tensor, dtype: DType) -> Tensor | None:
    """IREE crashes on a scalar."""
    return None if x.rank else op("aten.view.dtype", x.view(1), dtype).view()


_FORMS: Rewrites = {
    "aten.view": shape_forms.view,
    "aten.broadcast_to": shape_forms.broadcast_to,
    "aten.tensor": _vector,
    "aten.scaled_dot_product_attention": _attention,
    **{name: partial(_extreme, name) for name in ("aten.maximum", "aten.minimum")},
    **{name: partial(_max_pool, name) for name in ("aten.max_pool2d", "aten.max_pool3d")},
    **dict.fromkeys(["aten.avg_pool2d", "aten.avg_pool3d"], _average_pool),
    **{
        name: partial(_unsigned, name)
        for name in ("aten.div.Tensor_mode", "aten.remainder.Tensor", "aten.fmod.Tensor")
    },
    "aten.sign": _sign,
    "aten.layer_norm": _layer_norm,
    "aten.pow.Tensor_Tensor": _power,
    "aten.matmul": _matmul,
    "aten.convolution": _convolution,
    "aten.index.Tensor_hacked_twin": _index,
    "aten.cumprod": _running_product,
    "aten.view.dtype": _bit_cast,
}


def use_backend_forms(graph: Graph) -> None:
    rewrite(graph, _FORMS, folds=False)
    with Builder(graph, folds=False) as builder:
        respell_loops(graph.body, builder)
