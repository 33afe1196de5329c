"""The first stages of the targets that have only tensors of known shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_lower.dialects.errors import LoweringError
from onnx_lower.lowering.ir.graph import IF, LOOP, Graph
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.draws import DRAWS
from onnx_lower.lowering.targets.forms import LEGAL
from onnx_lower.lowering.targets.refusal import refuse_values, unless_numbers, value_problems
from onnx_lower.lowering.targets.sequences import store_sequences
from onnx_lower.lowering.targets.static import require_known_inputs, settle_shapes


def settle(
    graph: Graph, target: str, lacks: Callable[[Tensor], str | None], problems: Sequence[str] = ()
) -> None:
    """`lacks` says what a tensor is, if the target has no such thing. `problems` are its own."""
    require_known_inputs(graph, target)
    refuse_values(graph, target, unless_numbers(graph))
    rewrite(graph, DRAWS, RULES, expands=True)
    store_sequences(graph)
    before = value_problems(graph, target, lambda x: lacks(x) if isinstance(x, Tensor) else None)
    unsettled = settle_shapes(graph, target)
    # What folds away while the shapes settle is no problem.
    types = before if unsettled else value_problems(graph, target, lacks)
    if problems := [*unsettled, *types, *problems]:
        raise LoweringError(problems)


def take_apart(graph: Graph, target: str, forms: Rewrites) -> None:
    """Some pieces are loops or branches, whose counts and conditions become tensors in turn."""
    rewrite(graph, forms, RULES, expands=True, but=LEGAL)
    if not graph.ops().isdisjoint({LOOP, IF}) or any(
        not node.results for node in graph.body.walk()
    ):
        if problems := settle_shapes(graph, target):
            raise LoweringError(problems)
        rewrite(graph, forms, RULES, expands=True, but=LEGAL)
