"""The pieces of determinants and convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects.sizes import Size, maximum
from onnx_lower.dialects.torch.operands import Convolution, Unary
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.control import repeat
from onnx_lower.lowering.ir.functions import full, positions, where
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions.table import DECOMPOSITIONS

_MAX_UNROLLED = 8


def _eliminate(k: Size, state: Sequence[Tensor]) -> list[Tensor]:
    """One step of Gaussian elimination, on the largest pivot of column `k`."""
    a, determinant = state
    rows = positions(a, -2)
    chosen = where(rows >= k, a.narrow(-1, k, 1).abs(), -1).argmax(-2, keep=True)
    a = a.gather(where(rows.eq(k), chosen, where(rows.eq(chosen), k, rows)).expand(*a.shape), -2)
    row, column = a.narrow(-2, k, 1), a.narrow(-1, k, 1)
    pivot = row.narrow(-1, k, 1)
    a = where((rows > k) & pivot.ne(0), a - column / pivot * row, a)
    return [a, determinant * where(chosen.eq(k), pivot, -pivot)]


@DECOMPOSITIONS.on(aten.det)
def _determinant(det: Unary[Tensor], result: Tensor) -> Tensor:
    a = det.input.widen()
    start = [a, full([*result.shape, 1, 1], 1, a.dtype)]
    state = repeat(a.shape[-1], start, _eliminate, _MAX_UNROLLED)
    return state[1].view(*result.shape).to(result.dtype)


def _cropped(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    """That run of an axis, with zeros wherever it lies outside."""
    later_axes: list[tuple[Size, Size]] = [(0, 0)] * (x.rank - axis - 1)
    margins = maximum(-start, 0), maximum(start + length - x.shape[axis], 0)
    return x.pad([margins, *later_axes]).narrow(axis, maximum(start, 0), length)


def untransposed(conv: Convolution[Tensor], shape: Sequence[Size]) -> Tensor:
    """A transposed convolution with a result of that shape, as a plain one.

    Where the stride divides the kernel, each of its phases gets filters of its own, and their
    results are interleaved. Otherwise the input is spread out with zeros.
    """
    x, w, groups = conv.input.widen(), conv.weight.widen(), conv.groups
    count, phases = len(conv.stride), []
    w = w.unflatten(0, groups, w.shape[0] // groups).transpose(1, 2).flatten(0, 1)
    for axis, stride, gap in zip(range(2, x.rank), conv.stride, conv.dilation):
        if gap > 1 or (w.shape[axis] % stride == 0) is not True:
            spread = _cropped(x.unsqueeze(axis + 1), axis + 1, 0, stride).flatten(axis, axis + 1)
            x, stride = spread.narrow(axis, 0, extent(x.shape[axis], stride)), 1
        taps = w.shape[axis] // stride
        w = w.unflatten(axis, taps, stride).flip(axis).move_axis(axis + 1, 1).flatten(0, 1)
        margin = extent(taps, gap) - 1
        x = _cropped(x, axis, -margin, x.shape[axis] + 2 * margin)
        phases.append(stride)
    ones, zeros = (1,) * count, (0,) * count
    y = op(aten.convolution, x, w, None, ones, zeros, conv.dilation, False, zeros, groups)
    sizes = [size * stride for size, stride in zip(y.shape[2:], phases)]
    woven = [at for axis in range(2, 2 + count) for at in (axis + count, axis)]
    y = y.unflatten(1, shape[1], *phases).permute(0, 1, *woven).view(*shape[:2], *sizes)
    for axis, pad in enumerate(conv.padding, 2):
        y = _cropped(y, axis, pad, shape[axis])
    y = y if conv.bias is None else y + conv.bias.widen().along(1, y.rank)
    return y.to(conv.input.dtype)
