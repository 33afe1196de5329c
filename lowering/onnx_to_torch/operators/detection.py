"""Operators on boxes: region pooling and non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from onnx_lower.dialects.dtypes import I32, I64
from onnx_lower.dialects.sizes import Truth, maximum
from onnx_lower.lowering import (
    Size,
    Tensor,
    arange,
    cat,
    constant,
    full,
    loop,
    lowers,
    require,
    scan,
    stack,
    where,
    zeros,
)
from onnx_lower.lowering.ir.context import shortcuts
from onnx_lower.lowering.onnx_to_torch.operators.indexing import top_k, true_positions
from onnx_lower.lowering.onnx_to_torch.operators.sampling import linear_taps


def _bin_samples(
    start: Tensor, length: Tensor, bins: int, ratio: int, size: Size
) -> tuple[Tensor, Tensor]:
    """Indices and weights, both [bins, samples, 2]."""
    count = ratio if ratio > 0 else maximum((length / bins).ceil().item(), 0)
    within = (arange(count, start.dtype) + 0.5) * (length / bins) / count
    at = start + arange(bins, start.dtype).unsqueeze(1) * (length / bins) + within
    taps, weights = (stack(side, 2) for side in zip(*linear_taps(at.clamp(0, size - 1))))
    inside = ((at >= -1) & (at <= size)).unsqueeze(2)
    return taps.to(I64).clamp(0, size - 1), where(inside, weights, 0)


@lowers("RoiAlign", widen=True)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Tensor:
    batch, _, height, width = x.sizes(rank=4)
    count, corners = rois.sizes(rank=2)
    require(
        (corners == 4) & (images.numel == count),
        "it needs four corners and an image for each region",
    )
    centred = coordinate_transformation_mode == "half_pixel"
    starts, ends = (rois * spatial_scale - 0.5 * centred).chunks(2)
    lengths = ends - starts if centred else (ends - starts).maximum(1)
    pixels = x.permute(0, 2, 3, 1).flatten(0, 2)  # so that each sample is one run of channels

    def pool(index: Size, _: Any) -> tuple[Truth, list[Any], list[Tensor]]:
        start, length, image = starts.at(0, index), lengths.at(0, index), images.at(0, index).item()
        require((image >= 0) & (image < batch), "a batch index is out of range")
        rows, row_weights = _bin_samples(
            start.at(0, 1), length.at(0, 1), output_height, sampling_ratio, height
        )
        columns, weights = _bin_samples(
            start.at(0, 0), length.at(0, 0), output_width, sampling_ratio, width
        )
        places = (rows * width).flatten(1).transpose().view(2 * rows.shape[1], 1, output_height, 1)
        places = places + columns.flatten(1).transpose().unsqueeze(1)
        shares = row_weights.flatten(1).transpose().view(*places.shape[:1], 1, output_height, 1)
        shares = shares * weights.flatten(1).transpose().unsqueeze(1)
        terms = pixels.take(places + image * height * width) * shares.unsqueeze(4)
        samples = rows.shape[1] * columns.shape[1]
        if mode == "avg":
            return True, [], [terms.sum([0, 1]) / maximum(samples, 1)]
        return True, [], [where(constant(samples, I64) > 0, terms.max([0, 1]), 0)]

    return scan(count, True, [], pool)[1][0].permute(0, 3, 1, 2)


def _bin_maxima(x: Tensor, axis: int, first: Tensor, last: Tensor, bins: int) -> Tensor:
    step = (last - first + 1).maximum(1) / bins
    edges = arange(bins + 1, x.dtype) * step
    starts = (edges.slice(0, 0, bins).floor() + first).clamp(0, x.shape[axis]).to(I64).unsqueeze(1)
    ends = (edges.slice(0, 1).ceil() + first).clamp(0, x.shape[axis]).to(I64).unsqueeze(1)
    at = starts + arange(maximum((ends - starts).max([0, 1]).item(), 1))
    values = x.take(at.clamp(0, x.shape[axis] - 1), axis)
    return where((at < ends).view(*at.shape, *[1] * (x.rank - axis - 1)), values, -math.inf).max(
        axis + 1
    )


@lowers("MaxRoiPool", widen=True)
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Tensor:
    require(
        rois.sizes(rank=2)[1] == 5 and len(pooled_shape) == 2,
        "a region is an image and four corners",
    )
    scaled = rois.slice(1, 1) * spatial_scale
    corners = where(scaled < 0, (scaled - 0.5).ceil(), (scaled + 0.5).floor())

    def pool(index: Size, _: Any) -> tuple[Truth, list[Any], list[Tensor]]:
        left, top, right, bottom = corners.at(0, index).chunks(4)
        image = rois.at(0, index).at(0, 0).item()
        require((image >= 0) & (image < x.sizes(rank=4)[0]), "a batch index is out of range")
        rows = _bin_maxima(x.at(0, image), 1, top, bottom, pooled_shape[0])
        y = _bin_maxima(rows, 2, left, right, pooled_shape[1])
        return True, [], [where(y.eq(-math.inf), 0, y)]

    return scan(rois.shape[0], True, [], pool)[1][0]


def _survivors(low: Tensor, high: Tensor, order: Tensor, limit: Size, threshold: Tensor) -> Tensor:
    """Greedy suppression. `low` and `high` are [2, boxes]; `order` lists candidates, best first."""
    low, high = low.take(order, 1), high.take(order, 1)
    area = (high - low).at(0, 0) * (high - low).at(0, 1)

    def keep_best(_: Size, state: Sequence[Tensor]) -> tuple[Truth, list[Tensor], list[Tensor]]:
        alive, best = state[0], state[0].argmax(0, keep=True)
        sides = (high.minimum(high.take(best, 1)) - low.maximum(low.take(best, 1))).relu()
        overlap = sides.at(0, 0) * sides.at(0, 1)
        suppressed = (overlap / (area + area.take(best) - overlap) > threshold) | arange(
            area.numel
        ).eq(best)
        alive = where(suppressed, 0, alive)
        return alive.max(0).truth(), [alive], [best.view()]

    count = order.shape[0]
    return order.take(scan(limit, count > 0, [full([count], 1, I32)], keep_best)[1][0])


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Size = 0,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: bool,
) -> Tensor:
    (batch, count, corners), (images, classes, scored) = boxes.sizes(rank=3), scores.sizes(rank=3)
    require(
        (corners == 4) & (batch == images) & (count == scored), "the boxes and scores do not fit"
    )
    a, b = boxes.transpose().chunks(2, 1)
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a.minimum(b), a.maximum(b))
    threshold = zeros((), boxes.dtype) if iou_threshold is None else iou_threshold.view()
    least = None if score_threshold is None else score_threshold.view()
    if (
        whole := shortcuts().survivors(cat([a, b], 1), scores, least, limit, threshold)
    ) is not None:
        return whole

    def one_class(index: Size, found: Sequence[Tensor]) -> tuple[Truth, list[Tensor]]:
        image, row = index // classes, scores.flatten(0, 1).at(0, index)
        passing = arange(count) if least is None else true_positions(row > least)
        order = passing.take(top_k(row.take(passing), passing.shape[0], 0, largest=True)[1])
        kept = _survivors(a.at(0, image), b.at(0, image), order, limit, threshold).unsqueeze(1)
        labels = constant([image, index - image * classes], I64).expand(kept.shape[0], 2)
        return True, [cat([found[0], cat([labels, kept], 1)], 0)]

    selected: Tensor = loop(batch * classes, True, [zeros([0, 3], I64)], one_class)[0]
    return selected
