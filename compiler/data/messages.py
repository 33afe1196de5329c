"""Values as ONNX's .pb files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import numpy_helper

from onnx_lower.data.files import file_contents
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array, decoded
from onnx_lower.dialects.errors import Error, Invalid, quoted
from onnx_lower.dialects.onnx.protos import tensor_literal


def _entries(message: onnx.MapProto) -> dict[Any, Any]:
    keys = [*message.keys, *map(decoded, message.string_keys)]
    values = (numpy_helper.to_array(tensor).item() for tensor in message.values.tensor_values)
    return dict(zip(keys, values))


def read_message(path: Path, container: str = "") -> tuple[str, Any]:
    """The name and the value in a .pb file."""
    data = bytes(file_contents(path))
    try:
        if container == "optional":
            optional = onnx.OptionalProto.FromString(data)
            return optional.name, numpy_helper.to_optional(optional)
        if container == "sequence":
            sequence = onnx.SequenceProto.FromString(data)
            tensors = [tensor_literal(tensor).array for tensor in sequence.tensor_values]
            return sequence.name, tensors or list(map(_entries, sequence.map_values))
        if container == "map":
            entries = onnx.MapProto.FromString(data)
            return entries.name, _entries(entries)
        literal = tensor_literal(onnx.TensorProto.FromString(data))
    except (DecodeError, ValueError, TypeError, Invalid) as error:
        raise Error(f"cannot read {quoted(str(path))}: {error}") from None
    return literal.name, literal.array


def read_declared(folder: Path, kind: str, declared: Sequence[onnx.ValueInfoProto]) -> list[Any]:
    """The files `KIND_0.pb` and on, each as the kind of value that is declared."""
    kinds = {"sequence_type": "sequence", "optional_type": "optional"}
    return [
        read_message(
            folder / f"{kind}_{at}.pb", kinds.get(value.type.WhichOneof("value") or "", "")
        )[1]
        for at, value in enumerate(declared)
    ]


def _message(value: Any, name: str) -> Message:
    if value is None:
        return onnx.OptionalProto(name=name)
    if isinstance(value, dict):
        return numpy_helper.from_dict(_typed(value), name)
    if isinstance(value, list):
        items = [_typed(item) if isinstance(item, dict) else item for item in value]
        return numpy_helper.from_list(items, name)
    return numpy_helper.from_array(value, name)


def _typed(entries: Mapping[Any, Any]) -> dict[Any, Array]:
    """A dictionary's Python floats stand for float32 wherever that holds them all."""
    values = np.array(list(entries.values()))
    if values.dtype == dtypes.F64 and (values.astype(dtypes.F32) == values).all():
        values = values.astype(dtypes.F32)
    return {key: np.asarray(value) for key, value in zip(entries, values)}


def write_messages(folder: Path, kind: str, values: Sequence[tuple[str, Any]]) -> None:
    for index, (name, value) in enumerate(values):
        (folder / f"{kind}_{index}.pb").write_bytes(_message(value, name).SerializeToString())
