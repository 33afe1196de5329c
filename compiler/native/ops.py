"""The ops that only the native engine has."""

from __future__ import annotations

from typing import Generic, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import I32, Array
from onnx_lower.dialects.torch.operands import T
from onnx_lower.dialects.torch.record import TensorInfo, TorchOp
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
