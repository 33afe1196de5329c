"""Ops that make tensors from scalars."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.sizes import Size, ceil_div, maximum
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import Int, Ints, Scalar, Shape, TensorInfo, check, torch_op

_NO_DEVICE = (None, None, None)  # layout, device and pin_memory


def _sized_type(sizes: Shape, dtype: DType, kinds: str) -> TensorInfo:
    check(all((size >= 0) is not False for size in sizes), "sizes cannot be negative")
    check(dtypes.kind(dtype) in kinds, f"cannot make {dtypes.name_of(dtype)} elements")
    return TensorInfo(sizes, dtype)


@torch_op("aten.full", operands.Full, lambda n, _, t: _sized_type(n, t, "biuf"), fixed=_NO_DEVICE)
def full(sizes: Ints, value: Scalar, dtype: DType) -> Array:
    return np.broadcast_to(np.asarray(value).astype(dtype), sizes)


@torch_op(
    "aten.tensor",
    operands.Vector,
    lambda items, t: _sized_type((len(items),), t, "biu"),
    fixed=(None, False),
)
def vector(items: Ints, dtype: DType) -> Array:
    return np.array(items, np.int64).astype(dtype, copy=False)


def _range_type(start: Size, end: Size, step: int, dtype: DType) -> TensorInfo:
    check(step > 0, "the step must be positive")
    return _sized_type((ceil_div(maximum(end - start, 0), step),), dtype, "iuf")


@torch_op("aten.arange.start_step", operands.Arange, _range_type, fixed=_NO_DEVICE)
def arange(start: Int, end: Int, step: int, dtype: DType) -> Array:
    return np.arange(start, end, step, dtype=np.int64).astype(dtype, copy=False)


def _random_type(sizes: Shape, dtype: DType) -> TensorInfo:
    check(dtype in (dtypes.F32, dtypes.F64), "random numbers are float32 or float64")
    return _sized_type(sizes, dtype, "f")


@torch_op("aten.rand", operands.Random, _random_type, fixed=_NO_DEVICE, random=True)
def rand(sizes: Ints, dtype: DType, *, generator: Any) -> Any:
    return generator.random(sizes, dtype)


@torch_op("aten.randn", operands.Random, _random_type, fixed=_NO_DEVICE, random=True)
def randn(sizes: Ints, dtype: DType, *, generator: Any) -> Any:
    return generator.standard_normal(sizes, dtype)
