"""The ops that work element by element."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.torch.elementwise import ELEMENTWISE
from onnx_lower.dialects.torch.operands import Binary, Gelu, Table
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.llvm.instructions import Own, instruction
from onnx_lower.native.ops import LOOK_UP
from onnx_lower.native.rules.table import Site, from_loops, in_float32, mapped, rule
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.lazy import Lazy, combined


def _has_instruction(op: AnyOp, operands: Sequence[Tensor]) -> bool:
    return instruction(op, operands[-1].dtype) is not None


for _op in ELEMENTWISE:
    if instruction(_op, F32) or instruction(_op, dtypes.F64):
        from_loops(_op, accepts=partial(_has_instruction, _op), inlines=True)
from_loops(aten.to_dtype, aten.view_dtype, aten.full, aten.arange, inlines=True)


_SMALL_POWERS = 1, 2, 3, 4


@rule(aten.gelu, accepts=in_float32, inlines=True)
def _gelu(gelu: Gelu[Lazy], site: Site) -> Lazy:
    return gelu.input.then(Own.GELU_TANH if gelu.approximate == "tanh" else aten.gelu, site.dtype)


def _takes_power(power: Binary[Tensor]) -> bool:
    return dtypes.is_float(power.input.dtype) or power.other.scalar() in _SMALL_POWERS


@rule(aten.pow, accepts=_takes_power, inlines=True)
def _power(power: Binary[Lazy], site: Site) -> Lazy:
    known = storing.constant_value(power.other)
    if known is None or known.size != 1 or known.item() not in _SMALL_POWERS:
        return mapped(aten.pow, power, site)
    base = storing.expand(site.schedule, power.input, site.shape)
    return reduce(partial(site.apply, aten.mul), [base] * int(known.item()))


@rule(LOOK_UP, inlines=True)
def _look_up(look_up: Table[Lazy], site: Site) -> Lazy:
    buffer, offset = storing.pointer(storing.dense(site.schedule, look_up.table))
    table = Lazy.reading(buffer, site.dtype, site.shape, [0] * len(site.shape), offset)
    y = combined(Own.LOOK_UP, site.dtype, [look_up.input], table)
    assert y is not None
    return y
