"""Lowers ONNX models to torch-mlir's torch dialect, and runs the result."""

from __future__ import annotations

import _thread
import importlib
import os

TYPE_CHECKING = False  # importing `typing` would slow down every --help
if TYPE_CHECKING:
    from onnx_lower import backend
    from onnx_lower.api import compile, compile_library, load, lower, save
    from onnx_lower.checker import check
    from onnx_lower.dialects.errors import Error
    from onnx_lower.running.program import Program
    from onnx_lower.running.session import InferenceSession

__all__ = [
    "Error",
    "InferenceSession",
    "Program",
    "backend",
    "check",
    "compile",
    "compile_library",
    "load",
    "lower",
    "save",
]
_HOMES = {
    "Error": "dialects.errors",
    "InferenceSession": "running.session",
    "Program": "running.program",
    "check": "checker",
}

# Held while we import or compile. A fork waits for it, as the child would otherwise inherit locks
# of Python's importer and of LLVM that no thread of its own could release.
COMPILER_LOCK = _thread.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILER_LOCK.acquire,
        after_in_parent=COMPILER_LOCK.release,
        after_in_child=COMPILER_LOCK.release,
    )

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with COMPILER_LOCK:
            if name == "backend":
                return importlib.import_module(f"{__name__}.backend")
            found = getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
        return globals().setdefault(name, found)
