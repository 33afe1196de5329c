"""From a model to a module of the torch dialect."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp

from onnx_lower import COMPILER_LOCK
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.signature import inputs_of, main_function
from onnx_lower.dialects.types import TensorType
from onnx_lower.lowering.graph import Graph
from onnx_lower.lowering.passes import CONVERT, DECOMPOSE_NORMS, PIPELINE, to_module
from onnx_lower.lowering.passes.decomposition import decompose_norms
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.walk import lower_module

# Called with the name of each pass that has run, and its result.
Observer: TypeAlias = Callable[[str, Graph], None]


@contextmanager
def compiling() -> Iterator[None]:
    """Pauses the garbage collector, whose scans of a growing module take quadratic time."""
    with COMPILER_LOCK:
        enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        except RecursionError:
            raise Error("the model nests too deeply") from None
        except MemoryError:
            raise Error("there is not enough memory for this model") from None
        finally:
            if enabled:
                gc.enable()


def lowered_graph(
    module: ModuleOp,
    observe: Observer = lambda name, graph: None,
    whole_ops: bool = False,
    declared_ranks: bool = True,
) -> Graph:
    main = main_function(module)
    for declared, argument in zip(inputs_of(main), main.args):
        is_unranked = isinstance(declared.type, TensorType) and declared.type.shape is None
        if is_unranked and argument.first_use:
            raise Error(
                f"input {quoted(declared.name)} has no declared shape; give one with --shape"
            )
    graph = lower_module(module, RULES, declared_ranks)
    observe(CONVERT, graph)
    for name, change in (
        PIPELINE | ({} if whole_ops else {DECOMPOSE_NORMS: decompose_norms})
    ).items():
        change(graph)
        observe(name, graph)
    return graph


def lower_imported(
    module: ModuleOp, observe: Observer = lambda name, graph: None, whole_ops: bool = False
) -> ModuleOp:
    return to_module(lowered_graph(module, observe, whole_ops))
