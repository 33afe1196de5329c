"""linalg on tensors, with only upstream dialects."""

from __future__ import annotations

from collections.abc import Callable

from onnx_lower.dialects.dtypes import BOOL
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.rewriting import rewrite, rewrite_regions
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.checks import add_checks
from onnx_lower.lowering.targets.constants import PACKED_TYPES, store_as_bytes
from onnx_lower.lowering.targets.joins import isolate_joined_values
from onnx_lower.lowering.targets.linalg.forms import (
    copy_returned_slices,
    decompose_for_linalg,
    stretch_unknown_sizes,
)
from onnx_lower.lowering.targets.linalg.writer import WRITTEN_OPS, LinalgWriter
from onnx_lower.lowering.targets.refusal import refuse_ops, refuse_values, unless_numbers
from onnx_lower.lowering.targets.sequences import store_sequences
from onnx_lower.lowering.torch_to_loops.fusion import fuse
from onnx_lower.lowering.torch_to_loops.products import PRODUCTS

WRITER = LinalgWriter


def _check(graph: Graph) -> None:
    refuse_values(graph, "linalg", unless_numbers(graph))
    add_checks(graph)


def _take_apart(graph: Graph) -> None:
    graph.outlined = {} if graph.outlined is None else graph.outlined
    store_sequences(graph)
    decompose_for_linalg(graph)


def _to_loops(graph: Graph) -> None:
    rewrite(graph, PRODUCTS, RULES, expands=True)
    stretch_unknown_sizes(graph)
    store_as_bytes(graph, {BOOL, *PACKED_TYPES})
    rewrite_regions(graph, isolate_joined_values)
    copy_returned_slices(graph)
    fuse(graph)
    refuse_ops(graph, "linalg", WRITTEN_OPS)


STAGES: dict[str, Callable[[Graph], None]] = {
    "add-checks": _check,
    "decompose-for-linalg": _take_apart,
    "convert-torch-to-loops": _to_loops,
}
