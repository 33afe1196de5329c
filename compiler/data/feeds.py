"""Checks what a caller feeds against a program's inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_lower.dialects.dtypes import STRING, Array, DType, decoded, kind, name_of
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.shapes import shape_text, shapes_agree

if TYPE_CHECKING:
    from onnx_lower.dialects.signature import Input
    from onnx_lower.dialects.types import TorchType


def is_text(objects: Array) -> bool:
    return set(map(type, objects.ravel().tolist())) <= {str}


def _as_array(value: object, dtype: DType) -> Array:
    """Python numbers and lists take the input's type; arrays must have it."""
    try:
        array = np.asarray(value)
        if dtype == STRING == array.dtype and is_text(array):
            return array
        if dtype == STRING and (array.dtype.kind in "OSUT" or not array.size):
            return np.array([decoded(text) for text in array.flat], STRING).reshape(array.shape)
        loses_fractions = array.dtype.kind == "f" and array.size and kind(dtype) not in "fc"
        is_numeric = array.dtype.kind in "biuf" and dtype != STRING
        if is_numeric and not loses_fractions and not hasattr(value, "dtype"):
            array = np.array(value, dtype)
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise Error(f"is not a tensor of {name_of(dtype)}: {error}") from None
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise Error(f"must have the type {name_of(dtype)}, not {array.dtype}")
    return array.astype(dtype, copy=False)


def _as_map(value: object, of: Any) -> dict[Any, Any]:
    if isinstance(value, list) and len(value) == 1:  # as onnxruntime takes it too
        (value,) = value
    if not isinstance(value, Mapping):
        raise Error("must be a dictionary")
    keys = _as_array(list(value), of.key_dtype)
    values = _as_array(list(value.values()), of.tensor.dtype)
    if values.shape != keys.shape:
        raise Error("must have one value for each key")
    return dict(zip(keys.tolist(), values.tolist()))


def _checked(value: object, of: TorchType) -> Any:
    if of.container == "optional":
        return None if value is None else _checked(value, of.data)
    if of.container == "map":
        return _as_map(value, of)
    if of.container == "sequence":
        if not isinstance(value, list | tuple):
            raise Error("must be a list of tensors")
        return [_checked(item, of.data) for item in value]
    array, shape = _as_array(value, of.tensor.dtype), of.tensor.shape
    if shape is None or shapes_agree(array.shape, shape) or (shape == () and array.size == 1):
        return array
    what = "shape" if array.ndim == len(shape) else f"rank {len(shape)}, with the shape"
    raise Error(f"must have the {what} {shape_text(shape)}, not {shape_text(array.shape)}")


def checked_feeds(
    feeds: Mapping[str, Any],
    inputs: Sequence[Input],
    defaulted: Sequence[Input] = (),
    ignored: Collection[str] = (),
) -> dict[str, Any]:
    """A value of the declared type for each of `inputs`, and for those of `defaulted` that are fed.

    A scalar may come as an array of one element, and keeps that shape.
    """
    if not isinstance(feeds, Mapping):
        raise Error("the inputs must be a dictionary from names to values")
    wanted = [*inputs, *(declared for declared in defaulted if declared.name in feeds)]
    for name in feeds.keys() - {declared.name for declared in wanted} - {*ignored}:
        names = ", ".join(quoted(declared.name) for declared in inputs) or "none"
        raise Error(f"{quoted(str(name))} is not an input; the inputs are {names}")
    values = {}
    for name, of in ((declared.name, declared.type) for declared in wanted):
        try:
            if name not in feeds and of.container != "optional":
                raise Error("is missing")
            values[name] = _checked(feeds.get(name), of)
        except Error as error:
            raise Error(f"input {quoted(name)} {error}") from None
    return values
