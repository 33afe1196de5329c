"""Makes machine code of kernels in this process. It is freed with the last of them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.llvm.modules import module_text, optimized, without_machine_code
from onnx_lower.native.llvm.target import Target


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


def compile_kernels(kernels: Iterable[Kernel], target: Target) -> None:
    if not (new := without_machine_code(kernels)):
        return
    helpers = {callee for kernel in new for callee in kernel.callees if callee.address}
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )
    module = optimized(module_text(new, target), machine, context := llvm.create_context())
    engine = llvm.create_mcjit_compiler(module, machine)  # it takes both over
    for helper in helpers:
        engine.add_global_mapping(module.get_function(helper.name), helper.address)
    engine.finalize_object()
    owner = MachineCode(engine, context)
    for kernel in new:
        kernel.address, kernel.owner = engine.get_function_address(kernel.name), owner
        kernel.code = None
