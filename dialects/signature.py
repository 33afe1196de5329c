"""How a graph's names and a module's format version are written in either dialect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, ModuleOp, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Region, SSAValue

from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.names import text_attribute, text_of
from onnx_lower.dialects.types import TorchType, as_written, innermost, with_shape

FORMAT_VERSION = 1
DROPPED_INPUTS = "onnx.dropped_inputs"  # on the module: inputs that a cut model no longer needs
_FORMAT, _NAME, _DIMS, _ELEMENT = "onnx_lower.format", "onnx.name", "onnx.dims", "onnx.element"
_RANK, _KEYS = "onnx.rank", "onnx.keys"


class Input(NamedTuple):
    name: str
    type: TorchType
    dims: tuple[str, ...] = ()  # a name for each axis; an empty one names nothing


class Output(NamedTuple):
    name: str
    rank: int | None = None  # as the model declares it, until it is lowered
    keys: tuple[int | str, ...] = ()  # with these, each row of the matrix is a dictionary


def _output_attributes(output: Output) -> DictionaryAttr:
    attributes: dict[str, Attribute] = {_NAME: text_attribute(output.name)}
    if output.rank is not None:
        attributes[_RANK] = IntegerAttr(output.rank, i64)
    if output.keys:
        attributes[_KEYS] = ArrayAttr(
            IntegerAttr(key, i64) if isinstance(key, int) else text_attribute(key)
            for key in output.keys
        )
    return DictionaryAttr(attributes)


def _input_attributes(declared: Input) -> DictionaryAttr:
    attributes: dict[str, Attribute] = {_NAME: text_attribute(declared.name)}
    if any(declared.dims):
        attributes[_DIMS] = ArrayAttr(map(text_attribute, declared.dims))
    if as_written(declared.type) != declared.type:
        attributes[_ELEMENT] = innermost(declared.type)
    return DictionaryAttr(attributes)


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
    results: Sequence[SSAValue],
    attributes: Mapping[str, Attribute] | None = None,
) -> ModuleOp:
    body.add_op(ReturnOp.create(operands=results))
    main = FuncOp(
        "main",
        (body.arg_types, [result.type for result in results]),
        Region(body),
        arg_attrs=ArrayAttr(map(_input_attributes, inputs)) if inputs else None,
        res_attrs=ArrayAttr(map(_output_attributes, outputs)) if outputs else None,
    )
    return ModuleOp([main], {_FORMAT: IntegerAttr(FORMAT_VERSION, i64), **(attributes or {})})


def main_function(module: ModuleOp) -> FuncOp:
    version = module.attributes.get(_FORMAT)
    if isinstance(version, IntegerAttr) and version.value.data > FORMAT_VERSION:
        raise Error(f"the IR has format {version.value.data}, which needs a newer onnx-lower")
    functions = [op for op in module.ops if isinstance(op, FuncOp)]
    if len(functions) != 1 or len(module.ops) != 1 or len(functions[0].body.blocks) != 1:
        raise Error("the module must hold one function, of one block")
    if functions[0].get_return_op() is None:
        raise Error("the function must end in a return")
    return functions[0]


def _entries(
    attributes: ArrayAttr[DictionaryAttr] | None, count: int
) -> list[Mapping[str, Attribute]]:
    given = [getattr(entry, "data", {}) for entry in attributes or ()]
    return (given + [{}] * count)[:count]


def inputs_of(function: FuncOp) -> list[Input]:
    inputs = []
    entries = _entries(function.arg_attrs, len(function.args))
    for index, (argument, entry) in enumerate(zip(function.args, entries)):
        declared, element, dims = argument.type, entry.get(_ELEMENT), entry.get(_DIMS)
        if not isinstance(declared, TorchType) or not declared.holds_tensors:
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


def replace_contents(module: ModuleOp, replacement: ModuleOp) -> None:
    module.body.block.erase_op(main_function(module))
    main = main_function(replacement)
    replacement.body.block.detach_op(main)
    module.body.block.add_op(main)
    module.attributes = replacement.attributes
