"""Cuts runnable pieces out of a model, fed with the values that the reference computed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_lower.dialects.onnx.conversion import domain_of
from onnx_lower.dialects.onnx.ordering import all_nodes, in_order, needed_names
from onnx_lower.dialects.onnx.protos import sparse_literal, tensor_literal
from onnx_lower.importer.files import LoadedModel

_RANDOM = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
}
_SHAPE_ELEMENTS = 16


@dataclass
class Piece:
    indices: Sequence[int]
    model: onnx.ModelProto
    feeds: dict[str, Any]
    expected: list[Any]
    sources: Sequence[str]  # the outputs' names in the whole model

    @property
    def output_names(self) -> list[str]:
        return [value.name for value in self.model.graph.output]


def _embed(tensors: Iterable[onnx.TensorProto], loaded: LoadedModel) -> None:
    for tensor in tensors:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array: Any = tensor_literal(tensor, loaded.read).array
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


class Cutter:
    def __init__(self, loaded: LoadedModel) -> None:
        self.source, graph = loaded.model, loaded.model.graph
        literals = [tensor_literal(tensor, loaded.read) for tensor in graph.initializer]
        literals += [sparse_literal(tensor, loaded.read) for tensor in graph.sparse_initializer]
        self.values: dict[str, Any] = {literal.name: literal.array for literal in literals}
        self.weights, self.constants = set(self.values), set(self.values)
        self.nodes = {index: graph.node[index] for index in in_order(list(graph.node))}
        inner = [node for function in self.source.functions for node in function.node]
        for attribute in (a for node in all_nodes([*graph.node, *inner]) for a in node.attribute):
            _embed([attribute.t, *attribute.g.initializer], loaded)
        self.readers: dict[str, set[int]] = {}
        for index, node in self.nodes.items():
            for name in (needs := needed_names(node)):
                self.readers.setdefault(name, set()).add(index)
            if self.constants.issuperset(needs) and not self.draws(node):
                self.constants.update(node.output)
        self.outputs = [value.name for value in graph.output]
        self.declared = {value.name: value for value in self._inferred()}
        self.declared |= {
            value.name: value for value in graph.input if value.name not in self.weights
        }
        self.inputs = [value.name for value in graph.input if value.name not in self.weights]

    def computing(self) -> list[int]:
        """The nodes other than constants, in the order that they run."""
        return [index for index, node in self.nodes.items() if node.op_type != "Constant"]

    def draws(self, node: onnx.NodeProto) -> bool:
        """Whether a node, or anything inside it, draws random numbers."""
        for inner in all_nodes([node]):
            trains = (
                inner.op_type == "Dropout"
                and any(inner.input[2:])
                and np.any(self.values.get(inner.input[2], True))
            )
            bodies = (
                f.node
                for f in self.source.functions
                if (f.domain, f.name) == (inner.domain, inner.op_type)
            )
            if (
                trains
                or inner.op_type in _RANDOM
                or any(self.draws(called) for body in bodies for called in body)
            ):
                return True
        return False

    def _inferred(self) -> Sequence[onnx.ValueInfoProto]:
        """Which sizes are static. A fault may show only where the others are not."""
        graph, small = (
            self.source.graph,
            {name for name in self.weights if self.values[name].size <= 1024},
        )
        inputs = [value for value in graph.input if value.name not in self.weights]
        inputs += [self._declaration(name, name, True) for name in sorted(self.weights - small)]
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            model = self._model(list(self.nodes.values()), inputs, [], sorted(small))
            return list(onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info)
        return []

    def _declaration(self, name: str, alias: str, static: bool = False) -> onnx.ValueInfoProto:
        value, known = self.values.get(name), None if static else self.declared.get(name)
        if not isinstance(value, np.ndarray):
            if known is None and value and isinstance(value[0], np.ndarray):
                element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
                return helper.make_tensor_sequence_value_info(alias, element, None)
            return onnx.ValueInfoProto(name=alias, type=known.type if known else None)
        if known and known.type.HasField("optional_type"):
            return onnx.ValueInfoProto(name=alias, type=known.type)
        dims = known.type.tensor_type.shape.dim if known else []
        shape: list[Any] = list(value.shape) if static else [None] * value.ndim
        if len(dims) == value.ndim:
            named = self.names_of_inputs()
            shape = [
                n if d.dim_value == n else d.dim_param if named.get(d.dim_param) == n else None
                for d, n in zip(dims, value.shape)
            ]
        return helper.make_tensor_value_info(
            alias, helper.np_dtype_to_tensor_dtype(value.dtype), shape
        )

    def names_of_inputs(self) -> dict[str, int]:
        pairs = (
            zip(self.declared[x].type.tensor_type.shape.dim, np.shape(self.values[x]))
            for x in self.inputs
            if isinstance(self.values.get(x), np.ndarray)
        )
        return {dim.dim_param: size for pair in pairs for dim, size in pair if dim.dim_param}

    def _model(
        self, nodes: Sequence[onnx.NodeProto], inputs: Any, outputs: Any, constants: Sequence[str]
    ) -> onnx.ModelProto:
        source = self.source
        model = onnx.ModelProto(
            ir_version=min(max(source.ir_version, 4), onnx.IR_VERSION), functions=source.functions
        )
        model.opset_import.extend(
            helper.make_opsetid(domain_of(opset.domain), opset.version)
            for opset in source.opset_import
        )
        model.graph.CopyFrom(helper.make_graph(nodes, "main", inputs, outputs))
        for name in constants:
            model.graph.initializer.append(numpy_helper.from_array(self.values[name], name))
        return model

    def _is_fixed(self, name: str) -> bool:
        """Constants stay constants, and so do the small integers that say shapes."""
        value = self.values[name]
        if not isinstance(value, np.ndarray) or name in self.inputs:
            return False
        return name in self.constants or (
            value.dtype == np.int64 and value.ndim <= 1 and value.size <= _SHAPE_ELEMENTS
        )

    def piece(
        self, indices: Sequence[int], outputs: Sequence[str] | None = None, apart: bool = False
    ) -> Piece:
        """Those nodes. By default, its outputs are the values that the rest of the model takes.

        With `apart`, whoever reads one of the outputs gets the reference's value instead.
        """
        nodes, inside = [self.nodes[index] for index in indices], set(indices)
        made = [name for node in nodes for name in node.output if name]
        if outputs is None:
            outputs = [
                n
                for n in made
                if apart or n in self.outputs or not inside >= self.readers.get(n, {-1})
            ]
        needs = dict.fromkeys(
            [*(name for node in nodes for name in needed_names(node)), *([] if apart else outputs)]
        )
        aliases = {name: f"{name} (result)" for name in outputs if apart and name in needs}
        for name in made:
            if name not in aliases:
                needs.pop(name, None)
        fed = [name for name in needs if not self._is_fixed(name)]
        declared = [self._declaration(name, aliases.get(name, name)) for name in outputs]
        model = self._model(
            nodes,
            [self._declaration(name, name) for name in fed],
            declared,
            [n for n in needs if self._is_fixed(n)],
        )
        for node in model.graph.node if aliases else ():
            node.output[:] = [aliases.get(name, name) for name in node.output]
        return Piece(
            indices,
            model,
            {name: self.values[name] for name in fed},
            [self.values.get(name) for name in outputs],
            outputs,
        )
