"""Writes a graph of TOSA's ops. Its regions take all that they use as arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, Array, DType
from onnx_lower.dialects.literals import Literal
from onnx_lower.lowering.ir.graph import LITERAL, Attributes, Block, Graph, Node, values_used_by
from onnx_lower.lowering.onnx_to_torch.keeping import ATTRIBUTES, operator_name
from onnx_lower.lowering.targets.spelling import GenericWriter, Numbers
from onnx_lower.lowering.targets.text import ascii_literal
from onnx_lower.lowering.targets.tosa.types import stored_type

_END = "tosa.yield"


def _is_constant(x: Any) -> bool:
    return x.node is not None and x.node.op is LITERAL


def _taken_from_outside(node: Node) -> list[Any]:
    inside = Block(nodes=[Node(node.op, (), None, blocks=node.blocks)])
    made = {x for n in inside.walk() for x in (*n.results, *(x for b in n.blocks for x in b.args))}
    used = dict.fromkeys(values_used_by(inside.nodes[0]))
    return [x for x in used if x not in made and not _is_constant(x)]


class TosaWriter(GenericWriter):
    target = "tosa"

    def function(self, graph: Graph, head: str, attributes: Attributes | None = None) -> str:
        self._returned: set[str] = set()
        return super().function(graph, head, attributes)

    def element(self, dtype: DType) -> str:
        return dtypes.signless_name(stored_type(dtype))

    def stored(self, array: Array) -> Array:
        stored = stored_type(array.dtype)
        return array.view(stored) if stored.itemsize == array.itemsize else array.astype(stored)

    def elements_text(self, literal: Literal) -> str:
        """Tools differ on how hexadecimal data holds bools."""
        if literal.dtype != BOOL or literal.array is None:
            return super().elements_text(literal)
        elements = str(literal.array.tolist()).lower()
        return f"dense<{elements}> : {self.tensor_type(literal.shape, BOOL)}"

    def literal(self, literal: Literal) -> str:
        of = self.tensor_type(literal.shape, literal.dtype)
        return f'"tosa.const"() <{{values = {self.elements_text(literal)}}}> : () -> {of}'

    def numbers(self, numbers: Numbers) -> tuple[str, str]:
        count, of = len(numbers.values), f"!tosa.shape<{len(numbers.values)}>"
        values = f"dense<{list(numbers.values) or ''}> : tensor<{count}xindex>"
        return self.constant(f'"tosa.const_shape"() <{{values = {values}}}> : () -> {of}'), of

    def constant(self, text: str, name: str = "", location: str = "") -> str:
        """Each region has its own."""
        return self.pure(text)

    def name(self, value: Any) -> str:
        if _is_constant(value):
            self.names.pop(value, None)
        return super().name(value)

    def _isolated(self, block: Block, args: Sequence[Any], more: Sequence[Any] = ()) -> None:
        outer, self.shared = self.shared, {}
        self.region_of(block, _END, args, more)
        self.shared = outer

    def result(self, value: Any) -> str:
        """Arm's reference model gives no output for an input, or for a value twice."""
        name = self.name(value)
        if name in self._returned or name.startswith("%arg"):
            return self.emit(
                f"{self.head('tosa.identity', [value])} : {self.signature([value], [value])}"
            )
        self._returned.add(name)
        return name

    def branch(self, node: Node) -> Sequence[str]:
        taken = _taken_from_outside(node)
        inputs = [*node.args, *taken]
        results = self.open(len(node.results), f"{self.head('tosa.cond_if', inputs)} ({{")
        self._isolated(node.blocks[0], taken)
        self.line("}, {")
        self._isolated(node.blocks[1], taken)
        self.line(f"}}){self.tail(node, inputs)}")
        return results

    def loop(self, node: Node) -> Sequence[str]:
        (body,), taken = node.blocks, _taken_from_outside(node)
        inputs, args = [*node.args, *taken], [*body.args, *taken]
        results = self.open(len(inputs), f"{self.head('tosa.while_loop', inputs)} ({{")
        self._isolated(Block(results=body.args[:1]), args)
        self.line("}, {")
        self._isolated(body, args, taken)
        self.line(f"}}){self.tail(node, inputs, inputs)}")
        return results[: len(node.results)]

    def kept(self, node: Node) -> Sequence[str]:
        callee, operands = node.args
        domain, _, name = operator_name(callee).rpartition(".")
        words = {
            "operator_name": name,
            "domain_name": domain,
            "implementation_attrs": str(callee.attributes[ATTRIBUTES]),
        }
        head = self.head("tosa.custom", operands, {k: ascii_literal(v) for k, v in words.items()})
        return self.open(len(node.results), head + self.tail(node, operands))
