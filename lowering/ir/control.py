"""Structured control flow for lowerings: `if_else`, `switch`, `loop` and `scan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.errors import Invalid, Unsupported
from onnx_lower.dialects.sizes import Condition, Size, Truth, maximum, negate, same, symbols
from onnx_lower.dialects.torch.record import TensorInfo, type_of
from onnx_lower.dialects.types import INT, TensorType, join
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import current, op, require
from onnx_lower.lowering.ir.functions import cat, zeros
from onnx_lower.lowering.ir.graph import IF, LOOP, Block, Node
from onnx_lower.lowering.ir.tensor import Tensor, constant

Values: TypeAlias = Sequence[Any]
Branch: TypeAlias = Callable[[], Values]


class Undecided(Exception):
    def __init__(self, condition: Condition) -> None:
        self.condition = condition


class RankChange(Exception):
    """A loop's body gives a value of another rank than it took."""


def decide(condition: Truth) -> bool:
    """For a condition on which a rank depends.

    If it is known only at run time, the node and all that follows are lowered for each outcome.
    """
    builder = current()
    if isinstance(condition, Condition) and not builder.knows(negate(condition)):
        if not builder.knows(condition):
            raise Undecided(condition)
        return True
    return condition is True


def _visible(size: Size | None) -> Size | None:
    """The size, unless it comes from inside a region that has ended."""
    depth = current().depth
    return size if all(symbol.source.depth <= depth for symbol in symbols(size)) else None


def either(a: Any, b: Any) -> Any:
    """What is known of a value that is one of two."""
    tensors = isinstance(a, TensorInfo) and isinstance(b, TensorInfo)
    if tensors and a.rank == b.rank and a.dtype == b.dtype:
        agreed = [m if same(m, n) else None for m, n in zip(a.shape, b.shape)]
        return TensorInfo([_visible(size) for size in agreed], a.dtype)
    joined = join(type_of(a), type_of(b))
    if joined is None:
        raise Invalid(f"a value cannot be both {type_of(a)} and {type_of(b)}")
    return joined


def _branch(condition: Truth, build: Branch) -> Block:
    with current().region(Block()) as block:
        assert isinstance(condition, Condition)
        current().assume(condition, equalities=False)
        block.results = tuple(build())
    return block


def if_else(condition: Truth, yes: Branch, no: Branch) -> Values:
    """Results whose ranks differ between the branches come back without a rank."""
    builder = current()
    if builder.knows(condition) or builder.knows(negate(condition)):
        return yes() if builder.knows(condition) else no()
    blocks = []
    for holds, build, other in (condition, yes, no), (negate(condition), no, yes):
        try:
            blocks.append(_branch(holds, build))
        except Invalid as error:
            # The branch fails on these shapes, but that is no fault unless it runs.
            require(negate(holds), str(error))
            return other()
    if len(blocks[0].results) != len(blocks[1].results):
        raise Invalid("the branches give different numbers of values")
    results = list(map(either, blocks[0].results, blocks[1].results))
    return builder.append(Node(IF, (condition,), builder.origin, blocks=tuple(blocks)), results)


def switch(index: Size, count: int, case: Callable[[int], Tensor], first: int = 0) -> Tensor:
    """`case(index)`, for an index in `range(count)` that may be known only at run time."""
    if isinstance(index, int) or first == count - 1:
        return case(index if isinstance(index, int) else first)
    later = partial(switch, index, count, case, first + 1)
    result: Tensor = if_else(index == first, lambda: [case(first)], lambda: [later()])[0]
    return result


def loop(
    limit: Size,
    start: Truth,
    initial: Values,
    body: Callable[[Size, Values], tuple[Truth, Values]],
    keeps_ranks: bool = False,
) -> Values:
    """Runs `body` at most `limit` times, while its condition holds.

    The body is lowered again, with fewer sizes taken as fixed, until it gives what it takes. A
    value whose rank changes loses its rank, or with `keeps_ranks` raises `RankChange`.
    """
    builder = current()
    carried = [either(value, value) for value in initial]
    while True:
        with builder.region(Block()) as block:
            block.args = tuple(builder.value(like) for like in (INT, *carried))
            number, *values = (builder.usable(x, counts=x is block.args[0]) for x in block.args)
            again, results = body(number, values)
            block.results = (again, *results)
        if len(results) != len(carried):
            raise Invalid(f"the body gives {len(results)} carried values, not {len(carried)}")
        before, carried = carried, list(map(either, carried, results))
        if keeps_ranks and any(
            isinstance(old, TensorInfo) and isinstance(new, TensorType)
            for old, new in zip(before, carried)
        ):
            raise RankChange
        if list(map(_summary, before)) == list(map(_summary, carried)):
            node = Node(LOOP, (limit, start, *initial), builder.origin, blocks=(block,))
            return builder.append(node, carried)


def _summary(like: Any) -> str:
    return str(like.shape if isinstance(like, TensorInfo) else like)


def scan(
    limit: Size,
    start: Truth,
    initial: Values,
    body: Callable[[Size, Values], tuple[Truth, Values, Values]],
    keeps_ranks: bool = False,
) -> tuple[Values, list[Tensor]]:
    """`loop`, for a body that also gives tensors to be stacked over the iterations."""
    builder = current()
    seen: list[Any] = []

    def probe(number: Size, values: Values) -> tuple[Truth, Values]:
        seen[:] = again, results, _ = body(number, values)
        return again, results

    # A first lowering finds the shapes to stack. With none to stack, it is the loop itself.
    first_node = len(builder.block.nodes)
    finals = loop(limit, start, initial, probe, keeps_ranks)
    always_continues, rows = seen[0] is True and start is True, seen[2]
    if not rows:
        return finals, []
    del builder.block.nodes[first_node:]
    if not all(isinstance(row, Tensor) for row in rows):
        ranks_differ = any(isinstance(type_of(row), TensorType) for row in rows)
        raise (Unsupported if ranks_differ else Invalid)("scan outputs must be tensors of one rank")
    shapes = [[_visible(size) for size in row.shape] for row in rows]
    exact = always_continues and all(size is not None for shape in shapes for size in shape)
    stacks = [
        zeros(
            [maximum(limit, 0) if exact else 0, *(0 if n is None else n for n in shape)], row.dtype
        )
        for row, shape in zip(rows, shapes)
    ]
    kept = len(initial)

    def step(number: Size, values: Values) -> tuple[Truth, Values]:
        again, results, rows = body(number, values[:kept])
        stored = [_store(*pair, number, exact) for pair in zip(values[kept:], rows)]
        return again, [*results, *stored, *([] if exact else [constant(number + 1, I64)])]

    finals = loop(limit, start, [*initial, *stacks, *([] if exact else [constant(0, I64)])], step)
    if exact:
        return finals[:kept], list(finals[kept:])
    return finals[:kept], [stack.slice(0, 0, finals[-1].item()) for stack in finals[kept:-1]]


def _store(stack: Tensor, row: Tensor, number: Size, has_room: bool) -> Tensor:
    """A stack that is full doubles, so that a loop of unknown length takes linear time."""
    row = row.unsqueeze(0)
    if not has_room:
        length = stack.shape[0]
        for size, other in zip(stack.shape[1:], row.shape[1:]):
            require((size == other) | (length == 0), "a scan output changes its shape")
        old = stack.view(length, *row.shape[1:])
        (stack,) = if_else(
            number < length,
            lambda: [old],
            lambda: [cat([old, row.expand(length + 1, *row.shape[1:])], 0)],
        )
    return op(aten.slice_scatter, stack, row, 0, number, number + 1, 1)


def repeat(
    count: Size,
    state: Sequence[Tensor],
    step: Callable[[Size, Sequence[Tensor]], Sequence[Tensor]],
    max_unrolled: int,
) -> Sequence[Tensor]:
    """Applies `step` that often. A short loop is written out, so that its steps can fuse."""
    if not isinstance(count, int) or count > max_unrolled:
        return loop(count, True, state, lambda number, carried: (True, step(number, carried)))
    for number in range(count):
        state = step(number, state)
    return state
