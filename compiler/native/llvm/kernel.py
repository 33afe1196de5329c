"""Generated functions. A kernel's sizes and addresses come from a table at run time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from onnx_lower.native.llvm.assembly import Code, Operand, Value, digest
from onnx_lower.native.llvm.target import Target

# The words in which a kernel reports an index that is out of range.
FAULT = FAULT_SITE, FAULT_VALUE, FAULT_SIZE = range(3)


class FunctionCode(Code):
    def __init__(self, target: Target, *parameters: str, result: str = "void") -> None:
        super().__init__(*parameters, result=result)
        self.target = target
        self.callees: list[Kernel] = []

    def address_of(self, function: Kernel) -> Value:
        self.callees.append(function)
        return Value(self, "ptr", 0, f"@{function.name}")

    def use(self, function: Kernel, *args: Operand) -> Value:
        return self.call(self.address_of(function), args, function.result)


class KernelCode(FunctionCode):
    """The first two parameters are the kernel's table, and the words for a fault."""

    def __init__(self, target: Target, *parameters: str) -> None:
        super().__init__(target, "ptr", "ptr", *parameters)
        self.lanes = target.lanes
        self.table, self.fault = self.parameters[:2]
        self.words: dict[str, Value] = {}

    @contextmanager
    def _on_entry(self) -> Iterator[None]:
        lines, self.lines = self.lines, self.entry
        yield
        self.lines = lines

    def _argument(self, name: str, kind: str) -> Value:
        """Reading it gives it its place in the table."""
        if name not in self.words:
            with self._on_entry():
                self.words[name] = self.table.at(len(self.words), "i64").load(kind)
        return self.words[name]

    def __getitem__(self, name: str) -> Value:
        return self._argument(name, "i64")

    def several(self, name: str, count: int) -> list[Value]:
        return [self[f"{name}{index}"] for index in range(count)]

    def share(self, number: Value, total: str) -> tuple[Value, Value]:
        """The first item of that task and the end of its items, where a task has `each`."""
        return number * self["each"], ((number + 1) * self["each"]).min(self[total])

    def real(self, name: str) -> Value:
        return self._argument(name, "double").cast("fptrunc", "float")

    def pointer(self, name: str) -> Value:
        return self._argument(name, "ptr")

    def run(self, name: str, *args: Operand) -> None:
        """Calls the kernel that the argument `name` holds, with a table of its own."""
        table = self.table.at(self[name], "i64")
        self.call(table.load("ptr"), [table.at(1, "i64"), self.fault, *args])

    def invoke(self, kernel: Kernel, *args: Operand) -> None:
        """Calls a helper that has no table."""
        self.use(kernel, self.null, self.null, *args)


@dataclass(eq=False)
class Kernel:
    """Programs share kernels, and own them: one that no program holds is soon freed."""

    name: str  # it ends in a hash of the code
    code: FunctionCode | None  # until it has an address
    words: Sequence[str]
    callees: Sequence[Kernel]
    result: str
    address: int = 0
    owner: Any = None  # of its machine code


_living: WeakValueDictionary[tuple[object, ...], Kernel] = WeakValueDictionary()
_recent: deque[Kernel] = deque(maxlen=32)  # kept for the next program, as many are in most

_Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., Kernel]]


def finished(code: FunctionCode, name: str) -> Kernel:
    words = list(code.words) if isinstance(code, KernelCode) else []
    return Kernel(name, code, words, code.callees, code.result)


def _generated_once(start: Callable[[Target], FunctionCode]) -> _Decorator:
    """Makes `generate(f, *options)` into `(target, *options) -> Kernel`."""

    def decorate(generate: Callable[..., None]) -> Callable[..., Kernel]:
        def build(target: Target, *options: object) -> Kernel:
            key = generate, target, *options
            if (found := _living.get(key)) is None:
                code = start(target)
                generate(code, *options)
                found = finished(code, generate.__name__.strip("_"))
                contents = f"{found.words}{code.text(found.name)}".encode()
                found.name += f".{digest(contents)}"
                found = _living[key] = _living.setdefault((found.name, target), found)
                _recent.append(found)
            return found

        return build

    return decorate


def kernel(*parameters: str) -> _Decorator:
    return _generated_once(lambda target: KernelCode(target, *parameters))


def routine(*parameters: str, result: str = "void") -> _Decorator:
    """A function of the runtime. It has no table, and runs on any processor of its family."""
    return _generated_once(lambda target: FunctionCode(target, *parameters, result=result))


# A task's parameters are its number and its thread's scratch memory.
task = kernel("i64", "ptr")
