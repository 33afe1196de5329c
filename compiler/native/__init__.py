"""The native engine: runs of torch ops become machine code, inside the interpreter's plan."""

from __future__ import annotations

from onnx_lower.interpreter.precompute import precompute
from onnx_lower.interpreter.profile import Profile
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.native.forms import use_native_forms
from onnx_lower.native.llvm.jit import compile_kernels
from onnx_lower.native.llvm.target import current_target
from onnx_lower.native.partition import Partitioner
from onnx_lower.native.runtime.cores import usable_cores
from onnx_lower.native.runtime.segment import Runtime
from onnx_lower.native.runtime.threads import shared_pool


def use_native_kernels(graph: Graph, threads: int | None, profile: Profile | None) -> None:
    target = current_target()
    use_native_forms(graph)
    precompute(graph)
    partitioner = Partitioner(
        graph, target, Runtime(shared_pool(target, threads or usable_cores()), profile)
    )
    partitioner.block(graph.body)
    compile_kernels(
        (kernel for segment in partitioner.segments for kernel in segment.kernels), target
    )
