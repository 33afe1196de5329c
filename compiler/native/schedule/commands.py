"""What a run of native ops is made of: buffers, and calls of kernels on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.sizes import Size
from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.runtime.code import Number, larger

_Made = TypeVar("_Made")

_FORESIGHT = 12  # commands
TASK_ELEMENTS = 1 << 13  # about the least work that is worth handing to another thread

# `tasks`, and the kernel's arguments that go with them. Perhaps `scratch`, bytes for each thread,
# and `is_shared`, which is 0 where the tasks are too small to hand to other threads.
Tiling: TypeAlias = Mapping[str, Number]


@dataclass(eq=False)
class Buffer:
    """The host code gives it memory, unless it is a constant."""

    count: Size
    dtype: DType
    constant: Array | None = None
    producer: Producer | None = None  # while it is set, nothing has been written


class Pointer(NamedTuple):
    buffer: Buffer
    offset: Size = 0  # in elements


class Subject(NamedTuple):
    """The node that a kernel names if it finds a fault."""

    origin: Origin | None


class Call(NamedTuple):
    """Arguments are sizes, floats, pointers, subjects or calls, under the kernel's names."""

    kernel: Kernel
    arguments: dict[str, Any]


def calls_in(call: Call) -> Iterator[Call]:
    yield call
    for name in call.kernel.words:
        if isinstance(inner := call.arguments.get(name), Call):
            yield from calls_in(inner)


class Producer(NamedTuple):
    """A kernel that has not been launched, as its consumer may yet become its epilogue.

    It makes a [rows, columns] matrix in tiles, and hands each to the row function that it gets.
    """

    rows: Size
    columns: Size
    launch: Callable[[Call], None]
    origin: Origin | None


class Command(NamedTuple):
    call: Call
    # Writes host code, from the number of threads and `sizes`.
    tiling: Callable[..., Tiling]
    sizes: tuple[Size, ...]
    origin: Origin | None


@dataclass
class Schedule:
    target: Target
    commands: list[Command] = field(default_factory=list)
    origin: Origin | None = None
    packed: WeakKeyDictionary[Buffer, dict[Any, Any]] = field(default_factory=WeakKeyDictionary)

    def once(self, weights: Any, make: Callable[..., _Made], values: Array, *layout: Any) -> _Made:
        """Layers that share weights share their packed copy. The original is not kept alive."""
        buffer, *place = weights.accesses[0]
        made, key = self.packed.setdefault(buffer, {}), (make, layout, *place, weights.groups)
        if key not in made:
            made[key] = make(values, *layout)
        found: _Made = made[key]
        return found

    def foretell(self, **hints: Any) -> None:
        """Gives these arguments to the last command, if a recent one takes them."""
        for command in reversed(self.commands[-_FORESIGHT:]):
            if hints.keys() <= command.call.arguments.keys():
                command.call.arguments.update(hints)
                return

    def add(
        self,
        kernel: Kernel,
        tiling: Callable[..., Tiling],
        sizes: tuple[Size, ...],
        /,
        **arguments: Any,
    ) -> None:
        self.commands.append(Command(Call(kernel, arguments), tiling, sizes, self.origin))


def numbered(**lists: Any) -> dict[str, Any]:
    """Arguments as `KernelCode.several` reads them."""
    return {
        f"{name}{index}": value
        for name, values in lists.items()
        for index, value in enumerate(values)
    }


def per_task(elements: Number, budget: int = TASK_ELEMENTS) -> Number:
    """How many items of that size make a task."""
    return larger(1, budget // larger(elements, 1))


def blocks(count: Any, size: Number) -> Any:
    return (count + (size - 1)) // size


def rounded_up(count: Any, multiple: Number) -> Any:
    return blocks(count, multiple) * multiple
