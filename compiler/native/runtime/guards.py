"""Kernels trust their sizes, so each op's shape rule is applied to the actual ones first."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from onnx_lower.dialects.errors import Error, Invalid
from onnx_lower.dialects.sizes import Size, Term
from onnx_lower.dialects.torch.movement import shape_text
from onnx_lower.dialects.torch.record import TensorInfo
from onnx_lower.interpreter.plan import RunError
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Node
from onnx_lower.native.kernels.quantized import QuantizedMatrix


def _described(arg: Any) -> Any:
    """An argument without its contents, so that the guards keep no weights alive."""
    if isinstance(arg, TensorInfo | QuantizedMatrix):
        return _Described(arg.shape, getattr(arg, "dtype", None))
    return tuple(map(_described, arg)) if isinstance(arg, tuple) else arg


class _Described(NamedTuple):
    shape: Any
    dtype: Any


def _actual(arg: Any, value: Callable[[Size], int]) -> Any:
    if type(arg) is _Described:
        return TensorInfo(_actual(arg.shape, value), arg.dtype)
    if type(arg) is tuple:
        return tuple([_actual(item, value) for item in arg])
    return value(arg) if isinstance(arg, Term) else arg


def terms_in(arg: Any) -> Iterable[Term]:
    if isinstance(arg, TensorInfo):
        arg = arg.shape
    if isinstance(arg, tuple):
        return [term for item in arg for term in terms_in(item)]
    return [arg] if isinstance(arg, Term) else []


class Guards:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._cases: dict[str, Any] = {}  # the layers of a model repeat, and so do their checks
        for node in nodes:
            args, shape = _described(node.args), node.results[0].shape
            if terms_in((args, shape)) or node.op in _INDEXING:
                self._cases.setdefault(
                    repr((node.op.name, args, shape)), (node.op, args, shape, node.origin)
                )

    def check(self, value: Callable[[Size], int]) -> None:
        for record, args, shape, origin in self._cases.values():
            try:
                actual, expected = _actual(args, value), _actual(shape, value)
                inferred = record.infer(*actual)
                found = inferred.shape
                if min(expected, default=0) < 0 or found != expected:
                    raise Invalid(
                        f"the result has the shape {shape_text(found)}, not {shape_text(expected)}"
                    )
                if record in _INDEXING and 0 in actual[0].shape and 0 not in expected:
                    raise Invalid("an index is out of range for size 0")
            except (Error, ZeroDivisionError) as error:
                raise RunError.at(origin, error) from None


_INDEXING = (aten.index_select, aten.gather, aten.index)
