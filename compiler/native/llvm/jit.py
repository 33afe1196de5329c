"""Makes machine code of kernels in this process. It is freed with the last of them."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.llvm.modules import module_text, optimized, without_machine_code
from onnx_lower.native.llvm.target import Target

_BATCH_LINES = 400  # each batch costs a few milliseconds of its own


class MachineCode:
    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def keep(self) -> None:
        """For good, even while Python exits."""
        self._engine.detach()


class _Batch:
    """Only the slow step, which makes the machine code, runs on a thread of its own."""

    def __init__(self, kernels: list[Kernel], target: Target) -> None:
        helpers = {callee for kernel in kernels for callee in kernel.callees if callee.address}
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu, features=target.features, opt=2, jit=True
        )
        self._kernels, self._context = kernels, llvm.create_context()
        self._module = optimized(module_text(kernels, target), machine, self._context)
        self._engine = llvm.create_mcjit_compiler(self._module, machine)  # it takes both over
        for helper in helpers:
            self._engine.add_global_mapping(self._module.get_function(helper.name), helper.address)
        self.thread = threading.Thread(target=self._engine.finalize_object)
        try:
            self.thread.start()
        except RuntimeError:  # there are too many threads, or Python is exiting
            self._engine.finalize_object()

    def finish(self) -> None:
        if self.thread.ident is not None:
            self.thread.join()
        owner = MachineCode(self._engine)
        for kernel in self._kernels:
            kernel.address, kernel.owner = self._engine.get_function_address(kernel.name), owner
            kernel.code = None
        self._engine.remove_module(self._module)  # the IR is far larger than its machine code
        self._module.close()
        self._context.close()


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
