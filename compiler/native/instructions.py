"""What each elementwise torch op is in vector code, and how elements sit in memory.

In registers a bool is one bit, and float16 and bfloat16 are float32 that is rounded after each op.
Types that nothing computes on are carried as integers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BF16, BOOL, F16, F32, F64, DType
from onnx_lower.native import vector_math
from onnx_lower.native.assembly import BYTES, Value
from onnx_lower.native.target import Target


def is_movable(dtype: DType) -> bool:
    return dtype != dtypes.STRING and dtype.itemsize <= 8


def is_computable(dtype: DType, target: Target) -> bool:
    if dtypes.is_float(dtype):
        return dtype in (F32, F64, BF16) or (dtype == F16 and target.converts_halves)
    return dtype.kind in "biu" and dtypes.bits(dtype) >= 8


def memory_type(dtype: DType) -> str:
    return "float" if dtype == F32 else "double" if dtype == F64 else f"i{8 * dtype.itemsize}"


def from_memory(raw: Value, dtype: DType) -> Value:
    if dtype == F16:
        return raw.bits("half").cast("fpext", "float")
    if dtype == BF16:
        return (raw.cast("zext", "i32") << 16).bits("float")
    return raw.ne(0) if dtype == BOOL else raw


def to_memory(value: Value, dtype: DType) -> Value:
    if dtype == F16:
        return value.cast("fptrunc", "half").bits("i16")
    if dtype == BF16:
        bits = value.bits("i32")
        nearest_even = bits + 0x7FFF + ((bits >> 16) & 1)
        return (value.ne(value).select(bits | 0x400000, nearest_even) >> 16).cast("trunc", "i16")
    return value.cast("zext", "i8") if dtype == BOOL else value


def convert(x: Value, source: DType, target: DType) -> Value:
    signed = dtypes.kind(source) == "i"
    if target == BOOL:
        return x.ne(0)
    wanted = memory_type(dtypes.working(target))
    if dtypes.is_float(target):
        widens = "fpext" if wanted == "double" else "fptrunc"
        return x.cast(widens if x.is_float else "sitofp" if signed else "uitofp", wanted)
    if x.is_float:  # out of range is undefined in ONNX, but must not be poison
        via = "i32" if target.itemsize < 4 or target == dtypes.I32 else "i64"
        whole = x.cast("fptoui" if target == dtypes.U64 else "fptosi", via)
        x = x.f.emit(via, x.lanes, f"freeze {whole}")
    narrows = x.element != "i1" and BYTES[wanted] < BYTES[x.element]
    return x.cast("trunc" if narrows else "sext" if signed else "zext", wanted)


def maximum(a: Value, b: Value, unsigned: bool = False) -> Value:
    if a.is_float:
        return b.ne(b).select(b, a.max(b))
    return a.intrinsic("umax" if unsigned else "smax", b)


def minimum(a: Value, b: Value, unsigned: bool = False) -> Value:
    if a.is_float:
        return b.ne(b).select(b, a.min(b))
    return a.intrinsic("umin" if unsigned else "smin", b)


def _shifted(instruction: str, x: Value, amount: Value) -> Value:
    """As NumPy does, for an amount of the width or more."""
    last = 8 * BYTES[x.element] - 1
    shifted = x.binary(instruction, amount.intrinsic("umin", last))
    return shifted if instruction == "ashr" else amount.below(last + 1).select(shifted, 0)


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name)


_ANY_TYPE: dict[str, Callable[..., Value]] = {
    "aten.add.Tensor": operator.add,
    "aten.sub.Tensor": operator.sub,
    "aten.mul.Tensor": operator.mul,
    "aten.div.Tensor": operator.truediv,
    "aten.neg": operator.neg,
    "aten.abs": lambda x: x.intrinsic("fabs") if x.is_float else x.max(-x),
    "aten.sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x.eq(0).select(0, x))),
    "aten.relu": lambda x: x.max(0),
    "aten.floor": _intrinsic("floor"),
    "aten.ceil": _intrinsic("ceil"),
    "aten.round": _intrinsic("rint"),
    "aten.sqrt": _intrinsic("sqrt"),
    "aten.maximum": maximum,
    "aten.minimum": minimum,
    "at least": Value.max,  # against a constant that is not NaN
    "at most": Value.min,
    "aten.eq.Tensor": Value.eq,
    "aten.ne.Tensor": Value.ne,
    "aten.lt.Tensor": operator.lt,
    "aten.le.Tensor": operator.le,
    "aten.where.self": Value.select,
    **dict.fromkeys(["aten.logical_not", "aten.bitwise_not"], operator.invert),
    **dict.fromkeys(["aten.logical_and", "aten.bitwise_and.Tensor"], operator.and_),
    **dict.fromkeys(["aten.logical_or", "aten.bitwise_or.Tensor"], operator.or_),
    "aten.bitwise_xor.Tensor": operator.xor,
    "aten.bitwise_left_shift.Tensor": partial(_shifted, "shl"),
    "aten.bitwise_right_shift.Tensor": partial(_shifted, "ashr"),
}
_UNSIGNED: dict[str, Callable[..., Value]] = {
    "aten.abs": lambda x: x,
    "aten.relu": lambda x: x,
    "aten.sign": lambda x: x.intrinsic("umin", 1),
    "aten.maximum": partial(maximum, unsigned=True),
    "aten.minimum": partial(minimum, unsigned=True),
    "aten.lt.Tensor": Value.below,
    "aten.le.Tensor": lambda a, b: ~b.below(a),
    "aten.bitwise_right_shift.Tensor": partial(_shifted, "lshr"),
}
_FLOAT32: dict[str, Callable[..., Value]] = {
    **{
        f"aten.{name}": getattr(vector_math, name)
        for name in "exp expm1 log log1p tanh sigmoid erf sin cos".split()
    },
    **{f"gelu {form}": partial(vector_math.gelu, approximate=form) for form in ("none", "tanh")},
}


def instruction(name: str, dtype: DType) -> Callable[..., Any] | None:
    """For operands of a computable type."""
    if dtypes.kind(dtype) == "u" and name in _UNSIGNED:
        return _UNSIGNED[name]
    return _ANY_TYPE.get(name) or (_FLOAT32.get(name) if dtypes.working(dtype) == F32 else None)
