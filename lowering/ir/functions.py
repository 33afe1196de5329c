"""The proxy's free functions: those that make tensors, or take several alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I64, DType
from onnx_lower.dialects.plain_attributes import plain
from onnx_lower.dialects.sizes import Size, Term, product
from onnx_lower.dialects.torch.operands import Random
from onnx_lower.dialects.torch.record import TorchOp, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.broadcasting import broadcast
from onnx_lower.lowering.ir.context import current, op, require
from onnx_lower.lowering.ir.graph import SEED
from onnx_lower.lowering.ir.tensor import Operand, Tensor, constant, like


def full(shape: Sequence[Size], value: Any, dtype: DType) -> Tensor:
    for size in shape:
        require(size >= 0, "sizes cannot be negative")
    if dtypes.is_float(dtype) and dtypes.bits(dtype) >= 16 and not isinstance(value, Term):
        return op(aten.full, tuple(shape), float(value), dtype)
    if dtype in (I64, dtypes.I32):
        return op(aten.full, tuple(shape), value if isinstance(value, Term) else int(value), dtype)
    return constant(value, dtype).expand(*shape)


def zeros(shape: Sequence[Size], dtype: DType) -> Tensor:
    return full(shape, "" if dtype == dtypes.STRING else 0, dtype)


def arange(count: Size, dtype: DType = I64) -> Tensor:
    return op(aten.arange, 0, count, 1, I64).to(dtype)


def positions(x: Tensor, axis: int, dtype: DType = I64) -> Tensor:
    """Each element's index on `axis`, shaped to broadcast against `x`."""
    return arange(x.shape[axis], dtype).along(axis, x.rank)


def where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    """At least one of `yes` and `no` is a tensor."""
    dtype = next(value.dtype for value in (yes, no) if isinstance(value, Tensor))
    require(condition.dtype == BOOL, "the condition must be bool")
    return op(aten.where, *broadcast(condition, like(yes, dtype), like(no, dtype)))


def cat(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis = parts[0].axis(axis)
    expected = replaced(parts[0].shape, axis)
    for part in parts[1:]:
        require(part.rank == parts[0].rank, "the tensors to join have different ranks")
        for size, other in zip(expected, replaced(part.shape, axis)):
            require(size == other, "the tensors to join differ in size on another axis")
    return op(aten.cat, tuple(parts), axis)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return cat([part.unsqueeze(axis) for part in parts], axis)


def wrapped(indices: Tensor, size: Size) -> Tensor:
    """int64 indices, with those that count from the end made to count from the start."""
    indices = indices.to(I64)
    if indices.value is not None and not (indices.value < 0).any():
        return indices
    return where(indices < 0, indices + size, indices)


def flat_positions(indices: Sequence[Tensor], sizes: Sequence[Size]) -> Tensor:
    """One index for several leading axes. It is out of range wherever any of `indices` is."""
    offsets, beyond = indices[0], product(sizes[: len(indices)])
    for index, size in zip(indices[1:], sizes[1:]):
        valid = (index >= 0) & (index < size) & (offsets >= 0) & (offsets < beyond)
        offsets = where(valid, offsets * size + index, beyond)
    return offsets


def require_all(flags: Tensor, message: str) -> None:
    """`require`, for every element of a bool tensor."""
    require((~flags).to(I64).sum(range(flags.rank)).item() == 0, message)


def random(
    draw: TorchOp[..., Random], shape: Sequence[Size], dtype: DType, seed: float | None
) -> Tensor:
    """`aten.rand` or `aten.randn`, in the working type of `dtype`."""
    require(dtypes.is_float(dtype), "random numbers must be floats")
    with current().tagging({} if seed is None else {SEED: plain(seed)}):
        return op(draw, tuple(shape), dtypes.working(dtype))
