"""Holds sums of products to what their own terms allow, which may be far less than the tolerance.

A sum of zeros is 0, and one of whole numbers is exact. A later comparison or cast shows any error
there, however small.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from onnx_lower.checker.comparison import Difference, summarized, tolerance_of
from onnx_lower.checker.pieces import Piece
from onnx_lower.checker.runners import Runner
from onnx_lower.dialects import dtypes

_SUMS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "ReduceSum", "CumSum"}


def _is_float(value: object) -> bool:
    return isinstance(value, np.ndarray) and dtypes.is_float(value.dtype)


def _all_whole(values: Sequence[Any]) -> bool:
    return all((x == np.rint(x)).all() for x in values if _is_float(x))


def may_be_exact(node: onnx.NodeProto, values: dict[str, Any]) -> bool:
    if node.op_type not in _SUMS or node.domain not in ("", "ai.onnx"):
        return False
    result, scales = values[node.output[0]], [a.f for a in node.attribute if a.HasField("f")]
    if not _is_float(result) or any(scale not in (0, 1) for scale in scales):
        return False
    return not result.all() or _all_whole([values[name] for name in node.input if name])


def inexactness(
    piece: Piece, actual: Any, reference: Runner, tolerance: float | None
) -> Difference:
    """For a piece of one node that `may_be_exact`."""
    model, (expected,) = onnx.ModelProto(), piece.expected
    model.CopyFrom(piece.model)
    operands = list(piece.feeds.values())
    for tensor in model.graph.initializer:
        operands.append(array := numpy_helper.to_array(tensor))
        if _is_float(array):
            tensor.CopyFrom(numpy_helper.from_array(np.abs(array), tensor.name))
    feeds = {name: np.abs(x) if _is_float(x) else x for name, x in piece.feeds.items()}
    terms = reference(model, feeds)[0].astype(float)  # the sum of their magnitudes
    allowed = terms * tolerance_of(expected.dtype, tolerance)
    if _all_whole(operands):
        allowed = np.where(terms <= 2 ** (ml_dtypes.finfo(expected.dtype).nmant + 1), 0, allowed)
    with np.errstate(all="ignore"):
        errors = np.abs(actual.astype(float) - expected.astype(float))
        wrong = errors > allowed
        relative = np.where(wrong, errors / np.maximum(terms, errors), 0)
    return summarized(relative, wrong, actual, expected) if wrong.any() else Difference()
