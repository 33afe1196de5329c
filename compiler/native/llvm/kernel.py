"""Kernels: generated functions whose sizes and addresses come from a table at run time."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from onnx_lower.native.llvm.assembly import Code, Operand, Value
from onnx_lower.native.llvm.target import Target

# A pointer in a table is an index into the run's base addresses, above a byte offset.
BASE_SHIFT = 48
# The words that start the bases: 0 for absolute addresses, the arena, and what went wrong.
ARENA, FAULT_SITE, FAULT_VALUE, FIRST_ARRAY = 1, 2, 3, 4


class KernelCode(Code):
    """The first two parameters are the kernel's table and the run's base addresses."""

    def __init__(self, target: Target, *parameters: str) -> None:
        super().__init__("ptr", "ptr", *parameters)
        self.target, self.lanes = target, target.lanes
        self.table, self.bases = self.parameters[:2]
        self.words: dict[str, Value] = {}
        self.callees: list[Kernel] = []

    @contextmanager
    def _on_entry(self) -> Iterator[None]:
        lines, self.lines = self.lines, self.entry
        yield
        self.lines = lines

    def __getitem__(self, name: str) -> Value:
        """An integer argument. Reading it gives it its place in the table."""
        if name not in self.words:
            with self._on_entry():
                self.words[name] = self.table.at(len(self.words), "i64").load("i64")
        return self.words[name]

    def several(self, name: str, count: int) -> list[Value]:
        return [self[f"{name}{index}"] for index in range(count)]

    def real(self, name: str) -> Value:
        return self[name].bits("double").cast("fptrunc", "float")

    def pointer(self, name: str) -> Value:
        word = self[name]
        with self._on_entry():
            base = self.bases.at(word >> BASE_SHIFT, "ptr").load("ptr")
            return base.at(word & (2**BASE_SHIFT - 1), "i8")

    def run(self, name: str, *args: Operand) -> None:
        """Calls the kernel that the argument `name` holds, with a table of its own."""
        table = self.table.at(self[name], "i64")
        self.call(table.load("ptr"), [table.at(1, "i64"), self.bases, *args])

    def invoke(self, kernel: Kernel, *args: Operand) -> None:
        """Calls a helper that has no table."""
        self.callees.append(kernel)
        null = Value(self, "ptr", 0, "null")
        self.call(Value(self, "ptr", 0, f"@{kernel.name}"), [null, null, *args])


@dataclass(eq=False)
class Kernel:
    """Programs share kernels, and own them: one that no program holds is soon freed."""

    name: str
    code: KernelCode | None  # until it has an address
    words: Sequence[str]
    callees: Sequence[Kernel]
    address: int = 0
    engine: Any = None  # it owns the machine code


_living: WeakValueDictionary[tuple[object, ...], Kernel] = WeakValueDictionary()
_recent: deque[Kernel] = deque(maxlen=32)  # kept for the next program, as many are in most
_serials = itertools.count()


def kernel(*parameters: str) -> Callable[[Callable[..., None]], Callable[..., Kernel]]:
    """Makes `generate(f, *options)` into `(target, *options) -> Kernel`, generated once."""

    def decorate(generate: Callable[..., None]) -> Callable[..., Kernel]:
        def build(target: Target, *options: object) -> Kernel:
            key = generate, target, *options
            if (found := _living.get(key)) is None:
                code = KernelCode(target, *parameters)
                generate(code, *options)
                name = f"{generate.__name__.strip('_')}.{next(_serials)}"
                found = _living[key] = Kernel(name, code, list(code.words), code.callees)
                _recent.append(found)
            return found

        return build

    return decorate


# A task's parameters are its number and its thread's scratch memory.
task = kernel("i64", "ptr")
