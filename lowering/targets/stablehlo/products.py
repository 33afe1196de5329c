"""StableHLO's ops that combine many elements: reductions, products and windows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch.operands import AveragePool, Binary, Convolution, MaxPool
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, broadcast_shapes
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.matrices import untransposed
from onnx_lower.lowering.passes.decompositions.windows import averaged
from onnx_lower.lowering.passes.quantization.byte_products import (
    convolution_bytes,
    matmul_bytes,
    plain_bytes,
)
from onnx_lower.lowering.targets.forms import in_float32, is_narrow_float
from onnx_lower.lowering.targets.spelling import array_text, spelt
from onnx_lower.lowering.targets.stablehlo.table import SPELLINGS, combiner, stretched
from onnx_lower.lowering.torch_to_loops.reductions import identity_of

# By default, a GPU or a TPU would round the operands of float32.
_FULL_PRECISION = f"[{', '.join(['#stablehlo<precision HIGHEST>'] * 2)}]"


def _reduction(combine: AnyOp, reduction: Any, result: Tensor) -> Tensor:
    x = reduction.input.widen()
    axes = x.axes(reduction.dim)
    like = TensorInfo([size for axis, size in enumerate(x.shape) if axis not in axes], x.dtype)
    inputs, body = [x, constant(identity_of(combine, x.dtype), x.dtype)], combiner(combine, x.dtype)
    y = spelt("stablehlo.reduce", inputs, like, body, dimensions=array_text(axes))
    return y.view(*result.shape).to(result.dtype)


SPELLINGS[aten.sum] = partial(_reduction, aten.add)
SPELLINGS[aten.prod] = partial(_reduction, aten.mul)
SPELLINGS[aten.amax] = partial(_reduction, aten.maximum)
SPELLINGS[aten.amin] = partial(_reduction, aten.minimum)


@SPELLINGS.on(aten.matmul)
def _matmul(matmul: Binary[Tensor], result: Tensor) -> Tensor | None:
    if is_narrow_float(result):
        return in_float32(matmul, result)
    a, b = plain_bytes(matmul_bytes(matmul)) or matmul
    batches = ""
    if a.rank > 1 and b.rank > 2:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (stretched(x, (*batch, *x.shape[-2:])) for x in (a, b))
        batches = "".join(
            f"{side}_batching_dimensions = {[*range(len(batch))]}, " for side in ("lhs", "rhs")
        )
    numbers = (
        f"#stablehlo.dot<{batches}lhs_contracting_dimensions = [{a.rank - 1}], "
        f"rhs_contracting_dimensions = [{max(b.rank - 2, 0)}]>"
    )
    properties = {"dot_dimension_numbers": numbers, "precision_config": _FULL_PRECISION}
    return spelt("stablehlo.dot_general", [a, b], result, (), **properties)


def _padding(amounts: Sequence[int]) -> str:
    return f"dense<{[[amount] * 2 for amount in amounts]}> : tensor<{len(amounts)}x2xi64>"


@SPELLINGS.on(aten.convolution)
def _convolution(conv: Convolution[Tensor], result: Tensor) -> Tensor | None:
    if conv.transposed or is_narrow_float(result):
        return untransposed(conv, result.shape) if conv.transposed else in_float32(conv, result)
    space = ", ".join(map(str, range(len(conv.stride))))
    y = spelt(
        "stablehlo.convolution",
        plain_bytes(convolution_bytes(conv)) or conv[:2],
        result,
        dimension_numbers=f"#stablehlo.conv<[b, f, {space}]x[o, i, {space}]->[b, f, {space}]>",
        window_strides=array_text(conv.stride),
        padding=_padding(conv.padding),
        rhs_dilation=array_text(conv.dilation),
        feature_group_count=f"{conv.groups} : i64",
        batch_group_count="1 : i64",
        precision_config=_FULL_PRECISION,
    )
    return y if conv.bias is None else y + conv.bias.along(1, y.rank)


def _pooled(
    combine: AnyOp,
    pool: MaxPool[Tensor] | AveragePool[Tensor],
    counts: Sequence[Size],
    x: Tensor,
) -> Tensor:
    gaps = pool.dilation if isinstance(pool, MaxPool) else [1] * len(counts)
    return spelt(
        "stablehlo.reduce_window",
        [x, constant(identity_of(combine, x.dtype), x.dtype)],
        TensorInfo((*x.shape[:2], *counts), x.dtype),
        combiner(combine, x.dtype),
        window_dimensions=array_text([1, 1, *pool.kernel_size]),
        window_strides=array_text([1, 1, *pool.stride]),
        window_dilations=array_text([1, 1, *gaps]),
        padding=_padding([0, 0, *pool.padding]),
    )


@SPELLINGS.on(aten.max_pool2d, aten.max_pool3d)
def _max_pool(pool: MaxPool[Tensor], result: Tensor) -> Tensor:
    return _pooled(aten.maximum, pool, result.shape[2:], pool.input)


@SPELLINGS.on(aten.avg_pool2d, aten.avg_pool3d)
def _average_pool(pool: AveragePool[Tensor], result: Tensor) -> Tensor:
    return averaged(pool, partial(_pooled, aten.add, pool, result.shape[2:]))
