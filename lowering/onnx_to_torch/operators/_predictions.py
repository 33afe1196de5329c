"""What the models of `ai.onnx.ml` share: rows of features in, and scores and labels out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from onnx_lower.dialects.dtypes import F32, I64, STRING, Array
from onnx_lower.dialects.sizes import same
from onnx_lower.lowering import Tensor, aten, cat, constant, op, require, where

Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def as_rows(x: Tensor) -> Tensor:
    require(x.rank in (1, 2), "the input must be [C] or [N, C]")
    return x.unsqueeze(0) if x.rank == 1 else x


def weight_rows(values: Sequence[float], count: int, name: str) -> Array:
    """A flat attribute as a matrix of `count` rows."""
    fits = count > 0 and len(values) > 0 and len(values) % count == 0
    require(fits, f"the {len(values)} {name} do not make {count} rows")
    return np.reshape(values, (count, -1))


def features_for(x: Tensor, weights: Array) -> Tensor:
    """The input as rows of float32 that are as long as those of `weights`."""
    rows = as_rows(x).to(F32)
    require(rows.shape[1] == weights.shape[1], f"the input must have {weights.shape[1]} features")
    return rows.view(rows.shape[0], weights.shape[1])


def weighted_sums(x: Tensor, weights: Array) -> Tensor:
    """A column for each row of `weights`."""
    return features_for(x, weights) @ constant(np.ascontiguousarray(weights.T), F32)


def class_labels(integers: Sequence[int], strings: Sequence[str]) -> Tensor:
    require(bool(integers) != bool(strings), "it needs class labels, as integers or as strings")
    return constant(strings, STRING) if strings else constant(integers, I64)


def transformed(scores: Tensor, transform: Transform) -> Tensor:
    """Applies a `post_transform` to rows of scores."""
    if transform == "LOGISTIC":
        return scores.sigmoid()
    if transform == "PROBIT":
        return _probit(scores)
    # A softmax would erase a lone score, so onnxruntime skips it.
    if transform == "NONE" or same(scores.shape[1], 1):
        return scores
    if transform == "SOFTMAX":
        return scores.softmax()
    is_zero = scores.abs() <= 1e-7
    return where(is_zero, 0, where(is_zero, -math.inf, scores).softmax())


def both_classes(score: Tensor, transform: Transform, is_probability: bool) -> Tensor:
    """Two columns from the one score that a model has for the second of two classes.

    The spec is silent, so this is onnxruntime's convention, which has no softmax.
    """
    complements = transform == "PROBIT" or (is_probability and transform != "LOGISTIC")
    pair = cat([1 - score if complements else -score, score], 1)
    return transformed(pair, transform) if transform in ("LOGISTIC", "PROBIT") else pair


def _probit(p: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse error function, as in both references."""
    u = p * 2 - 1
    log = ((1 - u) * (1 + u)).log()
    middle = log / 2 + 2 / (math.pi * 0.147)
    squared = (middle * middle - log / 0.147).sqrt() - middle
    return op(aten.sign, u) * (squared.relu() * 2).sqrt()
