"""The table of loop forms, and what its entries share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.loops.nest import (
    ZERO,
    Affine,
    Apply,
    Load,
    Nest,
    Number,
    Position,
    Scalar,
    Shaped,
    counters,
)
from onnx_lower.dialects.sizes import Size, Term, same
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.rules import Table

# An entry takes an op's operands and its result. It reads only their shapes and types.
NESTS: Table[Shaped, Nest] = Table()


def broadcast_indices(shape: Sequence[Size], sizes: Sequence[Size]) -> tuple[Affine, ...]:
    """Where a tensor of that shape is read, if it broadcasts to the first loops, of `sizes`."""
    first = len(sizes) - len(shape)
    return tuple(
        [
            index if same(own, size) else ZERO if same(own, 1) else index._replace(stretches=True)
            for own, size, index in zip(shape, sizes[first:], counters(len(sizes))[first:])
        ]
    )


def broadcast_load(x: Shaped, sizes: Sequence[Size]) -> Load:
    return Load(x, broadcast_indices(x.shape, sizes))


def converted(value: Scalar, dtype: DType) -> Scalar:
    return value if value.dtype == dtype else Apply(aten.to_dtype, dtype, (value,))


def number(value: Size | float, dtype: DType) -> Scalar:
    if isinstance(value, Term):
        return converted(Position(Affine(offset=value)), dtype)
    with np.errstate(all="ignore"):
        return Number(np.asarray(value).astype(dtype)[()], dtype)
