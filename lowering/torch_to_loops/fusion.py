"""Replaces ops by nests, with each elementwise producer inside the nest that needs it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.loops.nest import (
    ZERO,
    Affine,
    Apply,
    Load,
    Nest,
    Number,
    Position,
    Scalar,
    counters,
    evaluated_at,
)
from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import (
    CALL,
    FOREIGN,
    IF,
    LOOP,
    Block,
    Graph,
    Node,
    foreign_attributes,
    values_in,
    values_used_by,
)
from onnx_lower.lowering.ir.own_sizes import detach_own_sizes
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.torch_to_loops import NESTS
from onnx_lower.lowering.torch_to_loops.nodes import NEST, Nested

RESHAPES: set[AnyOp] = {
    aten.view,
    aten.flatten,
    aten.unflatten,
    aten.unsqueeze,
    aten.squeeze,
    aten.static_cast,
}
_MAX_OPS, _MAX_READS = 48, 12  # in one nest
_MAX_COPIED = 2  # ops of a nest that reads no tensor, and that each user computes again
_STORED = None  # among a value's users: one that needs it in memory


def _unit_view(x: Tensor, result: Tensor) -> Nest | None:
    """A view that only adds or drops axes of size 1."""
    old, new = (
        [axis for axis, size in enumerate(tensor.shape) if not same(size, 1)]
        for tensor in (x, result)
    )
    if len(old) != len(new) or not all(same(x.shape[a], result.shape[b]) for a, b in zip(old, new)):
        return None
    loops = {a: counters(result.rank)[b] for a, b in zip(old, new)}
    return Nest.map(result.shape, Load(x, tuple([loops.get(a, ZERO) for a in range(x.rank)])))


def _own_nest(node: Node) -> Nest | None:
    if node.op in RESHAPES:
        return _unit_view(node.args.input, node.results[0])
    if node.op in NESTS and node.op is not aten.slice:  # which a target has as it is
        return NESTS[node.op](node.args, node.results[0])
    return None


def _loads(value: Scalar) -> list[Load]:
    """Of an op's own nest, which is a small tree."""
    inner = [load for operand in value.operands for load in _loads(operand)]
    return [*inner, value] if isinstance(value, Load) else inner


def _is_mapped(load: Load) -> bool:
    return all(isinstance(i, Affine) and (i.loop is not None or i is ZERO) for i in load.indices)


def _repeats(load: Load, nest: Nest) -> bool:
    """Whether the nest reads each element several times."""
    read = {index.loop for index in load.indices if isinstance(index, Affine)}
    return any(loop not in read and not same(size, 1) for loop, size in enumerate(nest.sizes))


class _Fusion:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.nests = {node.results[0]: nest for node in block.nodes if (nest := _own_nest(node))}
        self.loads = {y: _loads(nest.value) for y, nest in self.nests.items()}
        self.inlined: set[Tensor] = set()

    def free_values(self) -> set[Tensor]:
        """Those that cost next to nothing: views and broadcasts, fills and counters."""
        free: set[Tensor] = set()
        cost: dict[Tensor, int] = {}  # in ops, of those that read no tensor
        for y, nest in self.nests.items():
            loads = self.loads[y]
            if nest.combine or not all(map(_is_mapped, loads)):
                continue
            sources = [load.source for load in loads if load.source.scalar() is None]
            if all(x in cost for x in sources):
                cost[y] = sum(cost[x] for x in sources) + isinstance(nest.value, Apply)
            if isinstance(nest.value, Load | Position) or cost.get(y, _MAX_OPS) <= _MAX_COPIED:
                free.add(y)
        return free

    def choose(self) -> None:
        """From the last node to the first, finds the values that need not be stored."""
        free = self.free_values()
        # For each value, the stored values whose nests use it, and whether they repeat it.
        users: dict[Any, dict[Tensor | None, bool]] = defaultdict(dict)
        ops = Counter[Any]()
        reads: dict[Any, set[Tensor]] = defaultdict(set)
        for x in values_in(self.block.results):
            users[x][_STORED] = True
        for node in reversed(self.block.nodes):
            y = node.results[0] if node.results else None
            if y is None or y not in self.nests:
                for x in values_used_by(node, sizes=True):
                    users[x][_STORED] = True
                continue
            nest, homes, loads = self.nests[y], users[y], self.loads[y]
            if not homes:
                continue
            fits = all(ops[home] < _MAX_OPS and len(reads[home]) < _MAX_READS for home in homes)
            is_once = len(homes) == 1 and not any(homes.values()) and not nest.combine
            if fits and (y in free or is_once) and not node.attributes:
                self.inlined.add(y)
            else:
                homes = {_STORED: True}
            for home, repeated in homes.items():
                stored = home is _STORED
                home = y if stored else home
                ops[home] += 1
                reads[home].discard(y)
                reads[home].update(load.source for load in loads if load.source.scalar() is None)
                for load in loads:
                    # A stored view or transpose is an op of its own, and so is one with attributes.
                    is_apart = stored and (node.op in RESHAPES or bool(node.attributes))
                    key = _STORED if is_apart or not _is_mapped(load) else home
                    again = key is _STORED or (repeated and not stored) or _repeats(load, nest)
                    users[load.source][key] = users[load.source].get(key, False) or again
        self.stored = {y for y in self.nests if y not in self.inlined or _STORED in users[y]}

    def fused(self, value: Scalar, node: Node) -> Scalar:
        if isinstance(value, Apply):
            operands = tuple([self.fused(operand, node) for operand in value.operands])
            return Apply(value.op, value.dtype, operands, node.origin)
        if not isinstance(value, Load):
            return value
        x, indices = value.source, value.indices
        if x.scalar() is not None and dtypes.kind(x.dtype) != "c":
            return Number(x.value.reshape(())[()], x.dtype)
        if not node.attributes and x in self.inlined and _is_mapped(value):
            return evaluated_at(self.nests[x].value, indices)  # type: ignore[arg-type]
        places = [i if isinstance(i, Affine) else self.fused(i, node) for i in indices]
        return Load(x, tuple(places))

    def apply(self) -> None:
        self.choose()
        nodes, self.block.nodes = self.block.nodes, []
        for node in nodes:
            y = node.results[0] if node.results else None
            if y is not None and y in self.nests:
                value = self.fused(self.nests[y].value, node)
                self.nests[y] = replace(self.nests[y], value=value)
                if y not in self.stored:
                    continue
                if node.op not in RESHAPES:
                    node.op, node.args = NEST, Nested.of(self.nests[y])
            self.block.nodes.append(node)


def _fuse(block: Block) -> None:
    nodes, block.nodes = block.nodes, []
    for node in nodes:
        for inner in node.blocks:
            _fuse(inner)
        node.attributes = foreign_attributes(node)
        if node.op not in (IF, LOOP, CALL, FOREIGN) and [*map(type, node.results)] == [Tensor]:
            block.nodes += detach_own_sizes(node) or ()
        block.nodes.append(node)
    _Fusion(block).apply()


def fuse(graph: Graph) -> None:
    """Views, slices and joins stay as they are, unless a view only adds or drops units."""
    _fuse(graph.body)
    graph.prune()
