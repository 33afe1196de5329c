"""Programs: modules made ready to run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from xdsl.dialects.builtin import ArrayAttr, ModuleOp

from onnx_lower.dialects.names import text_of
from onnx_lower.dialects.signature import (
    DROPPED_INPUTS,
    Input,
    inputs_of,
    main_function,
    output_names,
)
from onnx_lower.dialects.types import innermost
from onnx_lower.feeds import Feeder
from onnx_lower.lowering.reading import read_graph
from onnx_lower.plan import Instrument, Plan
from onnx_lower.precompute import precompute

Engine: TypeAlias = Literal["native", "interpreter"]
Shapes: TypeAlias = dict[str, tuple[None, ...]]


def make_plan(
    module: ModuleOp, engine: Engine, threads: int | None, instrument: Instrument | None
) -> Plan:
    if engine == "native":
        from onnx_lower.native import native_plan

        return native_plan(module, threads, instrument)
    graph = read_graph(module)
    precompute(graph)
    return Plan(graph, instrument)


class Program:
    """`inputs` and `output_names` describe what `run` takes and gives."""

    def __init__(self, signature: ModuleOp) -> None:
        main, dropped = main_function(signature), signature.attributes.get(DROPPED_INPUTS)
        self.inputs: list[Input] = inputs_of(main)
        self.output_names: list[str] = output_names(main)
        self._feeder = Feeder(
            self.inputs, list(map(text_of, dropped)) if isinstance(dropped, ArrayAttr) else ()
        )

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs in graph order. They belong to the caller, and the inputs are not changed."""
        raise NotImplementedError


class PlannedProgram(Program):
    def __init__(self, module: ModuleOp, plan: Plan) -> None:
        super().__init__(module)
        self._plan = plan

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        return self._plan.run(self._feeder(inputs))


class RankedOnDemand(Program):
    """For inputs with no declared shape: lowers once for each combination of ranks that it meets."""

    def __init__(self, signature: ModuleOp, build: Callable[[Shapes], Program]) -> None:
        super().__init__(signature)
        self._build, self._lock = build, threading.Lock()
        self._programs: dict[tuple[Any, ...], Program] = {}

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        shapes: Shapes = {}
        for declared, value in zip(self.inputs, self._feeder(inputs)):
            tensors = value if isinstance(value, list) else [] if value is None else [value]
            ranks = {tensor.ndim for tensor in tensors}
            if innermost(declared.type).shape is None and len(ranks) == 1:
                shapes[declared.name] = (None,) * ranks.pop()
        key = tuple(shapes.items())
        with self._lock:
            if key not in self._programs:
                self._programs[key] = self._build(shapes)
        return self._programs[key].run(inputs)
