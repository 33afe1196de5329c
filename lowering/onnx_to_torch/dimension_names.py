"""What it means when axes of the inputs share a name.

Exporters reuse names on axes that have nothing in common, so a name is only a hint. Axes are tied
to one size, which is asserted on entry, once a node needs them equal or could broadcast them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onnx_lower.dialects.errors import quoted
from onnx_lower.dialects.signature import Input
from onnx_lower.dialects.sizes import Condition, Size, Term, substituted, symbols
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.tensor import Tensor

# What exporters write for "any size".
_PLACEHOLDERS = {"none", "null", "unk", "unknown", "dynamic", "any", "*"}
# Each new tie starts the lowering again, which these bound.
_FEW_AXES = 4  # with more under one name, as in a cache, all are tied at once
_MAX_ROUNDS = 8  # after this, so are all names


class Axis(NamedTuple):
    input: int
    axis: int


class NewTie(Exception):
    """The lowering must start again, as some axes have been found to share a size."""


class Ties:
    def __init__(self, inputs: Sequence[Input]) -> None:
        self._namesakes: dict[str, list[Axis]] = defaultdict(list)
        for at, declared in enumerate(inputs):
            shape = getattr(declared.type, "shape", None) or ()
            for axis, (name, size) in enumerate(zip(declared.dims, shape)):
                if name and size is None and name.lower() not in _PLACEHOLDERS:
                    self._namesakes[name].append(Axis(at, axis))
        self._leaders = {axis: axis for axes in self._namesakes.values() for axis in axes}
        self._rounds = 0
        # For the key of each symbol that is not tied to all its namesakes yet:
        self._loose: dict[str, tuple[str, Axis]] = {}
        self._if_tied: dict[str, Size] = {}

    def assert_on_entry(self, builder: Builder) -> None:
        """Gives tied axes one symbol, and has the builder report what it is asked to require."""

        def size(axis: Axis) -> Size:
            tensor: Tensor = builder.block.args[axis.input]
            return tensor.shape[axis.axis]

        self._loose, self._if_tied = {}, {}
        for name, axes in self._namesakes.items():
            for axis in axes:
                owner = quoted(builder.graph.inputs[axis.input].name)
                message = f"input {owner} disagrees on the size {quoted(name)}"
                builder.require(size(self._leaders[axis]) == size(axis), message)
        builder.share_argument_sizes()
        for name, axes in self._namesakes.items():
            leaders = {self._leaders[axis] for axis in axes}
            for leader in leaders if len(leaders) > 1 else ():
                self._loose[str(size(leader))] = name, leader
                self._if_tied[str(size(leader))] = size(axes[0])
        builder.before_asserting = self._notice if self._loose else None

    def _notice(self, condition: Condition) -> None:
        met: dict[str, list[Axis]] = defaultdict(list)
        for symbol in symbols(condition):
            if symbol.key in self._loose:
                name, axis = self._loose[symbol.key]
                met[name].append(axis)
        met = {name: axes for name, axes in met.items() if len(axes) > 1}
        if met and substituted(condition, self._if_tied) is True:
            self._rounds += 1
            for name, axes in (met if self._rounds < _MAX_ROUNDS else self._namesakes).items():
                namesakes = self._namesakes[name]
                self._tie(axes if len(namesakes) <= _FEW_AXES else namesakes)
            raise NewTie

    def _tie(self, axes: Iterable[Axis]) -> None:
        joined = {self._leaders[axis] for axis in axes}
        first = min(joined)
        self._leaders = {a: first if old in joined else old for a, old in self._leaders.items()}


def tied_axes(graph: Graph) -> list[tuple[Axis, Axis]]:
    """The pairs of axes that the graph takes to have one size."""
    first: dict[str, Axis] = {}
    pairs = []
    for at, value in enumerate(graph.body.args):
        for axis, size in enumerate(value.shape if isinstance(value, Tensor) else ()):
            here = Axis(at, axis)
            if isinstance(size, Term) and first.setdefault(size.key, here) != here:
                pairs.append((first[size.key], here))
    return pairs
