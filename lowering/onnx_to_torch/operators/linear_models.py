"""The linear models of the `ai.onnx.ml` domain."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects.dtypes import F32
from onnx_lower.dialects.sizes import same
from onnx_lower.lowering import Tensor, constant, lowers, require
from onnx_lower.lowering.onnx_to_torch.operators._predictions import (
    Transform,
    as_rows,
    both_classes,
    class_labels,
    transformed,
    weight_rows,
    weighted_sums,
)
from onnx_lower.lowering.onnx_to_torch.operators.classical import DOMAIN


def _scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Tensor:
    weights = weight_rows(coefficients, count, "coefficients")
    require(len(intercepts) in (0, count), f"it needs {count} intercepts, not {len(intercepts)}")
    scores = weighted_sums(x, weights)
    return scores + constant(intercepts, F32) if intercepts else scores


@lowers("LinearRegressor", domain=DOMAIN)
def linear_regressor(
    x: Tensor,
    *,
    targets: int,
    post_transform: Transform,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
) -> Tensor:
    return transformed(_scores(x, coefficients, intercepts, targets), post_transform)


@lowers("LinearClassifier", domain=DOMAIN)
def linear_classifier(
    x: Tensor,
    *,
    post_transform: Transform,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,  # tells how it was trained
) -> list[Tensor]:
    classes = len(classlabels_ints or classlabels_strings)
    is_one_row = same(as_rows(x).shape[1], len(coefficients))
    count = len(intercepts) or (1 if is_one_row else classes)
    scores = _scores(x, coefficients, intercepts, count)
    if count > 1:
        require(classes == count, f"it needs {count} class labels, not {classes}")
        labels = class_labels(classlabels_ints, classlabels_strings)
        return [labels.take(scores.argmax(1)), transformed(scores, post_transform)]
    require(classes in (0, 2), f"one row of coefficients decides between 2 classes, not {classes}")
    labels = class_labels(classlabels_ints if classes else (0, 1), classlabels_strings)
    label = labels.take(scores.squeeze(1) > 0)
    if not classes:
        return [label, transformed(scores, post_transform)]
    return [label, both_classes(scores, post_transform, is_probability=True)]
