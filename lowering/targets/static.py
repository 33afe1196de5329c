"""Leaves only tensors of known shape. Other sizes become scalar tensors, or are refused.

Assertions that are not settled by then are dropped, as these targets cannot fail.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from onnx_lower.dialects.dtypes import BOOL, I64
from onnx_lower.dialects.errors import Invalid, LoweringError, quoted
from onnx_lower.dialects.signature import Input
from onnx_lower.dialects.sizes import (
    Call,
    Condition,
    Expression,
    Size,
    Symbol,
    Term,
    product,
    substituted,
    symbols,
    term,
)
from onnx_lower.dialects.torch.movement import SLICE_END, slice_bound
from onnx_lower.dialects.torch.record import TensorInfo
from onnx_lower.dialects.types import TensorType
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.calls import call
from onnx_lower.lowering.ir.context import op
from onnx_lower.lowering.ir.functions import arange, stack, where
from onnx_lower.lowering.ir.graph import CALL, IF, LOOP, SIZE, Block, Graph, Node, values_used_by
from onnx_lower.lowering.ir.own_sizes import has_own_sizes
from onnx_lower.lowering.ir.rebuilding import Rebuilder
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.spelling import WHILE, WINDOW, WINDOW_UPDATE

_MAX_UNROLLED = 256  # turns of a loop whose tensors change shape

_ON_TENSORS: dict[str, Callable[..., Tensor]] = {
    "floordiv": lambda a, b: (a - a % b).quotient(b),
    "min": Tensor.minimum,
    "max": Tensor.maximum,
    "select": where,
    "eq": Tensor.eq,
    "ne": Tensor.ne,
    "ge": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
}


class _Unsettled(Exception):
    """A shape depends on data."""


def _advice(declared: Input) -> str | None:
    shape = declared.type.shape if isinstance(declared.type, TensorType) else None
    if shape is None or None not in shape:
        return None
    names = [
        name for size, name in zip(shape, [*declared.dims, *[""] * len(shape)]) if size is None
    ]
    if all(names):
        return " ".join(f"--dim {quoted(name)[1:-1]}=SIZE" for name in dict.fromkeys(names))
    sizes = "x".join("SIZE" if size is None else str(size) for size in shape)
    return f"--shape {quoted(declared.name)[1:-1]}={sizes}"


def require_known_inputs(graph: Graph, target: str) -> None:
    problems = [
        f"input {quoted(declared.name)} has an unknown size, which {target} lacks; pass {advice}"
        for declared in graph.inputs
        if (advice := _advice(declared))
    ]
    if problems:
        raise LoweringError(problems)


class _Settler(Rebuilder):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, RULES)
        self.unsettled: dict[object, Node] = {}
        self.lost: set[Any] = set()  # the results of those nodes, and what follows from them
        self.equations: list[Term] = []  # each is asserted to be 0

    # Sizes.

    def known(self, size: Any) -> Any:
        """With numbers for the symbols that have become constants."""
        numbers = {}
        for symbol in symbols(size):
            source = self.value(symbol.source)
            number = source.scalar() if symbol.axis is None else source.shape[symbol.axis]
            if number is not None:
                numbers[symbol.key] = int(number)
        return substituted(size, numbers)

    def fixed(self, size: Size) -> int | None:
        """The number that a size is, or is asserted to be."""
        for equation in self.equations if isinstance(size, Term) else ():
            monomial, factor = next(part for part in equation.parts.items() if part[0])
            count = size.parts.get(monomial, 0) // factor if isinstance(size, Term) else 0
            if count and isinstance(rest := size - equation * count, int):
                return rest
            if isinstance(value := term(monomial[0]) - equation, int):  # it fixes one symbol
                size = substituted(size, {monomial[0].key: value})
        size = self.known(size)
        return size if isinstance(size, int) else None

    def shape(self, result: Tensor, count: Size | None = None) -> list[int]:
        """`count` is the number of its elements, if that is known."""
        sizes = list(map(self.fixed, result.shape))
        others = product(size for size in sizes if size is not None)
        if sizes.count(None) == 1 and count and others:
            return [int(count // others) if size is None else size for size in sizes]  # type: ignore[arg-type]
        if None in sizes:
            raise _Unsettled
        return [size or 0 for size in sizes]

    def scalar(self, size: Any) -> Tensor:
        """A size or a condition as a tensor."""
        size = self.known(size) if isinstance(size, Term | Condition) else size
        if isinstance(size, Symbol):
            source: Tensor = self.value(size.source)
            return source.to(I64)
        if isinstance(size, Term):
            terms = ([*m, *[factor] * (factor != 1 or not m)] for m, factor in size.parts.items())
            return reduce(operator.add, (reduce(operator.mul, map(self.scalar, t)) for t in terms))
        if isinstance(size, Call | Condition):
            name = size.function if isinstance(size, Call) else size.relation
            return _ON_TENSORS[name](*map(self.scalar, size.args))
        return constant(size, BOOL if isinstance(size, bool) else I64)

    def value(self, old: Any) -> Any:
        return self.scalar(old) if isinstance(old, int | Expression) else super().value(old)

    def operands(self, arg: Any) -> Any:
        if isinstance(arg, tuple):
            return tuple.__new__(type(arg), map(self.operands, arg))
        if not isinstance(arg, Expression):
            return self.value(arg) if isinstance(arg, Tensor) else arg
        if isinstance(size := self.known(arg), Expression):
            raise _Unsettled
        return size

    # Nodes.

    def block(self, block: Block, args: Sequence[Any]) -> list[Any]:
        outer = len(self.equations)
        for node in block.nodes:
            holds = node.args.condition if node.op is aten.runtime_assert else None
            if isinstance(holds, Condition) and holds.relation == "eq":
                self.equations.append(holds.args[0] - holds.args[1])
        self.values.update(zip(block.args, args))
        super().block(Block(nodes=block.nodes), ())
        del self.equations[outer:]
        if self.lost.intersection(values_used_by(Node(SIZE, block.results, None), sizes=True)):
            return []
        return list(map(self.value, block.results))

    def node(self, node: Node) -> Sequence[Any]:
        try:
            if self.lost.isdisjoint(values_used_by(node, sizes=True)):
                results = self.settled(node)
                if len(results) != len(node.results):
                    self.lost.update(node.results)
                elif any(None in y.static_shape for y in results):
                    raise _Unsettled
                return results
        except _Unsettled:
            self.unsettled[node.origin] = node
        self.lost.update(node.results)
        return []

    def settled(self, node: Node) -> Sequence[Tensor]:
        args = node.args
        if node.op is aten.runtime_assert:
            if self.known(args.condition) is False and not self.builder.depth:
                raise Invalid(args.message)
            return []
        if node.op in (aten.item, aten.truth, SIZE):
            return [self.value(args[0]).view().to(BOOL if node.op is aten.truth else I64)]
        if node.op is IF:
            return self.branch(node)
        if node.op is LOOP:
            return self.loop(node)
        if node.op is CALL:
            likes = [TensorInfo(self.shape(y), y.dtype) for y in node.results]
            return call(args.callee, list(map(self.value, args.operands)), likes)
        try:
            return self.built(node, self.operands(args))
        except _Unsettled:
            return [self.with_scalars(node, node.results[0])]

    def with_scalars(self, node: Node, result: Tensor) -> Tensor:
        """An op whose sizes are settled, though some of its operands are not."""
        args = node.args
        if node.op is aten.tensor:
            return stack([self.scalar(size) for size in args.data], 0).to(args.dtype)
        if node.op is aten.full:
            filler = args.fill_value
            filler = (
                self.scalar(filler) if isinstance(filler, Term) else constant(filler, args.dtype)
            )
            return filler.to(args.dtype).expand(*self.shape(result))
        if node.op is aten.arange:
            counts: Tensor = arange(self.shape(result)[0]) * args.step + self.scalar(args.start)
            return counts.to(args.dtype)
        x: Tensor | None = self.value(args[0]) if isinstance(args[0], Tensor) else None
        if x is not None and node.op in (aten.view, aten.unflatten):
            return x.view(*self.shape(result, x.numel))
        if x is not None and node.op is aten.broadcast_to:
            return x.expand(*self.shape(result))
        if x is None or node.op not in (aten.slice, aten.slice_scatter):
            raise _Unsettled
        axis = x.axis(args.dim)
        start = self.scalar(slice_bound(args.start, x.shape[axis], 0, x.shape[axis]))
        if node.op is aten.slice_scatter and args.step == 1:
            return op(WINDOW_UPDATE, x, axis, start, self.value(args.src))
        if node.op is aten.slice_scatter or (length := self.fixed(result.shape[axis])) is None:
            raise _Unsettled
        return (
            op(WINDOW, x, axis, start, length)
            if args.step == 1
            else x.take(arange(length) * args.step + start, axis)
        )

    def branch(self, node: Node) -> Sequence[Tensor]:
        holds, builder = self.value(node.args[0]), self.builder
        if holds.value is not None:
            return self.block(node.blocks[not holds.scalar()], ())
        blocks = []
        for old in node.blocks:
            with builder.region(Block()) as block:
                block.results = tuple(self.block(old, ()))
            blocks.append(block)
        if any(len(block.results) != len(node.results) for block in blocks):
            return []
        if any(a.shape != b.shape for a, b in zip(*(block.results for block in blocks))):
            raise _Unsettled
        return builder.append(Node(IF, (holds,), node.origin, (), tuple(blocks)), blocks[0].results)

    def loop(self, node: Node) -> Sequence[Tensor]:
        (body,), builder = node.blocks, self.builder
        is_endless = node.args[0] is SLICE_END or self.fixed(node.args[0]) == SLICE_END
        operands: list[Tensor] = list(map(self.value, node.args))
        limit, holds, *carried = operands
        count = limit.scalar()
        if count in range(_MAX_UNROLLED) and any(map(has_own_sizes, body.args)):
            for turn in range(count):
                if holds.value is None or not holds.scalar():
                    break
                if not (results := self.block(body, [constant(turn, I64), *carried])):
                    return []
                holds, *carried = results
            if holds.value is None:
                raise _Unsettled
            return list(carried)

        def goes_on(holds: Tensor, turn: Tensor) -> Tensor:
            if is_endless:
                return holds
            return turn < limit if holds.scalar() else holds & (turn < limit)

        initial = (goes_on(holds, constant(0, I64)), constant(0, I64), *carried)
        with builder.region(Block()) as block:
            block.args = tuple(map(builder.value, initial))
            if not (results := self.block(body, block.args[1:])):
                return []
            turn = block.args[1] + 1
            block.results = (goes_on(results[0], turn), turn, *results[1:])
        if any(a.shape != b.shape for a, b in zip(block.args, block.results)):
            raise _Unsettled
        return builder.append(Node(WHILE, initial, node.origin, (), (block,)), initial)[2:]


def settle_shapes(graph: Graph, target: str) -> list[str]:
    """Gives a problem for each node that has no shape until it runs. The graph is then useless."""
    settler = _Settler(graph)
    settler.run()
    return [
        f"{origin or node.op} has a shape that depends on data, which {target} lacks"
        for origin, node in settler.unsettled.items()
    ]
