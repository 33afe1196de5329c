"""Seeded inputs that a model accepts: small distinct sizes, indices in range, masks of 0 and 1."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.errors import Error, MissingPackage, quoted

if TYPE_CHECKING:
    from onnx_lower.dialects.signature import Input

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


def _tensor(
    declared: Input, shape: Sequence[int], limit: int | None, longest: int, rng: np.random.Generator
) -> Array:
    dtype, name = declared.type.tensor.dtype, declared.name.lower()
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
            shape = declared.type.tensor.shape
            if declared.type.container == "map":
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
                    declared.type.data if declared.type.container == "optional" else declared.type
                )
                tensors = [
                    _tensor(declared, chosen, limits.get(declared.name), longest, rng)
                    for _ in range(1 + 2 * (inner.container == "sequence"))
                ]
                feeds[declared.name] = tensors if inner.container == "sequence" else tensors[0]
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
