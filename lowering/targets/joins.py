"""A workaround for IREE, which misreads tensors of unknown size where control flow joins.

IREE packs the results of neighbouring ops into one buffer. Its range analysis knows nothing of an
offset that follows an unknown size, and takes the join of that and a constant offset for the
constant. So each such tensor gets a buffer of its own, where its offset is 0 on every path.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx_lower.dialects.dtypes import STRING
from onnx_lower.dialects.sizes import Size
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.context import op, require
from onnx_lower.lowering.ir.functions import arange
from onnx_lower.lowering.ir.graph import LOOP, Node
from onnx_lower.lowering.ir.tensor import Tensor

NEVER_REACHED = 2**48  # by any size


def _barrier(size: Size, builder: Builder) -> None:
    """An assertion that always holds. IREE groups no ops across one.

    Its number keeps IREE from merging the ends of two branches, whose registers it then mixes up.
    """
    bounds = (size < limit for limit in itertools.count(NEVER_REACHED))
    message = f"size {builder.graph.symbol_count} is too large"
    require(next(bound for bound in bounds if not builder.knows(bound)), message)


def _copy(x: Tensor, size: Size) -> Tensor:
    """A gather, which IREE can neither drop nor fuse with what comes before the barrier."""
    return x.take(arange(x.shape[0]) + size // NEVER_REACHED)


def _isolated(x: object, builder: Builder, earlier: object = None) -> object:
    if not isinstance(x, Tensor) or None not in x.static_shape or x.dtype == STRING:
        return x
    update = x.made_by(aten.slice_scatter)
    update = update if update and update.input is earlier else None
    # The symbol is new, so that nothing is known of it.
    size = builder.symbol(earlier if update else x, x.static_shape.index(None))
    _barrier(size, builder)
    if update:  # a copy of the whole in each turn would take quadratic time
        y = op(aten.slice_scatter, *update._replace(src=_copy(update.src, size)))
    else:
        y = _copy(x, size)
    _barrier(size, builder)
    return y


def isolate_joined_values(node: Node, builder: Builder) -> bool:
    """For a loop or a branch that is about to be added to the builder's block."""
    before: Sequence[object] = [node.args, *(block.results for block in node.blocks)]
    if node.op is LOOP:
        node.args = tuple(_isolated(x, builder) for x in node.args)
    for block in node.blocks:
        with builder.region(block):
            block.results = tuple(
                _isolated(y, builder, x)
                for x, y in itertools.zip_longest(block.args, block.results)
            )
    return before != [node.args, *(block.results for block in node.blocks)]
