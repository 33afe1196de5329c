"""ONNX's tensors, types and attributes as the plain values that the dialect holds."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import STRING, Array, decoded
from onnx_lower.dialects.errors import Error, Invalid, Unsupported, quoted
from onnx_lower.dialects.literals import Literal, from_raw_bytes
from onnx_lower.dialects.types import (
    MAX_RANK,
    ListType,
    MapType,
    OptionalType,
    TensorType,
    TorchType,
    tensor_type,
)

MAX_SPARSE_BYTES = 1 << 31  # of one sparse tensor, once it is dense
# Gives the given number of bytes for a tensor whose data lies outside its message.
ExternalReader: TypeAlias = Callable[[TensorProto, int], Any]


def no_external_data(tensor: TensorProto, size: int) -> Any:
    raise Invalid("its data is in another file, so the model must be given by its path")


def _array(tensor: TensorProto, external: ExternalReader) -> Array:
    shape, dtype = tuple(tensor.dims), dtypes.from_onnx(tensor.data_type)
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise Invalid(f"{list(shape)} is not a valid shape")
    if dtype == STRING:
        return np.array([decoded(text) for text in tensor.string_data], STRING).reshape(shape)
    size = -(-math.prod(shape) * dtypes.bits(dtype) // 8)
    if tensor.data_location == TensorProto.EXTERNAL:
        data = external(tensor, size)
    elif tensor.HasField("raw_data"):
        data = tensor.raw_data
    else:
        return numpy_helper.to_array(tensor)
    if dtypes.bits(dtype) >= 8:
        return from_raw_bytes(data, shape, dtype)
    if len(data) != size:
        raise Invalid(f"{len(data)} bytes of data, where the type and shape need {size}")
    packed = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(data))
    return numpy_helper.to_array(packed)


def tensor_literal(tensor: TensorProto, external: ExternalReader = no_external_data) -> Literal:
    name = decoded(tensor.name)
    try:
        return Literal.of(_array(tensor, external), name)
    except (Error, ValueError, TypeError, OverflowError, MemoryError) as error:
        raise Invalid(f"tensor {quoted(name)}: {error}") from None


def sparse_literal(sparse: SparseTensorProto, external: ExternalReader) -> Literal:
    values, indices = (
        tensor_literal(sparse.values, external),
        tensor_literal(sparse.indices, external),
    )
    assert values.array is not None and indices.array is not None
    shape = tuple(sparse.dims)
    try:
        if math.prod(shape) * values.dtype.itemsize > MAX_SPARSE_BYTES:
            raise ValueError(f"it would take over {MAX_SPARSE_BYTES >> 30} GiB as a dense tensor")
        if indices.array.min(initial=0) < 0:
            raise ValueError("an index is negative")
        dense = (
            np.full(shape, "", STRING) if values.dtype == STRING else np.zeros(shape, values.dtype)
        )
        if indices.array.ndim == 1:
            dense.reshape(-1)[indices.array] = values.array
        else:
            dense[tuple(indices.array.T)] = values.array
    except (ValueError, IndexError, TypeError) as error:
        raise Invalid(f"sparse tensor {quoted(values.name)}: {error}") from None
    return Literal.of(dense, values.name)


def declared_type(proto: TypeProto) -> tuple[TorchType, tuple[str, ...]]:
    """The type, and the names of its innermost tensor's axes."""
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        inner, names = declared_type(getattr(proto, kind).elem_type)
        if isinstance(inner, TensorType) or (
            kind == "optional_type" and isinstance(inner, ListType)
        ):
            return (ListType if kind == "sequence_type" else OptionalType)(inner), names
    if kind == "map_type" and proto.map_type.value_type.HasField("tensor_type"):
        codes = proto.map_type.key_type, proto.map_type.value_type.tensor_type.elem_type
        return MapType(tuple(tensor_type((), dtypes.from_onnx(code)) for code in codes)), ()
    if kind != "tensor_type":
        raise Unsupported("it is not a tensor, a sequence or an optional of tensors, or a map")
    dims, dtype = proto.tensor_type.shape.dim, dtypes.from_onnx(proto.tensor_type.elem_type)
    if not proto.tensor_type.HasField("shape"):
        return tensor_type(None, dtype), ()
    if len(dims) > MAX_RANK:
        raise Unsupported(f"its rank is over {MAX_RANK}")
    shape = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims
    )
    names = tuple("" if d.dim_param in ("?", "-1") else decoded(d.dim_param) for d in dims)
    return tensor_type(shape, dtype), names


def type_proto(of: TorchType) -> TypeProto:
    if isinstance(of, TensorType):
        return helper.make_tensor_type_proto(dtypes.ELEMENT_TYPES[of.dtype].onnx, of.shape)
    wrap = (
        helper.make_sequence_type_proto
        if isinstance(of, ListType)
        else helper.make_optional_type_proto
    )
    return wrap(type_proto(of.data))


def attribute_value(attribute: AttributeProto, external: ExternalReader = no_external_data) -> Any:
    """Any attribute but a graph."""
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.TENSOR:
            return tensor_literal(attribute.t, external)
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRING:
            return decoded(attribute.s)
        case AttributeProto.STRINGS:
            return tuple(map(decoded, attribute.strings))
        case AttributeProto.TENSORS:
            return tuple(tensor_literal(tensor, external) for tensor in attribute.tensors)
        case AttributeProto.SPARSE_TENSOR:
            return sparse_literal(attribute.sparse_tensor, external)
        case AttributeProto.TYPE_PROTO:
            return declared_type(attribute.tp)[0]
    raise Unsupported(f"the attribute {quoted(decoded(attribute.name))} has no supported type")
