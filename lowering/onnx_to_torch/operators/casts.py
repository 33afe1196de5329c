"""Conversions between element types."""

from __future__ import annotations

from typing import Literal, TypeAlias

from onnx import TensorProto

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F64, I64, STRING, DType
from onnx_lower.lowering import Tensor, aten, lowers, op, where

RoundMode: TypeAlias = Literal["up", "down", "nearest"]
_POWER_OF_TWO = dtypes.BY_MLIR_NAME["f8E8M0FNU"]


def _to_power_of_two(x: Tensor, saturate: bool, round_mode: RoundMode) -> Tensor:
    """Rounds the exponent field of a float64, where every narrower float is normal."""
    magnitude = x.to(F64).abs()
    carry = {"down": 0, "nearest": 1 << 51, "up": (1 << 52) - 1}[round_mode]
    code = (((op(aten.view_dtype, magnitude, I64) + carry) >> 52) - (1023 - 127)).maximum(0)
    code = where(magnitude < float("inf"), code.minimum(254 if saturate else 255), 255)
    return op(aten.view_dtype, code.to(dtypes.U8), _POWER_OF_TWO)


def convert(x: Tensor, dtype: DType, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    if x.dtype == dtype:
        return x
    if dtype == STRING:
        return op(aten.format_number, x)
    if x.dtype == STRING:
        x = op(aten.parse_number, x, F64 if dtypes.is_float(dtype) else dtype)
    if dtype == _POWER_OF_TWO:
        return _to_power_of_two(x, saturate, round_mode)
    if saturate and dtypes.is_float(dtype) and dtypes.bits(dtype) == 8:
        x = (x if x.dtype == F64 else x.to(dtypes.F32)).clamp(*dtypes.finite_range(dtype))
    return x.to(dtype)


@lowers("Cast")
def cast(
    x: Tensor, *, to: int | str, saturate: bool = True, round_mode: RoundMode = "up"
) -> Tensor:
    code = TensorProto.DataType.Value(to) if isinstance(to, str) else to
    return convert(x, dtypes.from_onnx(code), saturate, round_mode)


@lowers("CastLike")
def cast_like(
    x: Tensor, other: Tensor, *, saturate: bool = True, round_mode: RoundMode = "up"
) -> Tensor:
    return convert(x, other.dtype, saturate, round_mode)


@lowers("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtypes.from_onnx(to)
    if dtypes.BOOL in (x.dtype, dtype) and dtypes.bits(x.dtype) == dtypes.bits(dtype):
        # Back ends hold a bool in one bit, so it goes through a byte.
        byte = x.to(dtypes.U8) if x.dtype == dtypes.BOOL else op(aten.view_dtype, x, dtypes.U8)
        return byte.to(dtype) if dtype == dtypes.BOOL else op(aten.view_dtype, byte, dtype)
    return op(aten.view_dtype, x, dtype)
