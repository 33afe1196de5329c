"""Finds matrix products, convolutions and pools in reductions, for the engines' own kernels.

Tensors here have an axis for each loop, of size 1 where they do not depend on it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx_lower.dialects.dtypes import BOOL
from onnx_lower.dialects.sizes import Size, Symbol, Term, product, same, term
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import full
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.linalg_to_torch.scalars import affine_value


def _loops_in(x: Tensor) -> set[int]:
    return {at for at, size in enumerate(x.shape) if not same(size, 1)}


def _grouped(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """With one axis for each group of axes. Those in none have size 1."""
    order = [axis for group in groups for axis in group]
    moved = x.permute(*order, *(axis for axis in range(x.rank) if axis not in order))
    return moved.view(*(product(x.shape[axis] for axis in group) for group in groups))


def _ungrouped(y: Tensor, order: Sequence[int], sizes: Sequence[Size]) -> Tensor:
    """From the elements in the order of those loops."""
    order_of_all = [*order, *(at for at in range(len(sizes)) if at not in order)]
    y = y.view(*(sizes[at] if at in order else 1 for at in order_of_all))
    return y.permute(*map(order_of_all.index, range(len(sizes))))


def summed_product(
    a: Tensor, b: Tensor, sizes: Sequence[Size], reduced: Sequence[int]
) -> Tensor | None:
    left, right = _loops_in(a), _loops_in(b)
    inner = [at for at in reduced if not same(sizes[at], 1)]
    if left == right or a.dtype == BOOL or not left & right >= set(inner):
        return None
    batch, rows, columns = (
        sorted(loops - set(inner)) for loops in (left & right, left - right, right - left)
    )
    each = [[at] for at in batch]
    y = _grouped(a, *each, rows, inner) @ _grouped(b, *each, inner, columns)
    return _ungrouped(y, [*batch, *rows, *columns], sizes)


class _Window(NamedTuple):
    axis: int
    output: int  # loops
    tap: int
    stride: int
    dilation: int


def _factors(index: Any, count: int) -> dict[int, int] | None:
    """Of each loop, if the index is their sum with positive factors."""
    value = affine_value(index, [term(Symbol(at, None, at)) for at in range(count)])
    parts = value.parts if isinstance(value, Term) else {(): 1}
    is_linear = all(len(m) == 1 and isinstance(m[0], Symbol) and by > 0 for m, by in parts.items())
    return {m[0].axis: by for m, by in parts.items()} if is_linear else None  # type: ignore[attr-defined]


@dataclass
class Windows:
    """A tensor that is read in sliding windows on some axes, and by one loop on each other."""

    tensor: Callable[[], Tensor]
    plain: dict[int, int]  # each loop's axis
    windows: list[_Window]
    sizes: Sequence[Size]
    reduced: Sequence[int]

    @staticmethod
    def of(
        tensor: Callable[[], Tensor],
        indices: Sequence[Any],
        sizes: Sequence[Size],
        reduced: Sequence[int],
    ) -> Windows | None:
        plain, windows, used = {}, [], []
        for axis, index in enumerate(indices):
            factors = _factors(index, len(sizes)) or {}
            loops = sorted(factors, key=reduced.__contains__)
            used += loops
            if [*factors.values()] == [1]:
                plain[loops[0]] = axis
            elif [at in reduced for at in loops] == [False, True]:
                windows.append(_Window(axis, loops[0], loops[1], *(factors[at] for at in loops)))
            else:
                return None
        fits = windows and len(used) == len(set(used)) and set(reduced) <= set(used)
        return Windows(tensor, plain, windows, sizes, reduced) if fits else None

    def _image(self, batch: Sequence[int], channels: Sequence[int]) -> Tensor:
        groups = [[self.plain[at] for at in loops] for loops in (batch, channels)]
        return _grouped(self.tensor(), *groups, *([window.axis] for window in self.windows))

    def _result(self, y: Tensor, order: Sequence[int]) -> Tensor:
        for axis, window in enumerate(self.windows, 2):
            y = y.narrow(axis, 0, self.sizes[window.output])
        return _ungrouped(y, [*order, *(window.output for window in self.windows)], self.sizes)

    def convolved(self, w: Tensor) -> Tensor | None:
        _, outputs, taps, strides, dilations = zip(*self.windows)
        own, kept = _loops_in(w), [at for at in self.plain if at not in self.reduced]
        batch, groups = [at for at in kept if at not in own], [at for at in kept if at in own]
        channels = [at for at in self.plain if at in self.reduced]
        filters, count = (
            sorted(own - {*self.plain, *taps}),
            product(self.sizes[at] for at in groups),
        )
        if (
            not own.isdisjoint(outputs)
            or not isinstance(count, int)
            or not count
            or w.dtype == BOOL
        ):
            return None
        w = w.expand(*(self.sizes[at] if at in self.reduced else n for at, n in enumerate(w.shape)))
        w = _grouped(w, [*groups, *filters], channels, *([tap] for tap in taps))
        x, zeros = self._image(batch, [*groups, *channels]), (0,) * len(taps)
        y = op(aten.convolution, x, w, None, strides, zeros, dilations, False, zeros, count)
        return self._result(y, [*batch, *groups, *filters])

    def pooled(self, combine: AnyOp) -> Tensor | None:
        _, _, taps, strides, dilations = zip(*self.windows)
        kernel: Any = tuple(self.sizes[tap] for tap in taps)
        if len(taps) < len(self.reduced) or not all(isinstance(size, int) for size in kernel):
            return None
        batch, channels = list(self.plain)[:-1], list(self.plain)[-1:]
        dtype = self.tensor().dtype
        if combine is aten.add:
            channels = [at for at in channels if isinstance(self.sizes[at], int)]
            return self.convolved(
                full([n if at in channels else 1 for at, n in enumerate(self.sizes)], 1, dtype)
            )
        if combine is not aten.maximum or len(taps) not in (2, 3) or dtype == BOOL:
            return None
        pool = aten.max_pool2d if len(taps) == 2 else aten.max_pool3d
        y = op(pool, self._image(batch, channels), kernel, strides, (0,) * len(taps), dilations)
        return self._result(y, [*batch, *channels])
