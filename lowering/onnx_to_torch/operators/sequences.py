"""Sequences and optionals. A sequence whose items are known leaves no list in the IR."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, I64, DType
from onnx_lower.dialects.sizes import Truth, ceil_div, select
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.dialects.types import (
    NO_ELEMENTS,
    ListType,
    OptionalType,
    TorchType,
    innermost,
    join,
    tensor_type,
)
from onnx_lower.lowering import (
    Invalid,
    Size,
    Subgraph,
    Tensor,
    aten,
    cat,
    constant,
    loop,
    lowers,
    require,
    stack,
)
from onnx_lower.lowering.ir.context import current, results_of
from onnx_lower.lowering.ir.graph import Block, Opaque
from onnx_lower.lowering.onnx_to_torch.operators.slicing import split_into
from onnx_lower.lowering.onnx_to_torch.registry import as_tensor

MAX_UNROLLED = 256  # items; a longer sequence is built by a loop


def _typed(record: AnyOp, operand: object, result: TorchType) -> Opaque:
    value: Opaque = current().typed(record, operand, result)
    return value


def sequence_of(items: Sequence[Any], dtype: DType) -> Opaque:
    element: Any = tensor_type(NO_ELEMENTS, dtype)
    for item in items:
        element = join(element, item.type)
        require(element is not None, "the tensors of a sequence must have one element type")
    return _typed(aten.list_construct, tuple(items), ListType(element))


def _items(sequence: Opaque) -> list[Any] | None:
    known = sequence.node and sequence.node.op is aten.list_construct
    return list(sequence.node.args[0]) if known and sequence.node else None


def _length(sequence: Opaque) -> Size:
    items = _items(sequence)
    return len(items) if items is not None else results_of(aten.list_length, sequence)


def _position(sequence: Opaque, position: Size, spare: int = 0) -> Size:
    length = _length(sequence)
    require((position >= -length) & (position < length + spare), "the position is out of range")
    return select(position < 0, position + length, position)


def _spliced(sequence: Opaque, start: Size, end: Size, *new: Any) -> Any:
    items, dtype = _items(sequence), innermost(sequence.type).dtype
    if items is not None and isinstance(start, int) and isinstance(end, int):
        return sequence_of([*items[:start], *new, *items[end:]], dtype)
    length = _length(sequence)
    parts = [sequence if start == length else results_of(aten.list_slice, sequence, 0, start)]
    parts += [sequence_of(new, dtype)] if new else []
    parts += [] if end == length else [results_of(aten.list_slice, sequence, end, length)]
    return reduce(lambda first, second: results_of(aten.list_chain, first, second), parts)


@lowers("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Opaque:
    return sequence_of([], dtypes.from_onnx(dtype))


@lowers("SequenceConstruct")
def sequence_construct(*items: Any) -> Opaque:
    return sequence_of(items, innermost(items[0].type).dtype)


@lowers("SequenceLength")
def sequence_length(sequence: Opaque) -> Tensor:
    return constant(_length(sequence), I64)


@lowers("SequenceAt")
def sequence_at(sequence: Opaque, position: Size) -> Any:
    items, position = _items(sequence), _position(sequence, position)
    if items is not None and isinstance(position, int):
        return items[position]
    return results_of(aten.list_item, sequence, position)


@lowers("SequenceInsert")
def sequence_insert(sequence: Opaque, item: Any, position: Size | None = None) -> Any:
    at = _length(sequence) if position is None else _position(sequence, position, spare=1)
    return _spliced(sequence, at, at, item)


@lowers("SequenceErase")
def sequence_erase(sequence: Opaque, position: Size = -1) -> Any:
    at = _position(sequence, position)
    return _spliced(sequence, at, at + 1)


def _generated(count: Size, types: Sequence[DType], make: Any) -> Sequence[Any]:
    """Sequences whose items at `index` are `make(index)`."""
    if isinstance(count, int) and count <= MAX_UNROLLED:
        rows = [make(index) for index in range(count)]
        return [sequence_of([row[at] for row in rows], dtype) for at, dtype in enumerate(types)]

    def append(index: Size, sequences: Sequence[Opaque]) -> tuple[Truth, list[Any]]:
        return True, list(map(sequence_insert, sequences, make(index)))

    return loop(count, True, [sequence_of([], dtype) for dtype in types], append)


@lowers("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None, *, axis: int, keepdims: bool
) -> Sequence[Any]:
    size = x.shape[x.axis(axis)]
    if split is None:
        return _generated(
            size, [x.dtype], lambda i: [x.narrow(axis, i, 1) if keepdims else x.at(axis, i)]
        )
    if split.rank == 0:
        step = split.item()
        require(step > 0, "split must be positive")
        return _generated(
            ceil_div(size, step), [x.dtype], lambda i: [x.slice(axis, i * step, (i + 1) * step)]
        )
    if isinstance(split.numel, int):
        return [sequence_of(split_into(x, split.ints(), axis), x.dtype)]
    require(split.sum(0).item() == size, "the parts do not add up to the size of the axis")
    starts = split.cumsum(0) - split
    return _generated(
        split.numel,
        [x.dtype],
        lambda i: [x.narrow(axis, starts.at(0, i).item(), split.at(0, i).item())],
    )


@lowers("ConcatFromSequence")
def concat_from_sequence(sequence: Opaque, *, axis: int, new_axis: bool) -> Any:
    require(_length(sequence) > 0, "the sequence is empty")
    if (items := _items(sequence)) is not None:
        return (stack if new_axis else cat)(list(map(as_tensor, items)), axis)
    if new_axis:
        (sequence,) = _generated(
            _length(sequence),
            [innermost(sequence.type).dtype],
            lambda index: [as_tensor(sequence_at(sequence, index)).unsqueeze(axis)],
        )
    return as_tensor(results_of(aten.cat, sequence, axis))


@lowers("SequenceMap")
def sequence_map(*inputs: Any, body: Subgraph) -> Sequence[Any]:
    count = _length(inputs[0])
    sequences = [x for x in inputs if isinstance(x.type, ListType)]
    for sequence in sequences:
        require(_length(sequence) == count, "the sequences differ in length")

    def apply(index: Size) -> list[Any]:
        return body(
            *(results_of(aten.list_item, x, index) if x in sequences else x for x in inputs)
        )

    with current().region(Block()):  # only to learn the element types of the results
        types = [innermost(y.type).dtype for y in apply(0)]
    return _generated(count, types, apply)


@lowers("Optional")
def optional(value: Any = None, *, type: TorchType | None) -> Opaque:
    if value is None and type is None:
        raise Invalid("it needs an input or a type")
    return _typed(aten.derefine, value, OptionalType(type if value is None else value.type))


def _is_present(value: Any) -> Truth:
    if value is None or not isinstance(value.type, OptionalType):
        return value is not None
    if value.node and value.node.op is aten.derefine:
        return value.node.args[0] is not None
    return results_of(aten.is_present, value)  # type: ignore[no-any-return]


@lowers("OptionalHasElement")
def optional_has_element(value: Any = None) -> Tensor:
    return constant(select(_is_present(value), 1, 0), I64).to(BOOL)


@lowers("OptionalGetElement")
def optional_get_element(value: Any) -> Any:
    require(_is_present(value), "the optional is empty")
    if not isinstance(value.type, OptionalType):
        return value
    wrapped = value.node and value.node.op is aten.derefine
    return value.node.args[0] if wrapped else results_of(aten.unwrap, value)
