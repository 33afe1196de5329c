"""TOSA 1.0, for its integer and floating-point profiles and the extension for control flow."""

from __future__ import annotations

from collections.abc import Callable

from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.refusal import refuse_ops, refuse_values
from onnx_lower.lowering.targets.scrutiny import mark_scrutinized
from onnx_lower.lowering.targets.spelling import WRITTEN_OPS
from onnx_lower.lowering.targets.stages import settle, take_apart
from onnx_lower.lowering.targets.tosa import elementwise, indexing, integers, products
from onnx_lower.lowering.targets.tosa.layout import to_channels_last
from onnx_lower.lowering.targets.tosa.table import EARLY_SPELLINGS, FORMS, SPELLINGS
from onnx_lower.lowering.targets.tosa.types import (
    lacks_type,
    lacks_value,
    narrow_transforms,
    wide_integer_problems,
    widen_weights,
)
from onnx_lower.lowering.targets.tosa.writer import TosaWriter

__all__ = ["STAGES", "WRITER", "elementwise", "indexing", "integers", "products"]

WRITER = TosaWriter


def _settle(graph: Graph) -> None:
    for callee in graph.callees():
        callee.has_body = False  # TOSA has no calls
    widen_weights(graph)
    narrow_transforms(graph)
    settle(graph, "tosa", lacks_type, wide_integer_problems(graph))


def _spell(graph: Graph) -> None:
    mark_scrutinized(graph)
    rewrite(graph, EARLY_SPELLINGS, RULES)
    rewrite(graph, SPELLINGS, RULES, expands=True)
    refuse_values(graph, "tosa", lacks_value)
    refuse_ops(graph, "tosa", WRITTEN_OPS)


STAGES: dict[str, Callable[[Graph], None]] = {
    "settle-shapes": _settle,
    "decompose-for-tosa": lambda graph: take_apart(graph, "tosa", FORMS),
    "make-channels-last": to_channels_last,
    "convert-torch-to-tosa": _spell,
}
