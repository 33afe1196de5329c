"""The loops of products, convolutions and pools. Narrow floats are summed in float32."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.loops.nest import Affine, Apply, Load, Nest, Scalar, counters
from onnx_lower.dialects.sizes import Size, same
from onnx_lower.dialects.torch.operands import AveragePool, Binary, Convolution, MaxPool
from onnx_lower.dialects.torch.record import AnyOp, Shape
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions.matrices import untransposed
from onnx_lower.lowering.passes.decompositions.windows import averaged, with_unit_height
from onnx_lower.lowering.passes.quantization.byte_products import (
    convolution_bytes,
    matmul_bytes,
    plain_bytes,
)
from onnx_lower.lowering.torch_to_loops.nodes import computed_by
from onnx_lower.lowering.torch_to_loops.reductions import identity_of
from onnx_lower.lowering.torch_to_loops.table import broadcast_indices, converted, number

PRODUCTS = Rewrites()


def _contraction(
    sizes: Sequence[Size],
    rank: int,
    a: Load,
    b: Load,
    name: str,
    result: DType,
    initial: Scalar | None = None,
) -> Tensor:
    """The first `rank` loops are the result's."""
    wide = dtypes.working(result)
    term = Apply(aten.mul, wide, (converted(a, wide), converted(b, wide)))
    initial = converted(initial or number(0, wide), wide)
    name *= result == wide  # xDSL's named ops have one float type throughout
    return computed_by(Nest(tuple(sizes), term, tuple(range(rank)), aten.add, initial, name))


@PRODUCTS.on(aten.matmul)
def _matmul(matmul: Binary[Tensor], result: Tensor) -> Tensor:
    a, b = plain_bytes(matmul_bytes(matmul)) or matmul
    shape = result.shape
    if b.rank <= 2 < a.rank:
        a = a.flatten(0, -2)
        shape = (a.shape[0], *b.shape[1:])
    batch = shape[: max(a.rank, b.rank, 2) - 2]
    *outer, inner = counters(len(shape) + 1)
    rows, columns = outer[len(batch) :][: a.rank > 1], outer[::-1][: b.rank > 1]
    left = Load(a, (*broadcast_indices(a.shape[:-2], batch), *rows, inner))
    right = Load(b, (*broadcast_indices(b.shape[:-2], batch), inner, *columns))
    name = ("matmul" if a.dtype == result.dtype else "quantized_matmul") * (a.rank == b.rank == 2)
    y = _contraction((*shape, a.shape[-1]), len(shape), left, right, name, result.dtype)
    return y.view(*result.shape).to(result.dtype)


def _window(
    outputs: int, taps: int, strides: Sequence[int], dilations: Sequence[int]
) -> list[Affine]:
    """The spatial indices, given the first loop over the outputs and the first over the taps."""
    return [
        Affine(((outputs + axis, stride), (taps + axis, dilation)))
        for axis, (stride, dilation) in enumerate(zip(strides, dilations))
    ]


def _padded(
    x: Tensor, pads: Sequence[int], result: Shape, spans: Sequence[Size], value: float
) -> Tensor:
    """Under a single window nothing is left over, as IREE would merge that into its loops."""
    x = x.pad(list(zip(pads, pads)), value)
    for axis, span in enumerate(spans, 2):
        x = x.narrow(axis, 0, span) if same(result[axis], 1) else x
    return x


@PRODUCTS.on(aten.convolution)
def _convolution(conv: Convolution[Tensor], result: Tensor) -> Tensor:
    if conv.transposed:
        return untransposed(conv, result.shape)
    groups, channels = conv.groups, conv.weight.shape[1]
    is_depthwise = groups > 1 and same(channels, 1)
    if result.rank == 3 and not is_depthwise:  # only those of two axes have names
        return op(aten.convolution, *with_unit_height(conv)).squeeze(2)
    x, w = plain_bytes(convolution_bytes(conv)) or conv[:2]
    filters = conv.weight.shape[0] // groups
    # These loops are left out where they would not loop.
    per_group = [groups] * (groups > 1)
    per_filter = [] if is_depthwise and same(filters, 1) else [filters]
    per_channel = [] if is_depthwise else [channels]
    kernel = conv.weight.shape[2:]
    x = _padded(x, conv.padding, result.shape, [*map(extent, kernel, conv.dilation)], 0)
    x = x.unflatten(1, *per_group, *per_channel)
    w = w.view(*per_group, *per_filter, *per_channel, *kernel)

    shape = (result.shape[0], *per_group, *per_filter, *result.shape[2:])
    loops = counters(len(shape) + len(per_channel) + len(kernel))
    outputs, taps = len(shape) - len(kernel), len(loops) - len(kernel)
    window = _window(outputs, taps, conv.stride, conv.dilation)
    pixel = Load(x, (*loops[: 1 + len(per_group)], *loops[len(shape) : taps], *window))
    weight = Load(w, (*loops[1:outputs], *loops[len(shape) :]))
    bias = None if conv.bias is None else Load(conv.bias.view(*shape[1:outputs]), loops[1:outputs])
    name = "conv_2d_ngchw_gfchw" if per_group else "conv_2d_nchw_fchw"
    name *= len(kernel) == 2 and not is_depthwise
    y = _contraction(
        (*shape, *per_channel, *kernel), len(shape), pixel, weight, name, result.dtype, bias
    )
    return y.view(*result.shape).to(result.dtype)


def _pooled(
    combine: AnyOp,
    x: Tensor,
    counts: Sequence[Size],
    pool: MaxPool[Tensor] | AveragePool[Tensor],
    dilations: Sequence[int],
) -> Tensor:
    identity = identity_of(combine, x.dtype)
    shape = (*x.shape[:2], *counts)
    x = _padded(x, pool.padding, shape, [*map(extent, pool.kernel_size, dilations)], identity)
    value = Load(x, (*counters(2), *_window(2, x.rank, pool.stride, dilations)))
    is_named = combine is aten.maximum and x.rank == 4 and dtypes.kind(x.dtype) != "u"
    sizes, written = (*shape, *pool.kernel_size), tuple(range(x.rank))
    initial = number(identity, x.dtype)
    return computed_by(Nest(sizes, value, written, combine, initial, "pooling_nchw_max" * is_named))


@PRODUCTS.on(aten.max_pool2d, aten.max_pool3d)
def _max_pool(pool: MaxPool[Tensor], result: Tensor) -> Tensor:
    return _pooled(aten.maximum, pool.input, result.shape[2:], pool, pool.dilation)


@PRODUCTS.on(aten.avg_pool2d, aten.avg_pool3d)
def _average_pool(pool: AveragePool[Tensor], result: Tensor) -> Tensor:
    counts, gaps = result.shape[2:], [1] * len(pool.stride)
    return averaged(pool, lambda x: _pooled(aten.add, x, counts, pool, gaps))
