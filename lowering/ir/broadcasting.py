"""The one broadcast helper. It never changes element types.

torch broadcasts a missing axis or a static 1 by itself, so neither takes an op. Back ends assume
that an unknown size is never a 1 that broadcasts, so wherever it may be, that is made explicit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.shapes import shape_text
from onnx_lower.dialects.sizes import Size, Truth, broadcast_size, same, select
from onnx_lower.dialects.torch.record import Shape, aligned
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import current, op, require

if TYPE_CHECKING:
    from onnx_lower.lowering.ir.tensor import Tensor

_MISMATCH = "the sizes do not broadcast"


def stretches_to(size: Size, target: Size) -> Truth:
    return same(select(size == 1, target, size), target) or (size == 1) | (size == target)


def _common_size(a: Size, b: Size) -> Size:
    if same(a, b) or same(b, 1):
        return a
    if same(a, 1):
        return b
    builder = current()
    a, b = builder.canonical(a), builder.canonical(b)
    if str(a == 1) == str(b == 1):  # both are 1 or neither is, so nothing can stretch
        require(a == b, _MISMATCH)
        return builder.canonical(a)
    for size, target in (a, b), (b, a):
        if builder.knows(stretches_to(size, target)):
            return target
    common = broadcast_size(a, b)
    require(stretches_to(a, common) & stretches_to(b, common), _MISMATCH)
    return common


def common_shape(*shapes: Shape) -> Shape:
    result = shapes[0]
    try:
        for shape in shapes[1:]:
            rank = max(len(result), len(shape))
            result = tuple(map(_common_size, aligned(result, rank), aligned(shape, rank)))
    except Invalid:
        listed = " and ".join(map(shape_text, shapes))
        raise Invalid(f"the shapes {listed} do not broadcast") from None
    return result


def expand(x: Tensor, shape: Sequence[Size], keep_units: bool = False) -> Tensor:
    """`x` stretched to `shape`. With `keep_units`, only its unknown sizes are stretched."""
    builder = current()
    if x.rank > len(shape):
        raise Invalid(f"cannot broadcast {shape_text(x.shape)} to {shape_text(shape)}")
    shape = shape[len(shape) - x.rank :] if keep_units else shape
    sizes, stretched = [], len(shape) > x.rank
    for size, target in zip(aligned(x.shape, len(shape)), shape):
        stays = same(builder.canonical(size), builder.canonical(target))
        if not stays and not (keep_units and same(size, 1)):
            require(stretches_to(size, target), _MISMATCH)
            stays = builder.knows(size == target)
            stretched |= not stays
            size = size if stays else target
        sizes.append(size)
    return op(aten.broadcast_to, x, tuple(sizes)) if stretched else x


def broadcast(*tensors: Tensor, trailing: int = 0) -> Sequence[Tensor]:
    """Readies operands for a torch op that broadcasts all but their `trailing` axes."""
    shapes = [x.shape[: max(x.rank - trailing, 0)] for x in tensors]
    if all(type(size) is int for shape in shapes for size in shape) and not any(shapes[1:]):
        return tensors
    shape = common_shape(*shapes)
    return [
        x
        if all(type(size) is int for size in own)
        else expand(x, shape + x.shape[len(own) :], True)
        for x, own in zip(tensors, shapes)
    ]
