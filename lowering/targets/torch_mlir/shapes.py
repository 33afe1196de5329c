"""Forms of the ops that move elements, where sizes are unknown."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.sizes import Size, Term, same
from onnx_lower.dialects.torch.operands import Index, Reshape, Vector
from onnx_lower.dialects.torch.record import Shape, aligned
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import flat_positions
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.simplify import same_shape
from onnx_lower.lowering.targets.shapes import stretched, view_groups
from onnx_lower.lowering.targets.torch_mlir.table import FORMS

_UNCHANGED = -1  # as a size to broadcast to


def _is_static(shape: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for size in shape)


def _unflattened(x: Tensor, axis: int, sizes: Shape) -> Tensor:
    solid = tuple(size for size in sizes if not same(size, 1))
    if len(solid) > 1:
        x = op(aten.unflatten, x, axis, solid)
    for at in [at for at, size in enumerate(sizes) if same(size, 1)][not solid :]:
        x = op(aten.unsqueeze, x, axis + at)
    return x


@FORMS.on(aten.view)
def _view(view: Reshape[Tensor], _: Tensor) -> Tensor | None:
    """torch-mlir guesses how a view's unknown sizes line up; the ops here say it."""
    x, sizes = view
    if (_is_static(x.shape) and _is_static(sizes)) or any(same(size, -1) for size in sizes):
        return None
    groups = view_groups(x.shape, sizes)
    if all(_is_static(a + b) or len(a) == len(b) == 1 for a, b in groups):
        return None
    if not x.rank or not sizes:
        return None
    axis = 0
    for before, after in groups:
        if len(before) > 1:
            x = op(aten.flatten, x, axis, axis + len(before) - 1)
        x = _unflattened(x, axis, after)
        axis += len(after)
    return x


@FORMS.on(aten.broadcast_to)
def _broadcast_to(broadcast: Reshape[Tensor], result: Tensor) -> Tensor | None:
    """IREE assumes that an unknown size never stretches, so only a new unit axis ever does."""
    x, sizes = broadcast
    targets = sizes[len(sizes) - x.rank :]
    if all(isinstance(own, int) or same(new, _UNCHANGED) for own, new in zip(x.shape, targets)):
        return None
    x = stretched(x, result.shape)
    own = aligned(x.shape, len(sizes))
    rest = [new if same(old, 1) else old for old, new in zip(own, sizes)]
    if same_shape(rest, x.shape):
        return x
    marked = (_UNCHANGED if isinstance(old, Term) else new for old, new in zip(own, rest))
    return op(aten.broadcast_to, x, tuple(marked))


@FORMS.on(aten.tensor)
def _vector(vector: Vector, _: Tensor) -> Tensor:
    """torch-mlir makes a tensor only from a list of constants."""
    parts = tuple(
        op(aten.full, (1,), size, I64) if isinstance(size, Term) else constant([size], I64)
        for size in vector.data
    )
    return (op(aten.cat, parts, 0) if len(parts) > 1 else parts[0]).to(vector.dtype)


@FORMS.on(aten.index)
def _index(index: Index[Tensor], _: Tensor) -> Tensor | None:
    """torch-mlir cannot take several index tensors of unknown size, so they become one."""
    x, indices = index
    if len(indices) < 2 or all(None not in places.static_shape for places in indices):
        return None
    return x.flatten(0, len(indices) - 1).take(flat_positions(indices, x.shape))
