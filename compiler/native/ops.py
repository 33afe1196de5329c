"""The ops that only the native engine has."""

from __future__ import annotations

from typing import Generic, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import I32, I64, Array
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch.operands import T
from onnx_lower.dialects.torch.record import TensorInfo, TorchOp, check
from onnx_lower.dialects.types import INT
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.kernels.quantized import QuantizedMatrix


class QuantizedProduct(NamedTuple, Generic[T]):
    input: T
    weights: QuantizedMatrix


class ByteProduct(NamedTuple, Generic[T]):
    """`(codes - zero) @ weights`, in int32."""

    codes: T
    zero: T
    weights: T


class Least(NamedTuple, Generic[T]):
    """The positions of the least keys along the last axis, in order."""

    keys: T
    wanted: Size


class Draw(NamedTuple):
    """Gives a number that no earlier draw gave."""

    is_seeded: bool


def _least_type(keys: TensorInfo, wanted: Size) -> TensorInfo:
    check(wanted <= keys.shape[-1], "k is larger than the axis")
    return TensorInfo((*keys.shape[:-1], wanted), I64)


def _least(keys: Array, wanted: int) -> Array:
    return np.argsort(keys, kind="stable")[..., :wanted]


def _quantized_type(x: TensorInfo, weights: TensorInfo | QuantizedMatrix) -> TensorInfo:
    result: TensorInfo = aten.matmul.infer(x, TensorInfo(weights.shape, x.dtype))
    return result


def _byte_type(codes: TensorInfo, zero: TensorInfo, weights: TensorInfo) -> TensorInfo:
    return _quantized_type(TensorInfo(codes.shape, I32), weights)


def _byte_product(codes: Array, zero: Array, weights: Array) -> Array:
    return np.asarray((codes.astype(I32) - zero.astype(I32)) @ weights)


def _only_native(*_: object) -> None:
    raise AssertionError("the op has no NumPy evaluation")


QUANTIZED_MATMUL = TorchOp(
    "native.quantized_matmul", QuantizedProduct[Tensor], _quantized_type, _only_native
)
BYTE_MATMUL = TorchOp("native.byte_matmul", ByteProduct[Tensor], _byte_type, _byte_product)
LEAST = TorchOp("native.least", Least[Tensor], _least_type, _least)
DRAW = TorchOp("native.draw", Draw, lambda _: INT, _only_native, random=True)
