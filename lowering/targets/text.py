"""What the targets that are written straight as text share: names, locations, regions, weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, Array, DType
from onnx_lower.dialects.literals import Literal, WeightNames, dense_text, float_text
from onnx_lower.dialects.names import Origin, string_literal, text_attribute, unique_name
from onnx_lower.dialects.plain_attributes import key_text
from onnx_lower.dialects.signature import (
    TARGET,
    UNSIGNED,
    input_attributes,
    module_attributes,
    output_attributes,
)
from onnx_lower.dialects.torch.record import TensorInfo
from onnx_lower.dialects.types import StaticShape
from onnx_lower.lowering.ir.graph import Attributes, Block, Function, Graph, Node
from onnx_lower.lowering.ir.tensor import Tensor


def ascii_literal(text: str) -> str:
    """For locations and messages, which xDSL reads only in ASCII."""
    return string_literal(text.encode("ascii", "backslashreplace").decode())


def location_suffix(origin: Origin | None) -> str:
    if origin is None:
        return ""
    label = ascii_literal(f"{origin.op_type}#{origin.path}") if origin.path else ""
    name = ascii_literal(origin.name)
    return f" loc({name}({label}))" if label and origin.name else f" loc({label or name})"


def dictionary(attributes: Mapping[str, object]) -> str:
    """` {name = value, ...}`, or nothing. An empty value is a unit attribute."""
    entries = [
        f"{key_text(name)} = {value}".removesuffix(" = ") for name, value in attributes.items()
    ]
    return f" {{{', '.join(entries)}}}" if entries else ""


class ModuleText:
    """What the writers of one module's functions share."""

    def __init__(self, weights: WeightNames, taken: Iterable[str] = ()) -> None:
        self.weights = weights
        self.aliases: dict[str, str] = {}
        self.callees: dict[Function, str] = {}
        self._taken = dict.fromkeys(["main", *taken], 1)

    def symbol(self, callee: Function) -> str:
        if callee not in self.callees:
            self.callees[callee] = f"@{unique_name(callee.name, self._taken)}"
        return self.callees[callee]

    def functions(self, graph: Graph, writer: type[TextWriter]) -> list[str]:
        """The graph as `@main`, and after it the functions that it is the first to call."""
        written = len(self.callees)
        texts = [writer(self).function(graph, "@main")]
        while pending := list(self.callees.items())[written:]:
            written += len(pending)
            for callee, name in pending:
                head = f"private {name}"
                write = writer(self).function if callee.has_body else writer(self).declaration
                texts.append(write(callee.graph, head, callee.attributes))
        return texts

    def text(self, functions: Sequence[str], attributes: Mapping[str, Attribute]) -> bytes:
        aliases = "".join(f"{name} = {text}\n" for text, name in self.aliases.items())
        described, body = dictionary(module_attributes(attributes)), "\n".join(functions)
        return f"{aliases}module attributes{described} {{\n{body}\n}}\n".encode()


class TextWriter:
    """Writes a graph as one function. A subclass says how each node and each constant is spelt."""

    target = "linalg"
    is_signless = True

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.lines: list[str] = []
        self.indent, self.location = "    ", ""
        self.names: dict[Any, str] = {}  # of the graph's values
        self.shared: dict[Any, str] = {}  # pure ops that the open regions have written
        self._constants: dict[Any, str] = {}
        self._prologue: list[str] = []
        self._count = 0
        self._types: dict[tuple[StaticShape, DType], str] = {}
        self._locations: dict[Origin | None, str] = {}

    def node(self, node: Node) -> Sequence[str]:
        """Gives the names of its results."""
        raise NotImplementedError

    def literal(self, literal: Literal) -> str:
        """The op that gives a constant tensor."""
        raise NotImplementedError

    # Types.

    def element(self, dtype: DType) -> str:
        return dtypes.signless_name(dtype)

    def tensor_type(self, shape: StaticShape, dtype: DType) -> str:
        if (text := self._types.get((shape, dtype))) is None:
            sizes = "".join(f"{'?' if size is None else size}x" for size in shape)
            text = self._types[shape, dtype] = f"tensor<{sizes}{self.element(dtype)}>"
        return text

    def type_of(self, value: Any) -> str:
        return self.tensor_type(value.static_shape, value.dtype)

    # Ops.

    def locate(self, origin: Origin | None) -> None:
        if origin not in self._locations:
            self._locations[origin] = location_suffix(origin)
        self.location = self._locations[origin]

    def fresh(self, stem: str = "") -> str:
        self._count += 1
        return f"%{stem}{self._count}"

    def line(self, text: str) -> None:
        self.lines.append(f"{self.indent}{text}")

    def emit(self, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"{self.indent}{name} = {text}{self.location}")
        return name

    def pure(self, text: str) -> str:
        """`emit`, unless an equal op is in scope."""
        return self.shared.get(text) or self.shared.setdefault(text, self.emit(text))

    def open(self, count: int, text: str) -> list[str]:
        """Starts an op with regions and that many results."""
        name = self.fresh()
        self.line(f"{name}{f':{count}' * (count > 1)} = {text}" if count else text)
        return [name] if count == 1 else [f"{name}#{at}" for at in range(count)]

    @contextmanager
    def region(self) -> Iterator[None]:
        known, indent, location = len(self.shared), self.indent, self.location
        self.indent += "  "
        yield
        self.indent, self.location = indent, location
        while len(self.shared) > known:
            self.shared.popitem()

    def nodes(self, block: Block) -> None:
        for node in block.nodes:
            self.locate(node.origin)
            self.names.update(zip(node.results, self.node(node), strict=True))

    # Constants. They go first in the function, where every use can see them.

    def constant(self, text: str, name: str = "", location: str = "") -> str:
        if text not in self._constants:
            self._constants[text] = name or self.fresh("cst")
            self._prologue.append(f"    {self._constants[text]} = {text}{location}")
        return self._constants[text]

    def name(self, value: Any) -> str:
        if value not in self.names:
            assert isinstance(value, Tensor) and value.node is not None
            text, location = self.literal(value.node.args.literal), value.node.origin
            self.names[value] = self.constant(text, location=location_suffix(location))
        return self.names[value]

    def stored(self, array: Array) -> Array:
        """With the bits that the text's element type gives it."""
        return array.view(dtypes.signed(array.dtype))

    def number_text(self, value: Any, dtype: DType) -> str:
        if dtypes.is_float(dtype):
            return float_text(dtype.type(value), dtype)
        return (
            str(bool(value)).lower() if dtype == BOOL else str(self.stored(np.array(value, dtype)))
        )

    def elements_text(self, literal: Literal) -> str:
        of = self.tensor_type(literal.shape, literal.dtype)
        if literal.array is None or literal.is_weight or dtypes.kind(literal.dtype) == "c":
            return f"{self.module.weights.reference(literal, self.stored)} : {of}"
        return f"{dense_text(self.stored(literal.array))} : {of}"

    # The function and its module.

    def _described(self, value: Any, attributes: Mapping[str, object]) -> str:
        is_unsigned = isinstance(value, TensorInfo) and dtypes.kind(value.dtype) == "u"
        return self.type_of(value) + dictionary(
            {**attributes, **({UNSIGNED: ""} if is_unsigned and self.is_signless else {})}
        )

    def function(self, graph: Graph, head: str, attributes: Attributes | None = None) -> str:
        arguments = []
        for at, (value, declared) in enumerate(zip(graph.body.args, graph.inputs)):
            self.names[value] = f"%arg{at}"
            arguments.append(f"%arg{at}: {self._described(value, input_attributes(declared))}")
        self.nodes(graph.body)
        self.location = ""
        results = graph.body.results
        names, types = (", ".join(map(spell, results)) for spell in (self.result, self.type_of))
        self.line(f"return {names} : {types}" if results else "return")
        described = map(self._described, results, map(output_attributes, graph.outputs))
        signature = f"  func.func {head}({', '.join(arguments)}) -> ({', '.join(described)})"
        signature += f" attributes{dictionary(attributes)}" if attributes else ""
        return "\n".join([f"{signature} {{", *self._prologue, *self.lines, "  }"])

    def declaration(self, graph: Graph, head: str, attributes: Attributes) -> str:
        taken, given = (
            ", ".join(map(self.type_of, side)) for side in (graph.body.args, graph.body.results)
        )
        return f"  func.func {head}({taken}) -> ({given}) attributes{dictionary(attributes)}"

    def result(self, value: Any) -> str:
        return self.name(value)


class TargetText(NamedTuple):
    """A graph that is ready to be written for a target."""

    graph: Graph
    writer: type[TextWriter]

    @property
    def attributes(self) -> dict[str, Attribute]:
        """Of the module. Its ops tell linalg apart."""
        target = self.writer.target
        return self.graph.attributes | (
            {TARGET: text_attribute(target)} if target != "linalg" else {}
        )

    def text(self, weights: WeightNames, attributes: Mapping[str, Attribute]) -> bytes:
        module = ModuleText(weights)
        functions = module.functions(self.graph, self.writer)
        return module.text(functions, {**self.attributes, **attributes})
