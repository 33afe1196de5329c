"""Makes machine code of kernels in this process. It is freed with the last of them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.llvm.modules import module_text, optimized, without_machine_code
from onnx_lower.native.llvm.target import Target

_BATCH_LINES = 400  # each batch costs a few milliseconds of its own


class MachineCode:
    """Frees an engine and then its context. The garbage collector could take them in any order."""

    def __init__(self, engine: Any, context: Any) -> None:
        self._parts = engine, context
        self._free = weakref.finalize(self, lambda: (engine.close(), context.close()))
        self._free.atexit = False

    def keep(self) -> None:
        """For good, even while Python exits."""
        self._free.detach()
        for part in self._parts:
            part.detach()


class _Batch:
    """Only the slow step, which makes the machine code, runs on a thread of its own."""

    def __init__(self, kernels: list[Kernel], target: Target) -> None:
        helpers = {callee for kernel in kernels for callee in kernel.callees if callee.address}
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu, features=target.features, opt=2, jit=True
        )
        module = optimized(module_text(kernels, target), machine, context := llvm.create_context())
        self._engine = llvm.create_mcjit_compiler(module, machine)  # it takes both over
        self._kernels, self._owner = kernels, MachineCode(self._engine, context)
        for helper in helpers:
            self._engine.add_global_mapping(module.get_function(helper.name), helper.address)
        self.thread = threading.Thread(target=self._engine.finalize_object)
        try:
            self.thread.start()
        except RuntimeError:  # there are too many threads, or Python is exiting
            self._engine.finalize_object()

    def finish(self) -> None:
        if self.thread.ident is not None:
            self.thread.join()
        for kernel in self._kernels:
            kernel.address, kernel.owner = (
                self._engine.get_function_address(kernel.name),
                self._owner,
            )
            kernel.code = None


class Jit:
    """LLVM works on the kernels so far while Python goes on to write the next ones."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._waiting: dict[Kernel, None] = {}
        self._lines = 0
        self._batch: _Batch | None = None

    def add(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            if kernel.code is not None and kernel not in self._waiting:
                self._waiting[kernel] = None
                self._lines += len(kernel.code.lines)
        if self._lines >= _BATCH_LINES and not (self._batch and self._batch.thread.is_alive()):
            self.start()

    def start(self) -> None:
        """What has been added so far is freed together, and apart from what follows."""
        self.wait()
        if new := without_machine_code(self._waiting):
            self._batch = _Batch(new, self.target)
        self._waiting, self._lines = {}, 0

    def wait(self) -> None:
        if self._batch:
            self._batch.finish()
            self._batch = None
