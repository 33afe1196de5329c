"""The passes, and the list of them that leads to each kind of output."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp

from onnx_lower import COMPILER_LOCK
from onnx_lower.dialects.errors import Error
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.onnx_to_torch.walk import lower_module
from onnx_lower.lowering.passes.batch_norm import fold_batch_norm
from onnx_lower.lowering.passes.decompositions import NORMS, WHOLE_OPS, decompose
from onnx_lower.lowering.passes.recognition import recognise_whole_ops
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.torch_mlir import legalize_for_torch_mlir

# These two build a new graph. The first simplifies as it goes.
CONVERT, SIMPLIFY = "convert-onnx-to-torch", "torch-simplify"

# These change a graph in place, and say whether they did.
PASSES: dict[str, Callable[[Graph], bool]] = {
    "fold-batch-norm": fold_batch_norm,
    "recognise-whole-ops": recognise_whole_ops,
    "decompose-norms": partial(decompose, unwanted=NORMS),
    "decompose-whole-ops": partial(decompose, unwanted=WHOLE_OPS),
    "legalize-for-torch-mlir": legalize_for_torch_mlir,
}

# What follows the conversion.
FOR_ENGINES = ["fold-batch-norm", "recognise-whole-ops"]
FOR_TORCH_TEXT = [*FOR_ENGINES, "decompose-norms", "legalize-for-torch-mlir"]

# Called with the name of each pass that has run, and its result.
Observer: TypeAlias = Callable[[str, Graph], None]


def torch_text_passes(whole_ops: bool = False) -> list[str]:
    return [name for name in FOR_TORCH_TEXT if not (whole_ops and name == "decompose-norms")]


def lowered(
    module: ModuleOp,
    passes: Sequence[str],
    observe: Observer = lambda name, graph: None,
    declared_ranks: bool = True,
) -> Graph:
    """Converts a module of the onnx dialect, and runs the passes."""
    graph = lower_module(module, RULES, declared_ranks)
    observe(CONVERT, graph)
    for name in passes:
        PASSES[name](graph)
        observe(name, graph)
    return graph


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
