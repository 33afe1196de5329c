"""Kernels: generated functions whose sizes and addresses come from a table at run time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import llvmlite.binding as llvm

from onnx_lower.native.assembly import Code, Operand, Value
from onnx_lower.native.target import Target

# A pointer in a table is an index into the run's base addresses, above a byte offset.
BASE_SHIFT = 48
# The words that start the bases: 0 for absolute addresses, the arena, and what went wrong.
ARENA, FAULT_SITE, FAULT_VALUE, FIRST_ARRAY = 1, 2, 3, 4

_Generator = TypeVar("_Generator", bound=Callable[..., Any])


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
    name: str
    code: KernelCode | None
    words: Sequence[str] = field(default_factory=list)
    address: int = 0


_kernels: list[Kernel] = []
_lock = threading.RLock()


def kernel(*parameters: str) -> Callable[[Callable[..., None]], Callable[..., Kernel]]:
    """Makes `generate(f, *options)` into `(target, *options) -> Kernel`, generated once."""

    def decorate(generate: Callable[..., None]) -> Callable[..., Kernel]:
        @cache
        def build(target: Target, *options: Any) -> Kernel:
            code = KernelCode(target, *parameters)
            generate(code, *options)
            with _lock:
                _kernels.append(
                    Kernel(
                        f"{generate.__name__.strip('_')}.{len(_kernels)}", code, list(code.words)
                    )
                )
                return _kernels[-1]

        return build

    return decorate


# A task's parameters are its number and its thread's scratch memory.
task = kernel("i64", "ptr")


def module_text(kernels: Iterable[Kernel], target: Target) -> tuple[str, list[Kernel]]:
    """The IR of those kernels and of their helpers that have no machine code yet."""
    found, pending, declarations = {}, list(kernels), set()
    while pending:
        next_kernel = pending.pop()
        if next_kernel.code is not None and next_kernel not in found:
            found[next_kernel] = next_kernel.code.text(next_kernel.name)
            pending += next_kernel.code.callees
            declarations |= next_kernel.code.declarations
            declarations |= {
                f"declare void @{c.name}(...)" for c in next_kernel.code.callees if c.address
            }
    width = (
        f'"prefer-vector-width"="{8 * target.vector_bytes}" '
        f'"min-legal-vector-width"="{8 * target.vector_bytes}"'
    )
    attributes = f'attributes #0 = {{ nounwind "no-builtins" {width} }}'
    return "\n".join([*found.values(), *sorted(declarations), attributes]), list(found)


def target_machine(target: Target) -> Any:
    description = llvm.Target.from_triple(target.triple)
    return description.create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


def optimized(text: str, machine: Any) -> Any:
    """The IR is already vectorized, so two passes are all that it needs."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compile_kernels(kernels: Iterable[Kernel], target: Target) -> None:
    with _lock:
        text, new = module_text(kernels, target)
        if not new:
            return
        machine = target_machine(target)  # the engine takes it over
        engine = llvm.create_mcjit_compiler(optimized(text, machine), machine)
        engine.finalize_object()
        for compiled in new:
            compiled.address, compiled.code = engine.get_function_address(compiled.name), None
            llvm.add_symbol(compiled.name, compiled.address)
        engine.detach()  # never freed: a worker may still be in this code as Python exits
