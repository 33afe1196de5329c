"""What a rule is, and the table of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, DType
from onnx_lower.dialects.torch.record import AnyOp, Shape, TorchOp
from onnx_lower.lowering.ir.graph import Node, values_in
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.torch_to_loops import NESTS
from onnx_lower.native.llvm.instructions import Opcode, is_computable, is_movable
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Schedule
from onnx_lower.native.schedule.exactness import Scrutiny
from onnx_lower.native.schedule.lazy import Lazy
from onnx_lower.native.schedule.nests import Body


@dataclass
class Site:
    """One op on its way into a schedule."""

    schedule: Schedule
    shape: Shape
    dtype: DType
    destination: Lazy | None  # where the result must end up, if it leaves the run
    scrutiny: Scrutiny
    in_join: Callable[[Lazy], Lazy | None]  # its place in a concatenation, laid out like that

    def apply(self, op: Opcode, *operands: Lazy, dtype: DType | None = None) -> Lazy:
        dtype = self.dtype if dtype is None else dtype
        return storing.apply(self.schedule, op, dtype, self.shape, *operands)

    def buffer_like(self, lazy: Lazy) -> Lazy:
        return self.destination or self.in_join(lazy) or storing.laid_out_like(lazy, self.shape)


Build: TypeAlias = Callable[[Any, Site], Lazy]  # takes the op's operands, with tensors made lazy
_Build = TypeVar("_Build", bound=Build)
_Operands = TypeVar("_Operands")


class Rule(NamedTuple):
    build: Build
    accepts: Callable[[Any], object]  # takes the op's operands
    computes: bool  # or only moves elements
    inlines: bool  # its operands' loops become its own


RULES: dict[AnyOp, Rule] = {}


def rule(
    *ops: TorchOp[..., _Operands],
    accepts: Callable[[_Operands], object] = lambda _: True,
    computes: bool = True,
    inlines: bool = False,
) -> Callable[[_Build], _Build]:
    def register(build: _Build) -> _Build:
        RULES.update(dict.fromkeys(ops, Rule(build, accepts, computes, inlines)))
        return build

    return register


def has_kernel(node: Node) -> bool:
    found = RULES.get(node.op)
    if found is None:
        return False
    fits = is_computable if found.computes else is_movable
    values = *values_in(node.args, sizes=False), *node.results
    are_tensors = all(isinstance(x, Tensor) and fits(x.dtype) for x in values)
    return are_tensors and bool(found.accepts(node.args))


def in_float32(operands: Sequence[Any]) -> bool:
    return bool(dtypes.working(operands[0].dtype) == F32)


def mapped(op: AnyOp, operands: Any, site: Site) -> Lazy:
    """From the op's loop form."""
    return Body(site.schedule, site.shape, site.destination).whole(NESTS[op](operands, site).value)


def from_loops(*ops: AnyOp, **traits: Any) -> None:
    for op in ops:
        rule(op, **traits)(partial(mapped, op))
