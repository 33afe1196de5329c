"""Turns nodes into host code: runs of kernels, and the scalars, branches and loops between them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import Symbol, product
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import IF, LOOP, SIZE, Node, values_in, values_used_by
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.ops import DRAW
from onnx_lower.native.rules import UPDATES, VIEWS
from onnx_lower.native.runtime import state
from onnx_lower.native.runtime.code import HostCode, Number, Op, Word, equal, smaller
from onnx_lower.native.runtime.guards import Guards
from onnx_lower.native.runtime.launching import Launcher
from onnx_lower.native.runtime.numbers import Numbers
from onnx_lower.native.schedule.commands import Buffer
from onnx_lower.native.schedule.fusing import Fuser
from onnx_lower.native.schedule.places import NOTHING
from onnx_lower.native.schedule.runs import steps_of

SCALAR_OPS = {SIZE, DRAW, aten.item, aten.truth, aten.runtime_assert}
_SHARED_COPY = 1 << 20  # bytes


class Held(NamedTuple):
    """A dense tensor. Its block is 0 where the memory is a constant's or the caller's."""

    block: Number
    address: Number


class Host:
    """`outer_symbol` gives the sizes that no node here defines."""

    def __init__(
        self, code: HostCode, fuser: Fuser, outer_symbol: Callable[[Symbol], Number]
    ) -> None:
        self.code, self.fuser, self.guards = code, fuser, Guards()
        self.numbers, self.outer_symbol = Numbers(code, self._symbol), outer_symbol
        self.held: dict[Tensor, Held] = {}
        # Scalars have no axis. A tensor's sizes are here if they cannot be computed from others.
        self.scalars: dict[tuple[Any, int | None], Number] = {(NOTHING.source, None): 0}
        self._defined: set[Any] = set()
        self._leaving: set[Any] = set()
        self._result_memory: dict[Tensor, Callable[[], Number]] = {}

    def _symbol(self, symbol: Symbol) -> Number:
        source, axis = symbol.source, symbol.axis
        if (source, axis) in self.scalars:
            return self.scalars[source, axis]
        if source in self._defined and axis is not None:
            return self.numbers.of(source.shape[axis])
        return self.outer_symbol(symbol)

    def bytes_of(self, x: Tensor) -> Number:
        return self.numbers.of(product(x.shape)) * x.dtype.itemsize

    def reserved(self, number: int, y: Tensor) -> Word:
        """Memory of the session's own for a result, which lasts until the next run."""
        slot, subject = (
            state.RESULTS + 2 * len(state.SLOT) * number,
            self.code.subject(self.numbers.origin),
        )
        return self.code.result(Op.RESERVE, self.bytes_of(y), subject, slot)

    def run(
        self, nodes: Sequence[Node], results: Sequence[Tensor], memory: Callable[[int], Number]
    ) -> list[Number]:
        """Gives the results' addresses. `memory` gives the place for each, by its number."""
        self._leaving = set(results)
        first_places = {y: at for at, y in reversed(list(enumerate(results)))}
        addresses: dict[int, Number] = {}
        self._result_memory = {
            y: lambda at=at: addresses.setdefault(at, memory(at))  # type: ignore[misc]
            for y, at in first_places.items()
        }
        with self._nodes(nodes, (), results):
            for at, y in enumerate(results):
                if at not in addresses:
                    addresses[at] = memory(at)
                    self._copy(y, addresses[at])
        return [addresses[at] for at in range(len(results))]

    def _copy(self, x: Tensor, address: Number) -> None:
        """A large one is worth a kernel, which the threads share."""
        count, source = product(x.shape), self._held(x).address
        if not isinstance(count, int) or count * x.dtype.itemsize < _SHARED_COPY:
            return self.code.emit(Op.COPY, 0, address, source, self.bytes_of(x))
        places = {Buffer(count, x.dtype): at for at in (source, address)}
        Launcher(self.numbers, places.get).launch_all(self.fuser.copying(*places))

    def _held(self, x: Tensor) -> Held:
        if x not in self.held:
            assert x.value is not None
            self.held[x] = Held(0, self.code.address_of(np.ascontiguousarray(x.value)))
        return self.held[x]

    def _count_user(self, op: Op, x: Tensor) -> None:
        if isinstance(block := self._held(x).block, Word):
            self.code.emit(op, 0, block)

    @contextmanager
    def _nodes(
        self, nodes: Sequence[Node], arguments: Sequence[Any], results: Sequence[Any]
    ) -> Iterator[None]:
        """Each tensor is let go after its last use; the results, after the `with` statement."""
        steps = list(steps_of(nodes))
        last_use = dict.fromkeys(arguments, -1)
        for at, step in enumerate(steps):
            for node in step if isinstance(step, list) else [step]:
                last_use.update({x: at for x in values_used_by(node) if x in last_use})
                last_use.update(dict.fromkeys(node.results, at))
        last_use.update({y: len(steps) for y in values_in(results, sizes=False) if y in last_use})
        self._defined.update(last_use)
        dying = defaultdict(list)
        for value, at in last_use.items():
            dying[at].append(value)

        def let_go(at: int) -> None:
            for x in dying[at]:
                if x in self.held:
                    self._count_user(Op.RELEASE, x)

        let_go(-1)
        for at, step in enumerate(steps):
            if isinstance(step, list):
                self._kernels(step, dying[at])
            else:
                self._node(step)
            let_go(at)
        yield
        let_go(len(steps))

    def _guard(self, node: Node) -> None:
        self.numbers.origin = node.origin
        for holds, message in self.guards.of(node):
            self.numbers.require(holds, message)

    def _node(self, node: Node) -> None:
        code, numbers = self.code, self.numbers
        numbers.origin = node.origin
        if node.op is IF:
            self._branch(node)
        elif node.op is LOOP:
            self._loop(node)
        elif assertion := node.operands_of(aten.runtime_assert):
            numbers.require(assertion.condition, assertion.message)
        elif node.op is SIZE:
            self.scalars[node.results[0], None] = numbers.of(node.args[0])
        elif draw := node.operands_of(DRAW):
            count = Word(code, state.DRAWS)
            code.emit(Op.TIMES_PLUS, count.index, count, 1, 1)
            entropy = 0 if draw.is_seeded else Word(code, state.ENTROPY)
            self.scalars[node.results[0], None] = code.result(Op.TIMES_PLUS, count, 1, entropy)
        else:
            self._guard(node)
            x, (y,) = node.args[0], node.results
            if node.op in VIEWS:
                self.held[y] = self._held(x)
                self._count_user(Op.RETAIN, y)
            else:
                is_signed = dtypes.kind(x.dtype) == "i"
                self.scalars[y, None] = code.read(
                    self._held(x).address, x.dtype.itemsize, is_signed
                )

    def _allocated(self, y: Tensor) -> Held:
        if y in self._result_memory:
            return Held(0, self._result_memory[y]())
        subject = self.code.subject(self.numbers.origin)
        block = self.code.result(Op.ALLOCATE, self.bytes_of(y), subject)
        return Held(block, block + state.LINE)

    def _unshared(self, x: Tensor) -> Held:
        """The memory of a tensor that is about to die, or a copy if anyone else can see that."""
        code, old = self.code, self._held(x)
        block, address, users = map(code.variable, (*old, 0))
        with code.when(old.block):
            code.assign(users, code.read(old.block + 8 * state.USERS))
        with code.when(equal(equal(users, 1), 0)):
            size = self.bytes_of(x)
            code.emit(Op.ALLOCATE, block.index, size, code.subject(self.numbers.origin))
            code.emit(Op.TIMES_PLUS, address.index, block, 1, state.LINE)
            code.emit(Op.COPY, 0, address, old.address, size)
            self._count_user(Op.RELEASE, x)
        del self.held[x]
        return Held(block, address)

    def _kernels(self, nodes: Sequence[Node], dying: Collection[Any]) -> None:
        for node in nodes:
            self._guard(node)
        inside = Counter(x for node in nodes for x in values_in(node.args, sizes=False))
        made = [node.results[0] for node in nodes]
        stored = [y for y in made if inside[y] < self.fuser.uses[y] or y in self._leaving]
        is_made = set(made)
        inputs = [x for x in inside if x not in is_made and x.value is None]
        buffers = {x: Buffer(product(x.shape), x.dtype) for x in (*inputs, *stored)}
        owners = {buffer: x for x, buffer in buffers.items()}
        first = nodes[0]
        old: Any = first.args[0] if first.op in UPDATES else None
        if old in dying and inside[old] == 1 and made[0] not in self._result_memory:
            self.numbers.origin = first.origin
            self.held[made[0]], buffers[made[0]] = self._unshared(old), buffers[old]
            owners[buffers[old]] = made[0]

        def address(buffer: Buffer) -> Number | None:
            if (x := owners.get(buffer)) is None:
                return None
            if x not in self.held:
                self.held[x] = self._allocated(x)
            return self.held[x].address

        Launcher(self.numbers, address).launch_all(self.fuser.scheduled(nodes, buffers))
        for y in stored:  # no kernel writes one that is empty
            address(buffers[y])

    # A value that a region gives is a few words: see `_words_of`.

    def _declared(
        self, values: Sequence[Any], words: Sequence[list[Word]] = ()
    ) -> list[list[Word]]:
        """Gives each value new words, or those of its counterpart."""
        counts = (2 + x.rank if isinstance(x, Tensor) else 1 for x in values)
        words = words or [[self.code.new() for _ in range(count)] for count in counts]
        for x, own in zip(values, words):
            if isinstance(x, Tensor):
                self.held[x] = Held(*own[:2])
                self.scalars |= {(x, axis): size for axis, size in enumerate(own[2:])}
            else:
                self.scalars[x, None] = own[0]
        return list(words)

    def _words_of(self, x: Any) -> list[Number]:
        """A tensor's block, with one more user, its address and its sizes. Or a scalar."""
        if not isinstance(x, Tensor):
            is_value = (x, None) in self.scalars if hasattr(x, "node") else False
            return [self.scalars[x, None] if is_value else self.numbers.of(x)]
        self._count_user(Op.RETAIN, x)
        return [*self._held(x), *map(self.numbers.of, x.shape)]

    def _copies(self, values: Sequence[Any]) -> list[list[Word]]:
        return [list(map(self.code.variable, self._words_of(x))) for x in values]

    def _assign(self, targets: Sequence[list[Word]], sources: Sequence[Sequence[Number]]) -> None:
        for words, numbers in zip(targets, sources, strict=True):
            for target, number in zip(words, numbers, strict=True):
                self.code.assign(target, number)

    def _branch(self, node: Node) -> None:
        holds, results = self.numbers.of(node.args[0]), self._declared(node.results)
        for block, is_taken in zip(node.blocks, (holds, equal(holds, 0))):
            with self.code.when(is_taken), self._nodes(block.nodes, block.args, block.results):
                self._assign(results, list(map(self._words_of, block.results)))

    def _loop(self, node: Node) -> None:
        code, (block,) = self.code, node.blocks
        limit = self.numbers.of(node.args[0])
        (again,), *carried = self._copies(node.args[1:])
        count = code.variable(0)
        self._declared(block.args, [[count], *carried])
        with code.while_(lambda: smaller(again, count < limit)):
            with self._nodes(block.nodes, block.args, block.results):
                following = self._copies(block.results)
            self._assign([[again], *carried], following)
            code.emit(Op.TIMES_PLUS, count.index, count, 1, 1)
        self._declared(node.results, carried)
