"""What a run of native ops is made of: buffers, and calls of kernels on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.sizes import Size
from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.llvm.target import Target

TASK_ELEMENTS = 1 << 13  # about the least work that is worth handing to another thread


@dataclass(eq=False)
class Buffer:
    """In the arena, unless it is a constant or an array of the caller's or the plan's."""

    count: Size
    dtype: DType
    constant: Array | None = None
    external: int | None = None  # its place among the run's arrays
    producer: Producer | None = None  # while it is set, nothing has been written

    def __post_init__(self) -> None:
        self.address = 0 if self.constant is None else self.constant.ctypes.data


class Pointer(NamedTuple):
    buffer: Buffer
    offset: Size = 0  # in elements


class Call(NamedTuple):
    """Arguments are sizes, floats, pointers or calls, under the names that the kernel reads."""

    kernel: Kernel
    arguments: Mapping[str, Any]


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
    # Called with the threads and the actual values of `sizes`. Gives `tasks`, perhaps `scratch`
    # (bytes for each thread), and any other arguments of the kernel that depend on the sizes.
    tiling: Callable[..., Mapping[str, int]]
    sizes: tuple[Size, ...]
    origin: Origin | None


@dataclass
class Schedule:
    target: Target
    commands: list[Command] = field(default_factory=list)
    origin: Origin | None = None
    # For each index that a kernel checks: its node, and the size that it must stay under.
    fault_sites: list[tuple[Origin | None, Size]] = field(default_factory=list)
    packed: WeakKeyDictionary[Buffer, dict[Any, Pointer]] = field(default_factory=WeakKeyDictionary)

    def once(self, weights: Any, make: Callable[[], Pointer]) -> Pointer:
        """Layers that share weights share their packed copy. The original is not kept alive."""
        buffer, *place = weights.accesses[0]
        made, key = self.packed.setdefault(buffer, {}), (*place, weights.groups)
        return made.get(key) or made.setdefault(key, make())

    def add(
        self,
        kernel: Kernel,
        tiling: Callable[..., Mapping[str, int]],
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


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def rounded_up(count: Any, multiple: int) -> Any:
    return (count + multiple - 1) // multiple * multiple
