"""The ops that only the native engine has."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import I32, I64, Array
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch.operands import Binary, Convolution, T, Table
from onnx_lower.dialects.torch.record import TensorInfo, TorchOp, check, replaced
from onnx_lower.dialects.types import INT
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.shortcuts import Cell
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.kernels.forests import Forest
from onnx_lower.native.kernels.narrow import NarrowMatrix


class NarrowProduct(NamedTuple, Generic[T]):
    input: T
    weights: NarrowMatrix
    may_round: bool = False  # the input, to 8 bits in each block


def _product_type(x: TensorInfo, weights: TensorInfo | NarrowMatrix, *_: bool) -> TensorInfo:
    result: TensorInfo = aten.matmul.infer(x, TensorInfo(weights.shape, x.dtype))
    return result


NARROW_MATMUL = TorchOp(
    "native.narrow_matmul", NarrowProduct[Tensor], _product_type, NotImplemented
)


def _byte_type(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    return _product_type(TensorInfo(a.shape, I32), b)


# Unsigned bytes by signed ones, as if each of the first were the target's `unsigned_offset` less.
BYTE_MATMUL = TorchOp("native.byte_matmul", Binary[Tensor], _byte_type, NotImplemented)


class ByteConvolution(NamedTuple, Generic[T]):
    input: T
    weight: T
    filler: T  # what the padding holds
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def plain(self) -> Convolution[T]:
        window, unpadded = (self.stride, self.padding, self.dilation), (0,) * len(self.stride)
        return Convolution(self.input, self.weight, None, *window, False, unpadded, 1)


def _byte_convolution_type(x: TensorInfo, w: TensorInfo, *others: Any) -> TensorInfo:
    operands = ByteConvolution(TensorInfo(x.shape, I32), TensorInfo(w.shape, I32), *others)
    result: TensorInfo = aten.convolution.infer(*operands.plain())
    return result


BYTE_CONVOLUTION = TorchOp(
    "native.byte_convolution", ByteConvolution[Tensor], _byte_convolution_type, NotImplemented
)


LOOK_UP = TorchOp("native.look_up", Table[Tensor], aten.table.infer, NotImplemented)


class Recur(NamedTuple, Generic[T]):
    """Gives the output of each step, and then each of the last states."""

    input: T  # [steps, batch, gates * hidden]
    matrix: T
    bias: T
    initial: T  # [batch, states * hidden]
    lengths: T | None
    cell: Cell


def _recurred_type(
    x: TensorInfo, matrix: TensorInfo, bias: TensorInfo, initial: TensorInfo, *_: object
) -> TensorInfo:
    (steps, batch, width), hidden = x.shape, matrix.shape[0]
    check(
        (width == matrix.shape[1]) & (bias.shape[0] == width), "the bias does not fit the weights"
    )
    return TensorInfo((steps + initial.shape[1] // hidden, batch, hidden), x.dtype)


RECUR = TorchOp("native.recur", Recur[Tensor], _recurred_type, NotImplemented)


class Append(NamedTuple, Generic[T]):
    """For each row, `kept` entries of `past`, the `new` ones, and zeros up to `slots`."""

    past: T
    new: T
    kept: T
    slots: Size


def _appended_type(past: TensorInfo, new: TensorInfo, kept: TensorInfo, slots: Size) -> TensorInfo:
    check(past.rank == 4, "the cache must have rank 4")
    for axis in 0, 1, 3:
        check(past.shape[axis] == new.shape[axis], "the cache does not fit the new entries")
    return TensorInfo(replaced(new.shape, 2, slots), new.dtype)


APPEND = TorchOp("native.append", Append[Tensor], _appended_type, NotImplemented)


class Resample(NamedTuple, Generic[T]):
    input: T
    dim: int
    indices: T  # [taps, new size], like the weights
    weights: T


def _resampled_type(x: TensorInfo, dim: int, indices: TensorInfo, _: TensorInfo) -> TensorInfo:
    check((x.shape[dim] > 0) | (indices.shape[1] == 0), "an empty axis cannot be resized")
    return TensorInfo(replaced(x.shape, dim, indices.shape[1]), x.dtype)


RESAMPLE = TorchOp("native.resample", Resample[Tensor], _resampled_type, NotImplemented)


class Border(NamedTuple, Generic[T]):
    """A take along each of `dims`, whose sources count up through the input from `before` on."""

    input: T
    dims: tuple[int, ...]
    befores: tuple[Size, ...]
    sources: tuple[T, ...]


def _bordered_type(
    x: TensorInfo, dims: tuple[int, ...], _: tuple[Size, ...], sources: tuple[TensorInfo, ...]
) -> TensorInfo:
    sizes = {axis: each.shape[0] for axis, each in zip(dims, sources)}
    return TensorInfo([sizes.get(axis, size) for axis, size in enumerate(x.shape)], x.dtype)


BORDER = TorchOp("native.border", Border[Tensor], _bordered_type, NotImplemented)


class Least(NamedTuple, Generic[T]):
    """The positions of the least keys along the last axis, in order."""

    keys: T
    wanted: Size


def _least_type(keys: TensorInfo, wanted: Size) -> TensorInfo:
    check(wanted <= keys.shape[-1], "k is larger than the axis")
    return TensorInfo((*keys.shape[:-1], wanted), I64)


def _least(keys: Array, wanted: int) -> Array:
    return np.argsort(keys, kind="stable")[..., :wanted]


LEAST = TorchOp("native.least", Least[Tensor], _least_type, _least)


class Leaves(NamedTuple, Generic[T]):
    rows: T
    forest: Forest


def _leaves_type(rows: TensorInfo, forest: Forest) -> TensorInfo:
    return TensorInfo((rows.shape[0], forest.trees), I32)


LEAVES = TorchOp("native.leaves", Leaves[Tensor], _leaves_type, NotImplemented)


class Suppress(NamedTuple, Generic[T]):
    """For each image and class, a row: the number of survivors, their numbers, and spare room."""

    facts: T  # [images, 5, boxes]
    keys: T  # [images, classes, boxes]
    threshold: T
    limit: Size


def _survivors_type(facts: TensorInfo, keys: TensorInfo, _: TensorInfo, limit: Size) -> TensorInfo:
    check(keys.shape[2] < 2**32, "there are too many boxes")
    return TensorInfo((keys.shape[0] * keys.shape[1], limit + 1), I64)


SUPPRESS = TorchOp("native.suppress", Suppress[Tensor], _survivors_type, NotImplemented)


class Draw(NamedTuple):
    """Gives a number that no earlier draw gave."""

    is_seeded: bool


DRAW = TorchOp("native.draw", Draw, lambda _: INT, NotImplemented, random=True)
