"""onnxruntime's `InferenceSession`, so that an application can switch by changing one name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import ModelProto, TypeProto, ValueInfoProto

from onnx_lower.api import compile
from onnx_lower.dialects.dtypes import decoded
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.onnx.schemas import element_name
from onnx_lower.importer.files import LoadedModel, ModelSource
from onnx_lower.importer.inputs import known_names

_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _type_text(of: TypeProto) -> str:
    match of.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(of.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(of.optional_type.elem_type)})"
        case "map_type":
            return f"map({element_name(of.map_type.key_type)},{_type_text(of.map_type.value_type)})"
    return f"tensor({element_name(of.tensor_type.elem_type)})"


def _described(values: Iterable[ValueInfoProto]) -> dict[str, NodeArg]:
    described = {}
    for value in values:
        shape: list[int | str | None] = [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else dim.dim_param or None
            for dim in value.type.tensor_type.shape.dim
        ]
        described[decoded(value.name)] = NodeArg(decoded(value.name), _type_text(value.type), shape)
    return described


def _metadata(model: ModelProto) -> ModelMetadata:
    return ModelMetadata(
        model.producer_name,
        model.graph.name,
        model.graph.doc_string,
        model.domain,
        model.doc_string,
        model.model_version if model.HasField("model_version") else 2**63 - 1,  # onnxruntime's
        {entry.key: entry.value for entry in model.metadata_props},
    )


class InferenceSession:
    """Of the session options it heeds `intra_op_num_threads`. Any provider means the CPU."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **options: object,
    ) -> None:
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        self._options = sess_options
        self._program = compile(path_or_bytes, threads=threads if threads > 0 else None)
        model = LoadedModel(path_or_bytes).model
        self._inputs, self._outputs = _described(model.graph.input), _described(model.graph.output)
        self._metadata = _metadata(model)
        self._places = {name: at for at, name in enumerate(self._program.output_names)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """With no names, it gives every output."""
        for name in output_names or ():
            if name not in self._places:
                known = known_names("outputs", self._places, near=name)
                raise Error(f"no output is named {quoted(name)}; {known}")
        results = self._program.run(input_feed)
        return [results[self._places[name]] for name in output_names] if output_names else results

    def get_inputs(self) -> list[NodeArg]:
        return [self._inputs[declared.name] for declared in self._program.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._inputs[declared.name] for declared in self._program.defaulted_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._outputs[name] for name in self._program.output_names]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> object:
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """There is only the CPU."""
