"""The passes as xDSL knows them. Each works on one function at a time, and leaves the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from onnx_lower import pipeline
from onnx_lower.dialects.onnx.ops import OPSETS, NodeOp
from onnx_lower.dialects.signature import (
    is_one_block,
    main_function,
    replace_body,
    require_known_format,
)
from onnx_lower.dialects.torch.syntax import TorchOperation
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.reading import read_function
from onnx_lower.lowering.ir.writing import Callees, write_body
from onnx_lower.lowering.onnx_to_torch.walk import lower_module
from onnx_lower.lowering.passes.decompositions import decompose
from onnx_lower.lowering.passes.decompositions.names import ops_named
from onnx_lower.lowering.passes.simplify import RULES

# A pass runs until it changes nothing, as the sizes that it can prove equal differ a little once
# its result has been written and read.
_ROUNDS = range(8)


def _torch_functions(module: ModuleOp) -> Iterator[FuncOp]:
    require_known_format(module)
    for function in [op for op in module.walk() if isinstance(op, FuncOp)]:
        if is_one_block(function) and any(
            isinstance(op, TorchOperation) for op in function.body.block.ops
        ):
            yield function


def _contents(block: Block) -> Counter[object]:
    return Counter((op.name, *op.result_types) for op in block.walk())


def _written(graph: Graph, function: FuncOp) -> Block:
    """The signature stays, as the function may have callers."""
    return write_body(graph, function.function_type.outputs.data)


@dataclass(frozen=True)
class ConvertOnnxToTorch(ModulePass):
    """Lowers the onnx dialect. Without `simplify`, only integers that decide shapes are folded."""

    name = pipeline.CONVERT
    simplify: bool = True
    keep: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if OPSETS in op.attributes or any(isinstance(inner, NodeOp) for inner in op.walk()):
            graph = lower_module(op, RULES if self.simplify else None, keep=self.keep)
            callees = Callees(f.sym_name.data for f in op.ops if isinstance(f, FuncOp))
            replace_body(main_function(op), write_body(graph, None, callees), graph.outputs)
            op.body.block.add_ops(callees.functions.values())
            op.attributes = graph.attributes


@dataclass(frozen=True)
class TorchSimplify(ModulePass):
    """Reading with the builder's rules on is the simplifier."""

    name = pipeline.SIMPLIFY

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in _torch_functions(op):
            for _ in _ROUNDS:
                body = _written(read_function(function, RULES), function)
                if _contents(body) == _contents(function.body.block):
                    break
                replace_body(function, body)


def _apply(change: Callable[[Graph], bool], module: ModuleOp) -> None:
    for function in _torch_functions(module):
        for _ in _ROUNDS:
            if not change(graph := read_function(function)):
                break
            replace_body(function, _written(graph, function))


@dataclass(frozen=True)
class _GraphPass(ModulePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _apply(pipeline.PASSES[self.name], op)


@dataclass(frozen=True)
class Decompose(ModulePass):
    name = pipeline.DECOMPOSE
    ops: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _apply(partial(decompose, unwanted=ops_named(self.ops)), op)


@dataclass(frozen=True)
class ConvertTorchToLinalg(ModulePass):
    name = "convert-torch-to-linalg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from onnx_lower.text.to_linalg import convert_to_linalg

        require_known_format(op)
        convert_to_linalg(ctx, op)


PASSES: dict[str, type[ModulePass]] = {
    ConvertOnnxToTorch.name: ConvertOnnxToTorch,
    TorchSimplify.name: TorchSimplify,
    **{
        name: type(name.title().replace("-", ""), (_GraphPass,), {"name": name})
        for name in pipeline.PASSES
    },
    Decompose.name: Decompose,
    ConvertTorchToLinalg.name: ConvertTorchToLinalg,
}
