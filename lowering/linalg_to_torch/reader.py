"""The walk over linalg's ops.

An `index`, or its cast to `i64`, is a size, and an `i1` that sizes decide is a condition.
Any other scalar is a tensor of rank 0 or, in the body of a structured op, one with an axis for each
loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from xdsl import ir
from xdsl.dialects import builtin

from onnx_lower.dialects.builtin_tensors import element_dtype
from onnx_lower.dialects.dtypes import BOOL, I64, DType
from onnx_lower.dialects.errors import Unsupported
from onnx_lower.dialects.sizes import Condition, Truth, select
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.reading import Reader
from onnx_lower.lowering.ir.tensor import Tensor, constant

# Takes the reader, the op and its operands' values. Gives a result, or a list of them.
Handler: TypeAlias = Callable[..., Any]
_Handler = TypeVar("_Handler", bound=Handler)

HANDLERS: dict[str, Handler] = {}


def reads(*names: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def dtype_of(value: ir.SSAValue) -> DType:
    dtype = element_dtype(getattr(value.type, "element_type", value.type))
    if dtype is None:
        raise Unsupported(f"no engine has the type {value.type}")
    return dtype


def as_tensor(value: Any, dtype: DType) -> Tensor:
    if isinstance(value, Condition):
        return constant(select(value, 1, 0), I64).to(BOOL)
    return value if isinstance(value, Tensor) else constant(value, dtype)


def as_truth(value: Tensor | Truth) -> Truth:
    return value.truth() if isinstance(value, Tensor) else value


class LinalgReader(Reader):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder, to_run=True)
        self.counters: Sequence[Tensor] | None = None  # of the loops around the current body

    def op(self, op: ir.Operation) -> Sequence[object]:
        handler = HANDLERS.get(op.name)
        if handler is None or (op.regions and self.counters is not None):
            return self.foreign(op)
        self.on_entry &= op.name.startswith(("arith.", "cf.")) or op.name == "tensor.dim"
        given = handler(self, op, *[self.values[operand] for operand in op._operands])
        results = given if isinstance(given, list | tuple) else [given]
        if self.counters is not None:
            return results
        return [
            y.item() if isinstance(y, Tensor) and isinstance(of, builtin.IndexType) else y
            for y, of in zip(results, op.result_types)
        ]
