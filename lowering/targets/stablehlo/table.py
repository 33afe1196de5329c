"""The table from torch ops to StableHLO's. Each family's file adds its entries."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, DType
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.targets.spelling import array_text, spelt

SPELLINGS = Rewrites()

_COMBINERS: dict[AnyOp, tuple[str, str]] = {  # for numbers, and for bools
    aten.add: ("add", "or"),
    aten.mul: ("multiply", "and"),
    aten.maximum: ("maximum", "or"),
    aten.minimum: ("minimum", "and"),
}


def element_name(dtype: DType) -> str:
    return dtypes.ELEMENT_TYPES[dtype].mlir.replace("si", "i")


def stretched(x: Tensor, shape: Sequence[int | object]) -> Tensor:
    """StableHLO's ops do not broadcast."""
    if x.shape == tuple(shape):
        return x
    axes = array_text(range(len(shape) - x.rank, len(shape)))
    like = TensorInfo(shape, x.dtype)
    return spelt("stablehlo.broadcast_in_dim", [x], like, broadcast_dimensions=axes)


def combiner(combine: AnyOp | None, dtype: DType) -> list[str]:
    """A region that combines two elements or, with no op, takes the second."""
    of = f"tensor<{element_name(dtype)}>"
    lines = [f"^bb0(%a: {of}, %b: {of}):"]
    if combine:
        name = _COMBINERS[combine][dtype == BOOL]
        lines.append(f'  %c = "stablehlo.{name}"(%a, %b) : ({of}, {of}) -> {of}')
    return [*lines, f'  "stablehlo.return"({"%c" if combine else "%b"}) : ({of}) -> ()']
