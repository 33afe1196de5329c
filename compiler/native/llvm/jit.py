"""Makes machine code of kernels in this process. It is freed with the last of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.llvm.target import Target


def module_text(kernels: Iterable[Kernel], target: Target) -> tuple[str, list[Kernel]]:
    """The IR of those kernels and of their helpers that have no machine code yet."""
    found, pending, declarations = {}, list(kernels), set()
    while pending:
        kernel = pending.pop()
        if kernel.code is not None and kernel not in found:
            found[kernel] = kernel.code.text(kernel.name)
            pending += kernel.callees
            declarations |= kernel.code.declarations
            declarations |= {f"declare void @{c.name}(...)" for c in kernel.callees if c.address}
    width = 8 * target.vector_bytes
    attributes = (
        f'attributes #0 = {{ nounwind "no-builtins" "prefer-vector-width"="{width}" '
        f'"min-legal-vector-width"="{width}" }}'
    )
    return "\n".join([*found.values(), *sorted(declarations), attributes]), list(found)


def target_machine(target: Target) -> Any:
    description = llvm.Target.from_triple(target.triple)
    return description.create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


def optimized(text: str, machine: Any) -> Any:
    """The IR is already vectorized, so two passes are all that it needs."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compile_kernels(kernels: Iterable[Kernel], target: Target) -> None:
    text, new = module_text(kernels, target)
    if not new:
        return
    helpers = {callee for kernel in new for callee in kernel.callees if callee.address}
    machine = target_machine(target)
    module = optimized(text, machine)
    engine = llvm.create_mcjit_compiler(module, machine)  # it takes both over
    for helper in helpers:
        engine.add_global_mapping(module.get_function(helper.name), helper.address)
    engine.finalize_object()
    for kernel in new:
        kernel.address, kernel.engine = engine.get_function_address(kernel.name), engine
        kernel.code = None
