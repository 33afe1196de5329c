"""Writes a graph in loop form as linalg on tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.sizes import Condition, Term
from onnx_lower.dialects.torch.record import AnyOp, TensorInfo, type_of
from onnx_lower.dialects.types import BOOLEAN, INT, TensorType, TorchType
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.builder import Builder
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.graph import (
    CALL,
    FOREIGN,
    IF,
    LOOP,
    SIZE,
    Attributes,
    Block,
    Call,
    Graph,
    Node,
    foreign_attributes,
)
from onnx_lower.lowering.ir.own_sizes import has_own_sizes
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.targets.linalg.nests import NestWriter
from onnx_lower.lowering.targets.linalg.tensors import TensorWriter, Typed
from onnx_lower.lowering.targets.text import ascii_literal, dictionary
from onnx_lower.lowering.torch_to_loops.fusion import RESHAPES
from onnx_lower.lowering.torch_to_loops.nodes import NEST

_TENSOR_OPS: dict[AnyOp, Callable[[TensorWriter, Any, Tensor], Typed]] = {
    **dict.fromkeys(RESHAPES, lambda w, x, y: w.reshaped(w.typed(x.input), x.input, y.shape)),
    aten.static_cast: lambda writer, cast, _: writer.typed(cast.input),
    aten.slice: TensorWriter.slice,
    aten.slice_scatter: TensorWriter.slice_scatter,
    aten.cat: TensorWriter.cat,
    aten.pad: TensorWriter.pad,
    aten.tensor: TensorWriter.vector,
}
_SCALAR_OPS: set[AnyOp] = {SIZE, aten.item, aten.truth, aten.runtime_assert}
WRITTEN_OPS: set[AnyOp] = {NEST, IF, LOOP, CALL, FOREIGN, *_SCALAR_OPS, *_TENSOR_OPS}


def _names(values: Sequence[Typed]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Typed]) -> str:
    return ", ".join(value.type for value in values)


def _passed(values: Sequence[Typed]) -> str:
    return f" {_names(values)} : {_types(values)}" if values else ""


class LinalgWriter(NestWriter):
    def function(self, graph: Graph, head: str, attributes: Attributes | None = None) -> str:
        with Builder(Graph([], [])):  # it keeps what the assertions say about sizes
            return super().function(graph, head, attributes)

    def literal(self, literal: Literal) -> str:
        if 0 in literal.shape:
            return f"tensor.empty() : {self.tensor_type(literal.shape, literal.dtype)}"
        return f"arith.constant {self.elements_text(literal)}"

    def type_of(self, value: Any) -> str:
        if isinstance(value, TensorInfo):
            return super().type_of(value)
        return self.converted_type(getattr(value, "type", None) or type_of(value))

    def converted_type(self, of: Any) -> str:
        if isinstance(of, TensorType) and of.shape is not None:
            return self.tensor_type(of.shape, of.dtype)
        if isinstance(of, TorchType) and of not in (INT, BOOLEAN):
            raise Error(f"linalg has no type for {of}")
        return {INT: "index", BOOLEAN: "i1"}.get(of) or str(of)

    def operand(self, value: Any, wanted: str = "") -> Typed:
        if isinstance(value, bool | Condition):
            return Typed(self.truth(value), "i1")
        if isinstance(value, int | Term):
            return Typed(self.size(value), "index")
        return self.cast(self.typed(value), wanted or self.type_of(value))

    def result(self, value: Any) -> str:
        return self.operand(value).name

    def node(self, node: Node) -> Sequence[str]:
        if node.op is IF:
            return self._branch(node)
        if node.op is LOOP:
            return self._loop(node)
        if node.op is FOREIGN:
            return self._foreign(node)
        if call := node.operands_of(CALL):
            return self._call(call, node)
        if node.op in _SCALAR_OPS:
            return self._scalar_op(node)
        (result,) = node.results
        if 0 in result.static_shape:
            value = self.empty(result)
        elif node.op is NEST:
            value = self.nest(node.args.nest, foreign_attributes(node))
        else:
            value = _TENSOR_OPS[node.op](self, node.args, result)
        return [self.cast(value, self.type_of(result)).name]

    def _scalar_op(self, node: Node) -> list[str]:
        if assertion := node.operands_of(aten.runtime_assert):
            self.require(assertion.condition, ascii_literal(assertion.message))
            current().assume(assertion.condition)
            return []
        (x,) = node.args
        if node.op is SIZE:
            return [self.size(x)]
        element = self.first_element(x)
        return [
            element
            if node.op is aten.truth
            else self.as_index(self.converted(element, x.dtype, I64))
        ]

    def _call(self, call: Call, node: Node) -> list[str]:
        body = call.callee.graph.body
        operands = list(map(self.operand, call.operands, map(self.type_of, body.args)))
        types = list(map(self.type_of, body.results))
        text = f"func.call {self.module.symbol(call.callee)}({_names(operands)})"
        text += dictionary(call.callee.attributes)
        text += f" : ({_types(operands)}) -> ({', '.join(types)}){self.location}"
        results = map(Typed, self.open(len(types), text), types)
        return [self.cast(x, self.type_of(y)).name for x, y in zip(results, node.results)]

    def _foreign(self, node: Node) -> list[str]:
        op = node.args.op
        if op.regions:
            raise Error(
                f"{op.name} is not one of our ops and has regions, so it cannot be converted"
            )
        values = dict(zip(node.args.sources, node.args.values))
        operands = [self.operand(values[x], self.converted_type(x.type)) for x in op.operands]
        attributes = dict(op.attributes)
        name = attributes.pop("op_name__").data if "op_name__" in attributes else op.name
        properties = f" <{dictionary(op.properties).strip()}>" if op.properties else ""
        types = f"({_types(operands)}) -> ({', '.join(map(self.type_of, node.results))})"
        text = f"{ascii_literal(name)}({_names(operands)}){properties}{dictionary(attributes)}"
        return self.open(len(node.results), f"{text} : {types}{self.location}")

    def _body(self, block: Block, types: Sequence[str]) -> list[Typed]:
        with current().region(Block()):
            self.nodes(block)
            return list(map(self.operand, block.results, types))

    def _close(self, node: Node, keyword: str = "") -> None:
        attributes = dictionary(foreign_attributes(node))
        self.line(f"}}{keyword * bool(attributes)}{attributes}{self.location}")

    def _branch(self, node: Node) -> list[str]:
        types = list(map(self.type_of, node.results))
        gives = f" -> ({', '.join(types)})" if types else ""
        results = self.open(len(types), f"scf.if {self.truth(node.args[0])}{gives} {{")
        for block in node.blocks:
            if block is node.blocks[1]:
                self.line("} else {")
            with self.region():
                self.line(f"scf.yield{_passed(self._body(block, types))}")
        self._close(node)
        return results

    def _loop(self, node: Node) -> list[str]:
        (limit, start, *initial), (block,) = node.args, node.blocks
        types = list(map(self.type_of, node.results))
        initial = list(map(self.operand, initial, types))
        counter, *carried = [Typed(self.fresh("arg_"), of) for of in ("index", *types)]
        end, zero, one = map(self.size, (limit, 0, 1))

        def body() -> list[Typed]:
            self.names[block.args[0]] = counter.name
            for argument, value in zip(block.args[1:], carried):
                self.names[argument] = self.cast(value, self.type_of(argument)).name
            return self._body(block, ["i1", *types])

        def bound(names: Sequence[Typed], values: Sequence[Typed]) -> str:
            return ", ".join(f"{name.name} = {value.name}" for name, value in zip(names, values))

        # MLIR takes a tensor that an `scf.for` carries to keep its shape.
        if start is True and block.results[0] is True and not any(map(has_own_sizes, block.args)):
            gives = f" iter_args({bound(carried, initial)}) -> ({_types(carried)})" * bool(types)
            results = self.open(
                len(types), f"scf.for {counter.name} = {zero} to {end} step {one}{gives} {{"
            )
            with self.region():
                self.line(f"scf.yield{_passed(body()[1:])}")
            self._close(node)
            return results
        initial = [Typed(self.truth(start), "i1"), Typed(zero, "index"), *initial]
        holds, *tested = [Typed(self.fresh("arg_"), value.type) for value in initial]
        signature = f"({_types(initial)}) -> ({_types(tested)})"
        results = self.open(
            len(tested), f"scf.while ({bound([holds, *tested], initial)}) : {signature} {{"
        )
        with self.region():
            within = self.on_sizes("arith.cmpi slt,", tested[0].name, end)
            goes_on = self.pure(f"arith.andi {holds.name}, {within} : i1")
            self.line(f"scf.condition({goes_on}){_passed(tested)}")
        self.line("} do {")
        self.line(f"^bb0({', '.join(f'{x.name}: {x.type}' for x in (counter, *carried))}):")
        with self.region():
            again, *following = body()
            next_turn = Typed(self.on_sizes("arith.addi", counter.name, one), "index")
            self.line(f"scf.yield{_passed([again, next_turn, *following])}")
        self._close(node, " attributes")
        return results[1:]
