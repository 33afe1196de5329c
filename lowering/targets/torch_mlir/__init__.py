"""Respells the ops that torch-mlir or IREE get wrong or refuse. `docs/backends.md` has the cases.

It is the last pass before torch text, and no engine and no other target sees its result.
"""

from __future__ import annotations

from onnx_lower.dialects.dtypes import BOOL
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.targets.constants import store_as_bytes
from onnx_lower.lowering.targets.forms import LEGAL
from onnx_lower.lowering.targets.torch_mlir import arithmetic, quantization, reductions, shapes
from onnx_lower.lowering.targets.torch_mlir.control_flow import respell_control_flow
from onnx_lower.lowering.targets.torch_mlir.table import FORMS

__all__ = ["arithmetic", "legalize_for_torch_mlir", "quantization", "reductions", "shapes"]


def legalize_for_torch_mlir(graph: Graph) -> bool:
    changed = rewrite(graph, FORMS, folds=False, expands=True, but=LEGAL)
    return changed | respell_control_flow(graph) | store_as_bytes(graph, {BOOL})
