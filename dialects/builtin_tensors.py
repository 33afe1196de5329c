"""MLIR's own tensor types and constants, which linalg uses, in our terms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I64, STRING, U8, Array, DType
from onnx_lower.dialects.literals import ELIDED, Literal, from_raw_bytes, raw_bytes
from onnx_lower.dialects.names import unchecked
from onnx_lower.dialects.types import TensorType, tensor_type

# A signless integer is read as a signed one.
_BY_NAME = {dtypes.signless_name(t): dtypes.signed(t) for t in dtypes.ELEMENT_TYPES if t != STRING}
_BY_NAME |= {name: t for name, t in dtypes.BY_MLIR_NAME.items() if name.startswith("ui")}
_BY_NAME["index"] = I64


@cache
def element_dtype(of: Attribute) -> DType | None:
    return _BY_NAME.get(str(of))


def torch_type(of: Attribute) -> TensorType | None:
    """Of a ranked tensor of numbers."""
    if not isinstance(of, builtin.TensorType) or (dtype := element_dtype(of.element_type)) is None:
        return None
    return tensor_type(tuple([None if size < 0 else size for size in of.get_shape()]), dtype)


def builtin_type(shape: Sequence[int | None], dtype: DType) -> Attribute:
    from xdsl.parser import Parser

    element = Parser(Context(), dtypes.signless_name(dtype)).parse_type()
    return builtin.TensorType(element, [builtin.DYNAMIC_INDEX if n is None else n for n in shape])


def elements_attribute(of: Any, array: Array | None, name: str = "") -> Attribute:
    """An ordinary `dense` attribute, which any printer and pass can handle. It keeps its name."""
    if array is None:
        return builtin.DenseResourceAttr.from_params(ELIDED, of)
    data = builtin.BytesAttr(raw_bytes(array).tobytes())
    return unchecked(builtin.DenseIntOrFPElementsAttr, type=of, data=data, _name=name)


def literal_of(attribute: Any) -> Literal | None:
    """The same object each time, so that a weight that is used twice is stored once."""
    if not isinstance(attribute, builtin.DenseIntOrFPElementsAttr | builtin.DenseResourceAttr):
        return None
    like, fields = torch_type(attribute.type), vars(attribute)
    if like is not None and "_literal" not in fields:
        shape: Any = like.shape
        array = _array(fields["data"].data, shape, like.dtype) if "data" in fields else None
        fields["_literal"] = Literal(shape, like.dtype, array, fields.get("_name", ""))
    return fields.get("_literal")


def _array(data: bytes, shape: tuple[int, ...], dtype: DType) -> Array:
    if dtype == BOOL or (dtypes.is_integer(dtype) and dtypes.bits(dtype) < 8):
        return np.frombuffer(data, U8).reshape(shape).astype(dtype)  # xDSL extends their signs
    return from_raw_bytes(data, shape, dtype)


def is_resource(literal: Literal) -> bool:
    """Whether to write it apart. Tools differ on how a resource holds parts of a byte."""
    is_whole = literal.dtype != BOOL and dtypes.bits(literal.dtype) >= 8
    return literal.array is not None and is_whole and (literal.is_weight or bool(literal.name))
