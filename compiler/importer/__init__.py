"""From a model file, its bytes or a ModelProto to a module of the onnx dialect."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from onnx import GraphProto
from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute

from onnx_lower.dialects.dtypes import decoded
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.names import text_attribute
from onnx_lower.dialects.onnx.conversion import Converter, Scope, opset_versions
from onnx_lower.dialects.onnx.inputs import DEFAULTED_INPUTS, defaulted_attribute
from onnx_lower.dialects.onnx.ops import OPSETS
from onnx_lower.dialects.onnx.ordering import given_names, in_order, needed_names
from onnx_lower.dialects.plain_attributes import plain
from onnx_lower.dialects.signature import DROPPED_INPUTS, Output, build_module, entry_block
from onnx_lower.importer.files import LoadedModel
from onnx_lower.importer.inputs import (
    Surgery,
    custom_output_types,
    declared_inputs,
    defaulted_inputs,
    known_names,
    pinned,
)


def _cut(graph: GraphProto, outputs: Sequence[str]) -> set[str]:
    """The names that the new outputs need."""
    defined = [*given_names(graph), *(name for node in graph.node for name in node.output if name)]
    for name in set(outputs).difference(defined):
        raise Error(
            f"no tensor is named {quoted(name)}; {known_names('tensors', defined, near=name)}"
        )
    nodes = list(graph.node)
    return {
        *outputs,
        *(name for index in in_order(nodes, outputs) for name in needed_names(nodes[index])),
    }


def import_model(loaded: LoadedModel, surgery: Surgery, keep: Sequence[str] = ()) -> ModuleOp:
    model, graph = loaded.model, loaded.model.graph
    opsets = (
        opset_versions(model.opset_import)
        if model.opset_import or model.ir_version >= 3
        else {"": 1}
    )
    attributes: dict[str, Attribute] = {OPSETS: plain(tuple(opsets.items()))}
    inputs = pinned(declared_inputs(graph), surgery)
    outputs = list(surgery.outputs or (value.name for value in graph.output))
    needed = _cut(graph, outputs) if surgery.outputs else None
    if needed is not None or model.functions:
        loaded.protect_data_files()
    if needed is not None:
        if dropped := [text_attribute(given.name) for given in inputs if given.name not in needed]:
            attributes[DROPPED_INPUTS] = ArrayAttr(dropped)
        inputs = [given for given in inputs if given.name in needed]
    if not outputs or not all(outputs):
        raise Error("the graph needs outputs, each with a name")
    # Before IR version 4, every initializer had to be listed as an input.
    if defaulted := defaulted_inputs(graph) if model.ir_version >= 4 else []:
        attributes[DEFAULTED_INPUTS] = defaulted_attribute(defaulted)
    block = entry_block(inputs)
    scope = Scope(block, opsets, ChainMap())
    raw_names = {decoded(value.name): value.name for value in graph.input}
    for given, argument in zip(inputs, block.args):
        scope.define(raw_names[given.name], argument)
    types = custom_output_types(graph, inputs)
    converter = Converter(opsets, model.functions, loaded.read, keep, types)
    results = converter.graph(graph, scope, outputs, needed)
    ranks = {
        value.name: len(value.type.tensor_type.shape.dim)
        for value in graph.output
        if value.type.tensor_type.HasField("shape")
    }
    declared = [Output(decoded(name), ranks.get(name)) for name in outputs]
    block.add_op(ReturnOp.create(operands=results))
    return build_module(block, inputs, declared, attributes)
