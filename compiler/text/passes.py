"""The passes as xDSL knows them. Each works on one function at a time, and leaves the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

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
from onnx_lower.lowering.ir.writing import write_body
from onnx_lower.lowering.onnx_to_torch.walk import lower_module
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

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if OPSETS in op.attributes or any(isinstance(inner, NodeOp) for inner in op.walk()):
            graph = lower_module(op, RULES if self.simplify else None)
            replace_body(main_function(op), write_body(graph), graph.outputs)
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


@dataclass(frozen=True)
class _GraphPass(ModulePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in _torch_functions(op):
            for _ in _ROUNDS:
                if not pipeline.PASSES[self.name](graph := read_function(function)):
                    break
                replace_body(function, _written(graph, function))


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
    ConvertTorchToLinalg.name: ConvertTorchToLinalg,
}
