"""The native engine: a numeric model becomes one call of machine code.

What is not numeric stays in the interpreter's plan, and the runs of ops between become calls.
"""

from __future__ import annotations

from onnx_lower.interpreter.profile import Profile
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.native.forms import use_native_forms
from onnx_lower.native.llvm.target import current_target
from onnx_lower.native.partition import partition
from onnx_lower.native.runtime.calls import Caller
from onnx_lower.native.runtime.cores import usable_cores
from onnx_lower.native.schedule.fusing import Fuser


def use_native_kernels(graph: Graph, threads: int | None, profile: Profile | None) -> None:
    use_native_forms(graph)
    caller = Caller(Fuser(graph, current_target()), threads or usable_cores(), profile)
    partition(graph, caller.node)
    caller.load()
