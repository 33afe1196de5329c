"""The pieces of quantizing, dequantizing, rescaling and looking up."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I32, DType
from onnx_lower.dialects.torch.operands import PerChannel, PerTensor, Quantization, Rescale, Table
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

# Our op for each of PyTorch's.
TORCH_SPELLINGS: dict[AnyOp, AnyOp] = {
    **dict.fromkeys([aten.quantize_per_tensor, aten.quantize_per_channel], aten.quantize),
    **dict.fromkeys([aten.dequantize_per_tensor, aten.dequantize_per_channel], aten.dequantize),
}
QUANTIZING: set[AnyOp] = {*TORCH_SPELLINGS, *TORCH_SPELLINGS.values(), aten.rescale, aten.table}


def spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, made to broadcast against `x`."""
    if not values.rank or not block_size:
        return values.along(axis, x.rank) if values.rank else values
    axis = x.axis(axis)
    copies = values.unsqueeze(axis + 1)
    copies = copies.expand(*copies.shape[: axis + 1], block_size, *copies.shape[axis + 2 :])
    return copies.flatten(axis, axis + 1).narrow(axis, 0, x.shape[axis])


def is_zero(values: Tensor) -> bool:
    return values.value is not None and not values.value.astype(F32).any()


def centred(x: Tensor, zero_point: Tensor | None, dtype: DType = I32) -> Tensor:
    if zero_point is None or is_zero(zero_point):
        return x.to(dtype)
    return x.to(dtype) - zero_point.to(dtype)


def saturated(real: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    """The nearest integers of that type, once the zero point is added."""
    y = real.widen().round()
    y = y if zero_point is None or is_zero(zero_point) else y + zero_point.to(y.dtype)
    return y.clamp(*dtypes.finite_range(dtype)).to(dtype)


@DECOMPOSITIONS.on(aten.quantize)
def _quantize(quantization: Quantization[Tensor], result: Tensor) -> Tensor:
    x, scale, zero_point, *layout = quantization
    return saturated(x / spread(scale, x, *layout), spread(zero_point, x, *layout), result.dtype)


@DECOMPOSITIONS.on(aten.dequantize)
def _dequantize(quantization: Quantization[Tensor], _: Tensor) -> Tensor:
    x, scale, zero_point, *layout = quantization
    zero = None if is_zero(zero_point) else spread(zero_point, x, *layout)
    return centred(x, zero, F32) * spread(scale, x, *layout)


@DECOMPOSITIONS.on(aten.rescale)
def _rescale(rescale: Rescale[Tensor], result: Tensor) -> Tensor:
    return saturated(rescale.input.to(F32) * rescale.scale, rescale.zero_point, result.dtype)


@DECOMPOSITIONS.on(aten.table)
def _table(look_up: Table[Tensor], _: Tensor) -> Tensor:
    x, table = look_up
    places = x.to(dtypes.I64) - dtypes.finite_range(x.dtype)[0]
    return op(aten.index, table, (places,)) if x.rank else table.take(places)


def _respelt(spelt: PerTensor[Tensor] | PerChannel[Tensor], result: Tensor) -> Tensor:
    assert result.node is not None
    ours, x = TORCH_SPELLINGS[result.node.op], spelt.input
    stored: Any = (result if ours is aten.quantize else x).dtype
    if isinstance(spelt, PerChannel):
        return op(ours, x, spelt.scales, spelt.zero_points.to(stored), spelt.axis, 0)
    return op(ours, x, constant(spelt.scale, F32), constant(spelt.zero_point, stored), 0, 0)


DECOMPOSITIONS.update(dict.fromkeys(TORCH_SPELLINGS, _respelt))
