"""Programs: modules made ready to run."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from xdsl.dialects.builtin import ArrayAttr, ModuleOp

from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.names import text_of
from onnx_lower.dialects.signature import (
    DROPPED_INPUTS,
    Input,
    inputs_of,
    main_function,
    output_names,
)
from onnx_lower.dialects.torch.constants import LiteralOp
from onnx_lower.dialects.types import innermost
from onnx_lower.feeds import Feeder
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.reading import read_graph
from onnx_lower.plan import Plan
from onnx_lower.precompute import precompute
from onnx_lower.profile import Profile

Engine: TypeAlias = Literal["native", "interpreter"]
Shapes: TypeAlias = dict[str, tuple[None, ...]]


_WORTH_COLLECTING = 1 << 23  # bytes of weights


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
    def __init__(
        self,
        module: ModuleOp,
        engine: Engine,
        threads: int | None,
        profile: Profile | None,
        owned: bool,
    ) -> None:
        """An `owned` module is emptied, so each weight's memory goes as the engine packs it."""
        super().__init__(module)
        graph = read_graph(module, RULES if engine == "native" else None)
        arrays = [op.literal.array for op in module.walk() if isinstance(op, LiteralOp)]
        if any(array is None for array in arrays):
            raise Error(
                "the IR's weights were elided, so it cannot run; lower it with --weights inline"
            )
        if owned and sum(array.nbytes for array in arrays if array is not None) > _WORTH_COLLECTING:
            del arrays
            module.body.block.erase_op(main_function(module), safe_erase=False)
            gc.collect()
        if engine == "native":
            from onnx_lower.native import use_native_kernels

            use_native_kernels(graph, threads, profile)
        else:
            precompute(graph)
        self._plan = Plan(graph, profile)

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        return self._plan.run(self._feeder(inputs))


class RankedOnDemand(Program):
    """For inputs with no declared shape: lowers once for each set of ranks that it meets."""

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
