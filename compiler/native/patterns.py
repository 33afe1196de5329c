"""Rewrites ops into forms that have native kernels: quantized products, and float64 pooling."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I8, I32, U8, Array
from onnx_lower.dialects.torch import OPS
from onnx_lower.dialects.torch.record import TensorInfo, TorchOp
from onnx_lower.lowering.context import current, op
from onnx_lower.lowering.folding import evaluated
from onnx_lower.lowering.graph import Graph, Node, values_in
from onnx_lower.lowering.rewriting import rewrite
from onnx_lower.lowering.tensor import Tensor, constant
from onnx_lower.native.matrices import byte_offsets
from onnx_lower.native.quantized import QuantizedMatrix
from onnx_lower.precompute import plain_arguments

_MIN_QUANTIZED = 1 << 14  # elements; a smaller matrix stays in the cache as floats
_DEPTH = 12
_MAX_SLICES = 7


def _value(x: Any, depth: int = _DEPTH) -> Array | None:
    """Of a tensor that a few ops make from constants."""
    if not isinstance(x, Tensor) or x.value is not None:
        return getattr(x, "value", None)
    if (
        not depth
        or x.node is None
        or x.node.blocks
        or x.node.op.random
        or None in x.static_shape
        or len(x.node.results) != 1
    ):
        return None
    values = {}
    for operand in values_in(x.node.args):
        values[operand] = _value(operand, depth - 1)
        if values[operand] is None:
            return None
    return evaluated(x.node.op, plain_arguments(x.node.args, values.get), x) if values else None


def _emit(name: str, result: Tensor, dtype: Any, *args: Any) -> Tensor:
    """The shape rule is the one of the op that it stands for."""
    builder = current()
    (y,) = builder.append(
        Node(TorchOp(name, _product_type, _product_type), args, builder.origin),
        [TensorInfo(result.shape, dtype)],
    )
    return y.to(result.dtype)  # type: ignore[no-any-return]


def _product_type(a: TensorInfo, *rest: Any) -> Any:
    return OPS["aten.matmul"].infer(a, TensorInfo(rest[-1].shape, a.dtype))


def _dequantized(b: Tensor) -> QuantizedMatrix | None:
    """Looks for `(codes - zeros) * scales`, behind any views."""
    moves = []
    while (
        b.node
        and b.node.op.name in ("aten.view", "aten.permute", "aten.slice.Tensor")
        and None not in b.static_shape
    ):
        moves.append(b.node)
        b = b.node.args[0]
    if not (scaled := b.made_by("aten.mul.Tensor")):
        return None
    codes, zeros = scaled[0].made_by("aten.sub.Tensor") or (scaled[0], constant(0, F32))
    if not (stored := codes.made_by("aten.to.dtype")) or not dtypes.is_integer(stored[0].dtype):
        return None
    parts = []
    for tensor in codes, zeros, scaled[1]:
        if (value := _value(tensor)) is None:
            return None
        value = np.broadcast_to(value, b.static_shape)  # type: ignore[arg-type]
        for move in reversed(moves):
            value = move.op.evaluate(value, *move.args[1:])
        parts.append(value)
    return QuantizedMatrix.of(*parts)


def _centred_bytes(x: Tensor) -> tuple[Tensor, Tensor] | None:
    """The bytes and the zero point of `bytes.to(int32) - zero`."""
    wide, zero = x.made_by("aten.sub.Tensor") or (x, constant(0, I32))
    narrow = wide.made_by("aten.to.dtype")
    fits = narrow and narrow[0].dtype in (U8, I8) and wide.shape == x.shape
    return (narrow[0], zero) if narrow and fits else None


def _matmul(result: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    if (
        a.rank < 2
        or b.rank != 2
        or None in b.static_shape
        or 0 in (*a.static_shape, *b.static_shape)
    ):
        return None
    if a.dtype == F32 and b.numel >= _MIN_QUANTIZED and (weights := _dequantized(b)):
        return _emit("native.quantized_matmul", result, F32, a, weights)
    if (
        a.dtype != I32
        or not (found := _centred_bytes(a))
        or found[1].static_shape[-1:] not in ((), (1,))
    ):
        return None
    if (value := _value(b)) is None or byte_offsets(value) is None:
        return None
    codes, zero = found
    if codes.dtype == I8:
        codes, zero = codes.to(U8) ^ 128, zero + 128
    return _emit("native.byte_matmul", result, I32, codes, zero, b)


def _convolution(
    result: Tensor, x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any
) -> Tensor | None:
    """On integers, it runs in float32 wherever no sum can leave the range that is exact."""
    found = _centred_bytes(x) if x.dtype == I32 and bias is None and not geometry[3] else None
    if not found or 0 in x.static_shape or (value := _value(w)) is None or not value.size:
        return None
    zero = found[1].made_by("aten.to.dtype")
    known = _value(found[1])
    in_range = (
        zero[0].dtype == found[0].dtype
        if zero
        else known is not None and (known.astype(found[0].dtype) == known).all()
    )
    if not in_range or np.abs(value).reshape(len(value), -1).sum(1).max() * 255 >= 2**24:
        return None
    return op("aten.convolution", x.to(F32), constant(value, F32), None, *geometry).to(I32)


def _max_pool(result: Tensor, x: Tensor, *window: Any) -> Tensor | None:
    """The window kernels hold float32, but the loop generator can take maxima of slices."""
    kernel, strides, pads, dilations = window
    if x.dtype != dtypes.F64 or max(kernel) > _MAX_SLICES:
        return None
    x = x.pad(list(zip(pads, pads)), -np.inf)
    for axis, (width, step, gap) in enumerate(zip(kernel, strides, dilations), 2):
        starts, span = range(0, width * gap, gap), (result.shape[axis] - 1) * step + 1
        x = reduce(Tensor.maximum, [x.slice(axis, at, at + span, step) for at in starts])
    return x


def use_native_forms(graph: Graph) -> None:
    pools = dict.fromkeys(["aten.max_pool2d", "aten.max_pool3d"], _max_pool)
    rewrite(graph, {"aten.matmul": _matmul, "aten.convolution": _convolution, **pools}, folds=False)
