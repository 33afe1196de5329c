"""A workaround for IREE, which misreads tensors of unknown size where control flow joins.

IREE packs the results of neighbouring ops into one buffer. Its range analysis knows nothing of an
offset that follows an unknown size, and takes the join of that and a constant offset for the
constant. So each such tensor gets a buffer of its own, where its offset is 0 on every path.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx_lower.dialects.dtypes import BOOL, I64, STRING
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.context import require
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.graph import LOOP, Node
from onnx_lower.lowering.ir.tensor import Tensor, constant

_NEVER_REACHED = 2**48  # by any size


def _isolated(x: object, builder: Builder) -> object:
    """A copy that IREE cannot drop, between two assertions, across which it groups no ops."""
    if not isinstance(x, Tensor) or None not in x.static_shape or x.dtype == STRING:
        return x
    size = builder.symbol(x, x.static_shape.index(None))  # new, so that nothing is known of it

    def barrier() -> None:
        bounds = (size < limit for limit in itertools.count(_NEVER_REACHED))
        require(next(bound for bound in bounds if not builder.knows(bound)), "a size is too large")

    barrier()
    copy = where((constant(size, I64) - _NEVER_REACHED).to(BOOL), x, constant(0, x.dtype))
    barrier()
    return copy


def _is_updated_in_place(argument: object, result: object) -> bool:
    """Then it has one offset throughout, and a copy in each turn would take quadratic time."""
    update = result.made_by(aten.slice_scatter) if isinstance(result, Tensor) else None
    return update is not None and update.input is argument


def isolate_joined_values(node: Node, builder: Builder) -> bool:
    """For a loop or a branch that is about to be added to the builder's block."""
    before: Sequence[object] = [node.args, *(block.results for block in node.blocks)]
    if node.op is LOOP:
        node.args = tuple(_isolated(x, builder) for x in node.args)
    for block in node.blocks:
        with builder.region(block):
            block.results = tuple(
                y if _is_updated_in_place(x, y) else _isolated(y, builder)
                for x, y in itertools.zip_longest(block.args, block.results)
            )
    return before != [node.args, *(block.results for block in node.blocks)]
