"""What the targets' tables of forms share. A form respells one op for a target."""

from __future__ import annotations

from functools import reduce
from typing import Any, ParamSpec

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.plain_attributes import plain
from onnx_lower.dialects.torch.operands import Binary
from onnx_lower.dialects.torch.record import AnyOp, TorchOp
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.graph import with_tensors
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS

_P = ParamSpec("_P")
_MAX_MULTIPLIED = 4  # the largest power that is written as products

LEGAL = "onnx_lower.legal"  # on an op that has its workaround already, so that it gets no second


def legal(record: TorchOp[_P, Any], *args: _P.args, **named: _P.kwargs) -> Tensor:
    """Builds the op that a form stands guard over."""
    with current().tagging({LEGAL: plain(True)}):
        return op(record, *args, **named)


def op_of(result: Tensor) -> AnyOp:
    assert result.node is not None
    return result.node.op


def again(result: Tensor, *args: object) -> Tensor:
    """The op that gave `result`, on other operands."""
    return op(op_of(result), *args)


def in_pieces(operands: object, result: Tensor) -> Tensor:
    pieces = DECOMPOSITIONS[op_of(result)](operands, result)
    assert isinstance(pieces, Tensor)
    return pieces


def is_narrow_float(x: Tensor) -> bool:
    return dtypes.is_float(x.dtype) and x.dtype.itemsize < 4


def in_float32(operands: tuple[object, ...], result: Tensor) -> Tensor | None:
    """torch-mlir keeps sums and other inner values in the type of a narrow input."""
    if not is_narrow_float(result):
        return None
    wide = [dtypes.F32 if x is result.dtype else x for x in with_tensors(operands, Tensor.widen)]
    return again(result, *wide).to(result.dtype)


def simple_power(power: Binary[Tensor], result: Tensor) -> Tensor | None:
    """A power of integers, or a small whole one of floats, as products."""
    x, y = power
    if not dtypes.is_float(result.dtype):
        return in_pieces(power, result)
    if y.scalar() in range(1, _MAX_MULTIPLIED + 1) and y.rank <= x.rank:
        return reduce(Tensor.__mul__, [x.widen()] * int(y.scalar())).to(result.dtype)
    return None
