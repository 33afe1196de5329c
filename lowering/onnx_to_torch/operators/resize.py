"""Resize and Upsample, one axis at a time. Tensors keep their layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal, TypeAlias

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I64, DType
from onnx_lower.dialects.sizes import Truth, differ, exact_quotient, maximum
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering import (
    Invalid,
    Size,
    Sizes,
    Tensor,
    arange,
    constant,
    if_else,
    lowers,
    require,
    require_all,
    where,
)
from onnx_lower.lowering.ir.context import shortcuts
from onnx_lower.lowering.onnx_to_torch.operators._axes import checked_axes
from onnx_lower.lowering.onnx_to_torch.registry import as_tensor

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Transform: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
# With these, nearest resizing by a whole factor repeats each element.
_REPEATING = {
    (transform, rounding)
    for transform in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
} | {("asymmetric", "floor")}


@dataclass
class _Axis:
    index: int
    old: Size
    new: Size
    scale: Tensor | None = None  # where it is not simply new / old
    crop: Sequence[Tensor] = ()

    def stays(self) -> Truth:
        """Whether resizing leaves the axis as it is."""
        factor = exact_quotient(self.new, self.old)
        stays = factor == 1 if isinstance(factor, int) else self.old == self.new
        if self.scale is not None:
            stays = stays & self.scale.eq(1).truth()
        if self.crop:
            stays = stays & (self.crop[0].eq(0) & self.crop[1].eq(1)).truth()
        return stays

    def sources(self, transform: Transform, dtype: DType) -> Tensor:
        """Where each output element lies in the input."""
        x, old, new = arange(self.new, dtype), constant(self.old, dtype), constant(self.new, dtype)
        scale = None if self.scale is None else self.scale.to(dtype)
        if transform == "tf_crop_and_resize":
            start, end = (side.to(dtype) * (old - 1) for side in self.crop)
            return where(new > 1, start + x * (end - start) / (new - 1), (start + end) / 2)
        if transform == "align_corners":
            return where(new > 1, x * (old - 1) / (new - 1), 0)
        x = x if transform == "asymmetric" else x + 0.5
        x = x * old / new if scale is None else x / scale  # multiplying first keeps ties exact
        if transform in ("asymmetric", "tf_half_pixel_for_nn"):
            return x
        if transform == "half_pixel_symmetric":
            return x - 0.5 if scale is None else x - 0.5 + (old - new / scale) / 2
        return where(new > 1, x - 0.5, 0) if transform == "pytorch_half_pixel" else x - 0.5


def cubic_weights(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


@dataclass
class _Resizer:
    mode: Mode
    transform: Transform
    rounding: Rounding
    antialias: bool = False
    exclude_outside: bool = False
    cubic_a: float = -0.75
    extrapolation: float = 0

    def __call__(self, x: Tensor, axes: Sequence[_Axis]) -> Tensor:
        dtype = x.dtype
        if self.mode != "nearest":
            x = (
                x.widen()
                if dtypes.is_float(dtype)
                else x.to(F32 if dtype.itemsize < 4 else dtypes.F64)
            )
        for axis in sorted(axes, key=lambda axis: -axis.index):
            x = self.along(x, axis)
        if x.dtype != dtype and dtypes.is_integer(dtype):
            x = x.round().clamp(*dtypes.finite_range(dtype))
        return x.to(dtype)

    def along(self, x: Tensor, axis: _Axis) -> Tensor:
        """An axis that stays is not filtered: a weight of 0 would still pass a NaN on."""
        (y,) = if_else(
            axis.stays(),
            lambda: [x.unflatten(axis.index, axis.new)],
            lambda: [self.resampled(x, axis)],
        )
        return as_tensor(y)

    def resampled(self, x: Tensor, axis: _Axis) -> Tensor:
        factor = exact_quotient(axis.new, axis.old)
        whole = isinstance(factor, int) and (axis.scale is None or axis.scale.scalar() == factor)
        if whole and self.mode == "nearest" and (self.transform, self.rounding) in _REPEATING:
            copies = x.unsqueeze(axis.index + 1).expand(
                *replaced(x.shape, axis.index, axis.old, factor)
            )
            return copies.flatten(axis.index, axis.index + 1)
        sources = axis.sources(self.transform, dtypes.F64 if x.dtype == dtypes.F64 else F32)
        y = (
            self.nearest(x, axis, sources)
            if self.mode == "nearest"
            else self.filtered(x, axis, sources)
        )
        if not axis.crop:
            return y
        outside = (sources < 0) | (sources > axis.old - 1)
        return where(outside.along(axis.index, x.rank), self.extrapolation, y)

    def nearest(self, x: Tensor, axis: _Axis, sources: Tensor) -> Tensor:
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.rounding)
        sources = sources if shift is None else sources + shift
        rounded = (
            sources.ceil() if self.rounding in ("ceil", "round_prefer_floor") else sources.floor()
        )
        return x.take(rounded.to(I64).clamp(0, axis.old - 1), axis.index)

    def filtered(self, x: Tensor, axis: _Axis, sources: Tensor) -> Tensor:
        reach: Size = 1 if self.mode == "linear" else 2
        shrink = constant(1, x.dtype)
        if self.antialias:
            ratio = constant(axis.new, x.dtype) / axis.old if axis.scale is None else axis.scale
            shrink = ratio.to(x.dtype).minimum(1)
            reach = (reach / shrink).ceil().item()
        taps = sources.floor() + (arange(2 * reach, x.dtype) - (reach - 1)).unsqueeze(1)
        distance = (taps - sources).abs() * shrink
        weights = (
            (1 - distance).relu()
            if self.mode == "linear"
            else cubic_weights(distance, self.cubic_a)
        )
        if self.exclude_outside:
            weights = where((taps >= 0) & (taps < axis.old), weights, 0)
        if self.antialias or self.exclude_outside:
            weights = weights / weights.sum(0)
        indices = taps.to(I64).clamp(0, axis.old - 1)
        if not isinstance(reach, int) or reach > 2:
            spread = weights.view(*weights.shape, *[1] * (x.rank - axis.index - 1))
            return (x.take(indices, axis.index) * spread).sum(axis.index)
        if (whole := shortcuts().resampled(x, axis.index, indices, weights)) is not None:
            return whole
        terms = [
            x.take(indices.at(0, tap), axis.index) * weights.at(0, tap).along(axis.index, x.rank)
            for tap in range(2 * reach)
        ]
        return reduce(Tensor.__add__, terms)


def _scaled(x: Tensor, index: int, scale: Tensor) -> _Axis:
    old, known = x.shape[index], scale.scalar()
    if known is not None and (known * 64).is_integer():
        return _Axis(index, old, old * int(known * 64) // 64, scale)
    return _Axis(index, old, maximum((scale * old).floor().item(), 0), scale)


def _by_scales(x: Tensor, axes: Sequence[int], scales: Tensor) -> list[_Axis]:
    require(scales.numel == len(axes), f"it needs {len(axes)} scales")
    require_all(scales > 0, "scales must be positive")
    return [_scaled(x, axis, scales.view(len(axes)).at(0, at)) for at, axis in enumerate(axes)]


def _by_sizes(x: Tensor, axes: Sequence[int], sizes: Sizes, policy: str) -> list[_Axis]:
    require(len(sizes) == len(axes), f"it needs {len(axes)} sizes")
    for size in sizes:
        require(size >= 0, "sizes cannot be negative")
    if policy == "stretch":
        return [_Axis(axis, x.shape[axis], size) for axis, size in zip(axes, sizes)]
    ratios = [constant(size, F32) / x.shape[axis] for axis, size in zip(axes, sizes)]
    scale = reduce(Tensor.minimum if policy == "not_larger" else Tensor.maximum, ratios)
    return [
        _Axis(i, x.shape[i], maximum((scale * x.shape[i] + 0.5).floor().item(), 0), scale)
        for i in axes
    ]


@lowers("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Sizes | None,
    *,
    mode: Mode,
    coordinate_transformation_mode: Transform,
    nearest_mode: Rounding,
    cubic_coeff_a: float,
    exclude_outside: bool,
    extrapolation_value: float,
    antialias: bool = False,
    axes: Sequence[int] | None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Tensor:
    indices: Any = checked_axes(axes or range(x.rank), x.rank)
    if sizes:
        require(scales is None or scales.numel == 0, "it takes scales or sizes, not both")
        resized = _by_sizes(x, indices, sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        resized = _by_scales(x, indices, scales)
    else:
        raise Invalid("it needs scales or sizes")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None or differ(roi.numel, 2 * len(indices)):
            raise Invalid("roi needs a start and an end for each axis")
        for at, axis in enumerate(resized):
            axis.crop = [roi.flatten().at(0, at + side) for side in (0, len(indices))]
    options = antialias, exclude_outside, cubic_coeff_a, extrapolation_value
    return _Resizer(mode, coordinate_transformation_mode, nearest_mode, *options)(x, resized)


@lowers("Resize", until=10)
@lowers("Upsample", since=7)
def upsample(
    x: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear", "bilinear"]
) -> Tensor:
    for axis in reversed(_by_scales(x, range(x.rank), scales)):
        # These opsets do not say how to round. As onnxruntime does, shrinking rounds up.
        shrinks = axis.scale is not None and (axis.scale < 1).truth()
        x = if_else(
            shrinks if mode == "nearest" else False,
            *(partial(_legacy, x, axis, mode, rounding) for rounding in ("ceil", "floor")),
        )[0]
    return x


def _legacy(x: Tensor, axis: _Axis, mode: str, rounding: Any) -> list[Tensor]:
    return [
        _Resizer("nearest" if mode == "nearest" else "linear", "asymmetric", rounding)(x, [axis])
    ]


@lowers("Upsample", until=6)
def upsample_image(
    x: Tensor, *, height_scale: float, width_scale: float, mode: Literal["nearest", "bilinear"]
) -> Tensor:
    x.sizes(rank=4)
    return upsample(x, constant([1, 1, height_scale, width_scale], F32), mode=mode)
