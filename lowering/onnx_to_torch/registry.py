"""`@lowers`, and how a node's inputs and attributes bind to a lowering's parameters."""

from __future__ import annotations

import inspect
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import Invalid, Unsupported, quoted
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.types import TensorType
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.tensor import Tensor, constant

Sizes: TypeAlias = list[Size]  # an input that is a list of integers, constant or not
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Keyword parameters that describe the node, not its attributes.
_ABOUT_NODE = ("opset", "output_count")
# Attributes that never change a result.
_IGNORED = ("consumed_inputs",)


class Subgraph(typing.Protocol):
    """A graph attribute. Calling it lowers its nodes on the given values."""

    def __call__(self, *inputs: Any) -> list[Any]: ...


def as_tensor(value: Any) -> Tensor:
    """An input that must be a tensor, or an attribute that later opsets take as one."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Literal):
        return current().literal(value)
    first = value[0] if isinstance(value, tuple) and value else value
    if isinstance(first, int | float | str | tuple):
        kinds = {float: dtypes.F32, str: dtypes.STRING}
        return constant(value, kinds.get(type(first), dtypes.I64))
    if isinstance(value.type, TensorType):
        raise Unsupported("the rank of an input is not known; give the model's inputs a shape")
    raise Invalid(f"expected a tensor, not {value.type}")


def _one_of(name: str, choices: Sequence[Any]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if value not in choices:
            given = quoted(value) if isinstance(value, str) else value
            raise Invalid(f"{name} must be one of {', '.join(map(str, choices))}, not {given}")
        return value

    return check


def _converter(name: str, hint: Any) -> Callable[[Any], Any] | None:
    if typing.get_origin(hint) is typing.Literal:
        return _one_of(name, typing.get_args(hint))
    converters: list[tuple[Any, Callable[[Any], Any]]] = [
        (Tensor, as_tensor),
        (Sizes, lambda value: list(value) if isinstance(value, tuple) else as_tensor(value).ints()),
        (Size, lambda value: value if isinstance(value, int) else as_tensor(value).item()),
        (bool, bool),
    ]
    for wanted, convert in converters:
        if hint in (wanted, wanted | None):
            return convert
    return None


class _Parameter(NamedTuple):
    name: str
    convert: Callable[[Any], Any] | None
    default: Any

    def bind(self, value: Any, what: str) -> Any:
        if value is not None:
            return self.convert(value) if self.convert else value
        if self.default is inspect.Parameter.empty:
            raise Invalid(f"the {what} {self.name} is missing")
        return self.default


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    opsets: range
    widen: bool

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("onnx_lower.")

    @cached_property
    def _parameters(self) -> dict[Any, list[_Parameter]]:
        hints = inspect.get_annotations(self.function, eval_str=True)
        by_kind = defaultdict(list)
        for name, parameter in inspect.signature(self.function).parameters.items():
            default = parameter.default
            if default is parameter.empty and type(None) in typing.get_args(hints.get(name)):
                default = None
            by_kind[parameter.kind].append(
                _Parameter(name, _converter(name, hints.get(name)), default)
            )
        return by_kind

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(p.name for group in self._parameters.values() for p in group) | {*_IGNORED}

    def check_attributes(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        """An attribute that the function does not take must not be dropped in silence."""
        for name, value in given.items() if not self._parameters[_VAR_KEYWORD] else ():
            if (name not in self._names or name in _ABOUT_NODE) and value != defaults.get(name):
                raise Unsupported(f"the attribute {quoted(name)} is not supported")

    def __call__(
        self, inputs: Sequence[Any], attributes: Mapping[str, Any], **node: int
    ) -> list[Any]:
        if self.widen:
            narrow = inputs[0].dtype if isinstance(inputs[0], Tensor) else None
            inputs = [
                x.widen() if isinstance(x, Tensor) and x.dtype == narrow else x for x in inputs
            ]
        named, (*variadic,) = self._parameters[_POSITIONAL], self._parameters[_VAR_POSITIONAL]
        args = []
        for index, parameter in enumerate(named):
            value = inputs[index] if index < len(inputs) else None
            args.append(
                parameter.bind(attributes.get(parameter.name) if value is None else value, "input")
            )
        for value in inputs[len(named) :]:
            if variadic:
                args.append(variadic[0].bind(value, "input"))
            elif value is not None:
                raise Unsupported(f"only the first {len(named)} inputs are supported")
        keywords = {
            p.name: node[p.name]
            if p.name in _ABOUT_NODE
            else p.bind(attributes.get(p.name), "attribute")
            for p in self._parameters[_KEYWORD]
        }
        if self._parameters[_VAR_KEYWORD]:
            keywords |= {
                name: value for name, value in attributes.items() if name not in self._names
            }
        result = self.function(*args, **keywords)
        results = list(result) if isinstance(result, tuple | list) else [result]
        if self.widen and narrow is not None:
            wide = dtypes.working(narrow)
            results = [y.to(narrow) if y is not None and y.dtype == wide else y for y in results]
        return results


_POSITIONAL, _KEYWORD = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
_VAR_POSITIONAL, _VAR_KEYWORD = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD

LOWERINGS: dict[tuple[str, str], list[Lowering]] = {}


def lowers(
    *op_types: str, domain: str = "", since: int = 1, until: int = 1 << 62, widen: bool = False
) -> Callable[[_Function], _Function]:
    """Registers a function as the lowering of operators, for the opsets `since` to `until`.

    With `widen`, inputs of the first input's type arrive as float32 if that type is a narrower
    float, and float32 results are narrowed again. A later registration wins over an earlier one.
    """

    def register(function: _Function) -> _Function:
        for op_type in op_types:
            lowering = Lowering(function, range(since, until + 1), widen)
            known = LOWERINGS.setdefault((domain, op_type), [])
            known.insert(0, lowering)
            known.sort(key=lambda entry: entry.is_built_in)  # ours may be imported after a user's
        return function

    return register


def lowering_of(domain: str, op_type: str, opset: int) -> Lowering | None:
    for lowering in LOWERINGS.get((domain, op_type), ()):
        if opset in lowering.opsets:
            return lowering
    return None
