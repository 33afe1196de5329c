"""Convolutions. Tensors stay NCHW."""

from __future__ import annotations

from onnx_lower.dialects.sizes import maximum, product
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering import Size, Sizes, Tensor, arange, aten, lowers, op, require, zeros
from onnx_lower.lowering.onnx_to_torch.operators._windows import (
    AutoPad,
    Ints,
    Pads,
    Window,
    halves,
    per_side,
)
from onnx_lower.lowering.onnx_to_torch.operators.indexing import scatter


def check_filters(x: Tensor, w: Tensor, kernel_shape: Ints | None, group: int) -> None:
    require(x.rank == w.rank >= 3, f"the input has rank {x.rank} and the weights rank {w.rank}")
    require(group > 0 and w.shape[0] % group == 0, "group must divide the channels")
    require(len(kernel_shape or w.shape[2:]) == w.rank - 2, "kernel_shape has the wrong length")
    for size, declared in zip(w.shape[2:], kernel_shape or ()):
        require(size == declared, "kernel_shape is not the shape of the weights")


@lowers("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> Tensor:
    check_filters(x, w, kernel_shape, group)
    require(x.shape[1] == w.shape[1] * group, "the input and the weights differ in channels")
    window = Window.over(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    none = (0,) * (x.rank - 2)
    x, even = (x, window.even_pads) if window.even_pads else (x.pad(window.pads), none)
    return op(
        aten.convolution, x, w, bias, window.strides, even, window.dilations, False, none, group
    )


@lowers("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints | None,
    strides: Ints | None,
    dilations: Ints | None,
    pads: Ints | None,
    output_padding: Ints | None,
    output_shape: Ints | None,
) -> Tensor:
    check_filters(x, w, kernel_shape, group)
    require(x.shape[1] == w.shape[0], "the input and the weights differ in channels")
    rank = x.rank - 2
    strides, dilations = (
        per_side(strides, rank, 1, "strides"),
        per_side(dilations, rank, 1, "dilations"),
    )
    extra = per_side(output_padding, rank, 0, "output_padding")
    explicit = per_side(None if auto_pad == "VALID" else pads, 2 * rank, 0, "pads")
    crops: Pads = []  # from the full result; a negative one adds zeros
    for axis, (size, width) in enumerate(zip(x.shape[2:], w.shape[2:])):
        whole = extent(size, strides[axis]) - 1 + extent(width, dilations[axis]) + extra[axis]
        pair: tuple[Size, Size] = explicit[axis], explicit[axis + rank]
        if output_shape or auto_pad.startswith("SAME"):
            total = whole - (output_shape[axis - rank] if output_shape else size * strides[axis])
            before = halves(maximum(total, 0), auto_pad)[0]
            pair = before, total - before
        crops.append((pair[0], pair[1] - extra[axis]))
    fixed = [(a, a - b) for a, b in crops if isinstance(a, int) and isinstance(b, int)]
    limits = map(max, strides, dilations)
    if len(fixed) == rank and all(0 <= more < limit for (_, more), limit in zip(fixed, limits)):
        even, more = zip(*fixed)
        return op(aten.convolution, x, w, bias, strides, even, dilations, True, more, group)
    y = op(aten.convolution, x, w, None, strides, (0,) * rank, dilations, True, (0,) * rank, group)
    sizes = [size - before - after for size, (before, after) in zip(y.shape[2:], crops)]
    y = y.pad([(0, maximum(-after, 0)) for _, after in crops])
    for axis, ((before, _), size) in enumerate(zip(crops, sizes), 2):
        y = y.narrow(axis, before, size)
    return y if bias is None else y + bias.along(1, y.rank)


@lowers("Col2Im")
def col2im(
    columns: Tensor,
    image: Sizes,
    block: Sizes,
    *,
    strides: Ints | None,
    dilations: Ints | None,
    pads: Ints | None,
) -> Tensor:
    batch, depth, count = columns.sizes(rank=3)
    window = Window.over(image, block, strides, dilations, pads)
    channels = depth // product(block)
    require(channels * product(block) == depth, "the columns do not divide into blocks")
    require(count == product(window.counts), "the number of blocks does not fit the image")
    padded = [size + before + after for size, (before, after) in zip(image, window.pads)]
    places = window.unfold(arange(product(padded)).view(1, 1, *padded))
    places = places.view(count, product(block)).transpose().flatten()
    columns = columns.view(batch, channels, places.shape[0])
    sums = zeros([batch, channels, product(padded)], columns.dtype)
    y = scatter(sums, 2, places.expand(*columns.shape), columns, "add").unflatten(2, *padded)
    for axis, (size, (before, _)) in enumerate(zip(image, window.pads), 2):
        y = y.narrow(axis, before, size)
    return y
