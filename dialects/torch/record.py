"""A torch op is one record: its signature, its shape rule and its NumPy evaluation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.errors import Invalid, Unsupported, quoted
from onnx_lower.dialects.shapes import shapes_agree
from onnx_lower.dialects.sizes import Condition, Size, Term, Truth, broadcast_size
from onnx_lower.dialects.types import (
    BOOLEAN,
    INT,
    ListType,
    MapType,
    OptionalType,
    StaticShape,
    TensorType,
    TorchType,
    as_written,
    tensor_type,
)

# An evaluation's annotations are the op's signature. A plain `int`, `bool`, `float` or `str` must
# be a constant in the IR, as must `Constants`; `Int`, `Ints` and `Bool` may be computed.
Int: TypeAlias = int
Ints: TypeAlias = Sequence[int]
Bool: TypeAlias = bool
Constants: TypeAlias = Sequence[int]
Scalar: TypeAlias = int | float
Arrays: TypeAlias = Sequence[Array]

Shape: TypeAlias = tuple[Size, ...]
_Evaluation = TypeVar("_Evaluation", bound=Callable[..., Any])
_P = ParamSpec("_P")
_Operands = TypeVar("_Operands", covariant=True)


class TensorInfo:
    """What a shape rule knows of a tensor. In a result, `None` is a size that data decides."""

    __slots__ = ("dtype", "shape")
    shape: Shape
    dtype: DType

    def __init__(self, shape: Sequence[Any], dtype: DType) -> None:
        self.shape, self.dtype = tuple(shape), dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> StaticShape:
        return tuple([size if isinstance(size, int) else None for size in self.shape])

    @property
    def type(self) -> TensorType:
        return tensor_type(self.static_shape, self.dtype)


class ValueInfo:
    """What a shape rule knows of a sequence, an optional or a tensor of unknown rank."""

    __slots__ = ("type",)

    def __init__(self, type: TorchType) -> None:
        self.type = type


def _all(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda items: isinstance(items, tuple) and all(map(test, items))


def _is(*types: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types) and (bool in types or type(value) is not bool)


def _typed(cls: type[TorchType]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, ValueInfo) and isinstance(value.type, cls)


_ACCEPTS: dict[str, Callable[[Any], bool]] = {
    "Array": _is(TensorInfo),
    "Array | None": _is(TensorInfo, type(None)),
    "Arrays": lambda value: _all(_is(TensorInfo))(value) or _typed(ListType)(value),
    "list[Array]": _typed(ListType),
    "dict[Any, Any]": _typed(MapType),
    "object": _typed(OptionalType),
    "Any": _is(TensorInfo, ValueInfo, type(None)),
    "DType": _is(np.dtype),
    "Int": _is(int, Term),
    "Ints": _all(_is(int, Term)),
    "Bool": _is(bool, Condition),
    "Scalar": _is(int, float, bool, Term),
    "Constants": _all(_is(int)),
    "int": _is(int),
    "int | None": _is(int, type(None)),
    "float": _is(float),
    "bool": _is(bool),
    "str": _is(str),
}


@dataclass(frozen=True, eq=False, repr=False)
class TorchOp(Generic[_P, _Operands]):
    name: str
    operands: Callable[_P, _Operands]  # a named tuple from `operands.py`
    # Takes what is known of the operands. Gives a TensorInfo or a type for each result or, for
    # arithmetic on sizes, the size or condition itself.
    infer: Callable[..., Any]
    evaluate: Callable[..., Any]
    signature: tuple[str, ...] = ()  # for evaluations that have no annotations
    fixed: tuple[Any, ...] = ()  # trailing operands, which always have these values in our subset
    moves_only: bool = False  # copies its first operand's elements without looking at them
    in_place: bool = False  # the evaluation takes `out`
    random: bool = False  # the evaluation takes `generator`; never folded or merged
    symbolic: Callable[..., Any] | None = None  # the meaning on sizes, element by element

    def __repr__(self) -> str:
        return self.name

    @property
    def operand_names(self) -> tuple[str, ...]:
        return self.operands._fields  # type: ignore[attr-defined, no-any-return]

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        if self.signature:
            return self.signature
        code = self.evaluate.__code__
        return tuple(self.evaluate.__annotations__[n] for n in code.co_varnames[: code.co_argcount])

    @property
    def is_operator(self) -> bool:
        """Whether it is written as a `torch.operator`, because torch has no op for it."""
        return self.name.startswith("onnx_lower.")

    def arguments(self, operands: Sequence[Any], result_types: Sequence[Any]) -> tuple[Any, ...]:
        """Checks operands read from IR against the signature, and drops the fixed ones."""
        count = len(self.kinds)
        if len(operands) != count + len(self.fixed):
            raise Invalid(f"takes {count + len(self.fixed)} operands, not {len(operands)}")
        for index, (operand, value) in enumerate(zip(operands[count:], self.fixed), count):
            if type(operand) is not type(value) or operand != value:
                raise Invalid(f"operand {index} must be the constant {value}")
        arguments = list(operands[:count])
        for index, kind in enumerate(self.kinds):
            if kind == "DType" and result_types and isinstance(result_types[0], TensorType):
                dtype = result_types[0].dtype
                if arguments[index] == dtypes.ELEMENT_TYPES[dtype].torch:
                    arguments[index] = dtype
            if not _ACCEPTS[kind](arguments[index]):
                raise Invalid(
                    f"operand {index}, {self.operand_names[index]}, is not of the kind {kind}"
                )
        return tuple(arguments)


AnyOp: TypeAlias = TorchOp[..., Any]
OPS: dict[str, AnyOp] = {}


def op_named(name: str) -> AnyOp:
    if name not in OPS:
        import difflib

        nearest = ", ".join(difflib.get_close_matches(name, OPS, cutoff=0))
        raise Unsupported(f"{quoted(name)} is not among our torch ops; the nearest are {nearest}")
    return OPS[name]


def torch_op(
    name: str, operands: Callable[..., Any], infer: Callable[..., Any], **traits: Any
) -> Callable[[_Evaluation], _Evaluation]:
    def register(evaluate: _Evaluation) -> _Evaluation:
        OPS[name] = TorchOp(name, operands, infer, evaluate, **traits)
        return evaluate

    return register


def type_of(result: Any) -> TorchType:
    """The type of an operand, or of anything that a shape rule gives."""
    if isinstance(result, TensorInfo | ValueInfo):
        return result.type
    if isinstance(result, TorchType):
        return result
    return BOOLEAN if isinstance(result, bool | Condition) else INT


def refined(inferred: Any, declared: Sequence[Any]) -> list[Any]:
    """The results that a shape rule gave, checked against and completed from declared types."""
    results = list(inferred) if isinstance(inferred, tuple) else [inferred]
    if len(results) != len(declared):
        raise Invalid(f"has {len(results)} results, not {len(declared)}")
    for index, (result, written) in enumerate(zip(results, declared)):
        expected = type_of(result)
        if expected is written:
            continue
        if isinstance(expected, TensorType) and isinstance(written, TensorType):
            agree = expected.data[1] == written.data[1] and shapes_agree(
                expected.shape, written.shape
            )
            if agree and written.shape is not None:
                known = result.shape if isinstance(result, TensorInfo) else written.shape
                sizes = [m if n is None else n for m, n in zip(known, written.shape)]
                results[index] = TensorInfo(sizes, written.dtype)
        else:
            agree = isinstance(written, TorchType) and as_written(expected) == as_written(written)
        if not agree:
            raise Invalid(f"gives {as_written(expected)}, not {written}")
    return results


_OPEN: ContextVar[list[tuple[Truth, str]] | None] = ContextVar("open questions", default=None)


@contextmanager
def open_questions() -> Iterator[list[tuple[Truth, str]]]:
    """Gathers the conditions that shape rules cannot decide, each with its message."""
    token = _OPEN.set(found := list[tuple[Truth, str]]())
    try:
        yield found
    finally:
        _OPEN.reset(token)


def ask(conditions: Iterable[Truth], message: str) -> None:
    """For whoever gathers open questions. For anyone else, they are not even formed."""
    if (found := _OPEN.get()) is not None:
        found += [(holds, message) for holds in conditions]


def check(holds: object, message: str) -> None:
    """Fails where a condition is known to be false. What stays unknown is checked at run time."""
    if holds is False:
        raise Invalid(message)
    if isinstance(holds, Condition):
        ask([holds], message)


def check_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def check_equal(a: Size, b: Size, what: str) -> None:
    if (holds := a == b) is False:
        raise Invalid(f"{what} differ: {a} and {b}")
    check(holds, f"{what} differ")


def common_dtype(*tensors: TensorInfo | None, kinds: str = "biufcs") -> DType:
    """Our subset never promotes: the operands of an op have one element type."""
    first, *others = (tensor.dtype for tensor in tensors if tensor is not None)
    for other in others:
        if other != first:
            raise Invalid(f"types {dtypes.name_of(first)} and {dtypes.name_of(other)} differ")
    if dtypes.kind(first) not in kinds:
        raise Invalid(f"cannot compute on {dtypes.name_of(first)}")
    return first


def aligned(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def stretches_to(shape: Shape, target: Shape) -> Iterator[Truth]:
    return ((a == b) | (a == 1) for a, b in zip(reversed(shape), reversed(target)))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and shape is not result:
            rank = max(len(result), len(shape))
            result = tuple(map(broadcast_size, aligned(result, rank), aligned(shape, rank)))
    ask(
        (fits for shape in shapes for fits in stretches_to(shape, result)),
        "the sizes do not broadcast",
    )
    return result


def replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> tuple[Any, ...]:
    axis = check_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The NumPy subscript that applies `index` to one axis."""
    return (slice(None),) * axis + (index,) if axis >= 0 else (..., index) + (slice(None),) * ~axis
