"""Programs: modules made ready to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from onnx_lower.data.arrays import keyed_rows
from onnx_lower.data.feeds import checked_feeds, is_text
from onnx_lower.data.index_limits import index_limits
from onnx_lower.dialects.builtin_tensors import literal_of
from onnx_lower.dialects.dtypes import STRING
from onnx_lower.dialects.errors import Error, LoweringError, RunError, quoted
from onnx_lower.dialects.onnx.inputs import defaulted_inputs, with_inputs
from onnx_lower.dialects.onnx.ops import OPSETS
from onnx_lower.dialects.signature import (
    Input,
    dropped_inputs,
    has_builtin_tensors,
    inputs_of,
    main_function,
    output_names,
)
from onnx_lower.dialects.torch.constants import LiteralOp
from onnx_lower.dialects.types import StaticShape, TensorType, innermost, with_shape
from onnx_lower.interpreter.plan import Plan
from onnx_lower.interpreter.precompute import precompute
from onnx_lower.interpreter.profile import Profile
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.reading import read_program
from onnx_lower.lowering.ir.shortcuts import NO_SHORTCUTS, Shortcuts
from onnx_lower.lowering.onnx_to_torch.dimension_names import Axis, tied_axes
from onnx_lower.lowering.onnx_to_torch.walk import unsupported_nodes
from onnx_lower.lowering.passes.recognition import recognise_whole_ops
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.pipeline import FOR_INTERPRETER, lowered
from onnx_lower.running.locking import compiling
from onnx_lower.running.source import Source

Engine: TypeAlias = Literal["native", "interpreter"]

_REMEMBERED_CALLS = 256


def _is_elided(op: Operation) -> bool:
    literal = op.literal if isinstance(op, LiteralOp) else literal_of(op.properties.get("value"))
    return literal is not None and literal.array is None


def graph_of_lowered(module: ModuleOp, engine: Engine) -> Graph:
    if any(map(_is_elided, module.walk())):
        raise Error(
            "the IR's weights were elided, so it cannot run; lower it with --weights inline"
        )
    if has_builtin_tensors(main_function(module)):
        from onnx_lower.lowering.linalg_to_torch import read_linalg

        graph = read_linalg(module)
        recognise_whole_ops(graph)
        return graph
    if engine == "interpreter":  # it runs the ops as they are written
        return read_program(module)
    graph = read_program(module, RULES)
    recognise_whole_ops(graph)  # text has its layer norms in pieces
    return graph


class _Variation(NamedTuple):
    """How a call departs from what the model declares. Each is compiled when it first comes."""

    ranks: tuple[tuple[str, StaticShape], ...] = ()  # of inputs with none, or scalars fed as arrays
    overridden: tuple[str, ...] = ()  # initializers that are fed
    trusts_names: bool = True  # whether axes that share a name, and meet, have one size


class _Variant:
    def __init__(self, graph: Graph, compute: Callable[[list[Any]], list[Any]]) -> None:
        self.compute, self.inputs = compute, graph.inputs
        self.names = [declared.name for declared in graph.inputs]
        # An array of objects can hold anything, so these are looked at in every call.
        self.texts = [
            x.name
            for x in graph.inputs
            if isinstance(x.type, TensorType) and x.type.dtype == STRING
        ]
        self.keys = {at: output.keys for at, output in enumerate(graph.outputs) if output.keys}
        self.ties: Sequence[tuple[Axis, Axis]] = tied_axes(graph)

    def broken_tie(self, values: Mapping[str, Any]) -> str | None:
        for pair in self.ties:
            first, second = (values[self.names[at]].shape[axis] for at, axis in pair)
            if first != second:
                (leader, _), (other, axis) = pair
                name = quoted([*self.inputs[other].dims, *[""] * (axis + 1)][axis])
                return (
                    f"input {quoted(self.names[other])} has {name} = {second}, "
                    f"but input {quoted(self.names[leader])} has {first}"
                )
        return None

    def run(self, values: Mapping[str, Any]) -> list[Any]:
        results = self.compute([values[name] for name in self.names])
        for at, keys in self.keys.items():
            results[at] = keyed_rows(results[at], keys)
        return results


class Program:
    """`inputs` and `output_names` describe what `run` takes and gives.

    `defaulted_inputs` have an initializer, which a call may override.
    """

    def __init__(
        self,
        source: Source,
        engine: Engine,
        threads: int | None,
        profile: Profile | None = None,
        edit: Callable[[Graph], None] | None = None,
    ) -> None:
        self._edit = edit  # of each graph, before an engine gets it
        self._source, self._engine, self._threads, self._profile = source, engine, threads, profile
        self._variants: dict[_Variation, _Variant] = {}
        self._checked_calls: dict[tuple[Any, ...], _Variant] = {}
        with compiling():
            self._describe()
            if not self._relowers or all(innermost(x.type).shape is not None for x in self.inputs):
                self._variant(_Variation())
            elif problems := unsupported_nodes(source.module()):
                raise LoweringError(problems)

    def _describe(self) -> None:
        module = self._source.module()
        self.inputs: list[Input] = inputs_of(main_function(module))
        self.defaulted_inputs: list[Input] = defaulted_inputs(module)
        self.output_names: list[str] = output_names(main_function(module))
        self._dropped, self._relowers = dropped_inputs(module), OPSETS in module.attributes

    def __reduce__(self) -> tuple[Any, ...]:
        """The pickle holds the model, and is compiled again for the machine that loads it."""
        return Program, (self._source, self._engine, self._threads)

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs in graph order. They belong to the caller, and the inputs are not changed."""
        try:
            call = tuple([(name, type(x), x.dtype, x.shape) for name, x in inputs.items()])
            variant = self._checked_calls.get(call)
        except (AttributeError, TypeError):  # not all are arrays
            call, variant = (), None
        if variant and (not variant.texts or all(is_text(inputs[name]) for name in variant.texts)):
            return variant.run(inputs)
        return self._check_and_run(inputs, call)

    def _check_and_run(self, inputs: Mapping[str, Any], call: tuple[Any, ...]) -> list[Any]:
        values = checked_feeds(inputs, self.inputs, self.defaulted_inputs, self._dropped)
        variation = self._variation(values)
        if not self._relowers:  # lowered IR has its ranks for good
            values |= {name: values[name].reshape(()) for name, _ in variation.ranks}
            variation = _Variation()
        variant = self._variant(variation)
        if disagreement := variant.broken_tie(values):
            if not self._relowers:
                raise Error(disagreement)
            variant = self._variant(variation._replace(trusts_names=False))
        try:
            results = variant.run(values)
        except RunError as error:
            raise RunError(f"{error}; {disagreement}" if disagreement else str(error)) from None
        if call and all(value is inputs.get(name, self) for name, value in values.items()):
            if len(self._checked_calls) >= _REMEMBERED_CALLS:
                self._checked_calls = {}
            self._checked_calls[call] = variant
        return results

    def _variation(self, values: Mapping[str, Any]) -> _Variation:
        overridden = [declared for declared in self.defaulted_inputs if declared.name in values]
        ranks: list[tuple[str, StaticShape]] = []
        for name, of, _ in (*self.inputs, *overridden):
            value, shape = values[name], innermost(of).shape
            if shape is None:
                tensors = value if isinstance(value, list) else [value]
                found = {x.ndim for x in tensors if isinstance(x, np.ndarray)}
                if len(found) == 1 and self._relowers:
                    ranks.append((name, (None,) * found.pop()))
            elif isinstance(of, TensorType) and value.ndim != len(shape):
                ranks.append((name, value.shape))
        return _Variation(tuple(ranks), tuple(declared.name for declared in overridden))

    def _variant(self, variation: _Variation) -> _Variant:
        if variation not in self._variants:
            with compiling():  # one thread at a time, so another may have made it meanwhile
                if variation not in self._variants:
                    self._variants[variation] = self._compiled(variation)
        return self._variants[variation]

    def index_limits(self) -> dict[str, int]:
        return index_limits(self.inputs, self.graph)

    def graph(self) -> Graph:
        """The torch ops that it runs, before an engine has changed them."""
        with compiling():
            graph = self._graph(_Variation())
            self._source.release()
        return graph

    def _graph(self, variation: _Variation, shortcuts: Shortcuts = NO_SHORTCUTS) -> Graph:
        module = self._source.module()
        if not self._relowers:
            return graph_of_lowered(module, self._engine)
        if variation != _Variation():
            inputs = [*self.inputs]
            inputs += [x for x in self.defaulted_inputs if x.name in variation.overridden]
            ranks = dict(variation.ranks)
            for at, (name, of, dims) in enumerate(inputs):
                of = with_shape(of, ranks[name]) if name in ranks else of
                inputs[at] = Input(name, of, dims if variation.trusts_names else ())
            module = with_inputs(module, inputs)
        return lowered(module, FOR_INTERPRETER, declared_ranks=False, shortcuts=shortcuts)

    def _compiled(self, variation: _Variation) -> _Variant:
        if self._engine != "native":
            precompute(graph := self._for_engine(variation, NO_SHORTCUTS))
            return _Variant(graph, Plan(graph, self._profile).run)
        from onnx_lower.native import NativeCompiler

        with closing(NativeCompiler(self._threads, self._profile)) as compiler:
            graph = self._for_engine(variation, compiler.shortcuts)
            return _Variant(graph, compiler.plan(graph).run)

    def _for_engine(self, variation: _Variation, shortcuts: Shortcuts) -> Graph:
        graph = self._graph(variation, shortcuts)
        if self._edit:
            self._edit(graph)
        self._source.release()  # so that each weight goes as the engine packs it
        return graph
