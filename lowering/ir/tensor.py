"""The tensor proxy: operators and methods over the builder, so that a lowering reads like NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I64, STRING, Array, DType
from onnx_lower.dialects.errors import Invalid, Unsupported
from onnx_lower.dialects.sizes import Size, Term, Truth, product, same
from onnx_lower.dialects.torch.movement import SLICE_END
from onnx_lower.dialects.torch.record import AnyOp, Shape, TensorInfo, TorchOp, check_axis, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.broadcasting import broadcast, expand
from onnx_lower.lowering.ir.context import current, op, require, results_of
from onnx_lower.lowering.ir.graph import Node

Operand: TypeAlias = "Tensor | Size | float | str"
_Operands = TypeVar("_Operands")
Axes: TypeAlias = int | Sequence[int]


def constant(values: Any, dtype: DType) -> Tensor:
    """From an array, a scalar, or nested lists of numbers and sizes."""
    array = np.array(values, object if dtype == STRING else None)
    if array.dtype == object and dtype != STRING:
        if array.ndim == 0 and dtype != BOOL:
            return op(aten.full, (), array.item(), I64).to(dtype)
        return current().from_elements(array, I64).to(dtype)
    with np.errstate(all="ignore"):
        return current().from_elements(array.astype(dtype), dtype)


def like(value: Operand, dtype: DType) -> Tensor:
    return value if isinstance(value, Tensor) else constant(value, dtype)


def _unary(record: AnyOp) -> Callable[[Tensor], Tensor]:
    return lambda self: op(record, self)


def _binary(
    record: AnyOp, on_bools: AnyOp | None = None, swap: bool = False
) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        pair = self, like(other, self.dtype)
        chosen = on_bools if on_bools and self.dtype == BOOL else record
        return op(chosen, *broadcast(*(pair[::-1] if swap else pair)))

    return method


class Tensor(TensorInfo):
    __slots__ = ("depth", "elements", "node", "value")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us

    def __init__(self, shape: Shape, dtype: DType, node: Node | None, depth: int) -> None:
        self.shape, self.dtype, self.node, self.depth = shape, dtype, node, depth
        self.value: Array | None = None  # of a constant
        self.elements: Array | None = None  # sizes, where the tensor is followed one by one

    # What is known of it.

    @property
    def numel(self) -> Size:
        return product(self.shape)

    def sizes(self, rank: int) -> Shape:
        require(self.rank == rank, f"expected a tensor of rank {rank}, not {self.rank}")
        return self.shape

    def axis(self, axis: int) -> int:
        return check_axis(axis, self.rank)

    def axes(self, axes: Axes) -> tuple[int, ...]:
        listed = [axes] if isinstance(axes, int) else axes
        return tuple(sorted({self.axis(axis) for axis in listed}))

    def made_by(self, record: TorchOp[..., _Operands]) -> _Operands | None:
        """The operands of that op, if it gave this tensor and has no attributes to lose."""
        node = self.node
        return node.args if node and node.op is record and not node.attributes else None

    def scalar(self) -> Any:
        """The value of a constant with one element, or None."""
        return self.value.item() if self.value is not None and self.value.size == 1 else None

    def ints(self) -> list[Size]:
        """The elements as sizes: constants, known terms, or symbols read at run time."""
        whole = self if dtypes.is_integer(self.dtype) else self.to(I64)
        known = whole.value if whole.elements is None else whole.elements
        if known is not None:
            return list(known.reshape(-1).tolist())
        count = product(map(current().canonical, self.shape))
        if isinstance(count, Term):
            raise Unsupported("a list of sizes or axes must have a length that is known")
        if not self.rank:
            return [results_of(aten.item, whole.to(I64))]
        flat = whole.to(I64).view(count)
        return [results_of(aten.item, flat.narrow(0, index, 1)) for index in range(count)]

    def item(self) -> Size:
        require(self.numel == 1, "expected a tensor of one element")
        return (self.view(1) if self.rank else self).ints()[0]

    def truth(self) -> Truth:
        require(self.numel == 1, "expected a tensor of one element")
        return current().truth(self.view().to(BOOL))

    # Elementwise.

    __add__, __radd__ = _binary(aten.add), _binary(aten.add, swap=True)
    __sub__, __rsub__ = _binary(aten.sub), _binary(aten.sub, swap=True)
    __mul__, __rmul__ = _binary(aten.mul), _binary(aten.mul, swap=True)
    __truediv__, __rtruediv__ = _binary(aten.div), _binary(aten.div, swap=True)
    __pow__, __mod__ = _binary(aten.pow), _binary(aten.remainder)
    __lt__, __gt__ = _binary(aten.lt), _binary(aten.lt, swap=True)
    __le__, __ge__ = _binary(aten.le), _binary(aten.le, swap=True)
    __and__ = _binary(aten.bitwise_and, aten.logical_and)
    __or__ = _binary(aten.bitwise_or, aten.logical_or)
    __xor__ = _binary(aten.bitwise_xor, aten.ne)
    __lshift__ = _binary(aten.bitwise_left_shift)
    __rshift__ = _binary(aten.bitwise_right_shift)
    eq, ne = _binary(aten.eq), _binary(aten.ne)
    maximum = _binary(aten.maximum, aten.logical_or)
    minimum = _binary(aten.minimum, aten.logical_and)
    quotient, fmod = _binary(aten.truncating_div), _binary(aten.fmod)  # both truncate
    __neg__, abs, relu = _unary(aten.neg), _unary(aten.abs), _unary(aten.relu)
    floor, ceil, round = _unary(aten.floor), _unary(aten.ceil), _unary(aten.round)
    exp, expm1, sqrt = _unary(aten.exp), _unary(aten.expm1), _unary(aten.sqrt)
    log, log1p, erf = _unary(aten.log), _unary(aten.log1p), _unary(aten.erf)
    sin, cos = _unary(aten.sin), _unary(aten.cos)
    tanh, sigmoid = _unary(aten.tanh), _unary(aten.sigmoid)

    def __invert__(self) -> Tensor:
        return op(aten.logical_not if self.dtype == BOOL else aten.bitwise_not, self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value while lowering; use `where` or `if_else`")

    def clamp(self, low: Operand, high: Operand) -> Tensor:
        return self.maximum(low).minimum(high)

    def to(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else op(aten.to_dtype, self, dtype)

    def widen(self) -> Tensor:
        """In float32 if it is a narrower float."""
        return self.to(dtypes.working(self.dtype))

    def __matmul__(self, other: Tensor) -> Tensor:
        require(self.rank > 0 and other.rank > 0, "scalars cannot be multiplied as matrices")
        inner = self.shape[-1], other.shape[max(other.rank - 2, 0)]
        require(inner[0] == inner[1], "the inner sizes of the matrices differ")
        return op(aten.matmul, *broadcast(self, other, trailing=2))

    # Movement.

    def view(self, *sizes: Size) -> Tensor:
        if len(sizes) == self.rank and all(map(same, sizes, self.shape)):
            return self
        return op(aten.view, self, sizes)

    def flatten(self, first: int = 0, last: int = -1) -> Tensor:
        if not self.rank:
            return self.view(1)
        first, last = self.axis(first), self.axis(last) + 1
        return self.view(*self.shape[:first], product(self.shape[first:last]), *self.shape[last:])

    def unflatten(self, axis: int, *sizes: Size) -> Tensor:
        return self.view(*replaced(self.shape, axis, *sizes))

    def unsqueeze(self, axis: int) -> Tensor:
        axis = check_axis(axis, self.rank + 1)
        return self.view(*self.shape[:axis], 1, *self.shape[axis:])

    def squeeze(self, axis: int) -> Tensor:
        require(self.shape[self.axis(axis)] == 1, f"axis {axis} must have size 1")
        return self.unflatten(axis)

    def along(self, axis: int, rank: int) -> Tensor:
        """The elements laid along one axis of a shape `[1, ..., n, ..., 1]`."""
        return self.view(*replaced((1,) * rank, axis, self.numel))

    def permute(self, *order: int) -> Tensor:
        return op(aten.permute, self, order)

    def transpose(self, a: int = -2, b: int = -1) -> Tensor:
        swapped = {self.axis(a): self.axis(b), self.axis(b): self.axis(a)}
        return self.permute(*(swapped.get(axis, axis) for axis in range(self.rank)))

    def move_axis(self, source: int, target: int) -> Tensor:
        order = list(replaced(range(self.rank), source))
        order.insert(self.axis(target), self.axis(source))
        return self.permute(*order)

    def expand(self, *sizes: Size) -> Tensor:
        return expand(self, sizes)

    def slice(self, axis: int, start: Size = 0, end: Size = SLICE_END, step: int = 1) -> Tensor:
        """As Python slices, for a positive step."""
        return op(aten.slice, self, self.axis(axis), start, end, step)

    def narrow(self, axis: int, start: Size, length: Size) -> Tensor:
        """Exactly `length` elements, which the caller knows to be there."""
        part = self.slice(axis, start, start + length)
        require(part.shape[axis] == length, f"axis {self.axis(axis)} is too short")
        return part

    def at(self, axis: int, index: Size) -> Tensor:
        """Drops `axis`, keeping the elements at `index`."""
        index = index + self.shape[axis] if isinstance(index, int) and index < 0 else index
        return self.narrow(axis, index, 1).unflatten(axis)

    def chunks(self, count: int, axis: int = -1) -> list[Tensor]:
        require(self.shape[axis] % count == 0, f"axis {axis} must divide into {count} parts")
        size = self.shape[axis] // count
        return [self.narrow(axis, index * size, size) for index in range(count)]

    def flip(self, axis: int) -> Tensor:
        return op(aten.flip, self, (self.axis(axis),))

    def pad(self, pairs: Sequence[tuple[Size, Size]], value: float = 0) -> Tensor:
        """Pads the last axes, with one pair of amounts for each."""
        amounts = tuple(amount for pair in reversed(pairs) for amount in pair)
        if all(same(amount, 0) for amount in amounts):
            return self
        filler = float(value) if dtypes.is_float(self.dtype) else int(value)
        return op(aten.pad, self, amounts, filler)

    def take(self, indices: Tensor, axis: int = 0) -> Tensor:
        """As `numpy.take`, for indices that are not negative."""
        taken = op(aten.index_select, self, self.axis(axis), indices.to(I64).flatten())
        return taken.unflatten(axis, *indices.shape)

    def gather(self, indices: Tensor, axis: int) -> Tensor:
        """As `numpy.take_along_axis`, without broadcasting."""
        return op(aten.gather, self, self.axis(axis), indices)

    # Reductions. No axes means no reduction.

    def _reduce(self, record: AnyOp, axes: Axes, keep: bool, *dtype: DType) -> Tensor:
        listed = self.axes(axes)
        return op(record, self, listed, keep, *dtype) if listed else self

    def sum(self, axes: Axes, keep: bool = False) -> Tensor:
        return self._reduce(aten.sum, axes, keep, self.dtype)

    def mean(self, axes: Axes, keep: bool = False) -> Tensor:
        if not dtypes.is_float(self.dtype):
            raise Invalid(f"cannot average {dtypes.name_of(self.dtype)}")
        return self._reduce(aten.mean, axes, keep)

    def max(self, axes: Axes, keep: bool = False) -> Tensor:
        return self._reduce(aten.amax, axes, keep)

    def min(self, axes: Axes, keep: bool = False) -> Tensor:
        return self._reduce(aten.amin, axes, keep)

    def argmax(self, axis: int, keep: bool = False) -> Tensor:
        return op(aten.argmax, self, self.axis(axis), keep)

    def cumsum(self, axis: int) -> Tensor:
        return op(aten.cumsum, self, self.axis(axis), self.dtype)

    def softmax(self, axis: int = -1) -> Tensor:
        return op(aten.softmax, self, self.axis(axis))

    def log_softmax(self, axis: int = -1) -> Tensor:
        return op(aten.log_softmax, self, self.axis(axis))
