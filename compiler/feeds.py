"""Checks what a caller feeds against a program's inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import STRING, Array, DType, kind, name_of
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.names import decoded
from onnx_lower.dialects.signature import Input
from onnx_lower.dialects.torch.movement import shape_text
from onnx_lower.dialects.types import ListType, OptionalType, TensorType, shapes_agree


def _as_array(value: Any, dtype: DType) -> Array:
    """Python numbers and lists take the input's type; arrays must have it."""
    try:
        array = np.asarray(value)
        if dtype == STRING and array.dtype.kind in "OSUT":
            return np.array([decoded(text) for text in array.flat], STRING).reshape(array.shape)
        if not hasattr(value, "dtype") and (
            kind(dtype) in "fc" or array.dtype.kind != "f" or not array.size
        ):
            array = (
                np.array(value, dtype) if array.dtype.kind in "biuf" and dtype != STRING else array
            )
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise Error(f"is not a tensor of {name_of(dtype)}: {error}") from None
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise Error(f"must have the type {name_of(dtype)}, not {array.dtype}")
    return array.astype(dtype, copy=False)


def _checked(value: Any, of: Any) -> Any:
    if isinstance(of, OptionalType):
        return None if value is None else _checked(value, of.data)
    if isinstance(of, ListType):
        if not isinstance(value, list | tuple):
            raise Error("must be a list of tensors")
        return [_checked(item, of.data) for item in value]
    array = _as_array(value, of.dtype)
    if not shapes_agree(array.shape, of.shape):
        what = "shape" if array.ndim == len(of.shape) else f"rank {len(of.shape)}, with the shape"
        raise Error(f"must have the {what} {shape_text(of.shape)}, not {shape_text(array.shape)}")
    return array


class Feeder:
    def __init__(self, inputs: Sequence[Input], ignored: Collection[str] = ()) -> None:
        self.inputs, self.accepted = inputs, {*(given.name for given in inputs), *ignored}
        self._plain = [
            x.type.dtype if isinstance(x.type, TensorType) and x.type.dtype != STRING else None
            for x in inputs
        ]
        self._shapes: list[Any] = []  # of the last call, which need no second look

    def __call__(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, Mapping):
            raise Error("the inputs must be a dictionary from names to values")
        if not self.accepted.issuperset(feeds):
            unknown = quoted(str(next(name for name in feeds if name not in self.accepted)))
            names = ", ".join(quoted(given.name) for given in self.inputs) or "none"
            raise Error(
                f"{unknown} is not an input (initializers are constants); the inputs are {names}"
            )
        values = [feeds.get(given.name) for given in self.inputs]
        shapes = [
            type(value) is np.ndarray and value.dtype is dtype and value.shape
            for value, dtype in zip(values, self._plain)
        ]
        if shapes != self._shapes or False in shapes:
            values = self._checked(feeds)
            self._shapes = shapes
        return values

    def _checked(self, feeds: Mapping[str, Any]) -> list[Any]:
        values = []
        sizes: dict[str, tuple[int, str]] = {}
        for name, declared, dims in self.inputs:
            try:
                if name not in feeds and not isinstance(declared, OptionalType):
                    raise Error("is missing")
                values.append(_checked(feeds.get(name), declared))
                for dim, size in (
                    zip(dims, values[-1].shape) if isinstance(declared, TensorType) else ()
                ):
                    expected, source = sizes.setdefault(dim, (size, name))
                    if dim and size != expected:
                        raise Error(
                            f"has {quoted(dim)} = {size}, but input {quoted(source)} has {expected}"
                        )
            except Error as error:
                raise Error(f"input {quoted(name)} {error}") from None
        return values
