"""Operators that make tensors."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import absolute, ceil_div, maximum, select
from onnx_lower.lowering import (
    Size,
    Sizes,
    Tensor,
    arange,
    aten,
    constant,
    full,
    lowers,
    op,
    require,
    where,
)
from onnx_lower.lowering.onnx_to_torch.registry import as_tensor


@lowers("Constant")
def constant_node(**forms: Any) -> Tensor:
    require(len(forms) == 1, "it needs exactly one value attribute")
    ((name, value),) = forms.items()
    empty = {"value_floats": dtypes.F32, "value_strings": dtypes.STRING}
    return constant(value, empty[name]) if name in empty else as_tensor(value)


@lowers("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Tensor | None) -> Tensor:
    if value is None:
        return full(shape, 0, dtypes.F32)
    require(value.value is not None and value.value.size == 1, "value must hold one element")
    return full(shape, value.scalar(), value.dtype)


@lowers("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None) -> Tensor:
    rows, columns = x.sizes(rank=2)
    diagonal = (arange(rows).unsqueeze(1) + k).eq(arange(columns))
    return diagonal.to(dtypes.from_onnx(dtype) if dtype else x.dtype)


@lowers("Range", widen=True)
def range_node(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    if dtypes.is_float(start.dtype):
        require(delta.ne(0).truth(), "delta cannot be 0")
        # The count is exact for the floats as they are stored, and 0.3 is a little over 3 * 0.1.
        span = limit.view().to(dtypes.F64) - start.view().to(dtypes.F64)
        count = maximum((span / delta.view().to(dtypes.F64)).ceil().item(), 0)
        return arange(count, start.dtype) * delta.view() + start.view()
    first, last, step = start.item(), limit.item(), delta.item()
    require(step != 0, "delta cannot be 0")
    if isinstance(step, int) and step > 0:
        return op(aten.arange, first, maximum(last, first), step, dtypes.I64).to(start.dtype)
    count = maximum(ceil_div((last - first) * select(step > 0, 1, -1), absolute(step)), 0)
    return (arange(count) * step + first).to(start.dtype)


@lowers("OneHot")
def one_hot(indices: Tensor, depth: Size, values: Tensor, *, axis: int) -> Tensor:
    require(depth >= 0, "depth cannot be negative")
    require(values.numel == 2, "values must hold the off value and the on value")
    indices = indices.to(dtypes.I64).unsqueeze(axis)
    hot = where(indices < 0, indices + depth, indices).eq(arange(depth).along(axis, indices.rank))
    return where(hot, values.view(2).at(0, 1), values.view(2).at(0, 0))
