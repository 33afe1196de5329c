"""What ONNX's schemas say of an operator in one opset."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import Invalid, Unsupported, quoted
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.onnx.protos import attribute_value
from onnx_lower.dialects.types import ListType, MapType, OptionalType, TorchType, innermost

NEWEST_OPSETS = {domain: newest for domain, (_, newest) in onnx.defs.C.schema_version_map().items()}
_OPTION = OpSchema.FormalParameterOption
_PYTHON_TYPES: dict[str, Any] = {
    "INT": int,
    "FLOAT": float,
    "STRING": str,
    "TENSOR": Literal,
    "SPARSE_TENSOR": Literal,
    "TYPE_PROTO": TorchType,
}


def element_name(code: int) -> str:
    return str(onnx.TensorProto.DataType.Name(code)).lower()


def type_name(of: TorchType) -> str:
    """As schemas spell it: `seq(tensor(float))`."""
    if isinstance(of, ListType | OptionalType):
        return f"{'seq' if isinstance(of, ListType) else 'optional'}({type_name(of.data)})"
    tensor = f"tensor({element_name(dtypes.ELEMENT_TYPES[innermost(of).dtype].onnx)})"
    if isinstance(of, MapType):
        return f"map({element_name(dtypes.ELEMENT_TYPES[of.key_dtype].onnx)},{tensor})"
    return tensor


class Schema:
    def __init__(self, definition: OpSchema) -> None:
        self.definition = definition
        self.inputs = list(definition.inputs)
        self.input_names = [formal.name for formal in self.inputs]
        self.required_inputs = [formal.option != _OPTION.Optional for formal in self.inputs]
        self.input_counts = range(definition.min_input, definition.max_input + 1)
        self.output_counts = range(min(definition.min_output, 1), definition.max_output + 1)
        declared: dict[str, Any] = definition.attributes
        self.kinds = {name: attribute.type.name for name, attribute in declared.items()}
        self.required = [name for name, attribute in declared.items() if attribute.required]
        self.defaults = {
            name: attribute_value(attribute.default_value)
            for name, attribute in declared.items()
            if attribute.default_value.type != AttributeProto.UNDEFINED
        }
        self._accepted: set[tuple[Any, ...]] = set()

    @property
    def has_body(self) -> bool:
        return bool(self.definition.has_function or self.definition.has_context_dependent_function)  # type: ignore[attr-defined]

    def check_node(
        self,
        present: Sequence[bool],
        outputs: int,
        attributes: Mapping[str, Any],
        graphs: Collection[str],
    ) -> None:
        for index, required in enumerate(
            self.required_inputs[: max(len(present), self.input_counts.start)]
        ):
            if required and not (index < len(present) and present[index]):
                raise Invalid(f"the input {self.input_names[index]} is missing")
        if len(present) >= self.input_counts.stop:
            raise Invalid(f"{len(present)} inputs are too many")
        if outputs not in self.output_counts:
            raise Invalid(f"it cannot have {outputs} outputs")
        for name in self.required:
            if name not in attributes and name not in graphs:
                raise Invalid(f"the attribute {name} is missing")
        for name in (*attributes, *graphs):
            if name not in self.kinds:
                raise Invalid(f"it has no attribute {quoted(name)}")
            kind, value = self.kinds[name], attributes.get(name)
            if kind.endswith("S"):
                wanted = _PYTHON_TYPES.get(kind[:-1], ())
                fits = isinstance(value, tuple) and all(
                    issubclass(of, wanted) for of in set(map(type, value))
                )
            else:
                fits = name in graphs if kind == "GRAPH" else isinstance(value, _PYTHON_TYPES[kind])
            if not fits:
                raise Invalid(f"the attribute {name} must be of type {kind.lower()}")

    def check_types(self, types: tuple[TorchType | None, ...]) -> None:
        """Takes each input's type without its shape."""
        if types in self._accepted:
            return
        bound: dict[str, tuple[str, str]] = {}
        for index, actual in enumerate(types):
            if actual is None:
                continue
            formal, name = self.inputs[min(index, len(self.inputs) - 1)], type_name(actual)
            if name not in formal.types:
                raise Invalid(f"the input {formal.name} cannot be a {name}")
            other, expected = bound.setdefault(formal.type_str, (formal.name, name))
            if formal.is_homogeneous and name != expected:
                raise Invalid(f"the inputs {other} and {formal.name} differ: {expected} and {name}")
        self._accepted.add(types)


@cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema | None:
    """None for a domain or an operator that ONNX does not define."""
    if domain not in NEWEST_OPSETS or not op_type.isidentifier():
        return None
    if not 1 <= opset <= NEWEST_OPSETS[domain]:
        raise Unsupported(f"opset {opset} is unknown; the newest is {NEWEST_OPSETS[domain]}")
    if not onnx.defs.has(op_type, domain):
        return None
    if op_type == "LayerNormalization":
        opset = max(opset, 17)  # onnxruntime's optimizer writes it into older opsets too
    if not onnx.defs.has(op_type, opset, domain):
        raise Invalid("the operator does not exist yet in this opset")
    return Schema(onnx.defs.get_schema(op_type, opset, domain))
