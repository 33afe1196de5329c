"""Reads linalg on tensors back as torch ops, so that the engines can run it."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from onnx_lower.dialects.dtypes import signed
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.signature import inputs_of, main_function, outputs_of, result_types
from onnx_lower.dialects.types import TensorType
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.linalg_to_torch import control, scalars, structured, tensors
from onnx_lower.lowering.linalg_to_torch.reader import LinalgReader
from onnx_lower.lowering.passes.simplify import RULES

__all__ = ["control", "read_linalg", "scalars", "structured", "tensors"]


def read_linalg(module: ModuleOp) -> Graph:
    main = main_function(module)
    types = [of for of in result_types(main) if isinstance(of, TensorType)]
    if len(types) != len(main.function_type.outputs):
        raise Error("the results must be ranked tensors")
    graph = Graph(inputs_of(main), outputs_of(main), attributes=dict(module.attributes))
    with Builder(graph, RULES) as builder:
        arguments = [x.to(signed(x.dtype)) for x in builder.declare_inputs()]
        results = LinalgReader(builder).block(main.body.block, arguments)
        graph.body.results = tuple(y.to(of.dtype) for y, of in zip(results, types))
    graph.prune()
    return graph
