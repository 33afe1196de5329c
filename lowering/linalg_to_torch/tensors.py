"""Reads the `tensor` dialect."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from onnx_lower.dialects.dtypes import BOOL, I64
from onnx_lower.dialects.errors import Unsupported
from onnx_lower.dialects.sizes import Size, maximum, product
from onnx_lower.dialects.torch.record import aligned
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op, require
from onnx_lower.lowering.ir.functions import cat, full, stack, where, zeros
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.linalg_to_torch.reader import LinalgReader, as_tensor, dtype_of, reads

_DYNAMIC = -(2**63)


def _mixed(static: Iterable[int], dynamic: Iterable[Size]) -> list[Size]:
    """MLIR lists the known entries, with a mark for each that is an operand."""
    remaining = iter(dynamic)
    return [next(remaining) if entry == _DYNAMIC else entry for entry in static]


def _listed(reader: LinalgReader, source: Any, name: str) -> list[Size]:
    dynamic = (reader.values[operand] for operand in getattr(source, name))
    return _mixed(getattr(source, f"static_{name}").get_values(), dynamic)


def _declared_sizes(source: Any, dynamic: Iterable[Size]) -> list[Size]:
    shape = source.results[0].type.get_shape()
    return _mixed((_DYNAMIC if size < 0 else size for size in shape), dynamic)


@reads("tensor.empty")
def _empty(_: LinalgReader, source: Any, *sizes: Size) -> Tensor:
    return zeros(_declared_sizes(source, sizes), dtype_of(source.results[0]))


@reads("tensor.splat")
def _splat(_: LinalgReader, source: Any, value: Any, *sizes: Size) -> Tensor:
    return as_tensor(value, dtype_of(source.results[0])).expand(*_declared_sizes(source, sizes))


@reads("tensor.from_elements")
def _from_elements(_: LinalgReader, source: Any, *values: Any) -> Tensor:
    elements = [as_tensor(value, dtype_of(source.results[0])) for value in values]
    return stack(elements, 0).view(*_declared_sizes(source, ()))


@reads("tensor.dim")
def _dim(_: LinalgReader, source: Any, x: Tensor, axis: Size) -> Size:
    if not isinstance(axis, int):
        raise Unsupported("the axis must be a constant")
    return x.shape[x.axis(axis)]


@reads("tensor.cast")
def _cast(_: LinalgReader, source: Any, x: Tensor) -> Tensor:
    declared = source.results[0].type.get_shape()
    sizes = [own if size < 0 else size for own, size in zip(x.sizes(len(declared)), declared)]
    for own, size in zip(x.shape, sizes):
        require(own == size, "a tensor does not have the size that its type says")
    return x.view(*sizes)


@reads("tensor.collapse_shape")
def _collapse(_: LinalgReader, source: Any, x: Tensor) -> Tensor:
    return x.view(*(product(x.shape[at.value.data] for at in run) for run in source.reassociation))


@reads("tensor.expand_shape")
def _expand(_: LinalgReader, source: Any, x: Tensor, *sizes: Size) -> Tensor:
    return x.view(*_mixed(source.static_output_shape.get_values(), sizes))


@reads("tensor.reshape")
def _reshape(_: LinalgReader, source: Any, x: Tensor, shape: Tensor) -> Tensor:
    return x.view(*shape.ints())


@reads("tensor.concat")
def _concat(_: LinalgReader, source: Any, *parts: Tensor) -> Tensor:
    return cat(parts, source.dim.value.data)


@reads("tensor.pad")
def _pad(reader: LinalgReader, source: Any, x: Tensor, *_: Size) -> Tensor:
    block = source.region.block
    if any(argument.first_use for argument in block.args):
        raise Unsupported("the padding must not depend on its position")
    pairs = list(zip(_listed(reader, source, "low"), _listed(reader, source, "high")))
    filler = as_tensor(reader.block(block, ())[0], x.dtype)
    if filler.scalar() is not None:
        return x.pad(pairs, filler.scalar())
    return where(full(x.shape, True, BOOL).pad(pairs), x.pad(pairs), filler)


class _Run(NamedTuple):
    start: Size
    size: Size
    step: int = 1

    @property
    def end(self) -> Size:
        return self.start + maximum((self.size - 1) * self.step + 1, 0)


def _runs(reader: LinalgReader, source: Any) -> list[_Run]:
    lists: Any = [_listed(reader, source, name) for name in ("offsets", "sizes", "strides")]
    if not all(isinstance(step, int) and step > 0 for step in lists[2]):
        lists[2] = [_constant_step(*pair) for pair in zip(lists[1], lists[2])]
    return list(map(_Run, *lists))


def _constant_step(size: Size, step: Size) -> int:
    if isinstance(step, int) and step > 0:
        return step
    require(size <= 1, "the stride of a slice must be a positive constant")
    return 1


def _sliced(x: Tensor, axis: int, run: _Run) -> Tensor:
    require(
        (run.start >= 0) & (run.end <= x.shape[axis]) | (run.size == 0), "a slice is out of range"
    )
    part = x.slice(axis, run.start, run.end, run.step)
    return part.unflatten(axis, run.size)


def _extracted(x: Tensor, runs: Sequence[_Run]) -> Tensor:
    for axis, run in enumerate(runs):
        x = _sliced(x, axis, run)
    return x


def _inserted(x: Tensor, patch: Tensor, runs: Sequence[_Run], axis: int = 0) -> Tensor:
    if axis == len(runs):
        return patch.view(*x.shape)
    run, part = runs[axis], _sliced(x, axis, runs[axis])
    new = _inserted(part, patch, runs, axis + 1)
    return new if part is x else op(aten.slice_scatter, x, new, axis, run.start, run.end, run.step)


@reads("tensor.extract_slice")
def _extract_slice(reader: LinalgReader, source: Any, x: Tensor, *_: Size) -> Tensor:
    part = _extracted(x, _runs(reader, source))
    dynamic = (
        size
        for size, known in zip(_listed(reader, source, "sizes"), source.static_sizes.get_values())
        if known == _DYNAMIC
    )
    return part.view(*_declared_sizes(source, dynamic))


@reads("tensor.insert_slice")
def _insert_slice(reader: LinalgReader, source: Any, patch: Tensor, x: Tensor, *_: Size) -> Tensor:
    return _inserted(x, patch, _runs(reader, source))


@reads("tensor.insert")
def _insert(_: LinalgReader, source: Any, value: Any, x: Tensor, *places: Size) -> Tensor:
    return _inserted(x, as_tensor(value, x.dtype), [_Run(place, 1) for place in places])


def gathered(x: Tensor, places: Sequence[Any], rank: int) -> Tensor:
    indices = [as_tensor(place, I64) for place in places]
    return op(aten.index, x, tuple(at.view(*aligned(at.shape, rank)) for at in indices))


@reads("tensor.extract")
def _extract(reader: LinalgReader, source: Any, x: Tensor, *places: Any) -> Tensor:
    if reader.counters is None or not places:
        return _extracted(x, [_Run(place, 1) for place in places]).view()
    return gathered(x, places, len(reader.counters))
