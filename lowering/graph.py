"""The torch dialect in the form that the builder, the passes and the engines work on.

It holds what the xDSL ops hold, but constants, lists and size arithmetic are plain Python values in
`Node.args`, and sizes stay symbolic. `reading` and `writing` convert between the two.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.signature import Input, Output
from onnx_lower.dialects.sizes import Expression, symbols
from onnx_lower.dialects.torch.record import TensorInfo, TorchOp, ValueInfo
from onnx_lower.dialects.types import TorchType

if TYPE_CHECKING:
    from onnx_lower.lowering.tensor import Tensor


def _structural(*_: Any) -> None:
    raise AssertionError("structural nodes have no rule or evaluation")


# A literal's one argument is its `Literal`; it is in no block. An If's is its condition. A Loop's
# are its limit, its first condition and its carried values; its block takes the iteration number
# and the carried values, and gives the next condition and the next carried values.
LITERAL, IF, LOOP = (
    TorchOp(name, _structural, _structural) for name in ("vtensor.literal", "prim.If", "prim.Loop")
)


@dataclass(slots=True, eq=False, repr=False)
class Node:
    op: TorchOp
    args: tuple[Any, ...]
    origin: Origin | None
    results: tuple[Any, ...] = ()
    blocks: tuple[Block, ...] = ()
    seed: float | None = None


class Opaque(ValueInfo):
    """A value that is not a ranked tensor: a sequence, an optional, or a scalar behind a symbol."""

    __slots__ = ("depth", "node")

    def __init__(self, type: TorchType, node: Node | None, depth: int) -> None:
        self.type, self.node, self.depth = type, node, depth


class Keyed(NamedTuple):
    """A sequence of dictionaries, which only an output can be: a matrix, and its columns' keys."""

    matrix: Tensor
    keys: tuple[int | str, ...]


Value: TypeAlias = "Tensor | Opaque"


@dataclass(slots=True, eq=False, repr=False)
class Block:
    args: tuple[Any, ...] = ()
    nodes: list[Node] = field(default_factory=list)
    results: tuple[Any, ...] = ()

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
    attributes: dict[str, Any] = field(default_factory=dict)  # of the module, carried along

    def prune(self) -> None:
        """Drops the nodes that neither a result nor an assertion needs."""
        _prune(self.body, set())

    def use_counts(self) -> Counter[Any]:
        """How often each value's contents are used; reading a size does not count."""
        counts = Counter(values_in(self.body.results, sizes=False))
        for node in self.body.walk():
            counts.update(values_in(node.args, sizes=False))
            for block in node.blocks:
                counts.update(values_in(block.results, sizes=False))
        return counts


def values_in(args: Iterable[Any], sizes: bool = True) -> Iterator[Any]:
    """The values that arguments mention; with `sizes`, also those that their symbols come from."""
    for arg in args:
        if isinstance(arg, TensorInfo | ValueInfo):
            yield arg
        elif type(arg) is tuple:
            yield from values_in(arg, sizes)
        elif sizes and isinstance(arg, Expression):
            for symbol in symbols(arg):
                yield symbol.source


def _has_effect(node: Node) -> bool:
    if node.blocks:
        return any(_has_effect(inner) for block in node.blocks for inner in block.nodes)
    return not node.results


def _prune(block: Block, live: set[Any]) -> None:
    live.update(values_in(block.results))
    kept = []
    for node in reversed(block.nodes):
        if not live.isdisjoint(node.results) or _has_effect(node):
            kept.append(node)
            live.update(values_in(node.args))
            for inner in node.blocks:
                _prune(inner, live)
    block.nodes = kept[::-1]
