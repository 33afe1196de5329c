"""The native engine: runs of torch ops become machine code, inside the interpreter's plan."""

from __future__ import annotations

from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.passes.whole_ops import recognise_whole_ops
from onnx_lower.native.cores import usable_cores
from onnx_lower.native.kernel import compile_kernels
from onnx_lower.native.partition import Partitioner
from onnx_lower.native.patterns import use_native_forms
from onnx_lower.native.segment import Runtime
from onnx_lower.native.target import current_target
from onnx_lower.native.threads import shared_pool
from onnx_lower.precompute import precompute
from onnx_lower.profile import Profile


def use_native_kernels(graph: Graph, threads: int | None, profile: Profile | None) -> None:
    target = current_target()
    recognise_whole_ops(graph)  # text has its layer norms in pieces
    use_native_forms(graph)
    precompute(graph)
    partitioner = Partitioner(
        graph, target, Runtime(shared_pool(target, threads or usable_cores()), profile)
    )
    partitioner.block(graph.body)
    compile_kernels(
        (kernel for segment in partitioner.segments for kernel in segment.kernels), target
    )
