"""Arithmetic on `!torch.int` and `!torch.bool`, and the ops that read them from tensors."""

from __future__ import annotations

import operator

from onnx_lower.dialects import sizes
from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import (
    OPS,
    Bool,
    TensorInfo,
    TorchOp,
    check,
    check_axis,
    common_dtype,
    torch_op,
)
from onnx_lower.dialects.types import BOOLEAN, INT, TorchType

# Sizes compute as integers do, so one function is both the rule and the evaluation.
for _name, _function, _kind in [
    ("aten.add.int", operator.add, "Int"),
    ("aten.sub.int", operator.sub, "Int"),
    ("aten.mul.int", operator.mul, "Int"),
    ("aten.floordiv.int", operator.floordiv, "Int"),
    ("prim.min.int", sizes.minimum, "Int"),
    ("prim.max.int", sizes.maximum, "Int"),
    ("aten.eq.int", operator.eq, "Int"),
    ("aten.ne.int", operator.ne, "Int"),
    ("aten.ge.int", operator.ge, "Int"),
    ("aten.__and__.bool", operator.and_, "Bool"),
    ("aten.__or__.bool", operator.or_, "Bool"),
]:
    _operands = operands.Integers if _kind == "Int" else operands.Truths
    OPS[_name] = TorchOp(_name, _operands, _function, _function, (_kind, _kind))


@torch_op("aten.size.int", operands.OnAxis, lambda x, axis: x.shape[check_axis(axis, x.rank)])
def size(x: Array, axis: int) -> int:
    return int(x.shape[axis])


def _scalar_type(x: TensorInfo, kinds: str, result: TorchType) -> TorchType:
    common_dtype(x, kinds=kinds)
    check(sizes.product(x.shape) == 1, "the tensor must hold one element")
    return result


@torch_op("aten.item", operands.Unary, lambda x: _scalar_type(x, "iu", INT))
def item(x: Array) -> int:
    return int(x.item())


@torch_op("aten.Bool.Tensor", operands.Unary, lambda x: _scalar_type(x, "b", BOOLEAN))
def truth(x: Array) -> bool:
    return bool(x.item())


@torch_op("runtime.assert", operands.Assertion, lambda holds, message: ())
def runtime_assert(holds: Bool, message: str) -> None:
    if not holds:
        raise Invalid(message)
