"""Sequences as tensors, for the targets that have none.

A sequence is all its elements end to end, and a table of where each starts and of its shape. Both
double when they are full, so that a loop builds one in linear time.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.sizes import Size, maximum, product, select
from onnx_lower.dialects.torch.record import TensorInfo, ValueInfo, replaced
from onnx_lower.dialects.types import INT, NO_ELEMENTS, ListType, innermost
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.context import op, require
from onnx_lower.lowering.ir.control import if_else
from onnx_lower.lowering.ir.functions import arange, cat, positions, require_all, zeros
from onnx_lower.lowering.ir.graph import IF, LOOP, SIZE, Block, Graph, Node, Opaque
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.decompositions.scans import count_up_to
from onnx_lower.lowering.passes.simplify import RULES


class _Stored(NamedTuple):
    data: Tensor
    table: Tensor
    used: Size  # of `data`
    length: Size  # rows of `table`


def is_ranked_sequence(value: object) -> bool:
    of = value.type if isinstance(value, ValueInfo) else None
    return isinstance(of, ListType) and of.data is innermost(of) and innermost(of).shape is not None


def _extended(buffer: Tensor, used: Size, more: Tensor) -> Tensor:
    end = used + more.shape[0]
    later_axes: list[tuple[Size, Size]] = [(0, 0)] * (buffer.rank - 1)
    (roomy,) = if_else(
        end <= buffer.shape[0], lambda: [buffer], lambda: [buffer.pad([(0, end), *later_axes])]
    )
    return op(aten.slice_scatter, roomy, more, 0, used, end, 1)


def _joined(sequence: _Stored, shape: Sequence[int | None], axis: int) -> Tensor:
    rows = sequence.table.narrow(0, 0, sequence.length)
    sizes: list[Size] = []
    for at, size in enumerate(shape):
        column = rows.at(1, 1 + at)
        if size is None and at != axis:
            require_all(column.eq(column.at(0, 0)), "the tensors to join differ in size")
        sizes.append(size if size is not None or at == axis else maximum(column.at(0, 0).item(), 0))  # type: ignore[arg-type]
    lengths, length = rows.at(1, 1 + axis), shape[axis]
    total = maximum(lengths.sum(0).item(), 0) if length is None else sequence.length * length
    if length is None:
        ends = lengths.cumsum(0)
        item = count_up_to(ends, arange(total))
        within = arange(total) - (ends - lengths).take(item)
    else:
        item, within = arange(total).quotient(max(length, 1)), arange(total) % max(length, 1)
    outer, inner = product(sizes[:axis]), product(sizes[axis + 1 :])
    starts = (
        rows.at(1, 0).take(item)
        + (arange(outer).unsqueeze(1) * lengths.take(item) + within) * inner
    )
    return sequence.data.take(starts.unsqueeze(2) + arange(inner)).view(
        *replaced(sizes, axis, total)
    )


class _Converter:
    def __init__(self, builder: Builder, width: int) -> None:
        self.builder, self.width = builder, width
        self.stored: dict[Opaque, _Stored] = {}

    def block(self, block: Block) -> None:
        nodes, block.nodes = block.nodes, []
        block.args = self.declared(block.args, None)
        for node in nodes:
            for inner in node.blocks:
                with self.builder.region(inner):
                    self.block(inner)
            self.builder.origin = node.origin
            if node.op is IF or node.op is LOOP:
                node.args, node.results = self.spread(node.args), self.declared(node.results, node)
            elif any(map(is_ranked_sequence, (*node.args, *node.results))):
                node = self.replacement(node)
            block.nodes += [node] if node else []
        block.results = self.spread(block.results)

    def spread(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            part for x in values for part in (self.stored[x] if is_ranked_sequence(x) else [x])
        )

    def declared(self, values: Sequence[Any], node: Node | None) -> tuple[Any, ...]:
        parts = []
        for value in values:
            if not is_ranked_sequence(value):
                parts.append(value)
                continue
            likes = (
                TensorInfo([None], innermost(value.type).dtype),
                TensorInfo([None, self.width], I64),
            )
            parts += [self.builder.value(like, node) for like in (*likes, INT, INT)]
            self.stored[value] = _Stored(*(self.builder.usable(x, counts=True) for x in parts[-4:]))
        return tuple(parts)

    def constructed(self, items: Sequence[Tensor], result: Opaque) -> _Stored:
        starts = [*accumulate((x.numel for x in items), initial=0)]
        rows = [[at, *x.shape, *[0] * (self.width - 1 - x.rank)] for at, x in zip(starts, items)]
        data = cat([zeros([0], innermost(result.type).dtype), *(x.flatten() for x in items)], 0)
        return _Stored(data, constant(rows, I64).view(len(rows), self.width), starts[-1], len(rows))

    def replacement(self, node: Node) -> Any:
        """The node that gives the same result from tensors, or None if that is a sequence."""
        (result,) = node.results
        if construct := node.operands_of(aten.list_construct):
            self.stored[result] = self.constructed(construct.elements, result)  # type: ignore[arg-type]
            return None
        held, first = node.args[0], self.stored[node.args[0]]
        shape = innermost(held.type).shape or ()
        if node.op is aten.list_chain:
            second = self.stored[node.args.b]
            rows = second.table.narrow(0, 0, second.length)
            rows = rows + positions(rows, 1).eq(0).to(I64) * first.used
            self.stored[result] = _Stored(
                _extended(first.data, first.used, second.data.narrow(0, 0, second.used)),
                _extended(first.table, first.length, rows),
                first.used + second.used,
                first.length + second.length,
            )
            return None
        if node.op is aten.list_slice:
            rows = first.table.narrow(0, 0, first.length).slice(0, node.args.start, node.args.end)
            self.stored[result] = first._replace(table=rows, length=rows.shape[0])
            return None
        if node.op is aten.list_length:
            result.node = Node(SIZE, (first.length,), node.origin, (result,))
            return result.node
        if node.op is aten.list_item:
            index = node.args.idx
            require(
                (index >= -first.length) & (index < first.length), "the position is out of range"
            )
            start, *sizes = first.table.at(0, select(index < 0, index + first.length, index)).ints()
            sizes = [
                maximum(found, 0) if size is None else size for size, found in zip(shape, sizes)
            ]
            tensor = first.data.narrow(0, start, product(sizes)).view(*sizes)
        else:
            tensor = _joined(first, shape, node.args.dim % len(shape))
        result.node = Node(
            aten.static_cast, aten.static_cast.operands(tensor), node.origin, (result,)
        )
        return result.node


def store_sequences(graph: Graph) -> bool:
    sequences = [y for node in graph.body.walk() for y in node.results if is_ranked_sequence(y)]
    if not sequences:
        return False
    shapes = [innermost(y.type).shape or () for y in sequences]
    rank = max(0 if shape == NO_ELEMENTS else len(shape) for shape in shapes)
    with Builder(graph, RULES) as builder:
        _Converter(builder, rank + 1).block(graph.body)
    graph.prune()
    return True
