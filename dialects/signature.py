"""How a graph's names and a module's format version are written in either dialect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    ModuleOp,
    UnitAttr,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Region

from onnx_lower.dialects.builtin_tensors import torch_type
from onnx_lower.dialects.dtypes import kind, unsigned
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.names import text_attribute, text_of
from onnx_lower.dialects.types import (
    TensorType,
    TorchType,
    as_written,
    innermost,
    tensor_type,
    with_shape,
)

FORMAT_VERSION = 1
DROPPED_INPUTS = "onnx.dropped_inputs"  # on the module: inputs that a cut model no longer needs
_FORMAT, _NAME, _DIMS, _ELEMENT = "onnx_lower.format", "onnx.name", "onnx.dims", "onnx.element"
UNSIGNED = "onnx.unsigned"  # on an argument or a result, where integers are signless
TARGET = "onnx_lower.target"  # on a module of TOSA or StableHLO
_RANK, _KEYS = "onnx.rank", "onnx.keys"


class Input(NamedTuple):
    name: str
    type: TorchType
    dims: tuple[str, ...] = ()  # a name for each axis; an empty one names nothing


class Output(NamedTuple):
    name: str
    rank: int | None = None  # as the model declares it, until it is lowered
    keys: tuple[int | str, ...] = ()  # with these, each row of the matrix is a dictionary


def _named(name: str) -> dict[str, Attribute]:
    return {_NAME: text_attribute(name)} if name else {}


def output_attributes(output: Output) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = _named(output.name)
    if output.rank is not None:
        attributes[_RANK] = IntegerAttr(output.rank, i64)
    if output.keys:
        attributes[_KEYS] = ArrayAttr(
            IntegerAttr(key, i64) if isinstance(key, int) else text_attribute(key)
            for key in output.keys
        )
    return attributes


def input_attributes(declared: Input) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = _named(declared.name)
    if any(declared.dims):
        attributes[_DIMS] = ArrayAttr(map(text_attribute, declared.dims))
    if as_written(declared.type) != declared.type:
        attributes[_ELEMENT] = innermost(declared.type)
    return attributes


def entry_block(inputs: Sequence[Input]) -> Block:
    block = Block(arg_types=[as_written(declared.type) for declared in inputs])
    for argument, declared in zip(block.args, inputs):
        if declared.name.isascii() and declared.name.isidentifier():
            argument.name_hint = declared.name
    return block


def build_module(
    body: Block,
    inputs: Sequence[Input],
    outputs: Sequence[Output],
    attributes: Mapping[str, Attribute] | None = None,
) -> ModuleOp:
    """`body` ends in its return."""
    assert body.last_op is not None
    main = FuncOp(
        "main",
        (body.arg_types, body.last_op.operand_types),
        Region(body),
        arg_attrs=ArrayAttr(DictionaryAttr(input_attributes(x)) for x in inputs)
        if inputs
        else None,
        res_attrs=ArrayAttr(DictionaryAttr(output_attributes(y)) for y in outputs)
        if outputs
        else None,
    )
    return ModuleOp([main], module_attributes(attributes or {}))


def module_attributes(others: Mapping[str, Attribute]) -> dict[str, Attribute]:
    return {_FORMAT: IntegerAttr(FORMAT_VERSION, i64), **others}


def require_known_format(module: ModuleOp) -> None:
    version = module.attributes.get(_FORMAT)
    if isinstance(version, IntegerAttr) and version.value.data > FORMAT_VERSION:
        raise Error(f"the IR has format {version.value.data}, which needs a newer onnx-lower")


def is_one_block(function: FuncOp) -> bool:
    return len(function.body.blocks) == 1 and function.get_return_op() is not None


def main_function(module: ModuleOp) -> FuncOp:
    """`@main`, or else the only public function."""
    require_known_format(module)
    defined = [op for op in module.ops if isinstance(op, FuncOp) and op.body.blocks]
    candidates = [function for function in defined if function.sym_name.data == "main"] or [
        function for function in defined if text_of(function.sym_visibility) != "private"
    ]
    if len(candidates) != 1:
        raise Error("the module must hold a function named main, or just one public function")
    if not is_one_block(candidates[0]):
        raise Error("the main function must be one block that ends in a return")
    return candidates[0]


def _entries(
    attributes: ArrayAttr[DictionaryAttr] | None, count: int
) -> list[Mapping[str, Attribute]]:
    given = [getattr(entry, "data", {}) for entry in attributes or ()]
    return (given + [{}] * count)[:count]


def _as_torch_type(of: Attribute, entry: Mapping[str, Attribute]) -> Attribute:
    """One of MLIR's own tensors gets the sign that the signature records."""
    like = torch_type(of)
    if like is None:
        return of
    return tensor_type(like.shape, unsigned(like.dtype)) if UNSIGNED in entry else like


def result_types(function: FuncOp) -> list[Attribute]:
    types = function.function_type.outputs.data
    return list(map(_as_torch_type, types, _entries(function.res_attrs, len(types))))


def mark_unsigned(function: FuncOp) -> None:
    """Before its torch types become signless ones."""
    sides = {
        "arg_attrs": function.function_type.inputs.data,
        "res_attrs": function.function_type.outputs.data,
    }
    for name, types in sides.items():
        marks = [
            {UNSIGNED: UnitAttr()} if isinstance(of, TensorType) and kind(of.dtype) == "u" else {}
            for of in types
        ]
        if any(marks):
            entries = zip(_entries(getattr(function, name), len(types)), marks)
            function.properties[name] = ArrayAttr(DictionaryAttr({**a, **b}) for a, b in entries)


def has_builtin_tensors(function: FuncOp) -> bool:
    signature = function.function_type
    return any(torch_type(of) is not None for of in (*signature.inputs, *signature.outputs))


def inputs_of(function: FuncOp, only_tensors: bool = True) -> list[Input]:
    inputs = []
    entries = _entries(function.arg_attrs, len(function.args))
    for index, (argument, entry) in enumerate(zip(function.args, entries)):
        declared: Any = _as_torch_type(argument.type, entry) if only_tensors else argument.type
        element, dims = entry.get(_ELEMENT), entry.get(_DIMS)
        if only_tensors and not getattr(declared, "holds_tensors", False):
            raise Error(f"an input of type {declared} is not a tensor, a sequence or an optional")
        if isinstance(element, TorchType) and element.holds_tensors:
            declared = with_shape(declared, innermost(element).shape)
        name = text_of(entry[_NAME]) if _NAME in entry else argument.name_hint or f"arg{index}"
        names = tuple(map(text_of, dims.data)) if isinstance(dims, ArrayAttr) else ()
        inputs.append(Input(name, declared, names))
    return inputs


def outputs_of(function: FuncOp) -> list[Output]:
    outputs = []
    entries = _entries(function.res_attrs, len(function.function_type.outputs))
    for index, entry in enumerate(entries):
        rank, keys = entry.get(_RANK), entry.get(_KEYS)
        outputs.append(
            Output(
                text_of(entry[_NAME]) if _NAME in entry else f"output{index}",
                rank.value.data if isinstance(rank, IntegerAttr) else None,
                tuple(map(_key, keys.data)) if isinstance(keys, ArrayAttr) else (),
            )
        )
    return outputs


def _key(attribute: Attribute) -> int | str:
    return attribute.value.data if isinstance(attribute, IntegerAttr) else text_of(attribute)


def output_names(function: FuncOp) -> list[str]:
    return [output.name for output in outputs_of(function)]


def dropped_inputs(module: ModuleOp) -> list[str]:
    names = module.attributes.get(DROPPED_INPUTS)
    return list(map(text_of, names)) if isinstance(names, ArrayAttr) else []


def replace_body(function: FuncOp, body: Block, outputs: Sequence[Output] | None = None) -> None:
    """The function takes the types of its new body. Attributes that are not ours stay."""
    assert body.last_op is not None
    function.body.erase_block(0, safe_erase=False)
    function.body.add_block(body)
    function.function_type = FunctionType.from_lists(body.arg_types, body.last_op.operand_types)
    if outputs:
        foreign = [
            {name: value for name, value in entry.items() if name != _RANK}
            for entry in _entries(function.res_attrs, len(outputs))
        ]
        function.res_attrs = ArrayAttr(
            DictionaryAttr({**entry, **output_attributes(output)})
            for entry, output in zip(foreign, outputs)
        )
