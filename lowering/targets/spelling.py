"""The nodes of the targets that have only tensors of known shape, and their generic text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.torch.movement import slice_bound
from onnx_lower.dialects.torch.operands import Full, SliceScatter
from onnx_lower.dialects.torch.record import AnyOp, Shape, TensorInfo, TorchOp, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.functions import arange, cat, where
from onnx_lower.lowering.ir.graph import CALL, IF, Block, Node, foreign_attributes
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.targets.text import TextWriter, dictionary


@dataclass(frozen=True)
class Numbers:
    """An operand that is a list of constants, such as one of TOSA's shapes."""

    values: Shape


class Spelt(NamedTuple):
    name: str
    inputs: tuple[Tensor | Numbers, ...]
    properties: tuple[tuple[str, str], ...]
    types: tuple[tuple[Shape, DType], ...]
    body: tuple[str, ...]  # the lines of its region


class Window(NamedTuple):
    input: Tensor
    dim: int
    start: Tensor
    length: int


class WindowUpdate(NamedTuple):
    input: Tensor
    dim: int
    start: Tensor
    src: Tensor


def _spelt_type(*operands: Any) -> Any:
    types = tuple(TensorInfo(*of) for of in Spelt(*operands).types)
    return types if len(types) != 1 else types[0]


def _window_type(x: TensorInfo, axis: int, start: TensorInfo, length: int) -> TensorInfo:
    return TensorInfo(replaced(x.shape, axis, length), x.dtype)


def _updated_type(x: TensorInfo, *_: object) -> TensorInfo:
    return TensorInfo(x.shape, x.dtype)


SPELT = TorchOp("spelt", Spelt, _spelt_type, NotImplemented)  # one op of the target
WINDOW = TorchOp("window", Window, _window_type, NotImplemented)
WINDOW_UPDATE = TorchOp("window_update", WindowUpdate, _updated_type, NotImplemented)
# It runs while the first of the values that it carries is true. Here an IF takes a tensor too.
WHILE: AnyOp = TorchOp("while", lambda *carried: carried, NotImplemented, NotImplemented)
WRITTEN_OPS: set[AnyOp] = {SPELT, WHILE, IF, CALL, aten.static_cast}


def spelt(
    name: str,
    inputs: Sequence[Tensor | Numbers],
    like: TensorInfo,
    body: Sequence[str] = (),
    **properties: object,
) -> Tensor:
    """With no name, it is its input under another of our types."""
    return op(SPELT, *spelling(name, inputs, [like], body, **properties))


def spelling(
    name: str,
    inputs: Sequence[Tensor | Numbers],
    likes: Sequence[TensorInfo],
    body: Sequence[str] = (),
    **properties: object,
) -> Spelt:
    texts = tuple((key, str(value)) for key, value in sorted(properties.items()))
    return Spelt(name, tuple(inputs), texts, tuple((x.shape, x.dtype) for x in likes), tuple(body))


def array_text(values: Sequence[Any], element: str = "i64") -> str:
    return f"array<{element}{': ' * bool(len(values))}{', '.join(map(str, values))}>"


def filled(full: Full, result: Tensor) -> Tensor:
    value = constant(full.fill_value, full.dtype).value
    assert value is not None
    return current().literal(Literal.of(np.broadcast_to(value, result.static_shape)))  # type: ignore[arg-type]


def slice_update(scatter: SliceScatter[Tensor], result: Tensor) -> Tensor:
    """A join with the parts that stay or, with a step, a choice among the elements."""
    x, patch, axis, start, _, step = scatter
    size, length = x.shape[axis], patch.shape[axis]
    start = slice_bound(start, size, 0, size)
    if step == 1 or (length <= 1) is True:
        return cat([x.slice(axis, 0, start), patch, x.slice(axis, start + length)], axis)
    sources = arange(size) - start
    is_new = (sources >= 0) & (sources % step).eq(0) & (sources < length * step)
    spread = patch.take(sources.quotient(step).clamp(0, length - 1), axis)
    return where(is_new.along(axis, x.rank), spread, x)


class GenericWriter(TextWriter):
    """Writes MLIR's generic form, which every version of a dialect reads alike."""

    def numbers(self, numbers: Numbers) -> tuple[str, str]:
        """Its name and its type."""
        raise NotImplementedError

    def branch(self, node: Node) -> Sequence[str]:
        raise NotImplementedError

    def loop(self, node: Node) -> Sequence[str]:
        raise NotImplementedError

    def kept(self, node: Node) -> Sequence[str]:
        raise NotImplementedError

    def elements_text(self, literal: Literal) -> str:
        array = literal.array
        if array is None or not array.size or (array.size > 1 and any(array.strides)):
            return super().elements_text(literal)
        number = self.number_text(array.flat[0], literal.dtype)
        return f"dense<{number}> : {self.tensor_type(literal.shape, literal.dtype)}"

    def operand(self, value: Any) -> tuple[str, str]:
        if isinstance(value, Numbers):
            return self.numbers(value)
        return self.name(value), self.type_of(value)

    def head(self, name: str, inputs: Sequence[Any], properties: Any = ()) -> str:
        names = ", ".join(self.operand(x)[0] for x in inputs)
        return f'"{name}"({names}){f" <{dictionary(dict(properties)).strip()}>" * bool(properties)}'

    def signature(self, inputs: Sequence[Any], results: Sequence[Any]) -> str:
        taken, given = (
            ", ".join(self.operand(x)[1] for x in inputs),
            [*map(self.type_of, results)],
        )
        return f"({taken}) -> {given[0] if len(given) == 1 else '(' + ', '.join(given) + ')'}"

    def tail(self, node: Node, inputs: Sequence[Any], results: Sequence[Any] | None = None) -> str:
        types = self.signature(inputs, node.results if results is None else results)
        kept = node.args.callee.attributes if node.op is CALL else {}
        return f"{dictionary({**kept, **foreign_attributes(node)})} : {types}{self.location}"

    def region_of(
        self, block: Block, end: str, args: Sequence[Any], more: Sequence[Any] = ()
    ) -> None:
        """`more` are yielded after the block's own results."""
        outer = {x: self.names.get(x) for x in args}
        self.names.update({x: self.fresh("arg_") for x in args})
        if args:
            self.line(f"^bb0({', '.join(': '.join(self.operand(x)) for x in args)}):")
        with self.region():
            self.nodes(block)
            results = [*block.results, *more]
            self.line(f"{self.head(end, results)} : {self.signature(results, [])}")
        self.names.update({x: name for x, name in outer.items() if name})

    def node(self, node: Node) -> Sequence[str]:
        if node.op is aten.static_cast:
            return [self.name(node.args.input)]
        if node.op is not SPELT:
            return {IF: self.branch, WHILE: self.loop, CALL: self.kept}[node.op](node)
        name, inputs, properties, _, body = node.args
        if not name:
            return [self.name(inputs[0])]
        head = self.head(name, inputs, properties)
        if not body:
            return self.open(len(node.results), head + self.tail(node, inputs))
        results = self.open(len(node.results), f"{head} ({{")
        for line in body:
            self.line(line)
        self.line(f"}}){self.tail(node, inputs)}")
        return results
