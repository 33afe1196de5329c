"""Converts each function of a module from the torch dialect to linalg, and leaves the rest."""

from __future__ import annotations

from pathlib import Path

from xdsl.context import Context
from xdsl.dialects import tensor
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block

from onnx_lower.dialects.builtin_tensors import builtin_type
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.literals import WeightNames
from onnx_lower.dialects.onnx.ops import OPSETS
from onnx_lower.dialects.signature import is_one_block, mark_unsigned, replace_body
from onnx_lower.dialects.torch.syntax import TorchOperation
from onnx_lower.dialects.types import TensorType, TorchType
from onnx_lower.lowering.ir.reading import read_function
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.lowering.targets.text import ModuleText
from onnx_lower.pipeline import as_lowered_here, for_target
from onnx_lower.text.parsing import parse_module


def _has_torch(function: FuncOp) -> bool:
    types = (*function.function_type.inputs, *function.function_type.outputs)
    return any(isinstance(of, TorchType) for of in types) or any(
        isinstance(op, TorchOperation) for op in function.walk()
    )


def _converted(of: Attribute, function: FuncOp) -> Attribute:
    if isinstance(of, TensorType) and of.shape is not None:
        return builtin_type(of.shape, of.dtype)
    if isinstance(of, TorchType):
        raise Error(f"the function {quoted(function.sym_name.data)} has {of}, which linalg lacks")
    return of


def _declared_results(body: Block, function: FuncOp) -> None:
    """The signature stays, as the function may have callers."""
    end = body.last_op
    assert end is not None
    for at, declared in enumerate(function.function_type.outputs):
        if not isinstance(declared, TensorType) or declared.shape is None:
            continue
        if (wanted := builtin_type(declared.shape, declared.dtype)) != end.operands[at].type:
            body.insert_op_before(cast := tensor.CastOp(end.operands[at], wanted), end)  # type: ignore[arg-type]
            end.operands[at] = cast.dest


def convert_to_linalg(ctx: Context, module: ModuleOp) -> None:
    if OPSETS in module.attributes:
        raise Error("the module is in the onnx dialect; run convert-onnx-to-torch first")
    functions = [op for op in module.walk() if isinstance(op, FuncOp)]
    text = ModuleText(WeightNames(), [function.sym_name.data for function in functions])
    for function in filter(_has_torch, functions):
        if not function.body.blocks:
            mark_unsigned(function)
            sides = function.function_type.inputs, function.function_type.outputs
            inputs, outputs = ([_converted(of, function) for of in side] for side in sides)
            function.function_type = FunctionType.from_lists(inputs, outputs)
            continue
        if not is_one_block(function):
            raise Error(f"the function {quoted(function.sym_name.data)} has several blocks")
        target = for_target(as_lowered_here(read_function(function, RULES)), "linalg")
        written = text.text(text.functions(target.graph, target.writer), {})
        parsed = parse_module(written, "linalg", Path(), ctx, False, text.weights.arrays)
        converted, *helpers = map(parsed.body.block.detach_op, list(parsed.ops))
        body = converted.regions[0].detach_block(0)
        _declared_results(body, function)
        mark_unsigned(function)
        replace_body(function, body)
        assert function.parent is not None
        function.parent.add_ops(helpers)
