"""The one loop-nest generator. It turns a lazy tensor into a row function.

A row function computes a block of rows and columns. Its rows are any number of loops; its columns
are one loop, which is vectorized. It can read or write a tile, so that it also serves as the
prologue or the epilogue of any other kernel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx_lower.dialects.dtypes import BOOL, DType, working
from onnx_lower.dialects.sizes import Size, Term, bounds
from onnx_lower.lowering.ir import aten
from onnx_lower.native.llvm import instructions
from onnx_lower.native.llvm.assembly import Value, Variable, joined
from onnx_lower.native.llvm.byte_instructions import looked_up
from onnx_lower.native.llvm.instructions import Own, from_memory, is_narrow, memory_type, to_memory
from onnx_lower.native.llvm.kernel import FAULT_SITE, FAULT_SIZE, FAULT_VALUE, KernelCode, kernel
from onnx_lower.native.schedule.commands import Call, Pointer, Schedule, Subject, numbered
from onnx_lower.native.schedule.lazy import Lazy, Step

MAX_SHUFFLED = 8  # a stride, or an innermost loop, up to this is handled by shuffles
# How an access moves along the columns, where that is not a small constant.
_ZERO_OR_ONE, _ANY = -1, -2
_MEMORY, _TILE, _INDEX = range(3)


class _Reach(NamedTuple):
    place: int
    stride: int
    element: str


def strided_load(
    f: KernelCode, start: Value, element: str, lanes: int, stride: int, count: Value | None
) -> Value:
    """Every `stride`th element, by whole vectors and one shuffle. Reads nothing past the last."""
    picks, last = [lane * stride for lane in range(lanes)], (stride - 1) * lanes
    if count is None:
        starts = [*range(0, last, lanes), last - (stride - 1)]
        parts = [start.at(at, element).load(element, lanes) for at in starts]
        return joined(parts).shuffle([pick + (stride - 1) * (pick >= last) for pick in picks])
    needed = count * stride - (stride - 1)
    parts = [
        start.at(at, element).load(element, lanes, f.first_lanes(needed - at, lanes))
        for at in range(0, last + 1, lanes)
    ]
    return joined(parts).shuffle(picks)


class _Body:
    """Evaluates the steps on one vector of columns. Uniform ones are scalars."""

    def __init__(
        self, f: KernelCode, steps: Sequence[Step], reaches: Sequence[_Reach], width: int
    ) -> None:
        self.f, self.steps, self.reaches = f, steps, reaches
        self.uniform: list[bool] = []  # whether a step is the same in every column
        for step in steps:
            own = step.access is None or reaches[step.access].stride == 0
            self.uniform.append(own and all(self.uniform[n] for n in step.operands))
        # Narrow types that are only moved stay integers, which keeps every bit of a NaN.
        computing = [
            step for step in steps if step.access is None and step.op is not aten.view_dtype
        ]
        self.raw = not any(
            is_narrow(other.dtype)
            for step in computing
            for other in (step, *(steps[n] for n in step.operands))
        )
        varying = [step for step, uniform in zip(steps, self.uniform) if not uniform] or steps
        widest = max((step.dtype if self.raw else working(step.dtype)).itemsize for step in varying)
        self.lanes = width or f.target.vector_bytes // widest

    def stride(self, access: int) -> Value:
        known = self.reaches[access].stride
        return self.f.size(known) if known >= 0 else self.f[f"along{access}"]

    def offsets(self, access: int) -> Value:
        return self.f.constant(range(self.lanes), "i64") * self.stride(access)

    def moved(self, access: int, start: Value, by: Any) -> Value:
        return (
            start + by
            if self.reaches[access].place == _INDEX
            else start.at(by, self.reaches[access].element)
        )

    def load(self, access: int, start: Value, mask: Value | None, count: Value | None) -> Value:
        (place, stride, element), lanes = self.reaches[access], self.lanes
        if place == _INDEX:
            return self.offsets(access) + start if stride else start
        if stride == 0:
            return start.load(element)
        if stride == 1:
            return start.load(element, lanes, mask)
        if stride == _ZERO_OR_ONE:
            moves = self.stride(access).ne(0).splat(lanes)
            return start.load(
                element, lanes, moves if mask is None else moves & mask, start.load(element)
            )
        if stride == _ANY:
            return start.at(self.offsets(access), element).load(element, lanes, mask)
        return strided_load(self.f, start, element, lanes, stride, count)

    def checked(self, number: int, index: Value, size: Value, mask: Value | None) -> Value:
        """An index out of range is reported, and replaced by 0."""
        f, valid = self.f, index.below(size)
        faulty = ~valid if mask is None else ~valid & mask
        with f.when(faulty.any()):
            worst = faulty.select(index, 0).fold(lambda a, b: a.ne(0).select(a, b))
            is_first = f.fault.at(FAULT_SITE, "i64").atomic("umax", f[f"site{number}"]).eq(0)
            with f.when(is_first):
                f.fault.at(FAULT_VALUE, "i64").store(worst)
                f.fault.at(FAULT_SIZE, "i64").store(size.lane(0))
        return valid.select(index, 0)

    def decoded(self, raw: Value, dtype: DType) -> Value:
        return raw if self.raw and dtype != BOOL else from_memory(raw, dtype)

    def encoded(self, value: Value, dtype: DType) -> Value:
        return value if self.raw and dtype != BOOL else to_memory(value, dtype)

    def step(
        self,
        number: int,
        values: list[Any],
        starts: Sequence[Value],
        mask: Value | None,
        count: Value | None,
    ) -> Value:
        op, dtype, operands, access, _ = self.steps[number]
        args = [values[n] for n in operands]
        if access is not None:
            start, element = starts[access], self.reaches[access].element
            if op is Own.LOOK_UP:
                return looked_up(self.f, start, args[0])
            if op is Own.TAKE and args[0].lanes:
                return self.decoded(
                    start.at(args[0] + self.offsets(access), element).load(
                        element, self.lanes, mask
                    ),
                    dtype,
                )
            start = start.at(args[0], element) if op is Own.TAKE else start
            return self.decoded(self.load(access, start, mask, count), dtype)
        args = [x if x.lanes or self.uniform[number] else x.splat(self.lanes) for x in args]
        if op is Own.CHECK:
            return self.checked(number, args[0], args[1], mask)
        source = self.steps[operands[-1]].dtype
        if op is aten.view_dtype:
            return self.decoded(self.encoded(args[0], source).bits(memory_type(dtype)), dtype)
        if op is aten.to_dtype:
            result = instructions.convert(args[0], source, dtype)
        else:
            result = instructions.instruction(op, source)(*args)  # type: ignore[misc]
        return from_memory(to_memory(result, dtype), dtype) if is_narrow(dtype) else result


@kernel("i64", "i64", "i64", "i64", "ptr", "i64")
def _row_function(
    f: KernelCode,
    steps: tuple[Step, ...],
    reaches: tuple[_Reach, ...],
    rank: int,
    woven: int,
    width: int,
) -> None:
    """`woven` is the size of a short loop inside the columns, which is unrolled.

    `width` is the number of columns where they are few and always come together, and otherwise 0.
    """
    first_row, rows, first_column, columns, tile, tile_stride = f.parameters[2:]
    *computed, store = steps
    body = _Body(f, steps, reaches, width)
    lanes = body.lanes
    # The rows that follow come next. Another core's cache may hold them, which takes long to claim.
    is_epilogue = reaches[-1].place == _MEMORY and any(reach.place == _TILE for reach in reaches)
    sizes, done = f.several("size", rank)[1:], Variable(f.size(0))
    with f.while_(lambda: done.get() < rows):
        # Coordinates are divided out once for each run along the innermost row loop.
        coordinates = f.unravel(first_row + (skipped := done.get()), sizes)
        run = (rows - skipped).min(sizes[-1] - coordinates[-1]) if sizes else rows
        done.set(skipped + run)
        origins, pitches = [], []
        for access, reach in enumerate(reaches):
            if reach.place == _TILE:
                origins.append(tile.at(skipped * tile_stride, reach.element))
                pitches.append(tile_stride)
                continue
            strides = f.several(f"stride{access}_", rank)
            offset = sum(
                (at * stride for at, stride in zip(coordinates, strides)),
                first_column * body.stride(access),
            )
            origins.append(
                body.moved(
                    access,
                    f[f"data{access}"] if reach.place == _INDEX else f.pointer(f"data{access}"),
                    offset,
                )
            )
            pitches.append(strides[-1])
        with f.loop(0, run) as row:
            row_starts = [
                body.moved(a, origin, row * pitch)
                for a, (origin, pitch) in enumerate(zip(origins, pitches))
            ]
            lines = [
                [
                    body.moved(a, start, f[f"across{a}"] * part) if part else start
                    for a, start in enumerate(row_starts)
                ]
                for part in range(woven)
            ]
            fixed: list[list[Any]] = [[None] * len(computed) for _ in lines]
            for starts, values in zip(lines, fixed):
                for number in (n for n in range(len(computed)) if body.uniform[n]):
                    values[number] = body.step(number, values, starts, None, None)
            for column, mask in [(f.size(0), None)] if width else f.vectors(columns, lanes):
                count, results = None if mask is None else columns - column, []
                for line, known in zip(lines, fixed):
                    starts = [
                        body.moved(a, start, column * body.stride(a))
                        for a, start in enumerate(line)
                    ]
                    values = list(known)
                    for number in (n for n in range(len(computed)) if not body.uniform[n]):
                        values[number] = body.step(number, values, starts, mask, count)
                    result = body.encoded(values[store.operands[0]], store.dtype)
                    results.append(result if result.lanes else result.splat(lanes))
                assert store.access is not None
                target = body.moved(store.access, row_starts[store.access], column * woven)
                if is_epilogue:
                    target.at(rows * pitches[store.access], reaches[store.access].element).prefetch(
                        True
                    )
                _store_woven(f, target, results, mask, count)


def _store_woven(
    f: KernelCode, target: Value, parts: list[Value], mask: Value | None, count: Value | None
) -> None:
    if len(parts) == 1:
        return target.store(parts[0], mask)
    lanes, whole = parts[0].lanes, joined(parts)
    for start in range(0, lanes * len(parts), lanes):
        piece = whole.shuffle(
            [at % len(parts) * lanes + at // len(parts) for at in range(start, start + lanes)]
        )
        target.at(start, piece.element).store(
            piece, None if count is None else f.first_lanes(count * len(parts) - start, lanes)
        )


def _column_stride(stride: Size) -> int:
    if isinstance(stride, Term):
        return _ZERO_OR_ONE if bounds(stride) == (0, 1) else _ANY
    return stride if 0 <= stride <= MAX_SHUFFLED else _ANY


def row_function(schedule: Schedule, nest: Lazy, tiled: Sequence[int] = (), width: int = 0) -> Call:
    """`nest` ends in a store. Its axes are the rows, the columns and perhaps a woven loop.

    The accesses in `tiled` go to the tile that the caller passes.
    """
    rows, columns, *woven = nest.groups
    reaches, arguments = [], numbered(size=rows or (1,))
    for index, (buffer, offset, strides) in enumerate(nest.accesses):
        along = strides[len(rows)] if columns else 0
        place = _TILE if index in tiled else _INDEX if buffer is None else _MEMORY
        element = "i64" if buffer is None else memory_type(buffer.dtype)
        reaches.append(_Reach(place, 1 if place == _TILE else _column_stride(along), element))
        arguments |= numbered(**{f"stride{index}_": strides[: len(rows)] or (0,)})
        arguments |= {
            f"data{index}": offset if buffer is None else Pointer(buffer, offset),
            f"along{index}": along,
        }
        arguments[f"across{index}"] = strides[-1] if woven else 0
    steps = list(nest.steps)
    for number, step in enumerate(steps):
        if step.op is Own.CHECK:  # its site is an argument, so that equal code is shared
            arguments[f"site{number}"] = Subject(step.site)
            steps[number] = step._replace(site=None)
    code = _row_function(
        schedule.target,
        tuple(steps),
        tuple(reaches),
        max(len(rows), 1),
        woven[0][0] if woven else 1,
        width,
    )
    return Call(code, arguments)
