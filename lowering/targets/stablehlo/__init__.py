"""StableHLO, as XLA compiles it."""

from __future__ import annotations

from collections.abc import Callable

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.constants import store_as_bytes
from onnx_lower.lowering.targets.forms import simple_power
from onnx_lower.lowering.targets.integers import INTEGER_FORMS
from onnx_lower.lowering.targets.refusal import refuse_ops
from onnx_lower.lowering.targets.scrutiny import mark_scrutinized
from onnx_lower.lowering.targets.spelling import WRITTEN_OPS
from onnx_lower.lowering.targets.stablehlo import elementwise, indexing, products
from onnx_lower.lowering.targets.stablehlo.table import SPELLINGS
from onnx_lower.lowering.targets.stablehlo.writer import StableHloWriter
from onnx_lower.lowering.targets.stages import settle, take_apart

__all__ = ["STAGES", "WRITER", "elementwise", "indexing", "products"]

WRITER = StableHloWriter
_FORMS = Rewrites(DECOMPOSITIONS.only(DECOMPOSITIONS.keys() - SPELLINGS.keys()) | INTEGER_FORMS)
_FORMS.on(aten.pow)(simple_power)
_FORMS.on(aten.remainder)(elementwise.remainder)


def _lacks(x: Tensor) -> str | None:
    return f"a tensor of {x.dtype.name}" if dtypes.bits(x.dtype) == 6 else None


def _spell(graph: Graph) -> None:
    store_as_bytes(graph, {BOOL})
    mark_scrutinized(graph)
    rewrite(graph, SPELLINGS, RULES, expands=True)
    refuse_ops(graph, "stablehlo", WRITTEN_OPS)


STAGES: dict[str, Callable[[Graph], None]] = {
    "settle-shapes": lambda graph: settle(graph, "stablehlo", _lacks),
    "decompose-for-stablehlo": lambda graph: take_apart(graph, "stablehlo", _FORMS),
    "convert-torch-to-stablehlo": _spell,
}
