"""The builder that is at work, so that lowerings need not pass it around."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, overload

from onnx_lower.dialects.sizes import Truth
from onnx_lower.dialects.torch.record import AnyOp, TorchOp, op_named

if TYPE_CHECKING:
    from onnx_lower.lowering.ir.builder import Builder
    from onnx_lower.lowering.ir.shortcuts import Shortcuts
    from onnx_lower.lowering.ir.tensor import Tensor

_P = ParamSpec("_P")

ACTIVE: ContextVar[Builder] = ContextVar("builder")
current = ACTIVE.get


@overload
def op(record: TorchOp[_P, Any], /, *args: _P.args, **named: _P.kwargs) -> Tensor: ...
@overload
def op(record: str, /, *args: object, **named: object) -> Tensor: ...
def op(record: AnyOp | str, /, *args: object, **named: object) -> Any:
    """Builds a torch op that gives one tensor. Its fixed trailing operands are left out."""
    record = op_named(record) if isinstance(record, str) else record
    return current().op(record, record.operands(*args, **named))


def results_of(record: TorchOp[_P, Any], /, *args: _P.args, **named: _P.kwargs) -> Any:
    """`op`, for one that gives several tensors, or a size, a condition or a sequence."""
    return current().op(record, record.operands(*args, **named))


def require(condition: Truth, message: str) -> None:
    """Fails at once where it can decide, and otherwise asserts at run time."""
    if condition is not True:
        current().require(condition, message)


def shortcuts() -> Shortcuts:
    return current().graph.shortcuts
