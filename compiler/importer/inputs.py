"""A graph's inputs, with the sizes that the user pins or frees."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from numbers import Integral

from onnx import GraphProto, ValueInfoProto

from onnx_lower.dialects.dtypes import decoded
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.onnx.protos import declared_type
from onnx_lower.dialects.signature import Input
from onnx_lower.dialects.types import MAX_RANK, TorchType, innermost, with_shape

_LISTED = 30


@dataclass(frozen=True)
class Surgery:
    """Changes to a model on its way in."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    outputs: Sequence[str] = ()


def known_names(what: str, names: Iterable[str], near: str = "") -> str:
    """For a message about an unknown name. Of very many names, the most alike are listed."""
    listed = list(dict.fromkeys(map(decoded, names)))
    if len(listed) <= _LISTED:
        return (
            f"the {what} are {', '.join(map(quoted, listed))}" if listed else f"there are no {what}"
        )
    import difflib

    alike = difflib.get_close_matches(near, listed, _LISTED // 3, cutoff=0)
    return f"of {len(listed)} {what}, the most alike are {', '.join(map(quoted, alike))}"


def _initializer_types(graph: GraphProto) -> dict[str, int]:
    tensors = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    return {tensor.name: tensor.data_type for tensor in tensors}


def _declared(value: ValueInfoProto) -> Input:
    try:
        return Input(decoded(value.name), *declared_type(value.type))
    except Error as error:
        raise Error(f"input {quoted(decoded(value.name))}: {error}") from None


def declared_inputs(graph: GraphProto) -> list[Input]:
    """Those that have no initializer."""
    initializers = _initializer_types(graph)
    return [_declared(value) for value in graph.input if value.name not in initializers]


def defaulted_inputs(graph: GraphProto) -> list[Input]:
    """Those that have an initializer of their type. They are constants unless they are fed."""
    types = _initializer_types(graph)
    return [
        _declared(value)
        for value in graph.input
        if types.get(value.name) == value.type.tensor_type.elem_type != 0
    ]


def _checked_size(size: object, what: str) -> int:
    if not isinstance(size, Integral) or not 0 <= int(size) < 2**63:
        raise Error(f"{what}: {size!r} is not a size")
    return int(size)


def _reshaped(given: Input, shape: Sequence[int | None], sizes: dict[str, int]) -> Input:
    """The first size given for a name pins it everywhere. An axis with another loses the name."""
    what, declared = f"input {quoted(given.name)}", innermost(given.type).shape
    if len(shape) > MAX_RANK or (declared is not None and len(declared) != len(shape)):
        raise Error(
            f"{what} cannot have rank {len(shape)}"
            + (f"; it has rank {len(declared)}" if declared is not None else "")
        )
    checked = tuple(None if size is None else _checked_size(size, what) for size in shape)
    names = [
        name if name and (size is None or sizes.setdefault(name, size) == size) else ""
        for name, size in zip(given.dims, checked)
    ]
    return given._replace(type=with_shape(given.type, checked), dims=tuple(names))


def pinned(inputs: list[Input], surgery: Surgery) -> list[Input]:
    for what, asked, known in [
        ("input", surgery.shapes, [given.name for given in inputs]),
        ("dimension", surgery.dims, [name for given in inputs for name in given.dims if name]),
    ]:
        for name in asked:
            if name not in known:
                raise Error(
                    f"no {what} is named {quoted(name)}; {known_names(f'{what}s', known, name)}"
                )
    sizes = {
        name: _checked_size(size, f"dimension {quoted(name)}")
        for name, size in surgery.dims.items()
    }
    inputs = [
        _reshaped(x, surgery.shapes[x.name], sizes) if x.name in surgery.shapes else x
        for x in inputs
    ]
    for index, given in enumerate(inputs):
        if any(name in sizes for name in given.dims):
            shape = tuple(
                sizes.get(name, n) for name, n in zip(given.dims, innermost(given.type).shape or ())
            )
            dims = tuple("" if name in sizes else name for name in given.dims)
            inputs[index] = Input(given.name, with_shape(given.type, shape), dims)
    return inputs


def custom_output_types(graph: GraphProto, inputs: Sequence[Input]) -> dict[str, TorchType]:
    """As the model declares them, with the sizes that its inputs have been pinned to."""
    custom = {
        name for node in graph.node if node.domain not in ("", "ai.onnx") for name in node.output
    }
    values = [x for x in (*graph.value_info, *graph.output) if x.name in custom] if custom else []
    shapes = {x.name: innermost(x.type).shape or () for x in inputs}
    sizes = {
        name: size
        for x in (declared_inputs(graph) if values else ())
        for name, size in zip(x.dims, shapes.get(x.name, ()))
        if name
    }
    types: dict[str, TorchType] = {}
    for value in values:
        if value.type.tensor_type.elem_type and value.type.tensor_type.HasField("shape"):
            _, of, dims = _declared(value)
            pairs = zip_longest(dims, innermost(of).shape or ())
            types[value.name] = with_shape(of, tuple(sizes.get(name, size) for name, size in pairs))
    return types
