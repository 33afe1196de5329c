"""What each elementwise torch op is in vector code, and how elements sit in memory.

In registers a bool is one bit. A narrow type is its working type, and is rounded after each op.
Values that are only moved are carried as integers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import TypeAlias

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BF16, BOOL, F16, F32, F64, DType
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.native.llvm import narrow_types, vector_math
from onnx_lower.native.llvm.assembly import BYTES, Value, Variable
from onnx_lower.native.llvm.kernel import FunctionCode


class Own(Enum):
    """The steps of a loop nest that are not torch ops."""

    LOAD = auto()
    TAKE = auto()  # a load at a computed offset
    LOOK_UP = auto()  # of a byte in a table of 256
    STORE = auto()
    CHECK = auto()  # that an index is in range
    AT_LEAST = auto()  # the maximum with a constant that is not NaN
    AT_MOST = auto()
    GELU_TANH = auto()


Opcode: TypeAlias = AnyOp | Own


def is_movable(dtype: DType) -> bool:
    return dtype != dtypes.STRING and dtype.itemsize <= 8


def is_computable(dtype: DType) -> bool:
    return dtypes.kind(dtype) in "biuf"


def is_narrow(dtype: DType) -> bool:
    return bool(dtypes.working(dtype) != dtype)


def memory_type(dtype: DType) -> str:
    return "float" if dtype == F32 else "double" if dtype == F64 else f"i{8 * dtype.itemsize}"


def _converts_halves(x: Value) -> bool:
    assert isinstance(x.f, FunctionCode)
    return x.f.target.converts_halves


def from_memory(raw: Value, dtype: DType) -> Value:
    if dtype == F16 and _converts_halves(raw):
        return raw.bits("half").cast("fpext", "float")
    if dtype == BF16:
        return (raw.cast("zext", "i32") << 16).bits("float")
    if not is_narrow(dtype):
        return raw.ne(0) if dtype == BOOL else raw
    if dtypes.is_float(dtype):
        return narrow_types.decoded(raw, dtype)
    spare = 8 - dtypes.bits(dtype)
    return (raw << spare).binary("ashr" if dtypes.kind(dtype) == "i" else "lshr", spare)


def to_memory(value: Value, dtype: DType) -> Value:
    if dtype == F16 and _converts_halves(value):
        return value.cast("fptrunc", "half").bits("i16")
    if dtype == BF16:
        bits = value.bits("i32")
        nearest_even = bits + 0x7FFF + ((bits >> 16) & 1)
        return (value.ne(value).select(bits | 0x400000, nearest_even) >> 16).cast("trunc", "i16")
    if not is_narrow(dtype):
        return value.cast("zext", "i8") if dtype == BOOL else value
    if dtypes.is_float(dtype):
        return narrow_types.encoded(value, dtype)
    return value & (1 << dtypes.bits(dtype)) - 1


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


def _quotient(a: Value, b: Value, sign: str = "s") -> Value:
    """Integer division has no vector form, but float64's is exact on up to 52 bits.

    A divisor of 0 has been ruled out, but for lanes that are not used. One of -1 could trap.
    """
    negates = b.eq(-1) if sign == "s" else b.ne(b)
    b = (b.eq(0) | negates).select(1, b)
    ratio = a.cast(f"{sign}itofp", "double") / b.cast(f"{sign}itofp", "double")
    y = Variable(ratio.cast(f"fpto{sign}i", a.element))
    if a.element == "i64":
        with a.f.when((~(a | b).below(2**52)).any()):
            y.set(a.binary(f"{sign}div", b))
    return negates.select(-y.get(), y.get())


def _floored_remainder(a: Value, b: Value) -> Value:
    rest = _truncated_remainder(a, b)
    y = (rest.ne(0) & ((rest < 0) ^ (b < 0))).select(rest + b, rest)
    return rest.eq(0).select(y.intrinsic("copysign", b), y) if a.is_float else y


def _truncated_remainder(a: Value, b: Value) -> Value:
    return _from_library("fmod", a, b) if a.is_float else a - _quotient(a, b) * b


def _from_library(name: str, x: Value, *others: Value) -> Value:
    return x.by_lanes(name + "f" * (x.element == "float"), *others)


_ANY_TYPE: dict[Opcode, Callable[..., Value]] = {
    aten.add: operator.add,
    aten.sub: operator.sub,
    aten.mul: operator.mul,
    aten.div: operator.truediv,
    aten.truncating_div: _quotient,
    aten.fmod: _truncated_remainder,
    aten.remainder: _floored_remainder,
    aten.neg: operator.neg,
    aten.abs: lambda x: x.intrinsic("fabs") if x.is_float else x.max(-x),
    aten.sign: lambda x: (x > 0).select(1, (x < 0).select(-1, x.eq(0).select(0, x))),
    aten.relu: lambda x: x.max(0),
    aten.floor: _intrinsic("floor"),
    aten.ceil: _intrinsic("ceil"),
    aten.round: _intrinsic("rint"),
    aten.sqrt: _intrinsic("sqrt"),
    aten.maximum: maximum,
    aten.minimum: minimum,
    Own.AT_LEAST: Value.max,
    Own.AT_MOST: Value.min,
    aten.eq: Value.eq,
    aten.ne: Value.ne,
    aten.lt: operator.lt,
    aten.le: operator.le,
    aten.where: Value.select,
    **dict.fromkeys([aten.logical_not, aten.bitwise_not], operator.invert),
    **dict.fromkeys([aten.logical_and, aten.bitwise_and], operator.and_),
    **dict.fromkeys([aten.logical_or, aten.bitwise_or], operator.or_),
    aten.bitwise_xor: operator.xor,
    aten.bitwise_left_shift: partial(_shifted, "shl"),
    aten.bitwise_right_shift: partial(_shifted, "ashr"),
}
_UNSIGNED: dict[Opcode, Callable[..., Value]] = {
    aten.abs: lambda x: x,
    aten.relu: lambda x: x,
    aten.sign: lambda x: x.intrinsic("umin", 1),
    aten.maximum: partial(maximum, unsigned=True),
    aten.minimum: partial(minimum, unsigned=True),
    aten.truncating_div: partial(_quotient, sign="u"),
    **dict.fromkeys([aten.fmod, aten.remainder], lambda a, b: a - _quotient(a, b, "u") * b),
    aten.lt: Value.below,
    aten.le: lambda a, b: ~b.below(a),
    aten.bitwise_right_shift: partial(_shifted, "lshr"),
}
_FLOAT32: dict[Opcode, Callable[..., Value]] = {
    aten.exp: vector_math.exp,
    aten.expm1: vector_math.expm1,
    aten.log: vector_math.log,
    aten.log1p: vector_math.log1p,
    aten.pow: vector_math.power,
    aten.tanh: vector_math.tanh,
    aten.sigmoid: vector_math.sigmoid,
    aten.erf: vector_math.erf,
    aten.sin: vector_math.sin,
    aten.cos: vector_math.cos,
    aten.gelu: partial(vector_math.gelu, approximate="none"),
    Own.GELU_TANH: partial(vector_math.gelu, approximate="tanh"),
}
_LIBRARY_FUNCTIONS = (
    "exp expm1 log log1p pow erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
_FLOAT64: dict[Opcode, Callable[..., Value]] = {
    getattr(aten, name): partial(_from_library, name) for name in _LIBRARY_FUNCTIONS.split()
}


def instruction(op: Opcode, dtype: DType) -> Callable[..., Value] | None:
    """For operands of a computable type."""
    if dtypes.kind(dtype) == "u" and op in _UNSIGNED:
        return _UNSIGNED[op]
    if dtypes.working(dtype) == F32 and op in _FLOAT32:
        return _FLOAT32[op]
    return _ANY_TYPE.get(op) or (_FLOAT64.get(op) if dtype == F64 else None)
