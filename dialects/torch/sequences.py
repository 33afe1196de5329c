"""Lists of tensors, optionals, and the casts between types of one value."""

from __future__ import annotations

from typing import Any

from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.errors import Invalid
from onnx_lower.dialects.torch import operands
from onnx_lower.dialects.torch.record import Arrays, Int, ValueInfo, check, torch_op, type_of
from onnx_lower.dialects.types import BOOLEAN, INT, NO_ELEMENTS, innermost, join, with_shape


def _element_type(items: ValueInfo, position: Any) -> Any:
    element = innermost(items.type)
    return with_shape(element, None) if element.shape == NO_ELEMENTS else element


@torch_op("aten.__getitem__.t", operands.ListItem, _element_type)
def get_item(items: list[Array], position: Int) -> Array:
    if not -len(items) <= position < len(items):
        raise Invalid(f"position {position} is out of range for {len(items)} tensors")
    return items[position]


@torch_op("aten.len.t", operands.Held, lambda items: INT)
def length(items: list[Array]) -> int:
    return len(items)


def _chained_type(first: ValueInfo, second: ValueInfo) -> Any:
    joined = join(first.type, second.type)
    check(joined is not None, "the tensors of a sequence must have one element type")
    return joined


@torch_op("aten.add.t", operands.Lists, _chained_type)
def chain(first: list[Array], second: list[Array]) -> list[Array]:
    return first + second


@torch_op("aten.slice.t", operands.ListSlice, lambda items, start, end: items.type, fixed=(1,))
def part(items: list[Array], start: Int, end: Int) -> list[Array]:
    return items[start:end]


@torch_op("aten.__isnot__", operands.Held, lambda optional: BOOLEAN, fixed=(None,))
def is_present(optional: object) -> bool:
    return optional is not None


@torch_op("prim.unchecked_cast", operands.Held, lambda optional: optional.type.data)
def unwrap(optional: object) -> Any:
    check(optional is not None, "the optional is empty")
    return optional


# The result types of these three do not follow from their operands; whoever makes one says.


@torch_op("prim.ListConstruct", operands.Elements, type_of)
def construct(items: Arrays) -> list[Array]:
    return list(items)


@torch_op("derefine", operands.Held, type_of)
@torch_op("tensor_static_info_cast", operands.Held, type_of)
def retype(value: Any) -> Any:
    return value
