"""A schedule as host code: its buffers' lives, and each command's table and launch."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from onnx_lower.native.runtime import state
from onnx_lower.native.runtime.code import Launch, Number, Op, Word, larger
from onnx_lower.native.runtime.numbers import Numbers
from onnx_lower.native.schedule.commands import (
    Buffer,
    Call,
    Command,
    Pointer,
    Schedule,
    Subject,
    calls_in,
)


def _variable_buffers(command: Command) -> Iterator[Buffer]:
    for call in calls_in(command.call):
        for name in call.kernel.words:
            if isinstance(to := call.arguments.get(name), Pointer) and to.buffer.constant is None:
                yield to.buffer


class Launcher:
    def __init__(self, numbers: Numbers, addresses: Callable[[Buffer], Number | None]) -> None:
        """`addresses` is asked as a buffer is first used. It gives None for a temporary one."""
        self.numbers, self.code, self.addresses = numbers, numbers.code, addresses
        self.places: dict[Buffer, Number] = {}

    def launch_all(self, schedule: Schedule) -> None:
        code = self.code
        used = [list(_variable_buffers(command)) for command in schedule.commands]
        last_use = {buffer: at for at, buffers in enumerate(used) for buffer in buffers}
        blocks: dict[Buffer, Word] = {}
        for at, (command, buffers) in enumerate(zip(schedule.commands, used)):
            self.numbers.origin = command.origin
            for buffer in buffers:
                if buffer not in self.places:
                    if (address := self.addresses(buffer)) is None:
                        size = self.numbers.of(buffer.count) * buffer.dtype.itemsize
                        blocks[buffer] = code.result(
                            Op.ALLOCATE, size, code.subject(command.origin)
                        )
                        address = blocks[buffer] + state.LINE
                    self.places[buffer] = address
            self._launch(command)
            for buffer in buffers:
                if last_use[buffer] == at and buffer in blocks:
                    code.emit(Op.RELEASE, 0, blocks.pop(buffer))

    def _launch(self, command: Command) -> None:
        code = self.code
        tiling = command.tiling(code.threads, *map(self.numbers.of, command.sizes))
        start = self._reserved(state.KERNEL)
        self._table(command.call, tiling)
        self._fill(start + state.TASKS, tiling["tasks"])
        self._fill(start + state.SCRATCH_BYTES, tiling.get("scratch", 0))
        self._fill(start + state.IS_SHARED, tiling.get("is_shared", 1))
        self._fill(start + state.SUBJECT, code.subject(command.origin))
        code.emit(Op.LAUNCH, start)
        name = command.call.kernel.name.partition(".")[0]
        code.launches.append(Launch(start, name, command.origin))

    def _reserved(self, count: int) -> int:
        self.code.words += [0] * count
        return len(self.code.words) - count

    def _table(self, call: Call, tiling: Mapping[str, Number]) -> int:
        """The kernel's address, and then its arguments. Gives the first word."""
        start = self._reserved(1 + len(call.kernel.words))
        self.code.kernels[start] = call.kernel
        for at, name in enumerate(call.kernel.words, start + 1):
            argument: Any = tiling[name] if name in tiling else call.arguments[name]
            if type(argument) is int:
                self.code.words[at] = argument
            elif isinstance(argument, Pointer):
                self._point(at, argument)
            elif isinstance(argument, Call):
                self._fill(at, self._table(argument, {}) - (start + 1))
            elif isinstance(argument, Subject):
                self._fill(at, self.code.subject(argument.origin))
            elif isinstance(argument, float):
                self._fill(at, struct.unpack("q", struct.pack("d", argument))[0])
            else:
                self._fill(
                    at, argument if isinstance(argument, Word) else self.numbers.of(argument)
                )
        return start

    def _fill(self, at: int, number: Number) -> None:
        if isinstance(number, Word):
            self.code.derive(at, Op.TIMES_PLUS, number, 1, 0)
        else:
            self.code.words[at] = int(number)

    def _point(self, at: int, pointer: Pointer) -> None:
        code, buffer = self.code, pointer.buffer
        offset, size = larger(self.numbers.of(pointer.offset), 0), buffer.dtype.itemsize
        if buffer.constant is None:
            code.derive(at, Op.TIMES_PLUS, offset, size, self.places[buffer])
        elif isinstance(offset, Word):
            code.derive(at, Op.TIMES_PLUS, offset, size, code.address_of(buffer.constant))
        else:
            code.words[at], code.constants[at] = offset * size, buffer.constant
