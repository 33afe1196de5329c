"""Seeded inputs that a model accepts: small distinct sizes, indices in range, masks of 0 and 1."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.errors import Error, MissingPackage, quoted
from onnx_lower.dialects.signature import Input
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch.operands import Gather, Index, IndexPut, Scatter, ScatterReduce
from onnx_lower.dialects.types import ListType, MapType, OptionalType, innermost
from onnx_lower.lowering.ir.graph import Graph, Node, values_in
from onnx_lower.lowering.ir.tensor import Tensor

_OPTIONS = 4  # this many floats are options, such as a speed or a scale, and must be positive
# The batch size, and other unknown sizes. Later rows suit models that halve an image many times.
_SIZES = [
    (2, (5, 7, 3, 11, 13)),
    (1, (5, 7, 3, 11, 13)),
    (1, (32, 64, 96)),
    (1, (64,)),
    (1, (256,)),
    (1, (1,)),
    (3, (3,)),
]


def _indexed_axes(node: Node) -> list[tuple[Size, Tensor]]:
    """The size of each axis that the node indexes, with the indices."""
    operands = node.args
    if isinstance(operands, Gather | Scatter | ScatterReduce):
        return [(operands.input.shape[operands.dim], operands.index)]
    if isinstance(operands, Index | IndexPut):
        return list(zip(operands.input.shape, operands.indices))
    return []


def index_limits(inputs: Sequence[Input], lower: Callable[[], Graph]) -> dict[str, int]:
    """For each integer input, the shortest axis that is indexed by something made from it."""
    if not any(dtypes.is_integer(innermost(declared.type).dtype) for declared in inputs):
        return {}
    try:
        graph = lower()
    except Error:
        return {}  # another system may run what we cannot lower
    sources = {value: {declared.name} for declared, value in zip(graph.inputs, graph.body.args)}
    limits: dict[str, int] = {}
    for node in graph.body.walk():
        for size, indices in _indexed_axes(node):
            for name in sources.get(indices, ()):
                limit = size if isinstance(size, int) else 2
                limits[name] = min(limits.get(name, limit), limit)
        names = {
            name
            for operand in values_in(node.args, sizes=False)
            for name in sources.get(operand, ())
        }
        sources |= {
            y: names for y in node.results if isinstance(y, Tensor) and not dtypes.is_float(y.dtype)
        }
    return limits


def _tensor(
    declared: Input, shape: Sequence[int], limit: int | None, longest: int, rng: np.random.Generator
) -> Array:
    dtype, name = innermost(declared.type).dtype, declared.name.lower()
    if dtype == dtypes.STRING:
        return np.array(rng.choice(["1", "22", "3 4"], shape), str).astype(object)
    if "mask" in name or dtype == dtypes.BOOL:
        values = np.array(rng.random(shape) < (0.8 if "mask" in name else 0.5))
        values[(..., slice(1))[: 1 + values.ndim]] |= (
            "mask" in name
        )  # no row is masked out altogether
    elif not dtypes.is_integer(dtype):
        values = np.array(
            rng.uniform(0.5, 1.5, shape)
            if math.prod(shape) <= _OPTIONS
            else rng.standard_normal(shape)
        )
    elif "len" in name and len(shape) <= 1:
        values = np.full(shape, longest)
    else:
        low, high = dtypes.finite_range(dtype) if dtypes.bits(dtype) <= 8 else (1, 3)
        values = rng.integers(
            *(
                (0, max(min(limit - 1, dtypes.finite_range(dtype)[1]), 0))
                if limit is not None
                else (low, high)
            ),
            shape,
            endpoint=True,
        )
    return dtypes.converted(np.asarray(values), dtype)


def _candidates(
    inputs: Sequence[Input], limits: Mapping[str, int], given: Mapping[str, Any], seed: int
) -> Iterator[dict[str, Any]]:
    tried = []
    for first, others in _SIZES:
        rng, fresh = np.random.default_rng(seed), itertools.cycle(others)
        sizes: dict[Any, int] = {
            dim: n
            for x in inputs
            if isinstance(given.get(x.name), np.ndarray)
            for dim, n in zip(x.dims, given[x.name].shape)
            if dim
        }
        shapes = {}
        for declared in (x for x in inputs if x.name not in given):
            shape = innermost(declared.type).shape
            if isinstance(declared.type, MapType):
                raise Error(f"input {quoted(declared.name)} is a map; give one with --input")
            if shape is None:
                raise Error(
                    f"input {quoted(declared.name)} has no declared shape; give one with --shape"
                )
            keys = [dim or axis for axis, dim in enumerate(declared.dims or [""] * len(shape))]
            shapes[declared] = [
                n
                if n is not None
                else sizes.get(key)
                or sizes.setdefault(key, next(fresh) if axis or first in sizes.values() else first)
                for axis, (key, n) in enumerate(zip(keys, shape))
            ]
        if shapes not in tried:
            tried.append(shapes)
            longest = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)
            feeds = dict(given)
            for declared, chosen in shapes.items():
                inner = (
                    declared.type.data if isinstance(declared.type, OptionalType) else declared.type
                )
                tensors = [
                    _tensor(declared, chosen, limits.get(declared.name), longest, rng)
                    for _ in range(1 + 2 * isinstance(inner, ListType))
                ]
                feeds[declared.name] = tensors if isinstance(inner, ListType) else tensors[0]
            yield feeds


def _blew_up(results: Sequence[Any]) -> bool:
    floats = (
        dtypes.widened(y) for y in results if isinstance(y, np.ndarray) and dtypes.is_float(y.dtype)
    )
    return not all((np.abs(y) < 1e3).all() for y in floats)


def run_on_random_inputs(
    inputs: Sequence[Input],
    limits: Mapping[str, int],
    run: Callable[[dict[str, Any]], list[Any]],
    given: Mapping[str, Any],
    seed: int,
) -> tuple[dict[str, Any], list[Any]]:
    """Completes `given`, with the first sizes on which `run` succeeds.

    If the results blow up, the model may expect small values, and it gets them.
    """
    failures = []
    for feeds in _candidates(inputs, limits, given, seed):
        try:
            results = run(feeds)
            large = [
                name
                for name, x in feeds.items()
                if name not in given
                and isinstance(x, np.ndarray)
                and dtypes.is_float(x.dtype)
                and x.size > _OPTIONS
            ]
            if large and _blew_up(results):
                feeds |= {name: (feeds[name] * 0.1).astype(feeds[name].dtype) for name in large}
                results = run(feeds)
            return feeds, results
        except Error as error:
            if isinstance(error, MissingPackage) or all(x.name in given for x in inputs):
                raise
            failures.append(error)
    raise Error(
        f"no generated inputs worked; give some with --input, --dim or --shape. {failures[0]}"
    )
