"""Computes at compile time what is small and known, or known in terms of symbolic sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I32, I64, Array
from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.sizes import Expression, Term
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, ValueInfo
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.tensor import Tensor

MAX_FOLDED = 1 << 16  # elements in the operands of a folded op; larger weights are never read
MAX_GROWTH = 1 << 10  # elements in a result that is larger than its operands
MAX_FOLLOWED = 64  # elements of an integer tensor that is followed one by one
MAX_TERM_LENGTH = 240  # of a size's key; a longer one is read from its tensor instead
FOLLOWED_TYPES = (I64, I32, BOOL)


class _Unknown(Exception):
    pass


def static_size(result: Any) -> int | None:
    count = 1
    for size in result.shape if isinstance(result, TensorInfo) else [None]:
        if type(size) is not int:
            return None
        count *= size
    return count


def _known(arg: Any, tensors: list[Tensor]) -> Any:
    if isinstance(arg, Tensor) and (arg.value is not None or arg.elements is not None):
        tensors.append(arg)
        return arg.value if arg.elements is None else arg.elements
    if isinstance(arg, TensorInfo | ValueInfo | Expression):
        raise _Unknown
    return tuple([_known(item, tensors) for item in arg]) if type(arg) is tuple else arg


def fold(record: AnyOp, args: Sequence[Any], result: Any, integers_only: bool) -> Array | None:
    """The result's value, or an object array of its elements as sizes, if either can be had."""
    if static_size(result) == 0 and not integers_only:
        return np.empty(result.shape, result.dtype)
    if record.evaluate is NotImplemented:
        return None
    first = args[0]
    if isinstance(first, Tensor) and first.value is None and first.elements is None:
        return None
    size = static_size(result)
    if size is None or record.random:
        return None
    followed = result.dtype in FOLLOWED_TYPES
    if record is aten.full and isinstance(args[1], Term):
        usable = followed and result.dtype != BOOL and size <= MAX_FOLLOWED
        return np.full(result.shape, args[1], object) if usable else None
    tensors: list[Tensor] = []
    try:
        known = _known(tuple(args), tensors)
    except _Unknown:
        return None
    if any(tensor.elements is not None for tensor in tensors):
        return _follow(record, known, tensors) if followed and size <= MAX_FOLLOWED else None
    read = sum(tensor.value.size for tensor in tensors if tensor.value is not None)
    if read > MAX_FOLDED or size > max(read, MAX_GROWTH) or (integers_only and not followed):
        return None
    if record is aten.dequantize and (size > 1 or first.dtype == I32):
        return None  # a back end wants the integers
    if record is aten.to_dtype and _is_quantized_weight(first, result):
        return None
    return evaluated(record, known, result)


def evaluated(record: AnyOp, args: Sequence[Any], result: TensorInfo) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(record.evaluate(*args), result.dtype)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise Invalid(str(error)) from None


def _is_quantized_weight(source: Tensor, result: TensorInfo) -> bool:
    narrow = source.dtype != BOOL and dtypes.bits(source.dtype) <= 8
    return (
        narrow and result.dtype.itemsize > 1 and sum(size != 1 for size in source.static_shape) > 1
    )


def as_sizes(array: Array) -> Array:
    return array if array.dtype == object else array.astype(I64).astype(object)


def _follow(record: AnyOp, known: Sequence[Any], tensors: Sequence[Tensor]) -> Array | None:
    if any(tensor.dtype not in FOLLOWED_TYPES for tensor in tensors):
        return None
    data, *rest = known
    if record.moves_only:
        if any(isinstance(arg, np.ndarray) and arg.dtype == object for arg in rest):
            return None
        data = tuple(map(as_sizes, data)) if isinstance(data, tuple) else as_sizes(data)
        moved = record.evaluate(data, *rest)
        return moved if isinstance(moved, np.ndarray) else np.full((), moved, object)
    if record.symbolic is None:
        return None
    arrays = np.broadcast(*[as_sizes(arg) for arg in known if isinstance(arg, np.ndarray)])
    options = [arg for arg in known if not isinstance(arg, np.ndarray)]
    elements = np.empty(arrays.shape, object)
    for index, items in enumerate(arrays):
        element = elements.flat[index] = record.symbolic(*items, *options)
        if len(str(element)) > MAX_TERM_LENGTH or (type(element) is int and not _fits(element)):
            return None
    return elements


def _fits(element: int) -> bool:
    return -(2**63) <= element < 2**63
