"""A function of the torch dialect, in the form that the builder, the passes and the engines use.

It holds what the xDSL ops hold, but constants, lists and size arithmetic are plain Python values in
`Node.args`, and sizes stay symbolic. `reading` and `writing` convert between the two.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from xdsl.ir import Attribute, Operation, SSAValue

from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.signature import Input, Output
from onnx_lower.dialects.sizes import Expression, symbols
from onnx_lower.dialects.torch.record import OPS, AnyOp, TensorInfo, TorchOp, ValueInfo
from onnx_lower.dialects.torch.syntax import OWN_ATTRIBUTES
from onnx_lower.dialects.types import TorchType
from onnx_lower.lowering.ir.shortcuts import NO_SHORTCUTS, Shortcuts

if TYPE_CHECKING:
    from onnx_lower.lowering.ir.tensor import Tensor

Attributes: TypeAlias = Mapping[str, Attribute]
_Operands = TypeVar("_Operands")

SEED = "onnx_lower.seed"  # an attribute of a random op


class Constant(NamedTuple):
    literal: Literal


class Foreign(NamedTuple):
    """An op that is not ours. `values` stand for `sources`, which it uses from outside."""

    op: Operation
    sources: list[SSAValue]
    values: tuple[Any, ...]


@dataclass(eq=False)
class Function:
    name: str  # a writer makes it unique
    graph: Graph
    attributes: Attributes
    has_body: bool = True  # or its graph is only a signature


class Call(NamedTuple):
    callee: Function
    operands: tuple[Any, ...]


def _no_rule(*_: object) -> None:
    raise AssertionError("structural nodes have no rule or evaluation")


def _unnamed(*operands: object) -> tuple[object, ...]:
    return operands


LITERAL = TorchOp("vtensor.literal", Constant, _no_rule, _no_rule)  # it is in no block
FOREIGN = TorchOp("foreign", Foreign, _no_rule, _no_rule)
CALL = TorchOp("call", Call, _no_rule, _no_rule)
IF = TorchOp("prim.If", _unnamed, _no_rule, _no_rule)  # its one argument is its condition
# A loop's arguments are its limit, its first condition and its carried values. Its block takes the
# iteration number and the carried values, and gives the next condition and the next carried values.
LOOP = TorchOp("prim.Loop", _unnamed, _no_rule, _no_rule)
SIZE = TorchOp("size", _unnamed, _no_rule, int)  # gives its one argument, for a symbol to stand for


@dataclass(slots=True, eq=False, repr=False)
class Node:
    op: AnyOp
    args: Any  # the op's named tuple of operands
    origin: Origin | None
    results: tuple[Any, ...] = ()
    blocks: tuple[Block, ...] = ()
    attributes: Attributes | None = None  # a node that has any is never merged or folded away

    def operands_of(self, op: TorchOp[..., _Operands]) -> _Operands | None:
        """The arguments, if this is that op."""
        operands: _Operands | None = self.args if self.op is op else None
        return operands


class Opaque(ValueInfo):
    """A value that is not a ranked tensor: a sequence, an optional, or a scalar behind a symbol."""

    __slots__ = ("depth", "node")

    def __init__(self, type: TorchType, node: Node | None, depth: int) -> None:
        self.type, self.node, self.depth = type, node, depth


@dataclass(frozen=True)
class Keyed:
    """A sequence of dictionaries, which only an output can be: a matrix, and its columns' keys."""

    matrix: Tensor
    keys: tuple[int | str, ...]


Value: TypeAlias = "Tensor | Opaque"


@dataclass(slots=True, eq=False, repr=False)
class Block:
    args: tuple[Any, ...] = ()
    nodes: list[Node] = field(default_factory=list)
    results: tuple[Any, ...] = ()
    attributes: Attributes | None = None  # of its terminator

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Graph:
    inputs: list[Input]
    outputs: list[Output]
    body: Block = field(default_factory=Block)
    symbol_count: int = 0
    attributes: dict[str, Attribute] = field(default_factory=dict)  # of the module, carried along
    outlined: dict[object, Function] | None = None  # None where decompositions must make no calls
    unwanted: Mapping[AnyOp, Any] = field(default_factory=dict)  # a decomposition for each
    shortcuts: Shortcuts = NO_SHORTCUTS  # of the engine that it is lowered for

    def callees(self) -> list[Function]:
        calls = (node.operands_of(CALL) for node in self.body.walk())
        return list(dict.fromkeys(call.callee for call in calls if call))

    def with_callees(self) -> Iterator[Graph]:
        """Each graph once. Its calls are looked for only after it has been visited."""
        graphs = [self]
        seen = {self}
        for graph in graphs:
            yield graph
            found = [f.graph for f in graph.callees() if f.has_body and f.graph not in seen]
            graphs += found
            seen.update(found)

    def ops(self) -> set[AnyOp]:
        return {node.op for node in self.body.walk()}

    @property
    def is_torch(self) -> bool:
        """Whether the torch dialect has all its ops."""
        return all(op.name in OPS or op in (IF, LOOP, CALL, FOREIGN) for op in self.ops())

    def prune(self) -> None:
        """Drops the nodes that neither a result, an assertion nor a foreign op needs."""
        _prune(self.body, set())

    def use_counts(self) -> Counter[Value]:
        """How often each value's contents are used; reading a size does not count."""
        counts = Counter(values_in(self.body.results, sizes=False))
        for node in self.body.walk():
            counts.update(values_in(node.args, sizes=False))
            for block in node.blocks:
                counts.update(values_in(block.results, sizes=False))
        return counts


def values_in(args: Iterable[object], sizes: bool = True) -> Iterator[Any]:
    """The values that arguments mention; with `sizes`, also those that their symbols come from."""
    for arg in args:
        if isinstance(arg, _VALUES):
            yield arg
        elif isinstance(arg, tuple):
            yield from values_in(arg, sizes)
        elif sizes and isinstance(arg, Expression):
            for symbol in symbols(arg):
                yield symbol.source


_VALUES = TensorInfo, ValueInfo


def values_used_by(node: Node, sizes: bool = False) -> Iterator[Any]:
    """Its operands, and whatever its regions use."""
    yield from values_in(node.args, sizes)
    for block in node.blocks:
        yield from values_in(block.results, sizes)
        for inner in block.nodes:
            yield from values_used_by(inner, sizes)


def with_tensors(arg: Any, replacement: Callable[[Any], object]) -> Any:
    """A node's arguments, with each tensor replaced."""
    if isinstance(arg, tuple):
        return tuple.__new__(type(arg), [with_tensors(item, replacement) for item in arg])
    return replacement(arg) if isinstance(arg, TensorInfo) else arg


def foreign_attributes(node: Node) -> dict[str, Attribute]:
    attributes = node.attributes or {}
    return {name: x for name, x in attributes.items() if not name.startswith(OWN_ATTRIBUTES)}


def _has_effect(node: Node) -> bool:
    if node.blocks:
        return any(_has_effect(inner) for block in node.blocks for inner in block.nodes)
    return not node.results or node.op is FOREIGN


def _prune(block: Block, live: set[Value]) -> None:
    live.update(values_in(block.results))
    kept = []
    for node in reversed(block.nodes):
        if not live.isdisjoint(node.results) or _has_effect(node):
            kept.append(node)
            live.update(values_in(node.args))
            for result in node.results:  # a later pass may need its sizes
                live.update(values_in(getattr(result, "shape", ())))
            for inner in node.blocks:
                _prune(inner, live)
    block.nodes = kept[::-1]
