"""A model under construction, whose every choice is drawn from Hypothesis."""

from functools import cache

import numpy as np
import onnx
from hypothesis import assume
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from support import reference

FLOATS = ["float32", "float32", "float32", "float64", "float16"]
SIGNED = ["int64", "int32", "int8", "int16"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
NUMBERS = FLOATS * 2 + INTEGERS
ANY = [*NUMBERS, "bool"]
_SIZES = [2, 3, 1, 5, 4, 1, 7, 6, 17, 8, 33, 0, 16, 70]
_MAX_ELEMENTS = 20_000


@cache
def _indices(count):
    return st.integers(0, count - 1)


@cache
def _schema(op_type, opset):
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


class Drawing:
    """With `chained`, an operator's main operand is an earlier float32 result wherever one fits."""

    def __init__(self, draw, chained=False):
        self.draw, self.chained = draw, chained
        self.opset = self.pick(
            [21, 23, 18, 13] if chained else [21, 23, 18, 13, 19, 17, 12, 11, 10, 9, 7]
        )
        self.rng = np.random.default_rng(self.number(0, 2**16))
        self.nodes, self.inputs, self.initializers, self.values, self.pool = [], [], [], {}, []
        self.dynamic, self.results = self.pick([0, 0.5, 1]), []

    def number(self, low, high):
        return low + self.draw(_indices(high - low + 1))

    def pick(self, choices):
        return choices[self.number(0, len(choices) - 1)]

    def flag(self):
        return self.number(0, 1)

    def order(self, count):
        return self.rng.permutation(count).tolist()

    def axis(self, x):
        rank = self.values[x].ndim
        return self.number(0, rank - 1) - rank * (self.opset >= 11 and self.flag())

    def axes(self, rank, least=1):
        chosen = self.order(rank)[: self.number(least, rank)]
        return [axis - rank * (self.opset >= 11 and self.flag()) for axis in chosen]

    def size(self, empty=True):
        return self.pick(_SIZES) or (0 if empty else 9)

    def shape(self, x):
        return list(self.values[x].shape)

    def dtype(self, x):
        return self.values[x].dtype

    def dtype_for(self, op_type, choices):
        schema = _schema(op_type, self.opset)
        assume(schema is not None)
        allowed = schema.inputs[op_type == "Where"].types
        names = {"float32": "float", "float64": "double"}
        usable = [name for name in choices if f"tensor({names.get(name, name)})" in allowed]
        assume(usable)
        return "float32" if self.chained and "float32" in usable else self.pick(usable)

    def tensor(self, array, dtype=None, constant=None, fixed_shape=False):
        """An initializer or an input, whose sizes may be unknown."""
        array, name = np.asarray(array, dtype), f"t{len(self.values)}"
        self.values[name] = array
        if self.flag() if constant is None else constant:
            self.initializers.append(numpy_helper.from_array(array, name))
        else:
            unknown = [not fixed_shape and self.rng.random() < self.dynamic for _ in array.shape]
            shape = [
                (f"n{n}" if self.rng.random() < 0.5 else None) if free else n
                for n, free in zip(array.shape, unknown)
            ]
            self.inputs.append(
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), shape
                )
            )
        return name

    def option(self, items, dtype=np.int64):
        """A small operand, which is usually a constant."""
        return self.tensor(items, dtype, constant=self.number(0, 3) < 3, fixed_shape=True)

    def random(self, shape, dtype, low=-4, high=4, **options):
        assume(np.prod(shape, dtype=float) <= _MAX_ELEMENTS)
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return self.tensor(self.rng.uniform(low, high, shape), dtype, **options)
        return self.tensor(
            self.rng.integers(
                0 if dtype.kind == "b" else max(low, 0) if dtype.kind == "u" else low,
                2 if dtype.kind == "b" else high + 1,
                shape,
            ),
            dtype,
            **options,
        )

    def operand(self, op_type, dtypes=ANY, ranks=range(5), empty=True, **limits):
        dtype = self.dtype_for(op_type, dtypes)
        usable = [
            x
            for x in self.pool
            if (y := self.values[x]).ndim in ranks and y.dtype == dtype and (empty or y.size)
        ]
        if usable and not limits:
            return usable[-1] if self.number(0, 3) < 3 else self.pick(usable)
        shape = [self.size(empty) for _ in range(self.pick(list(ranks)[::-1]))]
        while np.prod(shape, dtype=float) > _MAX_ELEMENTS / 4:
            shape[shape.index(max(shape))] //= 4
        return self.random(shape, dtype, constant=self.number(0, 7) == 7, **limits)

    def partner(self, x, dtype=None, grows=True, **limits):
        """An operand that broadcasts with `x`."""
        shape = self.shape(x)
        twins = [y for y in self.pool if self.shape(y) == shape and self.dtype(y) == self.dtype(x)]
        if twins and dtype is None and not limits and self.flag():
            return self.pick(twins)
        sizes = [self.pick([n, n, 1]) if n != 1 or not grows else self.pick([1, 3]) for n in shape]
        sizes = self.pick(
            [sizes, sizes, sizes[len(sizes) // 2 :], [], [2, *sizes] if grows else sizes]
        )
        return self.random(sizes, dtype or self.dtype(x), **limits)

    def node(self, op_type, *inputs, outputs=1, **attributes):
        """Lists go in as attributes or as inputs, whichever this opset has; the rest is dropped."""
        schema, inputs = _schema(op_type, self.opset), list(inputs)
        assume(schema is not None and not schema.deprecated)
        attributes = {name: value for name, value in attributes.items() if value is not None}
        for index, formal in enumerate(schema.inputs):
            if formal.name in attributes:
                inputs += [""] * (index - len(inputs)) + [self.option(attributes.pop(formal.name))]
        attributes = {
            name: value
            for name, value in attributes.items()
            if name in schema.attributes and value != []
        }
        assume(not any(inputs[schema.max_input :]) and outputs <= schema.max_output)
        names = [f"t{len(self.values)}_{index}" for index in range(outputs)]
        self.nodes.append(
            helper.make_node(op_type, inputs[: schema.max_input], names, **attributes)
        )
        self.values |= dict.fromkeys(names)
        self.results += names
        if self.chained:
            self.values |= zip(names, self._evaluate(self.nodes[-1]))
            usable = [
                name
                for name in names
                if (y := self.values[name]).size <= _MAX_ELEMENTS and (np.abs(y) < 100).all()
            ]
            self.pool += usable
        return names[0] if outputs == 1 else names

    def _evaluate(self, node):
        inputs = {name: self.values[name] for name in node.input if name}
        try:
            return map(
                np.asarray,
                reference(self._model([node], map(self._declared, inputs), node.output), inputs),
            )
        except Exception:
            assume(False)

    def _declared(self, name):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(self.dtype(name)), self.shape(name)
        )

    def _model(self, nodes, inputs, outputs, initializers=()):
        graph = helper.make_graph(
            nodes,
            "main",
            list(inputs),
            [onnx.ValueInfoProto(name=y) for y in outputs],
            initializers,
        )
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)]
        )

    def finished(self):
        used = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.results if name not in used or self.number(0, 5) == 5]
        feeds = {value.name: self.values[value.name] for value in self.inputs}
        return self._model(self.nodes, self.inputs, outputs, self.initializers), feeds
