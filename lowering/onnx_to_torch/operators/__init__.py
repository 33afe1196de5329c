"""One file for each family of operators. A family is imported once an operator is missed."""

from __future__ import annotations

import importlib
import os

from onnx_lower.lowering.onnx_to_torch.registry import Lowering, lowering_of

# Most models need no others.
_COMMON = (
    *("arithmetic", "activations", "constants", "shapes", "slicing", "layout", "casts"),
    *("matrices", "indexing", "reductions", "convolution", "normalization", "pooling"),
)
_FILES = sorted(os.listdir(__path__[0]))  # pkgutil would take longer than the imports
_OTHERS = [file[:-3] for file in _FILES if file.endswith(".py") and not file.startswith("_")]
_waiting = [*reversed(dict.fromkeys([*_COMMON, *_OTHERS]))]


def _import_next() -> None:
    importlib.import_module(f"{__name__}.{_waiting[-1]}")
    _waiting.pop()


def import_all() -> None:
    while _waiting:
        _import_next()


def find_lowering(domain: str, op_type: str, opset: int) -> Lowering | None:
    while (found := lowering_of(domain, op_type, opset)) is None and _waiting:
        _import_next()
    return found
