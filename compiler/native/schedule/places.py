"""Where results go when they must end up inside another tensor, so that nothing copies them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from onnx_lower.dialects.sizes import Size, Symbol, same, term
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Node
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.rules import JOINS, UPDATES, VIEWS
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.commands import Buffer, Schedule
from onnx_lower.native.schedule.lazy import Lazy

# A size that is always 0. Kernels take an empty axis as one whose size is known only at run time.
NOTHING = Symbol(0, object(), None)


def reading(x: Tensor, buffer: Buffer) -> Lazy:
    return Lazy.reading(buffer, x.dtype, [term(NOTHING) if same(n, 0) else n for n in x.shape])


class Places:
    """For one run of nodes. `buffers` has those of its inputs, and of the results that leave it."""

    def __init__(
        self, nodes: Sequence[Node], buffers: Mapping[Tensor, Buffer], uses: Counter[Any]
    ) -> None:
        self.known = {x: reading(x, buffer) for x, buffer in buffers.items()}
        self._joins: dict[Tensor, tuple[Node, Size]] = {}  # of each part, with where it starts
        for node in nodes:
            x, (y,) = node.args[0], node.results
            if (join := node.operands_of(aten.cat)) and 0 not in y.static_shape:
                assert isinstance(join.tensors, tuple)
                starts = accumulate((part.shape[join.dim] for part in join.tensors), initial=0)
                self._joins |= {part: (node, start) for part, start in zip(join.tensors, starts)}
            if y in buffers and isinstance(x, Tensor) and uses[x] == 1 and x not in self.known:
                self._pass_back(node, x, buffers[y])

    def _pass_back(self, view: Node, x: Tensor, buffer: Buffer) -> None:
        """A join or an update that only leaves as a view is written to that view's place."""
        maker = x.node and x.node.op
        if view.op in VIEWS and (maker in JOINS or maker in UPDATES):
            self.known[x] = reading(x, buffer)
        elif view.op is aten.permute and maker in JOINS and view.args.dims[-1] == x.rank - 1:
            undone = list(map(view.args.dims.index, range(x.rank)))
            self.known[x] = self.known[view.results[0]].permute(undone)

    def in_join(self, schedule: Schedule, part: Tensor, like: Lazy) -> Lazy | None:
        """A part's place in a concatenation, if it can have that layout there."""
        if part not in self._joins or len(like.groups) != part.rank:
            return None
        node, start = self._joins[part]
        (whole,), axis = node.results, part.axis(node.args.dim)
        if not all(map(same, replaced(part.shape, axis), replaced(whole.shape, axis))):
            return None
        own = storing.laid_out_like(storing.converted(like, part.dtype), whole.shape)
        place = self.known.setdefault(whole, own)
        if not all(map(same, place.accesses[0].strides, own.accesses[0].strides)):
            return None
        return storing.narrow(schedule, place, axis, start, part.shape[axis])
