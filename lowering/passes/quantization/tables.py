"""Any elementwise function of one tensor of bytes is a table of 256 entries."""

from __future__ import annotations

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I8, U8, Array
from onnx_lower.dialects.torch.elementwise import ELEMENTWISE
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.constants import constant_value
from onnx_lower.lowering.ir.folding import evaluated
from onnx_lower.lowering.ir.graph import with_tensors
from onnx_lower.lowering.ir.tensor import Tensor

_MAX_OPS = 64
_FUNCTIONS = {*ELEMENTWISE, aten.gelu} - {aten.truncating_div, aten.remainder, aten.fmod}


class _NoTable(Exception):
    pass


def tabulated(x: Tensor) -> tuple[Tensor, Array] | None:
    """The bytes that `x` is a function of, and its value for each, from the lowest."""
    sources: set[Tensor] = set()
    known: dict[Tensor, Array] = {}

    def entries(x: Tensor) -> Array:
        if x not in known:
            known[x] = np.empty(0)  # counts against the limit while it is worked out
            known[x] = worked_out(x)
        return known[x]

    def worked_out(x: Tensor) -> Array:
        if all(size == 1 for size in x.static_shape) and (value := constant_value(x)) is not None:
            return value.reshape(())
        node = x.node
        if node is None or node.attributes or len(known) > _MAX_OPS:
            raise _NoTable
        if node.op in _FUNCTIONS:
            return evaluated(node.op, with_tensors(node.args, entries), x)
        codes = node.args.input if node.op is aten.dequantize else x
        if (
            codes.dtype not in (I8, U8)
            or codes is x
            or node.args.scale.rank
            or node.args.zero_point.rank
        ):
            raise _NoTable
        sources.add(codes)
        scale, zero = map(constant_value, node.args[1:3])
        if len(sources) > 1 or scale is None or zero is None:
            raise _NoTable
        low, high = dtypes.finite_range(codes.dtype)
        return evaluated(
            node.op, (np.arange(low, high + 1, dtype=codes.dtype), scale, zero, 0, 0), x
        )

    try:
        table = entries(x)
    except _NoTable:
        return None
    return (sources.pop(), table) if sources and not np.isnan(table).any() else None
