"""The loops of the reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.loops.nest import Load, Nest, Shaped, counters
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.torch_to_loops.table import NESTS, number


def identity_of(combine: AnyOp, dtype: DType) -> Any:
    lowest, highest = dtypes.extremes(dtype)
    identities: dict[AnyOp, Any] = {aten.mul: 1, aten.maximum: lowest, aten.minimum: highest}
    return identities.get(combine, 0)


def _reduction(combine: AnyOp, x: Shaped, axes: Sequence[int], keep: bool) -> Nest:
    sizes = x.shape
    gone = {axis % len(sizes) for axis in axes}
    written = [None if at in gone else at for at in range(len(sizes)) if keep or at not in gone]
    initial = number(identity_of(combine, x.dtype), x.dtype)
    return Nest(sizes, Load(x, counters(len(sizes))), tuple(written), combine, initial)


NESTS.on(aten.sum)(lambda total, _: _reduction(aten.add, total.input, total.dim, total.keepdim))
NESTS.on(aten.prod)(lambda prod, _: _reduction(aten.mul, prod.input, [prod.dim], prod.keepdim))
NESTS.on(aten.amax)(lambda largest, _: _reduction(aten.maximum, *largest))
NESTS.on(aten.amin)(lambda smallest, _: _reduction(aten.minimum, *smallest))
