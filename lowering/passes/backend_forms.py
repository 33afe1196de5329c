"""Respells ops that torch-mlir or IREE get wrong or refuse. `docs/backends.md` has the cases.

This runs whenever a graph is written out, so the other passes need know only one form of each op.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects.dtypes import F16, I64, DType, finite_range
from onnx_lower.dialects.sizes import Size, Term, product, same, select
from onnx_lower.dialects.torch.record import Shape, aligned, replaced
from onnx_lower.lowering.context import op
from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.passes.simplify import same_shape
from onnx_lower.lowering.rewriting import Rewrites, rewrite
from onnx_lower.lowering.tensor import Tensor, constant


def _is_static(shape: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for size in shape)


def _groups(source: Shape, target: Shape) -> list[tuple[Shape, Shape]]:
    """Cuts two shapes of one element count into the shortest runs with equal products."""
    groups = []
    while source and target:
        cuts = (
            (m, total - m)
            for total in range(2, len(source) + len(target) + 1)
            for m in range(max(1, total - len(target)), min(len(source), total - 1) + 1)
            if same_shape([product(source[:m])], [product(target[: total - m])])
        )
        m, n = next(cuts, (len(source), len(target)))
        groups.append((source[:m], target[:n]))
        source, target = source[m:], target[n:]
    if source or target:
        before, after = groups.pop() if groups else ((), ())
        groups.append((before + source, after + target))
    return groups


def _view(result: Tensor, x: Tensor, sizes: Shape) -> Tensor | None:
    """torch-mlir guesses how a view's unknown sizes line up; the ops here say it."""
    if (_is_static(x.shape) and _is_static(sizes)) or any(same(size, -1) for size in sizes):
        return None
    groups = _groups(x.shape, sizes)
    if all(_is_static(a + b) or len(a) == len(b) == 1 for a, b in groups):
        return None
    if not x.rank or not sizes:
        return None
    axis = 0
    for before, after in groups:
        if len(before) > 1:
            x = op("aten.flatten.using_ints", x, axis, axis + len(before) - 1)
        solid = tuple(size for size in after if not same(size, 1)) or (1,)
        if len(solid) > 1:
            x = op("aten.unflatten.int", x, axis, solid)
        units = [at for at, size in enumerate(after) if same(size, 1)]
        for at in units[len(units) == len(after) :]:
            x = op("aten.unsqueeze", x, axis + at)
        axis += len(after)
    return x


def _broadcast_to(result: Tensor, x: Tensor, sizes: Shape) -> Tensor | None:
    """IREE assumes that an unknown size never stretches, so only a new unit axis ever does."""
    targets = sizes[len(sizes) - x.rank :]
    unsure = [
        axis
        for axis, (size, target) in enumerate(zip(x.shape, targets))
        if isinstance(size, Term) and not same(target, -1) and not same_shape([size], [target])
    ]
    if not unsure:
        return None
    for axis in unsure:
        size = x.shape[axis]
        copies = replaced(x.shape, axis, size, select(size == 1, targets[axis], 1))
        repeated = op("aten.broadcast_to", op("aten.unsqueeze", x, axis + 1), copies)
        x = op("aten.flatten.using_ints", repeated, axis, axis + 1)
    rest = [new if same(old, 1) else old for old, new in zip(aligned(x.shape, len(sizes)), sizes)]
    return x if same_shape(rest, x.shape) else op("aten.broadcast_to", x, tuple(rest))


def _vector(result: Tensor, items: Shape, dtype: DType) -> Tensor:
    parts = [
        op("aten.full", (1,), n, I64) if isinstance(n, Term) else constant([n], I64) for n in items
    ]
    return (op("aten.cat", tuple(parts), 0) if len(parts) > 1 else parts[0]).to(dtype)


def _attention(
    result: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *options: Any
) -> Tensor | None:
    """IREE multiplies the mask by log2(e), which would turn the lowest floats into -inf."""
    if mask is None or mask.dtype == F16 or mask.made_by("aten.maximum"):
        return None
    tamed = mask.maximum(mask * 0.25 + finite_range(mask.dtype)[0] / 4)
    return op("aten.scaled_dot_product_attention", q, k, v, tamed, *options)


_FORMS: Rewrites = {
    "aten.scaled_dot_product_attention": _attention,
    "aten.view": _view,
    "aten.broadcast_to": _broadcast_to,
    "aten.tensor": _vector,
}


def use_backend_forms(graph: Graph) -> None:
    rewrite(graph, _FORMS, folds=False)
