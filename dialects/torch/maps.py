"""Dictionaries, which only a model's inputs can be."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import TensorInfo, ValueInfo, check, torch_op
from onnx_lower.dialects.types import MapType, innermost


def _entries_type(entries: ValueInfo, values: bool, dtype: DType) -> TensorInfo:
    assert isinstance(entries.type, MapType)
    own = innermost(entries.type).dtype if values else entries.type.key_dtype
    check(dtype == own, f"the elements are of type {dtypes.name_of(own)}")
    return TensorInfo((None,), dtype)


@torch_op("onnx_lower.map_entries", operands.MapEntries, _entries_type)
def map_entries(entries: dict[Any, Any], values: bool, dtype: DType) -> Array:
    """The keys in ascending order, or their values."""
    return np.array([entries[key] if values else key for key in sorted(entries)], dtype)
