"""A graph as a list of steps over numbered slots: made once, and run by both engines."""

from __future__ import annotations

import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnx_lower.dialects.errors import Error, MissingPackage, RunError
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.plain_attributes import values_of
from onnx_lower.dialects.sizes import Expression, Symbol, as_python, same, symbols
from onnx_lower.dialects.torch import OPS
from onnx_lower.interpreter.ownership import is_private
from onnx_lower.interpreter.profile import Profile
from onnx_lower.lowering.ir.graph import (
    IF,
    LOOP,
    SEED,
    Block,
    Graph,
    Node,
    Opaque,
    values_in,
    values_used_by,
)
from onnx_lower.lowering.ir.tensor import Tensor

Slots: TypeAlias = list[Any]
Action: TypeAlias = Callable[[Slots], None]

_REUSE_FROM = 1 << 12  # elements; a smaller result is quicker to allocate than to check
_STRIP = 64


class Step(NamedTuple):
    action: Action
    dead: Sequence[int]  # slots to free afterwards
    origin: Origin | None


def _run(steps: Sequence[Step], slots: Slots) -> None:
    origin = None
    try:
        for action, dead, origin in steps:  # noqa: B007
            action(slots)
            for index in dead:
                slots[index] = None
    except (RunError, MissingPackage):
        raise
    except (Error, ValueError, IndexError, ArithmeticError, MemoryError) as error:
        raise RunError.at(origin, error) from None


def _getter(indices: Sequence[int]) -> Callable[[Slots], Sequence[Any]]:
    return (
        itemgetter(*indices)
        if len(indices) > 1
        else itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))
    )


def _expressions(args: Iterable[Any]) -> Iterable[Expression]:
    for arg in args:
        if isinstance(arg, Expression):
            yield arg
        elif isinstance(arg, tuple):
            yield from _expressions(arg)


class _Planner:
    def __init__(self, graph: Graph, profile: Profile | None) -> None:
        self.profile = profile
        self.template: Slots = []
        self.slots: dict[Any, int] = {}  # of values, symbols and constants
        self.computed: dict[Any, int] = {}  # sizes that the open regions have worked out
        # Sizes are read as soon as their tensor exists, so they never keep it alive.
        self.sizes_of: dict[Any, dict[Symbol, None]] = defaultdict(dict)
        for node in graph.body.walk():
            for expression in _expressions([node.args, *(block.results for block in node.blocks)]):
                for symbol in symbols(expression):
                    self.sizes_of[symbol.source][symbol] = None

    def new(self, key: Any = None, constant: Any = None) -> int:
        self.template.append(constant)
        self.slots[key] = len(self.template) - 1
        return len(self.template) - 1

    def slot(self, arg: Any, steps: list[Step], dead: list[int], origin: Origin | None) -> int:
        if isinstance(arg, Tensor | Opaque):
            return self.slots[arg] if arg in self.slots else self.new(arg, arg.value)  # type: ignore[union-attr]
        if type(arg) is tuple and arg and isinstance(arg[0], Tensor | Opaque):
            index, get = self.new(), _getter([self.slot(item, steps, dead, origin) for item in arg])
            steps.append(
                Step(lambda slots: slots.__setitem__(index, tuple(get(slots))), (), origin)
            )
            dead.append(index)
            return index
        if not any(True for _ in _expressions([arg])):
            key = ("constant", repr(arg))
            return self.slots[key] if key in self.slots else self.new(key, arg)
        if arg not in self.computed:
            self.computed[arg] = self.new()
            steps.append(Step(self.size_action(arg, self.computed[arg]), (), origin))
        return self.computed[arg]

    def size_action(self, arg: Any, index: int) -> Action:
        python = partial(as_python, name_of=lambda symbol: f"s[{self.slots[symbol]}]")
        source = f"({', '.join(map(python, arg))},)" if type(arg) is tuple else python(arg)
        action: Action = eval(
            f"lambda s: s.__setitem__({index}, {source})"
        )  # only numbers and operators
        return action

    def define(self, values: Sequence[Any]) -> tuple[list[int], list[Step]]:
        """Slots for new values, and a step that reads those of their sizes that are used."""
        indices = [self.new(value) for value in values]
        reads = []
        for index, value in zip(indices, values):
            for symbol in self.sizes_of.get(value, ()):
                reads.append((self.new(symbol), index, symbol.axis))

        def read_sizes(slots: Slots) -> None:
            for target, source, axis in reads:
                slots[target] = slots[source] if axis is None else slots[source].shape[axis]

        return indices, [Step(read_sizes, (), None)] if reads else []

    def block(self, block: Block) -> tuple[list[int], list[Step], list[int], list[int]]:
        """The arguments' slots, the steps, the results' slots, and those to free last."""
        known = len(self.computed)
        arguments, steps = self.define(block.args)
        last_user: dict[Any, Node | None] = dict.fromkeys(block.args)
        for node in block.nodes:
            last_user.update({value: node for value in values_used_by(node) if value in last_user})
            last_user.update(dict.fromkeys(node.results, node))
        last_user.update({v: None for v in values_in(block.results, sizes=False) if v in last_user})
        dying = defaultdict(list)
        for value, user in last_user.items():
            dying[user].append(value)
        for node in block.nodes:
            dead: list[int] = []
            operands = [self.slot(arg, steps, dead, node.origin) for arg in node.args]
            results, reads = self.define(node.results)
            action = self.action(node, operands, results, dying[node])
            if self.profile is not None and not node.blocks and node.op.name in OPS:
                action = _timed(action, node, self.profile)
            steps += [Step(action, (), node.origin), *reads]
            steps[-1] = steps[-1]._replace(
                dead=(*dead, *(self.slots[value] for value in dying[node]))
            )
        results = [self.slot(result, steps, [], None) for result in block.results]
        while len(self.computed) > known:
            self.computed.popitem()
        return arguments, steps, results, [self.slots[value] for value in dying[None]]

    def region(self, block: Block) -> Callable[[Slots, list[Any]], list[Any]]:
        """The function empties its list of arguments, so that the steps may reuse their memory."""
        arguments, steps, results, leftovers = self.block(block)

        def run(slots: Slots, values: list[Any]) -> list[Any]:
            for index in reversed(arguments):
                slots[index] = values.pop()
            _run(steps, slots)
            values = [slots[index] for index in results]
            for index in leftovers:
                slots[index] = None
            return values

        return run

    def action(
        self, node: Node, operands: list[int], results: list[int], dying: Sequence[Any]
    ) -> Action:
        get, evaluate = _getter(operands), node.op.evaluate
        if node.op is IF or node.op is LOOP:
            control: Callable[..., Any] = _branch if node.op is IF else _repeat
            evaluate = partial(control, *map(self.region, node.blocks))
            return _storing(lambda slots: evaluate(slots, *get(slots)), results)
        if node.op.random:
            seed = values_of(node.attributes or {}).get(SEED)
            seed = None if seed is None else list(struct.pack("<d", seed))
            evaluate = partial(evaluate, generator=np.random.default_rng(seed))
        if len(results) != 1:
            return _storing(lambda slots: evaluate(*get(slots)) or (), results)
        (target,), (result,) = results, node.results
        if isinstance(result, Tensor) and not result.rank:  # NumPy gives scalars for these
            dtype = result.dtype
            return lambda slots: slots.__setitem__(target, np.asarray(evaluate(*get(slots)), dtype))
        reusable = [
            index
            for index, x in zip(operands if node.op.in_place else (), node.args)
            if isinstance(x, Tensor)
            and x in dying
            and x.rank == result.rank
            and all(map(same, x.shape, result.shape))
        ]
        if not reusable:
            return lambda slots: slots.__setitem__(target, evaluate(*get(slots)))
        spare = reusable[0]

        def in_place(slots: Slots) -> None:
            if slots[spare].size >= _REUSE_FROM and is_private(slots, spare):
                slots[target] = evaluate(*get(slots), out=slots[spare])
            else:
                slots[target] = evaluate(*get(slots))

        return in_place


def _timed(action: Action, node: Node, profile: Profile) -> Action:
    origin, name = node.origin, node.op.name

    def timed(slots: Slots) -> None:
        start = time.perf_counter()
        action(slots)
        profile.add(origin, name, False, time.perf_counter() - start)

    return timed


def _storing(compute: Callable[[Slots], Sequence[Any]], targets: Sequence[int]) -> Action:
    def action(slots: Slots) -> None:
        for index, value in zip(targets, compute(slots)):
            slots[index] = value

    return action


def _branch(yes: Any, no: Any, slots: Slots, holds: bool) -> Any:
    return (yes if holds else no)(slots, [])


def _repeat(body: Any, slots: Slots, limit: int, again: bool, *initial: Any) -> Any:
    state = [again, *initial]
    for number in range(limit):
        if not state[0]:
            break
        state[0] = number
        state = body(slots, state)
    return state[1:]


def _contiguous_copy(x: Any) -> Any:
    if x.size < _REUSE_FROM or x.shape[-1] <= 2 * _STRIP or abs(x.strides[-1]) < 1024:
        return x.copy()
    result = np.empty(x.shape, x.dtype)
    for start in range(0, x.shape[-1], _STRIP):  # or each element read would miss the cache
        result[..., start : start + _STRIP] = x[..., start : start + _STRIP]
    return result


def _handed_over(values: list[Any]) -> list[Any]:
    """Copies whatever is not contiguous, or could be reached by anyone but the caller."""
    for index in range(len(values)):
        if type(values[index]) is list:
            values[index] = [item.copy() for item in values[index]]
        elif values[index] is not None and not (
            values[index].flags.c_contiguous and is_private(values, index)
        ):
            values[index] = _contiguous_copy(values[index])
    return values


class Plan:
    """Safe to run from several threads: each run has slots of its own."""

    def __init__(self, graph: Graph, profile: Profile | None = None) -> None:
        planner = _Planner(graph, profile)
        self._body = planner.region(graph.body)
        self._template = planner.template

    def run(self, inputs: list[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            results = self._body(self._template.copy(), inputs)
        try:
            return _handed_over(results)
        except MemoryError as error:
            raise RunError(f"a result does not fit in memory: {error}") from None
