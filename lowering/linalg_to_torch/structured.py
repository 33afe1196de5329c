"""Reads linalg's structured ops. A body is computed for all the turns of its loops at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from xdsl import ir
from xdsl.dialects import linalg
from xdsl.dialects.linalg.abstract_ops import LinalgStructuredOperation, PoolingOperation
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.errors import Invalid, Unsupported
from onnx_lower.dialects.sizes import Size, Truth, product, same
from onnx_lower.dialects.torch.record import AnyOp, aligned
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import current, op, require
from onnx_lower.lowering.ir.control import Values, loop
from onnx_lower.lowering.ir.functions import arange
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.linalg_to_torch.contractions import Windows, summed_product
from onnx_lower.lowering.linalg_to_torch.reader import LinalgReader, as_tensor, dtype_of, reads
from onnx_lower.lowering.linalg_to_torch.scalars import affine_value
from onnx_lower.lowering.linalg_to_torch.tensors import gathered
from onnx_lower.lowering.targets.linalg.arithmetic import SPELLINGS
from onnx_lower.lowering.torch_to_loops.reductions import identity_of

_ASSOCIATIVE: dict[AnyOp, Callable[[Tensor, Tensor], Tensor]] = {
    aten.add: Tensor.__add__,
    aten.mul: Tensor.__mul__,
    aten.maximum: Tensor.maximum,
    aten.minimum: Tensor.minimum,
}
_COMBINERS = {
    (row.text, row.kinds == "b"): row for row in SPELLINGS[::-1] if row.op in _ASSOCIATIVE
}


def _reduced(combine: AnyOp, x: Tensor, axes: Sequence[int]) -> Tensor:
    if combine is aten.mul:
        for axis in axes:
            x = op(aten.prod, x, axis, True, x.dtype)
        return x
    reductions = {aten.add: Tensor.sum, aten.maximum: Tensor.max, aten.minimum: Tensor.min}
    return reductions[combine](x, axes, keep=True)


def _is_filled_with(x: Tensor, value: float) -> bool:
    while (broadcast := x.made_by(aten.broadcast_to)) is not None:
        x = broadcast.input
    if filled := x.made_by(aten.full):
        return bool(filled.fill_value == value)
    return x.value is not None and bool((x.value == value).all())


class _Structured:
    def __init__(
        self,
        reader: LinalgReader,
        block: ir.Block,
        operands: Sequence[Any],
        maps: Sequence[AffineMap],
    ) -> None:
        if not len(block.args) == len(operands) == len(maps) or block.last_op is None:
            raise Invalid("the operands, the maps and the body's arguments differ in number")
        self.reader, self.block, self.yielded = reader, block, block.last_op.operands
        self.operands = {arg: as_tensor(x, dtype_of(arg)) for arg, x in zip(block.args, operands)}
        self.maps = {arg: mapping.results for arg, mapping in zip(block.args, maps)}
        self.outputs = block.args[len(block.args) - len(self.yielded) :]
        self.sizes = self._loop_sizes(maps[-1].num_dims)
        self.counters = [arange(n).along(at, len(self.sizes)) for at, n in enumerate(self.sizes)]
        written = {getattr(index, "position", None) for y in self.outputs for index in self.maps[y]}
        self.reduced = [at for at in range(len(self.sizes)) if at not in written]

    def _loop_sizes(self, count: int) -> list[Size]:
        sizes: dict[int, Size] = {}
        for argument, x in reversed(self.operands.items()):
            for index, size in zip(self.maps[argument], x.sizes(len(self.maps[argument]))):
                if isinstance(index, AffineDimExpr):
                    require(
                        sizes.setdefault(index.position, size) == size, "the operands' sizes differ"
                    )
        if len(sizes) < count:
            raise Invalid("no operand gives the size of one of the loops")
        return [sizes[at] for at in range(count)]

    def _loops_of(self, argument: ir.BlockArgument) -> dict[int, int] | None:
        """Each loop's axis, if the map only permutes them and reads axes of size 1 at 0."""
        loops: dict[int, int] = {}
        for axis, (index, size) in enumerate(
            zip(self.maps[argument], self.operands[argument].shape)
        ):
            if isinstance(index, AffineDimExpr) and index.position not in loops:
                loops[index.position] = axis
            elif index != AffineConstantExpr(0) or not same(size, 1):
                return None
        return loops

    def spread(self, argument: ir.BlockArgument) -> Tensor:
        """The operand with an axis for each loop, of size 1 where it does not depend on that."""
        x, loops = self.operands[argument], self._loops_of(argument)
        if loops is None:
            places = [affine_value(index, self.counters) for index in self.maps[argument]]
            return gathered(x, places, len(self.sizes))
        order = [loops[at] for at in sorted(loops)]
        x = x.permute(*order, *(axis for axis in range(x.rank) if axis not in order))
        return (
            x.view(*(size if at in loops else 1 for at, size in enumerate(self.sizes)))
            if x.rank
            else x
        )

    def _written(self, output: ir.BlockArgument, value: Tensor) -> Tensor:
        """The inverse of `spread`."""
        loops = self._loops_of(output)
        if loops is None or len(loops) + len(self.reduced) < len(self.sizes):
            raise Unsupported("the results' maps must be permutations of the same loops")
        whole = value.expand(*(size if at in loops else 1 for at, size in enumerate(self.sizes)))
        return whole.permute(*loops, *self.reduced).view(*self.operands[output].shape)

    def needs(self, values: Sequence[ir.SSAValue]) -> set[Any]:
        """The body's ops and arguments that the values come from."""
        needed: set[Any] = set(values)
        for inner in reversed(self.block.ops):
            if not needed.isdisjoint(inner.results):
                needed |= {inner, *inner.operands}
        return {x for x in needed if x in self.operands or isinstance(x, ir.Operation)}

    def computed(
        self, values: Sequence[ir.SSAValue], given: Mapping[Any, Tensor] = {}
    ) -> list[Tensor]:
        """Arguments that are not given are their operands."""
        reader = self.reader
        effects = [inner for inner in self.block.ops if not inner.results and inner.next_op]
        needed = self.needs([*values, *(x for inner in effects for x in inner.operands)])
        for argument in (argument for argument in self.block.args if argument in needed):
            reader.values[argument] = (
                given[argument] if argument in given else self.spread(argument)
            )
        origin, reader.counters = current().origin, self.counters
        try:
            for inner in (inner for inner in self.block.ops if inner in needed or inner in effects):
                reader.read(inner, origin)
        finally:
            reader.counters, current().origin = None, origin
        return [as_tensor(reader.values[value], dtype_of(value)) for value in values]

    def _in_loop_space(self, value: ir.SSAValue) -> Tensor:
        (x,) = self.computed([value])
        return x.view(*aligned(x.shape, len(self.sizes)))

    def _windows(self, value: ir.SSAValue) -> Windows | None:
        """If the value comes from one operand alone, which is read in sliding windows."""
        needed = self.needs([value])
        arguments = [argument for argument in self.block.args if argument in needed]
        if len(arguments) != 1 or any(getattr(x, "name", "") == "linalg.index" for x in needed):
            return None
        (argument,) = arguments
        raw = partial(self.computed, [value], {argument: self.operands[argument]})
        return Windows.of(lambda: raw()[0], self.maps[argument], self.sizes, self.reduced)

    def _total(self, combine: AnyOp, term: ir.SSAValue) -> Tensor:
        owner = term.owner
        is_product = isinstance(owner, ir.Operation) and owner.name in ("arith.mulf", "arith.muli")
        if combine is aten.add and is_product and isinstance(owner, ir.Operation):
            for a, b in owner.operands, owner.operands[::-1]:
                if (windows := self._windows(a)) and (
                    y := windows.convolved(self._in_loop_space(b))
                ) is not None:
                    return y
            left, right = map(self._in_loop_space, owner.operands)
            if (y := summed_product(left, right, self.sizes, self.reduced)) is not None:
                return y
        if (windows := self._windows(term)) and (y := windows.pooled(combine)) is not None:
            return y
        return self._plain_total(combine, self._in_loop_space(term))

    def _plain_total(self, combine: AnyOp, x: Tensor) -> Tensor:
        shape = (self.sizes[at] if at in self.reduced else size for at, size in enumerate(x.shape))
        return _reduced(combine, x.expand(*shape), self.reduced)

    def _folded(self, output: ir.BlockArgument, value: ir.SSAValue) -> Tensor | None:
        """Where the body combines the output with a term, in an order that does not matter."""
        owner = value.owner
        if not isinstance(owner, ir.Operation) or output not in owner.operands:
            return None
        row = _COMBINERS.get((owner.name, dtype_of(value) == dtypes.BOOL))
        term = owner.operands[owner.operands[0] is output]
        if row is None or not self.needs([term]).isdisjoint(self.outputs):
            return None
        dtype = dtype_of(value)
        if row.kinds == "u":
            total = self._plain_total(row.op, self._in_loop_space(term).to(dtypes.unsigned(dtype)))
        else:
            total = self._total(row.op, term)
        start = self.spread(output).to(total.dtype)
        if not _is_filled_with(self.operands[output], identity_of(row.op, total.dtype)):
            total = _ASSOCIATIVE[row.op](total, start)
        return total.to(dtype)

    def _in_turns(self) -> Values:
        """Any body: the reduced loops run one turn at a time."""
        inputs = {
            x: self.spread(x) for x in self.block.args if x.first_use and x not in self.outputs
        }
        counters, shape = (
            self.counters,
            [1 if at in self.reduced else n for at, n in enumerate(self.sizes)],
        )

        def turn(number: Size, totals: Values) -> tuple[Truth, Values]:
            self.counters, given = list(counters), dict(inputs)
            for at in reversed(self.reduced):
                number, place = number // self.sizes[at], number % self.sizes[at]
                self.counters[at] = constant(place, I64)
                for argument, x in given.items():
                    is_unit = not x.rank or same(x.shape[at], 1)
                    given[argument] = x if is_unit else x.narrow(at, place, 1).unflatten(at, 1)
            values = self.computed(self.yielded, given | dict(zip(self.outputs, totals)))
            return True, [value.expand(*shape) for value in values]

        starts = [self.spread(output).expand(*shape) for output in self.outputs]
        return loop(product(self.sizes[at] for at in self.reduced), True, starts, turn)

    def results(self) -> list[Tensor]:
        if not self.reduced:
            values: Values = self.computed(self.yielded)
        else:
            values = list(map(self._folded, self.outputs, self.yielded))
            values = self._in_turns() if any(value is None for value in values) else values
        return list(map(self._written, self.outputs, values))


@reads(
    *(cls.name for cls in linalg.Linalg.operations if issubclass(cls, LinalgStructuredOperation))
)
def _structured(reader: LinalgReader, source: Any, *operands: Any) -> list[Tensor]:
    maps = [mapping.data for mapping in source.get_indexing_maps()]
    block = source.body.block
    if isinstance(source, PoolingOperation):  # xDSL's body has the window where the output belongs
        block = source.body.clone().block
        block.args[1].replace_all_uses_with(block.args[2])
    return _Structured(reader, block, operands, maps).results()


def _without(rank: int, axes: Sequence[int]) -> AffineMap:
    return AffineMap(
        rank, 0, tuple(AffineExpr.dimension(at) for at in range(rank) if at not in axes)
    )


@reads("linalg.reduce")
def _reduce(reader: LinalgReader, source: Any, x: Tensor, start: Tensor) -> list[Tensor]:
    maps = [_without(x.rank, ()), _without(x.rank, source.dimensions.get_values())]
    return _Structured(reader, source.region.block, [x, start], maps).results()


@reads("linalg.broadcast")
def _broadcast(_: LinalgReader, source: Any, x: Tensor, like: Tensor) -> Tensor:
    for axis in sorted(source.dimensions.get_values()):
        x = x.unsqueeze(axis)
    return x.expand(*like.shape)


@reads("linalg.index")
def _counter(reader: LinalgReader, source: Any) -> Tensor:
    if reader.counters is None:
        raise Invalid("it must be in the body of a structured op")
    counter: Tensor = reader.counters[source.dim.value.data]
    return counter
