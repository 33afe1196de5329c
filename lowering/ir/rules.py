"""Tables that say, for some ops, what to build in their place."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, TorchOp

if TYPE_CHECKING:
    from onnx_lower.lowering.ir.tensor import Tensor

_Operands = TypeVar("_Operands")
_Context = TypeVar("_Context")
_Outcome = TypeVar("_Outcome")


class Table(dict[AnyOp, Callable[[Any, _Context], _Outcome]], Generic[_Context, _Outcome]):
    """Each entry is a function of an op's named operands, and of one more argument."""

    def on(
        self, *ops: TorchOp[..., _Operands]
    ) -> Callable[
        [Callable[[_Operands, _Context], _Outcome]], Callable[[_Operands, _Context], _Outcome]
    ]:
        def register(
            entry: Callable[[_Operands, _Context], _Outcome],
        ) -> Callable[[_Operands, _Context], _Outcome]:
            self.update(dict.fromkeys(ops, entry))
            return entry

        return register

    def only(self, ops: Container[AnyOp]) -> Self:
        return type(self)({op: entry for op, entry in self.items() if op in ops})


# Applied as an op is built, to its operands and its result's type. None keeps the op.
Rules: TypeAlias = Table[TensorInfo, "Tensor | None"]
# Applied to a node of a graph, with its first result. None keeps the node.
Rewrites: TypeAlias = Table["Tensor", "Tensor | Sequence[Tensor] | None"]
