"""The operators of the `ai.onnx.ml` domain that prepare features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I64, STRING, Array
from onnx_lower.lowering import (
    Tensor,
    Unsupported,
    arange,
    cat,
    constant,
    lowers,
    require,
    require_all,
    where,
    wrapped,
)
from onnx_lower.lowering.onnx_to_torch.operators._lookup import lookup
from onnx_lower.lowering.onnx_to_torch.operators._predictions import as_rows
from onnx_lower.lowering.onnx_to_torch.registry import as_tensor

DOMAIN = "ai.onnx.ml"
_LIST_TYPES = {"floats": F32, "int64s": I64, "strings": STRING}
_DEFAULTS = {"f": "default_float", "i": "default_int64", "s": "default_string"}


def attribute_array(attribute: object) -> Array:
    """The elements of an attribute that is a number, a string, a list or a tensor."""
    array = as_tensor(attribute).value
    if array is None:
        raise Unsupported("the values of an attribute were left out of the text")
    return array.reshape(-1)


def as_floats(x: Tensor) -> Tensor:
    """Integers become float32, and floats keep their precision, as in onnxruntime."""
    return x if dtypes.is_float(x.dtype) else x.to(F32)


def _per_feature(values: Sequence[float], x: Tensor, name: str) -> Tensor:
    if len(values) == 1:
        return constant(values[0], x.dtype)
    require(
        x.rank > 0 and x.shape[-1] == len(values), f"{name} must have 1 value, or 1 per feature"
    )
    return constant(values, x.dtype)


@lowers("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require(x.rank > 0, "the input cannot be a scalar")
    rows = x.unsqueeze(0) if x.rank == 1 else x
    return rows.take(wrapped(indices.flatten(), x.shape[-1]), -1)


@lowers("Binarizer", domain=DOMAIN)
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    if dtypes.is_integer(x.dtype) and abs(threshold) < 2**63:
        return (x.to(I64) > math.floor(threshold)).to(x.dtype)
    return (as_floats(x) > threshold).to(x.dtype)


@lowers("Scaler", domain=DOMAIN)
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = as_floats(x)
    return ((x - _per_feature(offset, x, "offset")) * _per_feature(scale, x, "scale")).to(F32)


@lowers("Imputer", domain=DOMAIN)
def imputer(
    x: Tensor,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
) -> Tensor:
    if dtypes.is_integer(x.dtype):
        missing = x.to(I64).eq(replaced_value_int64)
        return where(missing, _per_feature(imputed_value_int64s, x, "imputed_value_int64s"), x)
    missing = x.ne(x) if math.isnan(replaced_value_float) else x.eq(replaced_value_float)
    return where(missing, _per_feature(imputed_value_floats, x, "imputed_value_floats"), x)


@lowers("Normalizer", domain=DOMAIN)
def normalizer(x: Tensor, *, norm: Literal["MAX", "L1", "L2"]) -> Tensor:
    rows = as_floats(as_rows(x))
    if norm == "MAX":
        divisor = where(rows.ne(rows), -math.inf, rows).max(1, keep=True)
    elif norm == "L1":
        divisor = rows.abs().sum(1, keep=True)
    else:
        divisor = (rows * rows).sum(1, keep=True).sqrt()
    return (rows / where(divisor.eq(0), 1, divisor)).to(F32).view(*x.shape)


@lowers("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    parts = [as_rows(x.flatten(1) if x.rank > 2 else x).to(F32) for x in inputs]
    require(len(inputdimensions) in (0, len(parts)), "it needs one dimension for each input")
    for index, width in enumerate(inputdimensions):
        require(width >= 0, "inputdimensions cannot be negative")
        kept = parts[index].slice(1, 0, width)
        parts[index] = kept.pad([(0, width - kept.shape[1])])
    return cat(parts, 1)


@lowers("OneHotEncoder", domain=DOMAIN)
def one_hot_encoder(
    x: Tensor, *, zeros: bool, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = ()
) -> Tensor:
    require(bool(cats_int64s) != bool(cats_strings), "it needs exactly one cats_* attribute")
    categories = attribute_array(cats_int64s or cats_strings)
    if dtypes.is_float(x.dtype):
        # Back ends differ in what they make of a float that no integer can hold.
        fits = x.abs() < 2.0**63
        found = where(fits, lookup(where(fits, x, 0).to(I64), categories), len(categories))
    else:
        found = lookup(x if x.dtype == STRING else x.to(I64), categories)
    if not zeros:
        require_all(found < len(categories), "a value is not among the categories")
    return found.unsqueeze(-1).eq(arange(len(categories))).to(F32)


def _mapped(x: Tensor, keys: Array, values: Array, default: Array) -> Tensor:
    require(len(keys) == len(values), "it needs one value for each key")
    require(len(default) == 1, "the default must be one value")
    table = np.concatenate([values, default.astype(values.dtype)])
    return constant(table, values.dtype).take(lookup(x, keys))


@lowers("CategoryMapper", domain=DOMAIN)
def category_mapper(
    x: Tensor,
    *,
    default_int64: int,
    default_string: str,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
) -> Tensor:
    integers, strings = np.array(cats_int64s, I64), np.array(cats_strings, STRING)
    if x.dtype == STRING:
        return _mapped(x, strings, integers, attribute_array(default_int64))
    return _mapped(x, integers, strings, attribute_array(default_string))


@lowers("LabelEncoder", domain=DOMAIN, until=1)
def label_encoder_1(
    x: Tensor, *, default_int64: int, default_string: str, classes_strings: Sequence[str] = ()
) -> Tensor:
    return category_mapper(
        x,
        default_int64=default_int64,
        default_string=default_string,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
    )


@lowers("LabelEncoder", domain=DOMAIN, since=2)
def label_encoder(x: Tensor, *, opset: int, **attributes: object) -> Tensor:
    def table(prefix: str) -> Array:
        names = [name for name in attributes if name.startswith(prefix)]
        require(len(names) == 1, f"it needs exactly one {prefix}* attribute")
        (name,) = names
        array = attribute_array(attributes[name])
        # An empty list does not show its type.
        return array.astype(_LIST_TYPES.get(name.removeprefix(prefix), array.dtype))

    keys, values = table("keys_"), table("values_")
    if opset < 4:  # the spec does not say yet which repeated key wins; onnxruntime takes the first
        keys, values = keys[::-1], values[::-1]
    plain_default = attributes[_DEFAULTS[dtypes.kind(values.dtype)]]
    default = attribute_array(attributes.get("default_tensor", plain_default))
    return _mapped(x, keys, values, default)
