"""The builder that is at work, so that lowerings need not pass it around."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from onnx_lower.dialects.sizes import Truth

if TYPE_CHECKING:
    from onnx_lower.lowering.builder import Builder
    from onnx_lower.lowering.tensor import Tensor

ACTIVE: ContextVar[Builder] = ContextVar("builder")
current = ACTIVE.get


def op(name: str, *args: Any) -> Tensor:
    """Builds a torch op that gives one tensor. Its fixed trailing operands are left out."""
    result: Tensor = current().op(name, *args)
    return result


def require(condition: Truth, message: str) -> None:
    """Fails at once where it can decide, and otherwise asserts at run time."""
    if condition is not True:
        current().require(condition, message)
