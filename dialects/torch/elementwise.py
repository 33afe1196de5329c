"""Ops that compute each element on its own: table rows, mostly."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes, sizes
from onnx_lower.dialects.dtypes import BOOL, Array, DType
from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.torch import operands, special
from onnx_lower.dialects.torch.record import (
    OPS,
    TensorInfo,
    TorchOp,
    broadcast_shapes,
    check,
    common_dtype,
    torch_op,
)


def _checked_divisor(divisor: Array) -> Array:
    if dtypes.is_integer(divisor.dtype) and not divisor.all():
        raise Invalid("integer division by zero")
    return divisor


def _power(base: Array, exponent: Array) -> Any:
    if dtypes.is_float(base.dtype):
        if exponent.ndim == 0 and exponent in (2, 3):
            return base * base if exponent == 2 else base * base * base
        return np.power(base, exponent)
    # A negative power truncates to 0, unless the base is 1 or -1.
    negative = exponent < 0
    whole = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), base.dtype.type(0), whole)


def _row_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[-1:] if shape[-1] >= 256 else shape[-2:]


def _as_row(x: Array, other: Array) -> Array:
    """A row of equal values is several times quicker than a scalar, which misses the SIMD loop."""
    return np.full(_row_shape(other.shape), x) if not x.ndim and other.size > 1024 else x


def _extreme(choose: np.ufunc, a: Array, b: Array, out: Array | None = None) -> Any:
    return choose(_as_row(a, b), _as_row(b, a), out=out)


def _relu(x: Array, out: Array | None = None) -> Any:
    return _extreme(np.maximum, x, np.zeros((), x.dtype), out)


_maximum, _minimum = partial(_extreme, np.maximum), partial(_extreme, np.minimum)


def _flag(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Followed elements hold a bool as 0 or 1."""
    return lambda a, b: sizes.select(compare(a, b), 1, 0)


# name, operands, element kinds, evaluation, meaning on sizes
_ROWS: list[tuple[str, int, str, Callable[..., Any], Callable[..., Any] | None]] = [
    ("abs", 1, "iuf", np.abs, sizes.absolute),
    ("neg", 1, "iuf", np.negative, operator.neg),
    ("sign", 1, "iuf", np.sign, None),
    ("relu", 1, "iuf", _relu, partial(sizes.maximum, 0)),
    ("floor", 1, "f", np.floor, None),
    ("ceil", 1, "f", np.ceil, None),
    ("round", 1, "f", np.rint, None),
    ("sqrt", 1, "f", np.sqrt, None),
    ("exp", 1, "f", np.exp, None),
    ("expm1", 1, "f", np.expm1, None),
    ("log", 1, "f", np.log, None),
    ("log1p", 1, "f", np.log1p, None),
    ("sin", 1, "f", np.sin, None),
    ("cos", 1, "f", np.cos, None),
    ("tan", 1, "f", np.tan, None),
    ("asin", 1, "f", np.arcsin, None),
    ("acos", 1, "f", np.arccos, None),
    ("atan", 1, "f", np.arctan, None),
    ("sinh", 1, "f", np.sinh, None),
    ("cosh", 1, "f", np.cosh, None),
    ("tanh", 1, "f", np.tanh, None),
    ("asinh", 1, "f", np.arcsinh, None),
    ("acosh", 1, "f", np.arccosh, None),
    ("atanh", 1, "f", np.arctanh, None),
    ("erf", 1, "f", special.erf, None),
    ("sigmoid", 1, "f", special.sigmoid, None),
    ("logical_not", 1, "b", np.logical_not, lambda a: 1 - a),
    ("bitwise_not", 1, "iu", np.invert, None),
    ("add.Tensor", 2, "iufc", np.add, operator.add),
    ("sub.Tensor", 2, "iufc", np.subtract, operator.sub),
    ("mul.Tensor", 2, "iufc", np.multiply, operator.mul),
    ("div.Tensor", 2, "fc", np.divide, None),
    ("pow.Tensor_Tensor", 2, "iuf", _power, None),
    ("remainder.Tensor", 2, "iuf", lambda a, b: np.mod(a, _checked_divisor(b)), operator.mod),
    ("fmod.Tensor", 2, "iuf", lambda a, b: np.fmod(a, _checked_divisor(b)), None),
    ("maximum", 2, "iuf", _maximum, sizes.maximum),
    ("minimum", 2, "iuf", _minimum, sizes.minimum),
    ("logical_and", 2, "b", np.logical_and, sizes.minimum),
    ("logical_or", 2, "b", np.logical_or, sizes.maximum),
    ("bitwise_and.Tensor", 2, "iu", np.bitwise_and, None),
    ("bitwise_or.Tensor", 2, "iu", np.bitwise_or, None),
    ("bitwise_xor.Tensor", 2, "iu", np.bitwise_xor, None),
    ("bitwise_left_shift.Tensor", 2, "iu", np.left_shift, None),
    ("bitwise_right_shift.Tensor", 2, "iu", np.right_shift, None),
]
_COMPARISONS: list[tuple[str, str, Callable[..., Any], Callable[..., Any]]] = [
    ("eq.Tensor", "biufcs", np.equal, operator.eq),
    ("ne.Tensor", "biufcs", np.not_equal, operator.ne),
    ("lt.Tensor", "iuf", np.less, operator.lt),
    ("le.Tensor", "iuf", np.less_equal, operator.le),
]


def _rule(kinds: str, result: DType | None = None) -> Callable[..., TensorInfo]:
    def infer(*tensors: TensorInfo) -> TensorInfo:
        dtype = common_dtype(*tensors, kinds=kinds)
        shape = broadcast_shapes(*[x.shape for x in tensors])
        return TensorInfo(shape, dtype if result is None else result)

    return infer


for _name, _count, _kinds, _evaluate, _symbolic in _ROWS:
    OPS[f"aten.{_name}"] = TorchOp(
        f"aten.{_name}",
        operands.Unary if _count == 1 else operands.Binary,
        _rule(_kinds),
        _evaluate,
        signature=("Array",) * _count,
        fixed=(1,) if _name in ("add.Tensor", "sub.Tensor") else (),
        in_place=isinstance(_evaluate, np.ufunc) or _evaluate in (_relu, _maximum, _minimum),
        symbolic=_symbolic,
    )
for _name, _kinds, _evaluate, _symbolic in _COMPARISONS:
    OPS[f"aten.{_name}"] = TorchOp(
        f"aten.{_name}",
        operands.Binary,
        _rule(_kinds, BOOL),
        _evaluate,
        ("Array",) * 2,
        symbolic=_flag(_symbolic),
    )


@torch_op(
    "aten.div.Tensor_mode",
    operands.Binary,
    _rule("iu"),
    fixed=("trunc",),
    symbolic=sizes.truncating_div,
)
def truncating_div(a: Array, b: Array) -> Any:
    if a.dtype.kind == "i" and a.dtype.itemsize <= 4:  # exact in float64, where it is vectorized
        return np.divide(a, _checked_divisor(b), dtype=np.float64).astype(np.int64).astype(a.dtype)
    return (a - np.fmod(a, _checked_divisor(b))) // b


def _gelu_type(x: TensorInfo, approximate: str) -> TensorInfo:
    check(approximate in ("none", "tanh"), "the approximation must be none or tanh")
    return TensorInfo(x.shape, common_dtype(x, kinds="f"))


torch_op("aten.gelu", operands.Gelu, _gelu_type)(special.gelu)


def _where_type(condition: TensorInfo, a: TensorInfo, b: TensorInfo) -> TensorInfo:
    check(condition.dtype == BOOL, "the condition must be bool")
    return TensorInfo(broadcast_shapes(condition.shape, a.shape, b.shape), common_dtype(a, b))


@torch_op(
    "aten.where.self",
    operands.Where,
    _where_type,
    symbolic=lambda c, a, b: sizes.select(c != 0, a, b),
)
def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


def _conversion_type(x: TensorInfo, dtype: DType) -> TensorInfo:
    check(dtypes.STRING not in (x.dtype, dtype), "strings do not convert")
    return TensorInfo(x.shape, dtype)


@torch_op(
    "aten.to.dtype",
    operands.Conversion,
    _conversion_type,
    fixed=(False, False, None),
    symbolic=lambda size, dtype: sizes.select(size != 0, 1, 0) if dtype == BOOL else size,
)
def to_dtype(x: Array, dtype: DType) -> Array:
    return dtypes.converted(x, dtype)


def _reinterpreted_type(x: TensorInfo, dtype: DType) -> TensorInfo:
    check(dtypes.bits(x.dtype) == dtypes.bits(dtype) > 0, "the types must be equally wide")
    return TensorInfo(x.shape, dtype)


@torch_op("aten.view.dtype", operands.Conversion, _reinterpreted_type)
def view_dtype(x: Array, dtype: DType) -> Array:
    return x.view(dtype)


# The ops that are the same function of single elements, with no other operand than a type.
ELEMENTWISE = [
    OPS[f"aten.{name}"]
    for name in (
        *(row[0] for row in (*_ROWS, *_COMPARISONS)),
        *("div.Tensor_mode", "where.self", "to.dtype", "view.dtype"),
    )
]
