"""The `ai.onnx.ml` operators that take or give dictionaries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from onnx_lower.dialects.dtypes import F32, I64, STRING
from onnx_lower.dialects.types import MapType, innermost
from onnx_lower.lowering import (
    Tensor,
    arange,
    aten,
    cat,
    constant,
    full,
    lowers,
    op,
    require,
    require_all,
)
from onnx_lower.lowering.ir.graph import Keyed, Opaque
from onnx_lower.lowering.onnx_to_torch.operators.casts import convert

DOMAIN = "ai.onnx.ml"
_CAST_TYPES = {"TO_FLOAT": F32, "TO_INT64": I64, "TO_STRING": STRING}


def _entries(x: Opaque) -> tuple[Tensor, Tensor]:
    """The keys in ascending order, and their values."""
    assert isinstance(x.type, MapType)
    keys = op(aten.map_entries, x, False, x.type.key_dtype)
    values = op(aten.map_entries, x, True, innermost(x.type).dtype)
    require(keys.numel == values.numel, "the numbers of keys and values differ")
    return keys, values


def _row_of(wanted: Tensor, keys: Tensor, values: Tensor, missing: str | int) -> Tensor:
    """The value of each wanted key."""
    table = cat([values, full([1], missing, values.dtype)], 0)
    return table.take(op(aten.lookup, wanted, keys)).unsqueeze(0)


@lowers("DictVectorizer", domain=DOMAIN)
def dict_vectorizer(
    x: Opaque, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Tensor:
    keys, values = _entries(x)
    vocabulary = string_vocabulary if keys.dtype == STRING else int64_vocabulary
    require(len(vocabulary) > 0, "it needs a vocabulary of the keys' type")
    missing = "" if values.dtype == STRING else 0
    return _row_of(constant(vocabulary, keys.dtype), keys, values, missing)


@lowers("CastMap", domain=DOMAIN)
def cast_map(
    x: Opaque,
    *,
    cast_to: Literal["TO_FLOAT", "TO_INT64", "TO_STRING"],
    map_form: Literal["DENSE", "SPARSE"],
    max_map: int,
) -> Tensor:
    keys, values = _entries(x)
    values = convert(values, _CAST_TYPES[cast_to])
    if map_form == "DENSE":
        return values.unsqueeze(0)
    require(max_map > 0, "max_map must be positive")
    require_all(keys >= 0, "a key is negative")
    return _row_of(arange(max_map), keys, values, "0" if values.dtype == STRING else 0)


@lowers("ZipMap", domain=DOMAIN)
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Keyed:
    """The IR gives the matrix, so that any back end can; its result carries the keys."""
    require(bool(classlabels_int64s) != bool(classlabels_strings), "it needs one list of labels")
    labels: Sequence[int | str] = classlabels_int64s or classlabels_strings
    x = x.unsqueeze(0) if x.rank == 1 else x
    require(x.sizes(rank=2)[1] == len(labels), "it needs one label for each column")
    # As in onnxruntime, the keys ascend, and the last column of a repeated label wins.
    keys, columns = zip(*sorted({label: at for at, label in enumerate(labels)}.items()))
    in_order = columns == tuple(range(len(labels)))
    return Keyed(x if in_order else x.take(constant(columns, I64), 1), keys)
