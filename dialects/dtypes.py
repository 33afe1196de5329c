"""Element types: one table that ties NumPy, ONNX and torch-mlir together."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from onnx_lower.dialects.errors import Unsupported

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]


class ElementType(NamedTuple):
    dtype: DType
    mlir: str
    kind: str  # b(ool), i(nt), u(nsigned), f(loat), c(omplex) or s(tring)
    bits: int
    onnx: int
    # torch's ScalarType. Types that torch-mlir cannot number take that of a wider type of their
    # kind; an op's result type says which is meant.
    torch: int


_ROWS = [
    ElementType(np.dtype(scalar), mlir, kind, bits, onnx, torch)
    for scalar, mlir, kind, bits, onnx, torch in [
        (np.float32, "f32", "f", 32, 1, 6),
        (np.uint8, "ui8", "u", 8, 2, 0),
        (np.int8, "si8", "i", 8, 3, 1),
        (np.uint16, "ui16", "u", 16, 4, 2),
        (np.int16, "si16", "i", 16, 5, 2),
        (np.int32, "si32", "i", 32, 6, 3),
        (np.int64, "si64", "i", 64, 7, 4),
        (object, "!torch.str", "s", 0, 8, 0),
        (np.bool_, "i1", "b", 8, 9, 11),
        (np.float16, "f16", "f", 16, 10, 5),
        (np.float64, "f64", "f", 64, 11, 7),
        (np.uint32, "ui32", "u", 32, 12, 3),
        (np.uint64, "ui64", "u", 64, 13, 4),
        (np.complex64, "complex<f32>", "c", 64, 14, 9),
        (np.complex128, "complex<f64>", "c", 128, 15, 10),
        (ml_dtypes.bfloat16, "bf16", "f", 16, 16, 15),
        (ml_dtypes.float8_e4m3fn, "f8E4M3FN", "f", 8, 17, 24),
        (ml_dtypes.float8_e4m3fnuz, "f8E4M3FNUZ", "f", 8, 18, 26),
        (ml_dtypes.float8_e5m2, "f8E5M2", "f", 8, 19, 23),
        (ml_dtypes.float8_e5m2fnuz, "f8E5M2FNUZ", "f", 8, 20, 25),
        (ml_dtypes.uint4, "ui4", "u", 4, 21, 0),
        (ml_dtypes.int4, "si4", "i", 4, 22, 1),
        (ml_dtypes.float4_e2m1fn, "f4E2M1FN", "f", 4, 23, 24),
        (ml_dtypes.float8_e8m0fnu, "f8E8M0FNU", "f", 8, 24, 24),
        (ml_dtypes.uint2, "ui2", "u", 2, 25, 0),
        (ml_dtypes.int2, "si2", "i", 2, 26, 1),
        (ml_dtypes.float6_e2m3fn, "f6E2M3FN", "f", 6, 27, 24),
        (ml_dtypes.float6_e3m2fn, "f6E3M2FN", "f", 6, 28, 24),
    ]
]
ELEMENT_TYPES = {row.dtype: row for row in _ROWS}
BY_MLIR_NAME = {row.mlir: row.dtype for row in _ROWS}
_BY_ONNX_CODE = {row.onnx: row.dtype for row in _ROWS}

BOOL, STRING = BY_MLIR_NAME["i1"], BY_MLIR_NAME["!torch.str"]
I8, I16, I32, I64 = (BY_MLIR_NAME[f"si{bits}"] for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (BY_MLIR_NAME[f"ui{bits}"] for bits in (8, 16, 32, 64))
F16, BF16, F32, F64 = (BY_MLIR_NAME[name] for name in ("f16", "bf16", "f32", "f64"))


def from_onnx(code: int) -> DType:
    if code not in _BY_ONNX_CODE:
        raise Unsupported(f"{code} is not an ONNX element type")
    return _BY_ONNX_CODE[code]


def name_of(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def signed(dtype: DType) -> DType:
    """The signed integer of an unsigned one's width, or else the type itself."""
    return BY_MLIR_NAME[ELEMENT_TYPES[dtype].mlir.replace("ui", "si")]


def unsigned(dtype: DType) -> DType:
    return BY_MLIR_NAME[ELEMENT_TYPES[dtype].mlir.replace("si", "ui")]


def signless_name(dtype: DType) -> str:
    """As MLIR's own dialects have it."""
    return ELEMENT_TYPES[signed(dtype)].mlir.replace("si", "i")


def kind(dtype: DType) -> str:
    return ELEMENT_TYPES[dtype].kind


def bits(dtype: DType) -> int:
    return ELEMENT_TYPES[dtype].bits


def is_float(dtype: DType) -> bool:
    return ELEMENT_TYPES[dtype].kind == "f"


def is_integer(dtype: DType) -> bool:
    return ELEMENT_TYPES[dtype].kind in "iu"


def working(dtype: DType) -> DType:
    """The type to compute in: float32 for narrower floats, a byte for narrower integers."""
    row = ELEMENT_TYPES[dtype]
    if row.kind == "f" and row.bits < 32:
        return F32
    if row.kind in "iu" and row.bits < 8:
        return I8 if row.kind == "i" else U8
    return dtype


def finite_range(dtype: DType) -> tuple[Any, Any]:
    if dtype == BOOL:
        return False, True
    if is_float(dtype):
        floats = ml_dtypes.finfo(dtype)
        return float(floats.min), float(floats.max)
    integers = ml_dtypes.iinfo(dtype)
    return int(integers.min), int(integers.max)


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The identities of maximum and minimum."""
    return (-np.inf, np.inf) if dtype in (F16, BF16, F32, F64) else finite_range(dtype)


def widened(array: Array) -> Array:
    return array.astype(working(array.dtype), copy=False)


def converted(array: Array, dtype: DType) -> Array:
    """`astype` between any two numeric types; ml_dtypes lacks some direct casts."""
    if array.dtype == dtype:
        return array
    if ELEMENT_TYPES[dtype].bits < 8 and is_integer(dtype):
        return widened(array).astype(I64).astype(dtype)
    return widened(array).astype(dtype, copy=False)


def decoded(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="surrogateescape")


def encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
