"""The pieces of determinants and convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects.sizes import Size, Truth, maximum, same
from onnx_lower.dialects.torch.operands import Convolution, Unary
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.control import loop
from onnx_lower.lowering.ir.functions import full, positions, where
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

_MAX_UNROLLED = 8


def _eliminate(k: Size, state: Sequence[Tensor]) -> tuple[Truth, list[Tensor]]:
    """One step of Gaussian elimination, on the largest pivot of column `k`."""
    a, determinant = state
    rows = positions(a, -2)
    chosen = where(rows >= k, a.narrow(-1, k, 1).abs(), -1).argmax(-2, keep=True)
    a = a.gather(where(rows.eq(k), chosen, where(rows.eq(chosen), k, rows)).expand(*a.shape), -2)
    row, column = a.narrow(-2, k, 1), a.narrow(-1, k, 1)
    pivot = row.narrow(-1, k, 1)
    a = where((rows > k) & pivot.ne(0), a - column / pivot * row, a)
    return True, [a, determinant * where(chosen.eq(k), pivot, -pivot)]


@DECOMPOSITIONS.on(aten.det)
def _determinant(det: Unary[Tensor], result: Tensor) -> Tensor:
    a = det.input.widen()
    size = a.shape[-1]
    state: Sequence[Tensor] = [a, full([*result.shape, 1, 1], 1, a.dtype)]
    if isinstance(size, int) and size <= _MAX_UNROLLED:
        for k in range(size):
            state = _eliminate(k, state)[1]
    else:
        state = loop(size, True, state, _eliminate)
    return state[1].view(*result.shape).to(result.dtype)


def untransposed(conv: Convolution[Tensor]) -> Tensor:
    """A transposed convolution as a plain one, on an input that is spread out with zeros."""
    x, w, groups = conv.input, conv.weight, conv.groups
    geometry = zip(conv.stride, conv.padding, conv.dilation, conv.output_padding)
    for axis, (stride, pad, gap, extra) in enumerate(geometry, 2):
        margin = extent(w.shape[axis], gap) - 1 - pad
        length = extent(x.shape[axis], stride) + 2 * margin + extra
        later_axes: list[tuple[Size, Size]] = [(0, 0)] * (x.rank - axis - 1)
        if stride > 1:
            x = x.unsqueeze(axis + 1).pad([(0, stride - 1), *later_axes]).flatten(axis, axis + 1)
        x = x.pad([(maximum(margin, 0), maximum(margin + extra - stride + 1, 0)), *later_axes])
        if not same(x.shape[axis], length):
            x = x.narrow(axis, maximum(-margin, 0), length)
    filters = w.unflatten(0, groups, w.shape[0] // groups).transpose(1, 2).flatten(0, 1)
    filters = op(aten.flip, filters, tuple(range(2, w.rank)))
    ones, zeros = (1,) * len(conv.stride), (0,) * len(conv.stride)
    return op(
        aten.convolution, x, filters, conv.bias, ones, zeros, conv.dilation, False, zeros, groups
    )
