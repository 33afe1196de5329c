"""The native engine: a numeric model becomes one call of machine code.

What is not numeric stays in the interpreter's plan, and the runs of ops between become calls.
"""

from __future__ import annotations

from onnx_lower.interpreter.plan import Plan
from onnx_lower.interpreter.profile import Profile
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.native.forms import use_native_forms
from onnx_lower.native.forms.shortcuts import NativeShortcuts
from onnx_lower.native.llvm.jit import Jit
from onnx_lower.native.llvm.target import current_target
from onnx_lower.native.partition import partition
from onnx_lower.native.runtime.calls import Caller, routines
from onnx_lower.native.runtime.cores import usable_cores
from onnx_lower.native.runtime.direct import DirectPlan, is_one_call
from onnx_lower.native.schedule.fusing import Fuser


class NativeCompiler:
    """For one graph, which may be lowered with its `shortcuts`. Closing it leaves LLVM idle."""

    shortcuts = NativeShortcuts()

    def __init__(self, threads: int | None, profile: Profile | None) -> None:
        self._threads, self._profile = threads or usable_cores(), profile
        self._jit = Jit(target := current_target())
        self._jit.add(routines(target))
        self._jit.start()

    def plan(self, graph: Graph) -> Plan | DirectPlan:
        use_native_forms(graph, target := self._jit.target)
        caller = Caller(Fuser(graph, target, announce=self._jit.add), self._threads, self._profile)
        partition(graph, caller.node)
        caller.load(self._jit)
        return DirectPlan(graph) if is_one_call(graph) else Plan(graph, self._profile)

    def close(self) -> None:
        self._jit.wait()
