"""Pooling. Tensors stay NCHW."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import product
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering import (
    Sizes,
    Tensor,
    arange,
    aten,
    full,
    lowers,
    op,
    positions,
    require,
    zeros,
)
from onnx_lower.lowering.onnx_to_torch.operators._windows import AutoPad, Ints, Window, per_side
from onnx_lower.lowering.onnx_to_torch.operators.indexing import scatter

_POOLS: dict[tuple[str, int], AnyOp] = {
    ("max", 2): aten.max_pool2d,
    ("max", 3): aten.max_pool3d,
    ("avg", 2): aten.avg_pool2d,
    ("avg", 3): aten.avg_pool3d,
}


def _window(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    ceil_mode: int = 0,
) -> Window:
    return Window.over(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, bool(ceil_mode)
    )


def _own_pads(window: Window) -> tuple[int, ...] | None:
    """The padding, if torch's pooling ops can do it themselves."""
    even = window.even_pads
    return (
        even if even and all(2 * pad <= width for pad, width in zip(even, window.kernel)) else None
    )


def _pool(
    kind: str, x: Tensor, window: Window, pads: Ints | None, count_pads: bool = True
) -> Tensor:
    """Pools `x`, which must already be padded unless `pads` are given."""
    rank = len(window.kernel)
    if rank > 3 or (kind == "avg" and max(window.dilations) > 1):
        padded = x.pad(window.margins, dtypes.extremes(x.dtype)[0]) if pads else x
        return (Tensor.max if kind == "max" else Tensor.mean)(window.unfold(padded), -1)
    lift = rank == 1
    options: list[Any] = [
        (unit,) * lift + tuple(values)
        for unit, values in [
            (1, window.kernel),
            (1, window.strides),
            (0, pads or [0] * rank),
            (1, window.dilations),
        ]
    ]
    options = options if kind == "max" else [*options[:3], False, count_pads]
    y = op(_POOLS[kind, rank + lift], x.unsqueeze(2) if lift else x, *options)
    y = y.unflatten(2) if lift else y
    for axis, count in enumerate(window.counts, 2):
        y = y.narrow(axis, 0, count)
    return y


@lowers("MaxPool")
def max_pool(
    x: Tensor, *, storage_order: bool = False, output_count: int, **geometry: Any
) -> list[Tensor]:
    window = _window(x, **geometry)
    padded = x.pad(window.margins, dtypes.extremes(x.dtype)[0])
    y = (
        _pool("max", x, window, pads)
        if (pads := _own_pads(window))
        else _pool("max", padded, window, None)
    )
    if output_count == 1:
        return [y]
    spatial = x.shape[2:]
    places = arange(product(spatial)).view(*(spatial[::-1] if storage_order else spatial))
    places = places.permute(*reversed(range(len(spatial)))) if storage_order else places
    places = window.unfold(places.view(1, 1, *spatial).pad(window.margins, -1))
    values = window.unfold(padded)
    best = (values.eq(y.unsqueeze(-1)) | values.ne(values)) & (places >= 0)
    chosen = places.expand(*values.shape).gather(best.to(dtypes.I32).argmax(-1, keep=True), -1)
    planes = positions(y, 0) * x.shape[1] + positions(y, 1)
    return [y, chosen.unflatten(-1) + planes * product(spatial)]


@lowers("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: bool = False, **geometry: Any) -> Tensor:
    window = _window(x, **geometry)
    if (pads := _own_pads(window)) and len(pads) <= 3 and max(window.dilations) == 1:
        return _pool("avg", x, window, pads, count_include_pad)
    wide = x.widen()
    counted = full([1, 1, *x.shape[2:]], 1, wide.dtype).pad(window.pads, count_include_pad)
    share = _pool("avg", counted.pad([(0, more) for more in window.overhang]), window, None)
    return (_pool("avg", wide.pad(window.margins), window, None) / share).to(x.dtype)


def window_means(x: Tensor, **geometry: Any) -> Tensor:
    """Over whole windows, with zeros wherever they leave the input."""
    window = _window(x, **geometry)
    return _pool("avg", x.pad(window.margins), window, None)


@lowers("LpPool", widen=True)
def lp_pool(x: Tensor, *, p: float, kernel_shape: Ints, **geometry: Any) -> Tensor:
    means = window_means(x.abs() ** p, kernel_shape=kernel_shape, **geometry)
    return (means * product(kernel_shape)) ** (1 / p)


def _spatial_axes(x: Tensor) -> range:
    require(x.rank >= 2, "the input needs a batch axis and a channel axis")
    return range(2, x.rank)


@lowers("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_spatial_axes(x), keep=True)


@lowers("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_spatial_axes(x), keep=True)


@lowers("GlobalLpPool", widen=True)
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return (x.abs() ** p).sum(_spatial_axes(x), keep=True) ** (1 / p)


@lowers("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    shape: Sizes | None,
    *,
    kernel_shape: Ints,
    strides: Ints | None,
    pads: Ints | None,
) -> Tensor:
    rank = len(kernel_shape)
    strides, pads = per_side(strides, rank, 1, "strides"), per_side(pads, 2 * rank, 0, "pads")
    batch, channels, *sizes = x.sizes(rank=rank + 2)
    require(indices.numel == x.numel, "it needs one index for each value")
    spans = [
        extent(n, strides[i]) - 1 + kernel_shape[i] - pads[i] - pads[i + rank]
        for i, n in enumerate(sizes)
    ]
    shape = shape or [batch, channels, *spans]
    return scatter(
        zeros([product(shape)], x.dtype), 0, indices.flatten(), x.flatten(), "none"
    ).view(*shape)
