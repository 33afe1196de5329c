"""Tensors that are not computed yet: a loop nest, strided reads and elementwise steps over them.

Views, permutes, slices and broadcasts only change strides. An axis is a group of loops, so that a
reshape of permuted data needs no division. Methods give None where they would need a copy.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.sizes import Size, exact_quotient, product, same, select
from onnx_lower.lowering.ir import aten
from onnx_lower.native.llvm.instructions import Opcode, Own

if TYPE_CHECKING:
    from onnx_lower.native.schedule.commands import Buffer

Group: TypeAlias = tuple[Size, ...]


class Access(NamedTuple):
    """In elements. Without a buffer, the value read is the offset itself."""

    buffer: Buffer | None
    offset: Size
    strides: tuple[Size, ...]


class Step(NamedTuple):
    op: Opcode
    dtype: DType
    operands: tuple[int, ...] = ()  # earlier steps
    access: int | None = None
    site: Origin | None = None  # of a check


def dense_strides(sizes: Sequence[Size], last: Size = 1) -> tuple[Size, ...]:
    return tuple(accumulate(sizes[:0:-1], lambda a, b: a * b, initial=last))[::-1] if sizes else ()


def _carve(
    loops: Sequence[Size], targets: Sequence[Size]
) -> list[list[tuple[int, Size, Size]]] | None:
    """For each target size, its loops: the source loop, the size, and a factor on the stride."""
    remaining = list(enumerate(loops))[::-1]
    last = max((at for at, size in enumerate(targets) if not same(size, 1)), default=-1)
    groups: list[list[tuple[int, Size, Size]]] = []
    for at, wanted in enumerate(targets):
        groups.append([])
        while remaining and (at == last or not same(wanted, 1)):
            source, size = remaining.pop()
            if at == last or (quotient := exact_quotient(wanted, size)) is not None:
                groups[-1].append((source, size, 1))
                wanted = wanted if at == last else quotient  # type: ignore[assignment]
            elif (rest := exact_quotient(size, wanted)) is not None:
                groups[-1].append((source, wanted, rest))
                remaining.append((source, rest))
                wanted = 1
            else:
                return None
    exact = all(
        same(product(size for _, size, _ in group), target)
        for group, target in zip(groups, targets)
    )
    return groups if exact and not remaining else None


@dataclass(frozen=True)
class Lazy:
    groups: tuple[Group, ...]
    accesses: tuple[Access, ...]
    steps: tuple[Step, ...]

    @staticmethod
    def reading(
        buffer: Buffer | None,
        dtype: DType,
        shape: Sequence[Size],
        strides: Sequence[Size] | None = None,
        offset: Size = 0,
    ) -> Lazy:
        strides = dense_strides(shape) if strides is None else strides
        kept = tuple(stride for size, stride in zip(shape, strides) if not same(size, 1))
        groups = tuple(() if same(size, 1) else (size,) for size in shape)
        return Lazy(groups, (Access(buffer, offset, kept),), (Step(Own.LOAD, dtype, (), 0),))

    @property
    def dtype(self) -> DType:
        return self.steps[-1].dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(product, self.groups))

    @property
    def loops(self) -> list[Size]:
        return [size for group in self.groups for size in group]

    @property
    def is_plain(self) -> bool:
        return len(self.steps) == 1

    @property
    def is_stored(self) -> bool:
        buffer = self.accesses[0].buffer
        return self.is_plain and buffer is not None and buffer.producer is None

    @property
    def is_dense(self) -> bool:
        flat = self.flattened()
        return (
            self.is_plain
            and len(flat.loops) <= 1
            and all(same(s, 1) for s in flat.accesses[0].strides)
        )

    def span(self, axis: int) -> range:
        start = sum(map(len, self.groups[:axis]))
        return range(start, start + len(self.groups[axis]))

    def stride(self, axis: int) -> Size:
        """Of a plain read: that of the axis's innermost loop. A unit axis has stride 0."""
        span = self.span(axis)
        return self.accesses[0].strides[span[-1]] if span else 0

    def rebuilt(self, groups: Iterable[Iterable[tuple[int | None, Size, Size]]]) -> Lazy:
        """Each new loop is an old one, or None for a repeat, with its size and a stride factor."""
        kept = [[loop for loop in group if not same(loop[1], 1)] for group in groups]
        loops = [loop for group in kept for loop in group]
        accesses = [
            Access(
                buffer,
                offset,
                tuple([0 if at is None else strides[at] * factor for at, _, factor in loops]),
            )
            for buffer, offset, strides in self.accesses
        ]
        return Lazy(
            tuple(tuple(size for _, size, _ in group) for group in kept),
            tuple(accesses),
            self.steps,
        )

    def _own(self) -> list[list[tuple[int | None, Size, Size]]]:
        return [
            [(at, size, 1) for at, size in zip(self.span(axis), group)]
            for axis, group in enumerate(self.groups)
        ]

    def regrouped(self, order: Iterable[Iterable[int]]) -> Lazy:
        """Axes made of the given loops. Neighbours that every access walks as one are merged."""
        loops = self.loops
        groups: list[list[tuple[int, Size, Size]]] = []
        for members in order:
            merged: list[tuple[int, Size, Size]] = []
            groups.append(merged)
            for at in members:
                size = loops[at]
                if merged and all(
                    same(a.strides[merged[-1][0]], a.strides[at] * size) for a in self.accesses
                ):
                    size = merged.pop()[1] * size
                merged.append((at, size, 1))
        return self.rebuilt(groups)

    def merged(self) -> Lazy:
        return (
            self.regrouped(map(self.span, range(len(self.groups))))
            if any(g[1:] for g in self.groups)
            else self
        )

    def flattened(self) -> Lazy:
        return self.regrouped([range(len(self.loops))])

    def view(self, shape: Sequence[Size]) -> Lazy | None:
        flat = self.flattened()
        if not flat.loops:  # the sizes are 1, though some may be unknown
            return flat.rebuilt([(None, size, 1)] for size in shape)
        if len(flat.loops) == 1:  # needs no division, so any sizes will do
            return flat.rebuilt(
                [(0, size, factor)] for size, factor in zip(shape, dense_strides(shape))
            )
        groups = _carve(flat.loops, shape)
        return None if groups is None else flat.rebuilt(groups)

    def permute(self, order: Sequence[int | None]) -> Lazy:
        """None is a new axis of size 1. Old ones of size 1 may be left out."""
        own = self._own()
        return self.rebuilt([] if axis is None else own[axis] for axis in order)

    def expand(self, shape: Sequence[Size]) -> Lazy | None:
        lazy = self.merged()
        groups: list[Any] = [[]] * (len(shape) - len(lazy.groups)) + lazy._own()
        for axis, (group, target) in enumerate(zip(groups, shape)):
            size = product(loop[1] for loop in group)
            if not same(size, target):
                if len(group) > 1:
                    return None
                groups[axis] = [(group[0][0] if group else None, target, select(size == 1, 0, 1))]
        return lazy.rebuilt(groups)

    def slice(self, axis: int, start: Size, count: Size, step: Size = 1) -> Lazy | None:
        lazy = self.merged()
        groups, span = lazy._own(), lazy.span(axis)
        if len(span) > 1:
            return None
        groups[axis] = [(span[0] if span else None, count, step)]
        if span:
            moved = [
                a._replace(offset=a.offset + a.strides[span[0]] * start) for a in lazy.accesses
            ]
            lazy = replace(lazy, accesses=tuple(moved))
        return lazy.rebuilt(groups)

    def refined(self, wanted: Sequence[Group]) -> Lazy | None:
        """The same axes, cut into the given loops."""
        groups = self._own()
        for axis, (group, sizes) in enumerate(zip(self.groups, wanted)):
            if len(group) == len(sizes) and all(map(same, group, sizes)):
                continue
            start = self.span(axis).start
            if len(group) == 1:
                groups[axis] = [
                    (start, size, factor) for size, factor in zip(sizes, dense_strides(sizes))
                ]
            elif (carved := _carve(group, sizes)) and all(len(loops) == 1 for loops in carved):
                groups[axis] = [(start + at, size, factor) for ((at, size, factor),) in carved]
            else:
                return None
        return self.rebuilt(groups)

    def unconverted(self) -> Lazy:
        """Without its last step, if that only changes the type of the step before."""
        op, _, operands = self.steps[-1][:3]
        converts = op is aten.to_dtype and operands == (len(self.steps) - 2,)
        return replace(self, steps=self.steps[:-1]) if converts else self

    def then(self, op: Opcode, dtype: DType) -> Lazy:
        return replace(self, steps=(*self.steps, Step(op, dtype, (len(self.steps) - 1,))))


def combined(
    op: Opcode, dtype: DType, operands: Sequence[Lazy], addressed: Lazy | None = None
) -> Lazy | None:
    """A step over tensors of one shape. `addressed` is a plain read that the step itself uses."""
    parts = [lazy.merged() for lazy in (*operands, *([addressed] if addressed else []))]
    groups = tuple(max(candidates, key=len) for candidates in zip(*(part.groups for part in parts)))
    accesses: dict[Any, int] = {}
    steps: dict[Step, int] = {}
    results, own = [], None
    for position, part in enumerate(parts):
        if (refined := part.refined(groups)) is None:
            return None
        renumbered = [accesses.setdefault(access, len(accesses)) for access in refined.accesses]
        if position == len(operands):
            own = renumbered[0]
            break
        numbers: list[int] = []
        for step in refined.steps:
            access = None if step.access is None else renumbered[step.access]
            step = Step(
                step.op, step.dtype, tuple([numbers[n] for n in step.operands]), access, step.site
            )
            numbers.append(steps.setdefault(step, len(steps)))
        results.append(numbers[-1])
    return Lazy(groups, tuple(accesses), (*steps, Step(op, dtype, tuple(results), own)))
