"""The inputs of a module of the onnx dialect, which may still change: its values take any type."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.onnx.ops import InitializerOp
from onnx_lower.dialects.plain_attributes import plain, values_of
from onnx_lower.dialects.signature import (
    Input,
    build_module,
    entry_block,
    main_function,
    outputs_of,
)
from onnx_lower.dialects.types import TorchType

DEFAULTED_INPUTS = "onnx.defaulted_inputs"  # on the module: initializers that may be fed


def defaulted_attribute(inputs: Sequence[Input]) -> Attribute:
    return plain(tuple(map(tuple, inputs)))


def defaulted_inputs(module: ModuleOp) -> list[Input]:
    inputs = []
    for entry in values_of(module.attributes).get(DEFAULTED_INPUTS, ()):
        match entry:
            case (str(name), TorchType(holds_tensors=True) as of, tuple(dims)):
                inputs.append(Input(name, of, dims))
            case _:
                raise Error(f"the module's {DEFAULTED_INPUTS} is malformed")
    return inputs


def with_inputs(module: ModuleOp, inputs: Sequence[Input]) -> ModuleOp:
    """A copy whose inputs have other types. Any further inputs replace initializers by name."""
    main, block = main_function(module), entry_block(inputs)
    values: dict[SSAValue, SSAValue] = dict(zip(main.args, block.args))
    fed = {
        Origin(declared.name, "", "").location(): argument
        for declared, argument in zip(inputs[len(values) :], block.args[len(values) :])
    }
    for op in main.body.block.ops:
        if isinstance(op, InitializerOp) and op.location in fed:
            values[op.results[0]] = fed[op.location]
        else:
            block.add_op(op.clone(values))
    copy = build_module(block, inputs, outputs_of(main), module.attributes)
    copy.body.block.add_ops(op.clone() for op in module.ops if op is not main)
    return copy
