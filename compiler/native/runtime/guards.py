"""Kernels trust their sizes, so the host code checks whatever an op's shape rule cannot decide."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.sizes import Term, Truth, product
from onnx_lower.dialects.torch.record import TensorInfo, open_questions, stretches_to
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Node

_GATHERS = aten.index_select, aten.gather, aten.index
_SCATTERS = aten.scatter, aten.scatter_reduce


def _described(arg: Any) -> Any:
    """An argument without its contents."""
    if hasattr(arg, "shape") and not isinstance(arg, float):
        return arg.shape
    return tuple(map(_described, arg)) if isinstance(arg, tuple) else arg


def _has_terms(arg: Any) -> bool:
    return any(map(_has_terms, arg)) if isinstance(arg, tuple) else isinstance(arg, Term)


def _conditions(node: Node) -> list[tuple[Truth, str]]:
    (result,) = node.results
    try:
        with open_questions() as found:
            inferred = node.args[0] if node.op is aten.static_cast else node.op.infer(*node.args)
    except Error as error:
        return [(False, str(error))]
    if isinstance(result, TensorInfo):
        for size, expected in zip(inferred.shape, result.shape):
            found.append((expected >= 0, "a size is negative"))
            if size is not None:
                found.append((size == expected, "the result does not have its declared shape"))
    if node.op in _GATHERS:
        has_source = (product(node.args.input.shape) != 0) | (product(result.shape) == 0)
        found.append((has_source, "an index is out of range for size 0"))
    if node.op in _SCATTERS:
        pairs = zip(node.args.index.shape, node.args.src.shape)
        found += [(a == b, "the indices and the updates differ in shape") for a, b in pairs]
    if node.op is aten.index_put:
        places = aten.index.infer(node.args.input, node.args.indices).shape
        fits = stretches_to(node.args.values.shape, places)
        found += [(holds, "the updates do not fit the indices") for holds in fits]
    return [(holds, message) for holds, message in found if holds is not True]


class Guards:
    def __init__(self) -> None:
        self._cases: dict[str, list[tuple[Truth, str]]] = {}  # the layers of a model repeat

    def of(self, node: Node) -> list[tuple[Truth, str]]:
        """Each condition, with its message."""
        case = _described((node.args, node.results))
        if not _has_terms(case) and node.op not in (*_GATHERS, *_SCATTERS, aten.index_put):
            return []
        if (key := repr((node.op, case))) not in self._cases:
            self._cases[key] = _conditions(node)
        return self._cases[key]
