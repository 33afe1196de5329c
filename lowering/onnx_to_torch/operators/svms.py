"""The support vector machines of the `ai.onnx.ml` domain, laid out as libsvm lays them out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

import numpy as np

from onnx_lower.dialects.dtypes import BOOL, F32, I64, Array
from onnx_lower.dialects.sizes import Truth, ceil_div, minimum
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
    where,
    zeros,
)
from onnx_lower.lowering.ir.control import repeat
from onnx_lower.lowering.onnx_to_torch.operators._predictions import (
    Transform,
    both_classes,
    class_labels,
    features_for,
    transformed,
    weight_rows,
    weighted_sums,
)
from onnx_lower.lowering.onnx_to_torch.operators.classical import DOMAIN

Kernel: TypeAlias = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]

FEATURE_BLOCK = 16  # features whose differences from all support vectors are held at once
# libsvm's constants for probabilities, on which the results depend.
MIN_PROBABILITY, MAX_SWEEPS, TOLERANCE = 1e-7, 100, 0.005


def _squared_distances(rows: Tensor, vectors: Tensor) -> Tensor:
    """From differences, as a matrix product would cancel on features that are not scaled."""
    batch, features = rows.shape
    width = minimum(features, FEATURE_BLOCK)
    blocks = ceil_div(features, width)

    def in_blocks(matrix: Tensor) -> Tensor:
        return matrix.pad([(0, blocks * width - features)]).unflatten(1, blocks, width)

    left = in_blocks(rows).unsqueeze(3)
    right = in_blocks(vectors).permute(1, 2, 0)

    def add_block(number: Size, state: Sequence[Tensor]) -> list[Tensor]:
        block = constant(number, I64)
        difference = left.take(block, 1) - right.take(block, 0)
        return [state[0] + (difference * difference).sum(1)]

    return repeat(blocks, [zeros([batch, vectors.shape[0]], F32)], add_block, max_unrolled=2)[0]


def _kernel_values(
    x: Tensor, vectors: Array, kernel: Kernel, parameters: Sequence[float]
) -> Tensor:
    """The kernel of each row with each vector. A linear one is folded into weights instead."""
    require(len(parameters) in (0, 3), "kernel_params must hold gamma, coef0 and degree")
    gamma, offset, degree = parameters or (0, 0, 0)
    if kernel == "RBF":
        distances = _squared_distances(features_for(x, vectors), constant(vectors, F32))
        return (distances * -gamma).exp()
    shifted = weighted_sums(x, vectors) * gamma + offset
    if kernel == "SIGMOID":
        return shifted.tanh()
    if degree in range(1, 9):  # quicker than a power, and safe for a negative base everywhere
        return reduce(Tensor.__mul__, [shifted] * int(degree))
    return shifted**degree


@lowers("SVMRegressor", domain=DOMAIN)
def svm_regressor(
    x: Tensor,
    *,
    kernel_type: Kernel,
    n_supports: int,
    one_class: bool,
    post_transform: Transform,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
) -> Tensor:
    require(len(rho) > 0, "rho is empty")
    weights = weight_rows(coefficients, 1, "coefficients")
    if n_supports:
        require(len(coefficients) == n_supports, "it needs a coefficient for each support vector")
        vectors = weight_rows(support_vectors, n_supports, "values of support_vectors")
        if kernel_type == "LINEAR":
            weights = weights @ vectors
        else:
            x = _kernel_values(x, vectors, kernel_type, kernel_params)
    score = weighted_sums(x, weights) + rho[0]
    if one_class:
        score = where(score > 0, constant(1, F32), -1)
    return transformed(score, post_transform)


def _pair_numbers(classes: int) -> Array:
    """For classes i and j, the number of the machine that tells them apart. The diagonal is 0."""
    first, second = np.triu_indices(classes, 1)
    numbers = np.zeros((classes, classes), I64)
    numbers[first, second] = numbers[second, first] = np.arange(len(first))
    return numbers


def _against_each(for_first: Tensor, classes: int) -> Tensor:
    """[row, i, j] is i's share of its contest with j, from the first class's share in each pair."""
    shares = for_first.take(constant(_pair_numbers(classes), I64), 1)
    i, j = np.indices((classes, classes))
    return where(constant(i == j, BOOL), 0, where(constant(i < j, BOOL), shares, 1 - shares))


def _halves(classes: int) -> tuple[Array, Array]:
    """Where each pair's two sums lie, among each class's sums against all the others."""
    first, second = np.triu_indices(classes, 1)
    return first * (classes - 1) + second - 1, second * (classes - 1) + first


def _folded(vectors: Array, coefficients: Array, spans: Sequence[slice]) -> Array:
    """For each pair of classes, the weighted sum of their support vectors."""
    sums = np.concatenate([coefficients[:, span] @ vectors[span] for span in spans])
    first, second = _halves(len(spans))
    return np.asarray(sums[first] + sums[second])


def _pair_scores(kernels: Tensor, coefficients: Array, spans: Sequence[slice]) -> Tensor:
    """For each pair of classes, the weighted sum of their support vectors' kernel values.

    The two classes' sums are large and nearly cancel. Taking the mean out first keeps them small,
    so that float32 comes close to the float64 in which libsvm adds.
    """
    mean = kernels.mean(1, keep=True)
    centred = kernels - mean
    parts = [
        weighted_sums(centred.slice(1, span.start, span.stop), coefficients[:, span])
        for span in spans
    ]
    first, second = (cat(parts, 1).take(constant(half, I64), 1) for half in _halves(len(spans)))
    totals = _folded(np.ones(coefficients.shape[1]), coefficients, spans)
    return first + second + mean * constant(totals, F32)


def _coupled(odds: Tensor, classes: int) -> Tensor:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004).

    It minimises p'Qp one coordinate at a time. The tolerance is coarse, so each row has to stop
    after the same sweep as in libsvm.
    """
    losses = odds.transpose()
    diagonal = (losses * losses).sum(2)
    index = arange(classes)
    q = where(index.unsqueeze(1).eq(index), diagonal.unsqueeze(2), -(losses * odds))

    def improve(number: Size, state: Sequence[Tensor]) -> list[Tensor]:
        p, qp = state
        current = constant(number, I64)
        step = where(index.eq(current), ((p * qp).sum(1, keep=True) - qp) / diagonal, 0)
        change = step.sum(1, keep=True)
        return [(p + step) / (1 + change), (qp + change * q.take(current, 1)) / (1 + change)]

    def sweep(_: Size, state: Sequence[Tensor]) -> tuple[Truth, list[Tensor]]:
        (p,) = state
        qp = (q * p.unsqueeze(1)).sum(2)
        errors = (qp - (p * qp).sum(1, keep=True)).abs()
        unsettled = (errors >= TOLERANCE / classes).to(I64).sum(1, keep=True)
        improved = repeat(classes, [p, qp], improve, max_unrolled=3)[0]
        return unsettled.sum([0, 1]).item() > 0, [where(unsettled > 0, improved, p)]

    uniform = full([odds.shape[0], classes], 1 / classes, F32)
    result: Tensor = loop(MAX_SWEEPS, True, [uniform], sweep)[0]
    return result


@lowers("SVMClassifier", domain=DOMAIN)
def svm_classifier(
    x: Tensor,
    *,
    kernel_type: Kernel,
    post_transform: Transform,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> list[Tensor]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes = len(classlabels_ints or classlabels_strings)
    require(len(prob_a) == len(prob_b), "prob_a and prob_b differ in length")
    if not any(vectors_per_class):
        require(len(rho) > 0, "rho is empty")
        scores = weighted_sums(x, weight_rows(coefficients, classes, "coefficients")) + rho[0]
        best = scores.argmax(1)
        if classes == 2 and not prob_a:
            # Both references let any high score speak for the second class.
            top = scores.max(1)
            best = where(top >= 0.5 if min(coefficients) >= 0 else top > 0, 1, best)
        return [labels.take(best), transformed(scores, post_transform)]

    pairs, count = classes * (classes - 1) // 2, sum(vectors_per_class)
    counted = len(vectors_per_class) == classes and min(vectors_per_class) >= 0
    require(counted, f"vectors_per_class must have a count for each of {classes} classes")
    require(len(rho) == pairs, f"rho must have a value for each of {pairs} pairs of classes")
    require(len(prob_a) in (0, pairs), f"prob_a must have a value for each of {pairs} pairs")
    needed = (classes - 1) * count
    require(len(coefficients) == needed, f"it needs {needed} coefficients")
    vectors = weight_rows(support_vectors, count, "values of support_vectors")
    # The support vectors are grouped by class, and have a coefficient for each other class.
    weights = weight_rows(coefficients, classes - 1, "coefficients")
    spans = [slice(*bounds) for bounds in pairwise(accumulate(vectors_per_class, initial=0))]
    if kernel_type == "LINEAR":
        scores = weighted_sums(x, _folded(vectors, weights, spans))
    else:
        kernels = _kernel_values(x, vectors, kernel_type, kernel_params)
        scores = _pair_scores(kernels, weights, spans)
    scores = scores + constant(rho, F32)
    votes = _against_each((scores > 0).to(F32), classes).sum(2)
    label = labels.take(votes.argmax(1))
    if prob_a:
        platt = (-(scores * constant(prob_a, F32) + constant(prob_b, F32))).sigmoid()
        odds = _against_each(platt.clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY), classes)
        return [label, transformed(_coupled(odds, classes), post_transform)]
    if classes == 2:
        return [label, both_classes(scores, post_transform, post_transform != "NONE")]
    return [label, transformed(scores, post_transform)]
