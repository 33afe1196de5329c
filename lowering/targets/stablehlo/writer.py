"""Writes a graph of StableHLO's ops."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.literals import Literal
from onnx_lower.lowering.ir.graph import Block, Node
from onnx_lower.lowering.onnx_to_torch.keeping import ATTRIBUTES, operator_name
from onnx_lower.lowering.targets.spelling import GenericWriter
from onnx_lower.lowering.targets.stablehlo.table import element_name
from onnx_lower.lowering.targets.text import ascii_literal

_END = "stablehlo.return"


class StableHloWriter(GenericWriter):
    target = "stablehlo"
    is_signless = False

    def element(self, dtype: DType) -> str:
        return element_name(dtype)

    def stored(self, array: Array) -> Array:
        return array

    def literal(self, literal: Literal) -> str:
        of = self.tensor_type(literal.shape, literal.dtype)
        return f'"stablehlo.constant"() <{{value = {self.elements_text(literal)}}}> : () -> {of}'

    def branch(self, node: Node) -> Sequence[str]:
        results = self.open(len(node.results), f"{self.head('stablehlo.if', node.args)} ({{")
        self.region_of(node.blocks[0], _END, ())
        self.line("}, {")
        self.region_of(node.blocks[1], _END, ())
        self.line(f"}}){self.tail(node, node.args)}")
        return results

    def loop(self, node: Node) -> Sequence[str]:
        (body,) = node.blocks
        results = self.open(len(node.results), f"{self.head('stablehlo.while', node.args)} ({{")
        self.region_of(Block(results=body.args[:1]), _END, body.args)
        self.line("}, {")
        self.region_of(body, _END, body.args)
        self.line(f"}}){self.tail(node, node.args)}")
        return results

    def kept(self, node: Node) -> Sequence[str]:
        """With no body to fall back on, it is a custom call."""
        callee, operands = node.args
        name, attributes = ascii_literal(operator_name(callee)), callee.attributes[ATTRIBUTES]
        if callee.has_body:
            body = self.module.symbol(callee)
            properties = {"name": name, "composite_attributes": attributes, "decomposition": body}
        else:
            properties = {
                "call_target_name": name,
                "backend_config": attributes,
                "api_version": "4 : i32",
            }
        head = self.head(
            f"stablehlo.{'composite' if callee.has_body else 'custom_call'}", operands, properties
        )
        return self.open(len(node.results), head + self.tail(node, operands))
