"""The bodies that ONNX gives for some operators, as blocks of the onnx dialect."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, TypeProto, helper
from xdsl.ir import Block

from onnx_lower.dialects.errors import Unsupported
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.onnx.conversion import Converter, Scope
from onnx_lower.dialects.onnx.ops import VALUE, YieldOp
from onnx_lower.dialects.onnx.protos import type_proto
from onnx_lower.dialects.onnx.schemas import Schema


def function_body(
    schema: Schema,
    opsets: Mapping[str, int],
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    outputs: Sequence[bool],
) -> Block:
    """A block that takes the inputs and yields the outputs of one node."""
    definition: Any = schema.definition
    names = [f"input{index}" if value is not None else "" for index, value in enumerate(inputs)]
    results = [f"output{index}" if wanted else "" for index, wanted in enumerate(outputs)]
    node = helper.make_node(definition.name, names, results, domain=definition.domain)
    for name, value in attributes.items():
        kind = getattr(AttributeProto, schema.kinds[name])
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))

    def newest(versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= opsets[definition.domain]), default=min(versions))

    if definition.has_context_dependent_function:
        types = [TypeProto() if value is None else type_proto(value.type) for value in inputs]
        serialized = definition.get_context_dependent_function_with_opset_version(
            newest(definition.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [proto.SerializeToString() for proto in types],
        )
    else:
        serialized = definition.get_function_with_opset_version(
            newest(definition.function_opset_versions)
        )
    if not serialized:
        raise Unsupported("ONNX defines no function body for these inputs and attributes")
    block = Block(arg_types=[VALUE] * len(inputs))
    scope = Scope(block, opsets, ChainMap(dict(zip(names, block.args))))
    body = FunctionProto.FromString(serialized)
    values = Converter(opsets).call(body, node, Origin("", definition.name, "0"), scope)
    block.add_op(YieldOp.create(operands=values))
    return block
