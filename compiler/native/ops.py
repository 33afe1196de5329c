"""The ops that only the native engine has."""

from __future__ import annotations

from typing import Generic, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import I32, I64, Array
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch.operands import T
from onnx_lower.dialects.torch.record import TensorInfo, TorchOp, check, replaced
from onnx_lower.dialects.types import INT
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.kernels.forests import Forest
from onnx_lower.native.kernels.narrow import NarrowMatrix


class NarrowProduct(NamedTuple, Generic[T]):
    input: T
    weights: NarrowMatrix
    may_round: bool = False  # the input, to 8 bits in each block


class ByteProduct(NamedTuple, Generic[T]):
    """`(codes - zero) @ weights`, in int32."""

    codes: T
    zero: T
    weights: T


class Least(NamedTuple, Generic[T]):
    """The positions of the least keys along the last axis, in order."""

    keys: T
    wanted: Size


class Append(NamedTuple, Generic[T]):
    """For each row, `kept` entries of `past`, the `new` ones, and zeros up to `slots`."""

    past: T
    new: T
    kept: T
    slots: Size


class Leaves(NamedTuple, Generic[T]):
    rows: T
    forest: Forest


class Suppress(NamedTuple, Generic[T]):
    """For each image and class, a row: the number of survivors, their numbers, and spare room."""

    facts: T  # [images, 5, boxes]
    keys: T  # [images, classes, boxes]
    threshold: T
    limit: Size


class Resample(NamedTuple, Generic[T]):
    input: T
    dim: int
    indices: T  # [taps, new size], like the weights
    weights: T


class Draw(NamedTuple):
    """Gives a number that no earlier draw gave."""

    is_seeded: bool


def _least_type(keys: TensorInfo, wanted: Size) -> TensorInfo:
    check(wanted <= keys.shape[-1], "k is larger than the axis")
    return TensorInfo((*keys.shape[:-1], wanted), I64)


def _least(keys: Array, wanted: int) -> Array:
    return np.argsort(keys, kind="stable")[..., :wanted]


def _product_type(x: TensorInfo, weights: TensorInfo | NarrowMatrix, *_: bool) -> TensorInfo:
    result: TensorInfo = aten.matmul.infer(x, TensorInfo(weights.shape, x.dtype))
    return result


def _byte_type(codes: TensorInfo, zero: TensorInfo, weights: TensorInfo) -> TensorInfo:
    return _product_type(TensorInfo(codes.shape, I32), weights)


def _byte_product(codes: Array, zero: Array, weights: Array) -> Array:
    return np.asarray((codes.astype(I32) - zero.astype(I32)) @ weights)


def _appended_type(past: TensorInfo, new: TensorInfo, kept: TensorInfo, slots: Size) -> TensorInfo:
    check(past.rank == 4, "the cache must have rank 4")
    for axis in 0, 1, 3:
        check(past.shape[axis] == new.shape[axis], "the cache does not fit the new entries")
    return TensorInfo(replaced(new.shape, 2, slots), new.dtype)


def _leaves_type(rows: TensorInfo, forest: Forest) -> TensorInfo:
    return TensorInfo((rows.shape[0], forest.trees), I32)


def _survivors_type(facts: TensorInfo, keys: TensorInfo, _: TensorInfo, limit: Size) -> TensorInfo:
    check(keys.shape[2] < 2**32, "there are too many boxes")
    return TensorInfo((keys.shape[0] * keys.shape[1], limit + 1), I64)


def _resampled_type(x: TensorInfo, dim: int, indices: TensorInfo, _: TensorInfo) -> TensorInfo:
    check((x.shape[dim] > 0) | (indices.shape[1] == 0), "an empty axis cannot be resized")
    return TensorInfo(replaced(x.shape, dim, indices.shape[1]), x.dtype)


NARROW_MATMUL = TorchOp(
    "native.narrow_matmul", NarrowProduct[Tensor], _product_type, NotImplemented
)
BYTE_MATMUL = TorchOp("native.byte_matmul", ByteProduct[Tensor], _byte_type, _byte_product)
LEAST = TorchOp("native.least", Least[Tensor], _least_type, _least)
APPEND = TorchOp("native.append", Append[Tensor], _appended_type, NotImplemented)
LEAVES = TorchOp("native.leaves", Leaves[Tensor], _leaves_type, NotImplemented)
SUPPRESS = TorchOp("native.suppress", Suppress[Tensor], _survivors_type, NotImplemented)
RESAMPLE = TorchOp("native.resample", Resample[Tensor], _resampled_type, NotImplemented)
DRAW = TorchOp("native.draw", Draw, lambda _: INT, NotImplemented, random=True)
