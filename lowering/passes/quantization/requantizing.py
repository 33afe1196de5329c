"""Finds integer ops that give what a quantize op would make of its input."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I8, U8, Array
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.torch.operands import Quantization
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import constant_value, weight_name
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.quantization.fixed_point import FixedPoint
from onnx_lower.lowering.passes.quantization.moves import move_of, moved
from onnx_lower.lowering.passes.quantization.tables import tabulated

_MAX_ERROR = 0.45  # in steps, before the one rounding
_MAX_SCALE = 2.0**20  # of a rescale
_DEPTH = 24


class _Requantizer:
    def __init__(self, scale: Tensor, zero: Tensor) -> None:
        self.scale, self.zero, self.dtype = scale, zero, zero.dtype

    def quantized(self, real: Any) -> Array:
        values = np.asarray(real, F32)
        with np.errstate(all="ignore"):
            return np.asarray(
                aten.quantize.evaluate(values, self.scale.value, self.zero.value, 0, 0)
            )

    def codes(self, x: Tensor, depth: int = _DEPTH) -> Tensor | None:
        if (value := constant_value(x)) is not None:
            return current().literal(Literal.of(self.quantized(value), weight_name(x)))
        if not depth:
            return None
        source, entries = tabulated(x) or (None, None)
        table = None if entries is None else self.quantized(entries)
        if source is not None and table is not None and source.dtype == self.dtype:
            low, high = dtypes.finite_range(self.dtype)
            if np.array_equal(table, np.arange(low, high + 1).clip(table[0], table[-1])):
                return self.clamped(source, table[0], table[-1]).view(*x.shape)
        if source is not None and not x.made_by(aten.dequantize):
            return op(aten.table, source, constant(table, self.dtype)).view(*x.shape)
        passed = self.passed_on(x, depth - 1)
        return self.rescaled(x) if passed is None else passed

    def clamped(self, codes: Tensor, low: Any, high: Any) -> Tensor:
        lowest, highest = dtypes.finite_range(self.dtype)
        codes = codes.maximum(int(low)) if low > lowest else codes
        return codes.minimum(int(high)) if high < highest else codes

    def passed_on(self, x: Tensor, depth: int) -> Tensor | None:
        """Quantizing keeps the order, so it can come before any op that moves or picks."""
        node = x.node
        if node is None or node.attributes:
            return None
        if move_of(x) or node.op in (
            aten.pad,
            aten.relu,
            aten.max_pool2d,
            aten.max_pool3d,
            aten.amax,
            aten.amin,
        ):
            if (codes := self.codes(node.args[0], depth)) is None:
                return None
            if node.op is aten.relu:
                return self.clamped(codes, self.zero.scalar(), np.inf)
            return moved(node, codes, int(self.quantized(getattr(node.args, "value", 0))))
        if node.op not in (aten.cat, aten.where, aten.maximum, aten.minimum):
            return None
        chosen = node.args.tensors if node.op is aten.cat else node.args[-2:]
        found = (
            [self.codes(part, depth) for part in chosen] if isinstance(chosen, tuple) else [None]
        )
        parts = [part for part in found if part is not None]
        if len(parts) < len(found):
            return None
        if node.op is aten.cat:
            return op(aten.cat, tuple(parts), node.args.dim)
        return op(node.op, *node.args[:-2], *parts)

    def rescaled(self, x: Tensor) -> Tensor | None:
        step = self.scale.scalar()
        if (found := FixedPoint().for_rescale(x)) is None or not found.error <= _MAX_ERROR * step:
            return None
        factors = (found.scale / step).astype(F32)
        if not (factors < _MAX_SCALE).all():
            return None
        y = op(aten.rescale, found.whole, constant(factors, F32), self.zero)
        return y.expand(*x.shape)


def requantized(quantization: Quantization[Tensor], result: Tensor) -> Tensor | None:
    x, scale, zero = quantization[:3]
    if (value := constant_value(result)) is not None:
        return current().literal(Literal.of(value, weight_name(x)))
    step = None if scale.rank or zero.rank or zero.value is None else scale.scalar()
    if x.dtype != F32 or result.dtype not in (I8, U8) or step is None or not 0 < step < np.inf:
        return None
    return _Requantizer(scale, zero).codes(x)
