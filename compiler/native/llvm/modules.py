"""Gathers generated functions into a module of LLVM's."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import llvmlite.binding as llvm

from onnx_lower.native.llvm.kernel import Kernel, KernelCode
from onnx_lower.native.llvm.target import Target


def without_machine_code(kernels: Iterable[Kernel]) -> list[Kernel]:
    """Among these and their helpers."""
    found: dict[Kernel, None] = {}
    pending = list(kernels)
    while pending:
        kernel = pending.pop()
        if kernel.code is not None and kernel not in found:
            found[kernel] = None
            pending += kernel.callees
    return list(found)


def module_text(kernels: Iterable[Kernel], target: Target, private: Container[Kernel] = ()) -> str:
    """Only the kernels themselves use the target's features, so a runtime can look for those."""
    definitions, declarations = [], set()
    for kernel in kernels:
        assert kernel.code is not None
        attributes = "#1" if isinstance(kernel.code, KernelCode) else "#0"
        definitions.append(kernel.code.text(kernel.name, attributes, kernel in private))
        declarations |= kernel.code.declarations
        declarations |= {f"declare void @{c.name}(...)" for c in kernel.callees if c.address}
    width = 8 * target.vector_bytes
    vectors = f'"prefer-vector-width"="{width}" "min-legal-vector-width"="{width}"'
    if target.tuning:
        vectors += f' "target-features"="{target.features}" "tune-cpu"="{target.tuning}"'
    groups = (
        f'attributes #{number} = {{ nounwind "no-builtins" {own} }}'
        for number, own in enumerate(["", vectors])
    )
    return "\n".join([*definitions, *sorted(declarations), *groups])


def optimized(text: str, machine: Any, context: Any) -> Any:
    """The IR is already vectorized, so two passes are all that it needs."""
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
