"""Lowers ONNX models to torch-mlir's torch dialect, and runs the result."""

from __future__ import annotations

import importlib

TYPE_CHECKING = False  # importing `typing` would slow down every --help
if TYPE_CHECKING:
    from onnx_lower import backend
    from onnx_lower.api import compile, load, lower, save
    from onnx_lower.checker import check
    from onnx_lower.dialects.errors import Error
    from onnx_lower.program import Program

__all__ = ["Error", "Program", "backend", "check", "compile", "load", "lower", "save"]
_HOMES = {"Error": "dialects.errors", "Program": "program", "check": "checker"}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "backend":
            return importlib.import_module(f"{__name__}.backend")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
