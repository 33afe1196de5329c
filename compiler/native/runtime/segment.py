"""A run of native ops, which takes one call: a table of commands, laid out once for each size."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int64
from typing import Any, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import U8, Array, DType
from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.sizes import Size, Symbol, Term, as_python
from onnx_lower.dialects.torch.indexing import in_range
from onnx_lower.interpreter.plan import RunError
from onnx_lower.interpreter.profile import Profile
from onnx_lower.native.llvm.kernel import (
    ARENA,
    BASE_SHIFT,
    FAULT_SITE,
    FAULT_VALUE,
    FIRST_ARRAY,
    Kernel,
)
from onnx_lower.native.runtime.guards import Guards
from onnx_lower.native.runtime.memory import (
    LINE,
    RECYCLED_FROM,
    Recycler,
    aligned_empty,
    arena_offsets,
)
from onnx_lower.native.runtime.threads import COMMAND, Pool
from onnx_lower.native.schedule.commands import Buffer, Call, Command, Pointer, Schedule, rounded_up

_HEADER = 3
_KEPT_LAYOUTS = 64


class _Arena(NamedTuple):
    memory: Array
    address: int


class Runtime:
    """What the segments of one program share. Each run under way has an arena of its own."""

    def __init__(self, pool: Pool, profile: Profile | None) -> None:
        self.pool, self.profile = pool, profile
        self.free_arenas: list[_Arena] = []

    def arena(self, size: int) -> _Arena:
        try:
            arena = self.free_arenas.pop()
            if arena.memory.size >= size + LINE:
                return arena
            del arena
        except IndexError:
            pass
        memory = aligned_empty([size + LINE], U8)
        return _Arena(memory, memory.ctypes.data)


class _Layout(NamedTuple):
    table: Array
    address: int
    arena_bytes: int
    parallel: bool
    results: list[tuple[Callable[..., Array], tuple[int, ...], DType]]
    values: dict[Any, int]


def calls_in(call: Call) -> Iterator[Call]:
    yield call
    for name in call.kernel.words:
        if isinstance(inner := call.arguments.get(name), Call):
            yield from calls_in(inner)


def _buffers(command: Command) -> Iterator[Buffer]:
    for call in calls_in(command.call):
        pointers = (call.arguments.get(name) for name in call.kernel.words)
        yield from (pointer.buffer for pointer in pointers if isinstance(pointer, Pointer))


class Segment:
    """Called with its input arrays and then the values of its symbols; gives its results."""

    def __init__(
        self,
        runtime: Runtime,
        schedule: Schedule,
        inputs: int,
        results: Sequence[tuple[Sequence[Size], DType]],
        symbols: Sequence[Symbol],
        sizes: Sequence[Term],
        guards: Guards,
    ) -> None:
        self.runtime, self.schedule, self.inputs, self.results, self.guards = (
            runtime,
            schedule,
            inputs,
            results,
            guards,
        )
        self._places = {symbol.key: f"s[{index}]" for index, symbol in enumerate(symbols)}
        listed = "".join(f"{self._python(size)}, " for size in sizes)
        self._sizes = eval(f"lambda s: ({listed})")  # only numbers and operators
        self._compiled: dict[Term, Callable[..., int]] = {}
        self._layouts: dict[tuple[int, ...], _Layout] = {}
        self._recyclers = [Recycler() for _ in results]
        self._bases = c_int64 * (FIRST_ARRAY + inputs + len(results))
        self._pack = struct.Struct(f"{FIRST_ARRAY + inputs + len(results)}q").pack
        last_use = {
            b: at for at, command in enumerate(schedule.commands) for b in _buffers(command)
        }
        self._buffers = {
            b: n
            for n, b in enumerate(b for b in last_use if b.constant is None and b.external is None)
        }
        self._lifetimes: list[tuple[list[int], list[int]]] = [([], []) for _ in schedule.commands]
        unseen = dict(self._buffers)
        for at, command in enumerate(schedule.commands):
            self._lifetimes[at][0].extend(unseen.pop(b) for b in _buffers(command) if b in unseen)
        for buffer, number in self._buffers.items():
            self._lifetimes[last_use[buffer]][1].append(number)

    @property
    def kernels(self) -> Iterator[Kernel]:
        return (
            call.kernel for command in self.schedule.commands for call in calls_in(command.call)
        )

    def _python(self, size: Term) -> str:
        return as_python(size, lambda symbol: self._places[symbol.key])

    def _evaluator(self, key: tuple[int, ...], values: dict[Any, int]) -> Callable[[Size], int]:
        def value(size: Size) -> int:
            if type(size) is int:
                return size
            assert isinstance(size, Term)
            if size.key not in values:
                if size not in self._compiled:
                    self._compiled[size] = eval(f"lambda s: {self._python(size)}")
                values[size.key] = self._compiled[size](key)
            return values[size.key]

        return value

    def _lay_out(self, key: tuple[int, ...]) -> _Layout:
        values: dict[Any, int] = {}
        value, commands, threads = (
            self._evaluator(key, values),
            self.schedule.commands,
            self.runtime.pool.threads,
        )
        self.guards.check(value)
        tilings = [command.tiling(threads, *map(value, command.sizes)) for command in commands]
        scratch = [rounded_up(tiling.get("scratch", 0), LINE) for tiling in tilings]
        sizes = [value(buffer.count) * buffer.dtype.itemsize for buffer in self._buffers]
        offsets, total = arena_offsets(
            sizes, self._lifetimes, max(scratch, default=0) * threads + LINE
        )
        if total >= 2**BASE_SHIFT or any(tiling["tasks"] >= 2**31 for tiling in tilings):
            raise MemoryError("the intermediate results do not fit in memory")
        words = [_HEADER, _HEADER + len(COMMAND) * len(commands), self.inputs + len(self.results)]
        words += [0] * (words[1] - _HEADER)

        def address(buffer: Buffer) -> int:
            if buffer.external is not None:
                return FIRST_ARRAY + buffer.external << BASE_SHIFT
            return buffer.address or ARENA << BASE_SHIFT | offsets[self._buffers[buffer]]

        def append(call: Call, tiling: Any) -> int:
            start = len(words)
            words.extend([0] * len(call.kernel.words))
            for at, name in enumerate(call.kernel.words, start):
                argument = tiling[name] if name in tiling else call.arguments[name]
                if type(argument) is int:
                    words[at] = argument
                elif type(argument) is Pointer:
                    words[at] = (
                        address(argument.buffer)
                        + max(value(argument.offset), 0) * argument.buffer.dtype.itemsize
                    )
                elif type(argument) is Call:
                    words.append(argument.kernel.address)
                    words[at] = append(argument, ()) - 1 - start
                else:
                    words[at] = (
                        struct.unpack("q", struct.pack("d", argument))[0]
                        if type(argument) is float
                        else value(argument)
                    )
            return start

        for index, (command, tiling) in enumerate(zip(commands, tilings)):
            entry = (
                command.call.kernel.address,
                tiling["tasks"],
                scratch[index],
                append(command.call, tiling),
            )
            words[_HEADER + index * len(COMMAND) : _HEADER + (index + 1) * len(COMMAND)] = entry
        results = []
        for (sizes_of, dtype), recycler in zip(self.results, self._recyclers):
            shape = tuple(map(value, sizes_of))
            large = math.prod(shape) * dtype.itemsize >= RECYCLED_FROM
            results.append((recycler.empty if large else np.empty, shape, dtype))
        table, parallel = (
            np.array(words, np.int64),
            threads > 1 and any(t["tasks"] > 1 for t in tilings),
        )
        return _Layout(table, table.ctypes.data, total, parallel, results, values)

    def __call__(self, *args: Any) -> Any:
        key, runtime = args[self.inputs :], self.runtime
        try:
            sizes = self._sizes(key)  # these stay the same in a loop, where its number does not
        except ZeroDivisionError:
            sizes = None  # the guards will name the node
        if (layout := self._layouts.get(sizes)) is None:
            if len(self._layouts) >= _KEPT_LAYOUTS:
                self._layouts = {}
            layout = self._layouts[sizes] = self._lay_out(key)
        results = [make(shape, dtype) for make, shape, dtype in layout.results]
        arrays = [*map(np.ascontiguousarray, args[: self.inputs]), *results]
        arena = runtime.arena(layout.arena_bytes)
        packed = self._pack(0, arena.address, 0, 0, *map(id, arrays))
        bases = self._bases.from_buffer_copy(packed)
        if runtime.profile is not None:
            self._run_timed(layout, bases, runtime.profile)
        else:
            runtime.pool.run(layout.address, bases, layout.parallel)
        runtime.free_arenas.append(arena)
        if bases[FAULT_SITE]:
            origin, size = self.schedule.fault_sites[bases[FAULT_SITE] - 1]
            try:
                in_range(np.array([bases[FAULT_VALUE]]), self._evaluator(key, layout.values)(size))
            except Invalid as error:
                raise RunError.at(origin, error) from None
            raise RunError.at(origin, "an index is out of range")  # two threads reported at once
        return results if len(results) != 1 else results[0]

    def _run_timed(self, layout: _Layout, bases: Any, profile: Profile) -> None:
        table = layout.table.copy()
        address = table.ctypes.data
        for index, command in enumerate(self.schedule.commands):
            table[:2] = _HEADER + index * len(COMMAND), _HEADER + (index + 1) * len(COMMAND)
            start = time.perf_counter()
            self.runtime.pool.run(address, bases, layout.parallel)
            profile.add(
                command.origin,
                command.call.kernel.name.partition(".")[0],
                True,
                time.perf_counter() - start,
            )
            table[2] = 0  # the arrays' addresses are already in place
