"""Makes machine code of kernels in this process. It is freed with the last of them."""

from __future__ import annotations

from collections.abc import Iterable

import llvmlite.binding as llvm

from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.llvm.modules import module_text, optimized, without_machine_code
from onnx_lower.native.llvm.target import Target


def compile_kernels(kernels: Iterable[Kernel], target: Target) -> None:
    if not (new := without_machine_code(kernels)):
        return
    helpers = {callee for kernel in new for callee in kernel.callees if callee.address}
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )
    module = optimized(module_text(new, target), machine)
    engine = llvm.create_mcjit_compiler(module, machine)  # it takes both over
    for helper in helpers:
        engine.add_global_mapping(module.get_function(helper.name), helper.address)
    engine.finalize_object()
    for kernel in new:
        kernel.address, kernel.engine = engine.get_function_address(kernel.name), engine
        kernel.code = None
