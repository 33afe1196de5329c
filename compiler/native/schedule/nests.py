"""An op's loop form, over operands that are lazy tensors, as a lazy tensor itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.loops.nest import Affine, Apply, Load, Number, Position, Scalar
from onnx_lower.dialects.sizes import Size, same
from onnx_lower.dialects.torch.record import AnyOp, Shape
from onnx_lower.lowering.ir import aten
from onnx_lower.native.llvm.instructions import Own
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.lazy import Lazy, combined

_BOUNDED: dict[AnyOp, Own] = {aten.maximum: Own.AT_LEAST, aten.minimum: Own.AT_MOST}


def _is_number(x: Lazy) -> bool:
    value = storing.constant_value(x)
    return value is not None and value.size == 1 and value.item() == value.item()


def _strides(sizes: Shape, indices: Sequence[tuple[Affine, Size]]) -> tuple[list[Size], Size]:
    """For each loop, and the offset, of a sum of indices that each have a stride."""
    strides: list[Size] = [0] * len(sizes)
    for index, stride in indices:
        for loop, factor in index.terms:
            strides[loop] += factor * stride
    return strides, sum(index.offset * stride for index, stride in indices)


def checked_offset(schedule: Schedule, index: Lazy, size: Size, stride: Size) -> Lazy:
    limit, factor = (Lazy.reading(None, I64, (), offset=n) for n in (size, stride))
    index = storing.apply(schedule, Own.CHECK, I64, index.shape, index, limit)
    *steps, check = index.steps
    index = replace(index, steps=(*steps, check._replace(site=schedule.origin)))
    return storing.apply(schedule, aten.mul, I64, index.shape, index, factor)


class Body:
    """Gives each scalar an axis for each loop, of size 1 where it does not depend on that."""

    def __init__(
        self,
        schedule: Schedule,
        sizes: Shape,
        destination: Lazy | None = None,
        is_deferred: bool = False,
    ) -> None:
        self.is_deferred = is_deferred  # whether the caller chooses a gather's layout
        self.schedule, self.sizes, self.destination = schedule, sizes, destination

    def whole(self, scalar: Scalar) -> Lazy:
        return storing.expand(self.schedule, self.value(scalar), self.sizes)

    def value(self, scalar: Scalar) -> Lazy:
        if isinstance(scalar, Load):
            return self._gathered(scalar) if scalar.operands else self._read(scalar)
        if isinstance(scalar, Number):
            return storing.scalar(scalar.value, scalar.dtype)
        if isinstance(scalar, Position):
            sizes = self.sizes if scalar.index.terms else ()
            return Lazy.reading(None, I64, sizes, *_strides(sizes, [(scalar.index, 1)]))
        return self._applied(scalar, list(map(self.value, scalar.operands)))

    def _applied(self, step: Apply, operands: list[Lazy]) -> Lazy:
        if step.op is aten.to_dtype:
            return storing.converted(operands[0], step.dtype)
        if step.op in _BOUNDED and dtypes.is_float(step.dtype) and any(map(_is_number, operands)):
            operands.sort(key=_is_number)
            return storing.apply(
                self.schedule, _BOUNDED[step.op], step.dtype, self.sizes, *operands
            )
        return storing.apply(self.schedule, step.op, step.dtype, self.sizes, *operands)

    def _read(self, load: Load) -> Lazy:
        """Each index has at most one loop, and no two have the same."""
        x: Lazy = load.source
        order: list[int | None] = [None] * len(self.sizes)
        for axis, (index, size) in enumerate(zip(load.indices, x.shape)):
            assert isinstance(index, Affine)
            for loop, step in index.terms:
                order[loop] = axis
                if not index.stretches and (index.loop is None or not same(size, self.sizes[loop])):
                    x = storing.narrow(self.schedule, x, axis, index.offset, self.sizes[loop], step)
        return x if order == [*range(len(x.groups))] else x.permute(order)

    def _gathered(self, load: Load) -> Lazy:
        schedule, sizes = self.schedule, self.sizes
        x = storing.settled(schedule, load.source).merged()
        x = storing.dense(schedule, x) if any(group[1:] for group in x.groups) else x
        affine, offsets = [], []
        for axis, index in enumerate(load.indices):
            if isinstance(index, Affine):
                affine.append((index, x.stride(axis)))
            else:
                offsets.append(
                    checked_offset(schedule, self.value(index), x.shape[axis], x.stride(axis))
                )
        total = reduce(partial(storing.apply, schedule, aten.add, I64, sizes), offsets)
        (buffer, start), (strides, offset) = storing.pointer(x), _strides(sizes, affine)
        rest = Lazy.reading(buffer, x.dtype, sizes, strides, start + offset)
        taken = combined(Own.TAKE, x.dtype, [storing.expand(schedule, total, sizes)], rest)
        assert taken is not None
        like = storing.laid_out_like(x, sizes) if len(x.groups) == len(sizes) else None
        if like is None or like.is_dense or self.is_deferred:
            return taken
        storing.store(schedule, taken, self.destination or like)  # a lazy gather has no layout
        return self.destination or like
