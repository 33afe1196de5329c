"""Writes lazy tensors to memory: chooses the layout and the loop order, and fuses producers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from onnx_lower.dialects.dtypes import I64, Array, DType
from onnx_lower.dialects.sizes import Size, Term, as_python, product, same
from onnx_lower.lowering.ir import aten
from onnx_lower.native.llvm.instructions import Opcode, Own, memory_type
from onnx_lower.native.llvm.kernel import KernelCode, task
from onnx_lower.native.runtime.code import Number, chosen, larger, smaller
from onnx_lower.native.schedule.commands import (
    TASK_ELEMENTS,
    Buffer,
    Call,
    Pointer,
    Producer,
    Schedule,
    Tiling,
    blocks,
    numbered,
)
from onnx_lower.native.schedule.lazy import Access, Lazy, combined, dense_strides
from onnx_lower.native.schedule.rows import MAX_SHUFFLED, row_function
from onnx_lower.native.schedule.transposing import transposing, transposing_tiles

_TYPICAL_SIZE = 101
_MAX_WOVEN_STEPS = 96  # as they are unrolled


@lru_cache(maxsize=4096)
def _guess(source: str) -> int:
    try:
        return abs(int(eval(source)))  # only numbers and operators
    except ZeroDivisionError:
        return _TYPICAL_SIZE


def guess(size: Size) -> int:
    """A likely magnitude, for choices that change only the speed."""
    return (
        abs(size)
        if isinstance(size, int)
        else _guess(as_python(size, lambda _: str(_TYPICAL_SIZE)))
    )


def by_stride(access: Access) -> list[int]:
    """The loops, from the one with the longest stride to the one with the shortest."""
    return sorted(range(len(access.strides)), key=lambda at: -guess(access.strides[at]))


def leading_access(lazy: Lazy, but: int | None = None) -> int | None:
    """The access whose order is best followed: it reads a new element at every step."""
    full = [
        index
        for index, (buffer, _, strides) in enumerate(lazy.accesses)
        if index != but and buffer is not None and not any(same(stride, 0) for stride in strides)
    ]
    produced = [index for index in full if getattr(lazy.accesses[index].buffer, "producer", None)]
    return next(iter(produced or full), None)


def fresh(dtype: DType, shape: Sequence[Size]) -> Lazy:
    return Lazy.reading(Buffer(product(shape), dtype), dtype, shape)


def pointer(lazy: Lazy) -> Pointer:
    buffer, offset, _ = lazy.accesses[0]
    assert buffer is not None and lazy.is_stored
    return Pointer(buffer, offset)


def produced(
    schedule: Schedule,
    dtype: DType,
    shape: Sequence[Size],
    columns: int,
    launch: Callable[[Call], None],
) -> Lazy:
    """The result of a kernel that takes an epilogue. Its last `columns` axes are its columns."""
    split = len(shape) - columns
    producer = Producer(product(shape[:split]), product(shape[split:]), launch, schedule.origin)
    return Lazy.reading(Buffer(product(shape), dtype, producer=producer), dtype, shape)


def _launch(schedule: Schedule, producer: Producer, nest: Lazy, tiled: int) -> None:
    origin, schedule.origin = schedule.origin, producer.origin
    producer.launch(row_function(schedule, nest, [tiled]))
    schedule.origin = origin


def finish_producers(schedule: Schedule, lazy: Lazy, but: int | None = None) -> None:
    """Launches, with no epilogue, the kernels whose results `lazy` reads."""
    for index, (buffer, _, _) in enumerate(lazy.accesses):
        if index != but and buffer is not None and (producer := buffer.producer):
            buffer.producer, shape = None, (producer.rows, producer.columns)
            nest = combined(
                Own.STORE,
                buffer.dtype,
                [fresh(buffer.dtype, shape)],
                Lazy.reading(buffer, buffer.dtype, shape),
            )
            assert nest is not None
            _launch(schedule, producer, nest, 0)


def _as_epilogue(nest: Lazy, index: int, target: int) -> Lazy | None:
    """The nest in the producer's rows and columns, if it reads each result once, in place."""
    buffer, offset, _ = access = nest.accesses[index]
    assert buffer is not None and buffer.producer is not None
    loops, order, producer = nest.loops, by_stride(access), buffer.producer
    in_order = all(
        map(same, dense_strides([loops[at] for at in order]), [access.strides[at] for at in order])
    )
    read_once = sum(other.buffer is buffer for other in nest.accesses) == 1
    if not (in_order and read_once and same(offset, 0) and same(product(loops), buffer.count)):
        return None
    matrix = nest.regrouped([order]).view([producer.rows, producer.columns])
    if matrix is None or len(matrix.groups[1]) > 1:
        return None
    contiguous = [
        guess(a.strides[-1]) <= 1 and (at != target or same(a.strides[-1], 1))
        for at, a in enumerate(matrix.accesses)
        if matrix.groups[1]
    ]
    return matrix if all(contiguous) else None


def _map_tiles(threads: Number, rows: Number, columns: Number, woven: Number) -> Tiling:
    width = larger(
        1, chosen(columns <= TASK_ELEMENTS, columns, TASK_ELEMENTS // smaller(larger(rows, 1), 4))
    )
    height = larger(1, 2 * TASK_ELEMENTS // (width * woven + 16))
    across = blocks(columns, width)
    return {
        "tasks": blocks(rows, height) * across,
        "height": height,
        "width": width,
        "across": across,
    }


@task
def _map(f: KernelCode) -> None:
    down, across = f.unravel(f.parameters[2], [f["across"]])
    top, left = down * f["height"], across * f["width"]
    f.run(
        "body",
        top,
        (f["rows"] - top).min(f["height"]),
        left,
        (f["columns"] - left).min(f["width"]),
        f.parameters[3],
        0,
    )


def _transpose(schedule: Schedule, nest: Lazy, source: int, height: int) -> None:
    loops, (buffer, offset, strides) = nest.loops, nest.accesses[source]
    assert buffer is not None
    outer, width = [at for at in range(len(loops) - 1) if at != height], len(loops) - 1
    epilogue = row_function(schedule, nest.regrouped([[*outer, height], [width]]), [source])
    schedule.add(
        transposing(schedule.target, memory_type(buffer.dtype), max(len(outer), 1)),
        transposing_tiles,
        (product(loops[at] for at in outer), loops[height], loops[width], buffer.dtype.itemsize),
        **numbered(
            size=[loops[at] for at in outer] or [1], stride=[strides[at] for at in outer] or [0]
        ),
        source=Pointer(buffer, offset),
        height=loops[height],
        width=loops[width],
        pitch=strides[width],
        epilogue=epilogue,
    )


def _is_short_run(nest: Lazy) -> bool:
    """Whether the innermost loop is a few neighbours, which one small vector can take."""
    size, strides = nest.loops[-1], [access.strides[-1] for access in nest.accesses]
    is_short = isinstance(size, int) and size <= MAX_SHUFFLED
    takes = any(step.op in (Own.CHECK, Own.LOOK_UP) for step in nest.steps)
    return is_short and not takes and all(same(n, 0) or same(n, 1) for n in strides)


def _run_nest(schedule: Schedule, nest: Lazy, target: int) -> None:
    nest = nest.regrouped([by_stride(nest.accesses[target])])
    loops, written = nest.loops, nest.accesses[target].strides
    count, lead = len(loops), leading_access(nest, but=target)
    read = nest.accesses[lead].strides if lead is not None else written
    groups = [list(range(count - 1)), list(range(count))[-1:]]
    takes = any(step.op is Own.TAKE for step in nest.steps)
    width = 0
    if not count or not same(written[-1], 1):  # nothing is contiguous, so each element is a row
        groups, width = [list(range(count)), []], 1
    elif count > 1 and _is_short_run(nest) and guess(read[-2]) > MAX_SHUFFLED:
        width = guess(loops[-1])
    elif (
        count > 1
        and isinstance(loops[-1], int)
        and loops[-1] <= MAX_SHUFFLED
        and same(written[-2], loops[-1])
        and len(nest.steps) * loops[-1] < _MAX_WOVEN_STEPS
    ):
        groups = [list(range(count - 2)), [count - 2], [count - 1]]
    elif count > 1 and lead is not None and not takes and guess(read[-1]) > 1:
        unit = [at for at in range(count - 1) if same(read[at], 1)]
        if unit and guess(read[-1]) > MAX_SHUFFLED:
            return _transpose(schedule, nest, lead, unit[0])
        groups[0] = [at for at in by_stride(nest.accesses[lead]) if at != count - 1]
    nest = nest.regrouped(groups)
    rows, columns, *woven = nest.shape
    body = row_function(schedule, nest, width=width)
    schedule.add(
        _map(schedule.target),
        _map_tiles,
        (rows, columns, product(woven)),
        rows=rows,
        columns=columns,
        body=body,
    )


def _write(schedule: Schedule, lazy: Lazy, destination: Lazy, may_stage: bool) -> None:
    nest = combined(Own.STORE, lazy.dtype, [lazy], destination)
    assert nest is not None
    target = len(nest.accesses) - 1
    for index, (buffer, _, _) in reversed(list(enumerate(nest.accesses))):
        if buffer is not None and buffer.producer and (matrix := _as_epilogue(nest, index, target)):
            finish_producers(schedule, nest, but=index)
            return _launch(schedule, buffer.producer, matrix, index)
    if may_stage and _prefers_own_layout(nest, target):
        return _write(schedule, settled(schedule, lazy), destination, False)
    finish_producers(schedule, nest)
    _run_nest(schedule, nest, target)


def store(schedule: Schedule, lazy: Lazy, destination: Lazy) -> None:
    """Writes `lazy` where `destination` reads.

    A producer that takes it as its epilogue stays pending; it runs again if another reader comes.
    """
    _write(schedule, lazy, destination, not lazy.is_plain)


def _prefers_own_layout(nest: Lazy, target: int) -> bool:
    """Several transposed reads cost more than computing in their order and transposing once."""
    inner = by_stride(nest.accesses[target])[-1:]
    reads = [access for index, access in enumerate(nest.accesses) if index != target]
    return sum(guess(access.strides[at]) > MAX_SHUFFLED for access in reads for at in inner) > 1


def settled(schedule: Schedule, lazy: Lazy) -> Lazy:
    """`lazy` in memory, laid out like its main input."""
    if lazy.is_plain and lazy.accesses[0].buffer is not None:
        finish_producers(schedule, lazy)
        return lazy
    lazy = lazy.merged()
    loops, lead = lazy.loops, leading_access(lazy)
    order = list(range(len(loops))) if lead is None else by_stride(lazy.accesses[lead])
    strides = dict(zip(order, dense_strides([loops[at] for at in order])))
    access = Access(
        Buffer(product(loops), lazy.dtype), 0, tuple(strides[at] for at in range(len(loops)))
    )
    result = Lazy(lazy.groups, (access,), fresh(lazy.dtype, ()).steps)
    _write(schedule, lazy, result, False)
    return result


def dense(schedule: Schedule, lazy: Lazy) -> Lazy:
    """`lazy` in memory, in row-major order."""
    if lazy.is_dense and lazy.accesses[0].buffer is not None:
        finish_producers(schedule, lazy)
        buffer, offset, _ = lazy.accesses[0]
        return Lazy.reading(buffer, lazy.dtype, lazy.shape, offset=offset)
    result = fresh(lazy.dtype, lazy.shape)
    store(schedule, lazy, result)
    return result


def dense_pointers(schedule: Schedule, **tensors: Lazy | None) -> dict[str, Pointer]:
    """A kernel's arguments for those that are given."""
    return {name: pointer(dense(schedule, x)) for name, x in tensors.items() if x}


def forced(schedule: Schedule, lazy: Lazy, change: Callable[[Lazy], Lazy | None]) -> Lazy:
    """`change(lazy)`, after a copy if it needs one."""
    changed = change(lazy) or change(dense(schedule, lazy))
    assert changed is not None
    return changed


def view(schedule: Schedule, lazy: Lazy, *shape: Size) -> Lazy:
    return forced(schedule, lazy, lambda x: x.view(shape))


def reshaped(schedule: Schedule, lazy: Lazy, shape: tuple[Size, ...]) -> Lazy:
    """For a shape that may be the same one, spelt otherwise."""
    return lazy if lazy.shape == shape else view(schedule, lazy, *shape)


def narrow(
    schedule: Schedule, lazy: Lazy, axis: int, start: Size, count: Size, step: Size = 1
) -> Lazy:
    if same(start, 0) and same(step, 1) and same(count, lazy.shape[axis]):
        return lazy
    if any(step.op is Own.CHECK for step in lazy.steps):  # which no index may be spared
        lazy = settled(schedule, lazy)
    return forced(schedule, lazy, lambda x: x.slice(axis, start, count, step))


def expand(schedule: Schedule, lazy: Lazy, shape: Sequence[Size]) -> Lazy:
    if len(shape) == len(lazy.groups) and all(map(same, shape, lazy.shape)):
        return lazy
    repeats = not same(product(shape), product(lazy.shape))  # which would repeat the work too
    return forced(
        schedule,
        settled(schedule, lazy) if repeats and not lazy.is_plain else lazy,
        lambda x: x.expand(shape),
    )


def apply(
    schedule: Schedule, op: Opcode, dtype: DType, shape: Sequence[Size], *operands: Lazy
) -> Lazy:
    """An elementwise step over operands that broadcast to `shape`."""
    parts = [expand(schedule, lazy, shape) for lazy in operands]
    result = combined(op, dtype, parts)
    if result is None:
        result = combined(op, dtype, [dense(schedule, part) for part in parts])
    assert result is not None
    return result


def converted(lazy: Lazy, dtype: DType) -> Lazy:
    return lazy if lazy.dtype == dtype else lazy.then(aten.to_dtype, dtype)


def constant(array: Array) -> Lazy:
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy()
    strides = [stride // array.itemsize for stride in array.strides]
    return Lazy.reading(Buffer(array.size, array.dtype, array), array.dtype, array.shape, strides)


def constant_value(lazy: Lazy) -> Array | None:
    """The array that `lazy` reads, if it is a constant."""
    buffer, offset, strides = lazy.accesses[0]
    sizes: Any = [*lazy.loops, *strides, offset]
    if (
        not lazy.is_plain
        or buffer is None
        or buffer.constant is None
        or not all(type(n) is int for n in sizes)
    ):
        return None
    array, step = buffer.constant, buffer.dtype.itemsize
    if offset or min(strides, default=0) < 0:
        return None
    return as_strided(
        array, sizes[: len(strides)], [n * step for n in sizes[len(strides) : -1]], writeable=False
    ).reshape(lazy.shape)


def scalar(value: Any, dtype: DType) -> Lazy:
    """A number or a size."""
    if isinstance(value, Term):
        return converted(Lazy.reading(None, I64, (), offset=value), dtype)
    with np.errstate(all="ignore"):
        return constant(np.asarray(value).astype(dtype))


def laid_out_like(lazy: Lazy, shape: Sequence[Size]) -> Lazy:
    """A fresh tensor whose axes lie in the same order as those of `lazy`."""
    lead, order = leading_access(lazy), list(range(len(shape)))
    if lead is not None:
        strides, moving = lazy.accesses[lead].strides, [axis for axis in order if lazy.groups[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -guess(strides[lazy.span(axis)[-1]])))
        order = [next(ranked) if axis in moving else axis for axis in order]
    return fresh(lazy.dtype, [shape[axis] for axis in order]).permute(
        [order.index(axis) for axis in range(len(order))]
    )


def with_contiguous_rows(schedule: Schedule, lazy: Lazy, whole_axes: bool = False) -> Lazy:
    """`lazy` in memory, with stride 1 on its last axis. With `whole_axes`, an axis is one loop."""
    lazy = lazy.merged()
    fits = (
        lazy.is_plain
        and lazy.accesses[0].buffer is not None
        and not (whole_axes and any(g[1:] for g in lazy.groups))
    )
    if fits and (
        not lazy.groups[-1]
        or (len(lazy.groups[-1]) == 1 and same(lazy.stride(len(lazy.groups) - 1), 1))
    ):
        return settled(schedule, lazy)
    return dense(schedule, lazy)
