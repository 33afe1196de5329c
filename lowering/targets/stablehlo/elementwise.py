"""StableHLO's elementwise ops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I32
from onnx_lower.dialects.torch.operands import Binary, Conversion, Unary
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.targets.forms import in_float32, is_narrow_float
from onnx_lower.lowering.targets.scrutiny import is_scrutinized
from onnx_lower.lowering.targets.spelling import spelt
from onnx_lower.lowering.targets.stablehlo.table import SPELLINGS, stretched

_EXACT: dict[AnyOp, str] = {
    aten.abs: "abs",
    aten.neg: "negate",
    aten.floor: "floor",
    aten.ceil: "ceil",
    aten.round: "round_nearest_even",
    aten.add: "add",
    aten.sub: "subtract",
    aten.mul: "multiply",
    aten.truncating_div: "divide",
    aten.fmod: "remainder",
    aten.maximum: "maximum",
    aten.minimum: "minimum",
    aten.logical_not: "not",
    aten.bitwise_not: "not",
    aten.logical_and: "and",
    aten.bitwise_and: "and",
    aten.logical_or: "or",
    aten.bitwise_or: "or",
    aten.bitwise_xor: "xor",
    aten.bitwise_left_shift: "shift_left",
    aten.where: "select",
}
_FUNCTIONS: dict[AnyOp, str] = {
    aten.sqrt: "stablehlo.sqrt",
    aten.exp: "stablehlo.exponential",
    aten.expm1: "stablehlo.exponential_minus_one",
    aten.log: "stablehlo.log",
    aten.log1p: "stablehlo.log_plus_one",
    aten.sin: "stablehlo.sine",
    aten.cos: "stablehlo.cosine",
    aten.tanh: "stablehlo.tanh",
    aten.sigmoid: "stablehlo.logistic",
    aten.pow: "stablehlo.power",
    aten.erf: "chlo.erf",
}
_COMPARISONS: dict[AnyOp, str] = {aten.eq: "EQ", aten.ne: "NE", aten.lt: "LT", aten.le: "LE"}


def _mapped(name: str, operands: Sequence[Tensor], result: Tensor, **properties: str) -> Tensor:
    return spelt(name, [stretched(x, result.shape) for x in operands], result, (), **properties)


def _function(name: str, operands: tuple[Tensor, ...], result: Tensor) -> Tensor | None:
    return (
        in_float32(operands, result) if is_narrow_float(result) else _mapped(name, operands, result)
    )


for _op, _name in _EXACT.items():
    SPELLINGS[_op] = partial(_mapped, f"stablehlo.{_name}")
for _op, _name in _FUNCTIONS.items():
    SPELLINGS[_op] = partial(_function, _name)
for _op, _name in _COMPARISONS.items():
    _direction = f"#stablehlo<comparison_direction {_name}>"
    SPELLINGS[_op] = partial(_mapped, "stablehlo.compare", comparison_direction=_direction)


@SPELLINGS.on(aten.atan)
def _arctangent(atan: Unary[Tensor], result: Tensor) -> Tensor | None:
    if is_narrow_float(result):
        return in_float32(atan, result)
    return _mapped("stablehlo.atan2", [atan.input, constant(1, result.dtype)], result)


@SPELLINGS.on(aten.div)
def _quotient(division: Binary[Tensor], result: Tensor) -> Tensor:
    """XLA multiplies by the reciprocal of a divisor that is constant or broadcast."""
    a, b = division
    if is_scrutinized(result):
        b = stretched(b, result.shape)
        b = spelt("stablehlo.optimization_barrier", [b], b)
    return _mapped("stablehlo.divide", [a, b], result)


@SPELLINGS.on(aten.bitwise_right_shift)
def _right_shift(shift: Binary[Tensor], result: Tensor) -> Tensor:
    way = "logical" if dtypes.kind(result.dtype) == "u" else "arithmetic"
    return _mapped(f"stablehlo.shift_right_{way}", shift, result)


@SPELLINGS.on(aten.to_dtype)
def _conversion(conversion: Conversion[Tensor], result: Tensor) -> Tensor:
    x, dtype = conversion
    if dtype == BOOL:
        return x.ne(0)
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtypes.bits(dtype) < 32:
        return x.to(I32).to(dtype)  # from which it wraps, where XLA would saturate
    y = spelt("stablehlo.convert", [x], result)
    # XLA drops a narrowing if the result is widened again.
    return spelt("stablehlo.optimization_barrier", [y], y) if is_narrow_float(y) else y


SPELLINGS.on(aten.view_dtype)(lambda cast, y: spelt("stablehlo.bitcast_convert", [cast.input], y))


def remainder(division: Binary[Tensor], result: Tensor) -> Tensor:
    """StableHLO's has the sign of the dividend, and this that of the divisor."""
    a, b = division
    rest = _mapped("stablehlo.remainder", division, result)
    rest = where(rest.ne(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    return where(b < 0, -rest.abs(), rest.abs()) if dtypes.is_float(a.dtype) else rest
