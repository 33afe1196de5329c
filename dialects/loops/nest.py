"""A loop nest with symbolic sizes, and the scalar expressions of its body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

from onnx_lower.dialects.dtypes import I64, DType
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.sizes import Size, same
from onnx_lower.dialects.torch.record import AnyOp, Shape


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class Affine(NamedTuple):
    """`offset`, plus each loop's counter times its factor."""

    terms: tuple[tuple[int, Size], ...] = ()
    offset: Size = 0
    stretches: bool = False  # the axis may turn out to have size 1, and is then read at 0

    @property
    def loop(self) -> int | None:
        """The loop whose counter this is, if that is all it is."""
        is_plain = len(self.terms) == 1 and same(self.terms[0][1], 1) and same(self.offset, 0)
        return self.terms[0][0] if is_plain else None


ZERO = Affine()


@cache
def counters(count: int) -> tuple[Affine, ...]:
    return tuple(Affine(((loop, 1),)) for loop in range(count))


@dataclass(slots=True, eq=False)
class Load:
    """An element of a tensor. An index that is not affine is an int64 that must be in range."""

    source: Any  # whatever stands for a tensor
    indices: tuple[Affine | Scalar, ...]

    @property
    def dtype(self) -> DType:
        dtype: DType = self.source.dtype
        return dtype

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return tuple([index for index in self.indices if not isinstance(index, Affine)])


@dataclass(slots=True, eq=False)
class Position:
    """An index as a value. With no terms it is a size."""

    index: Affine
    dtype = I64
    operands = ()


@dataclass(slots=True, eq=False)
class Number:
    value: Any
    dtype: DType
    operands = ()


@dataclass(slots=True, eq=False)
class Apply:
    """An elementwise torch op, on scalars."""

    op: AnyOp
    dtype: DType
    operands: tuple[Scalar, ...]
    origin: Origin | None = None


Scalar: TypeAlias = Load | Position | Number | Apply


@dataclass(slots=True, eq=False)
class Nest:
    """Each turn of the loops gives `value` to the element at `written`.

    Where several turns meet in one element, it starts as `initial`, and `combine` folds them in, in
    any order.
    """

    sizes: Shape
    value: Scalar
    written: tuple[int | None, ...]  # each axis's loop, or None for an axis of size 1
    combine: AnyOp | None = None
    initial: Scalar | None = None
    name: str = ""  # of a product or a pool that has one in linalg

    @staticmethod
    def map(sizes: Sequence[Size], value: Scalar) -> Nest:
        return Nest(tuple(sizes), value, tuple(range(len(sizes))))

    @property
    def shape(self) -> Shape:
        return tuple([1 if loop is None else self.sizes[loop] for loop in self.written])

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def reduced(self) -> list[int]:
        return [loop for loop in range(len(self.sizes)) if loop not in self.written]


def scalars_in(*roots: Scalar | None) -> Iterator[Scalar]:
    """Each expression once, after its operands."""
    seen: set[Scalar] = set()

    def visit(scalar: Scalar) -> Iterator[Scalar]:
        seen.add(scalar)
        for operand in scalar.operands:
            if operand not in seen:
                yield from visit(operand)
        yield scalar

    for root in roots:
        if root is not None and root not in seen:
            yield from visit(root)


def indices_in(nest: Nest) -> Iterator[Affine]:
    for scalar in scalars_in(nest.value, nest.initial):
        if isinstance(scalar, Load):
            yield from (index for index in scalar.indices if isinstance(index, Affine))
        elif isinstance(scalar, Position):
            yield scalar.index


def _composed(index: Affine, loops: Sequence[Affine]) -> Affine:
    if (loop := index.loop) is not None:
        return loops[loop]
    factors: dict[int, Size] = {}
    offset = index.offset
    for loop, factor in index.terms:
        offset += loops[loop].offset * factor
        for inner, scale in loops[loop].terms:
            factors[inner] = factors.get(inner, 0) + scale * factor
    return Affine(tuple(factors.items()), offset)


def evaluated_at(value: Scalar, loops: Sequence[Affine]) -> Scalar:
    """The same expression, with each loop's counter replaced."""
    if all(index.loop == at for at, index in enumerate(loops)):
        return value
    new: dict[Scalar, Scalar] = {}
    for old in scalars_in(value):
        match old:
            case Load(source, indices):
                moved = (_composed(i, loops) if isinstance(i, Affine) else new[i] for i in indices)
                new[old] = Load(source, tuple(moved))
            case Position(index):
                new[old] = Position(_composed(index, loops))
            case Apply(op, dtype, operands, origin):
                new[old] = Apply(op, dtype, tuple([new[operand] for operand in operands]), origin)
            case _:
                new[old] = old
    return new[value]
