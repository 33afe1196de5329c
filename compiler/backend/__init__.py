"""The `onnx.backend.base.Backend` interface. The module can be passed as the backend itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnx_lower.api import compile
from onnx_lower.dialects.errors import Error
from onnx_lower.running.program import Program


class Prepared(base.BackendRep):
    def __init__(self, program: Program) -> None:
        self.program = program

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name, in graph order, or a single array."""
        if not isinstance(inputs, Mapping):
            values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self.program.inputs):
                raise Error(f"the model takes {len(self.program.inputs)} inputs, not {len(values)}")
            inputs = {declared.name: value for declared, value in zip(self.program.inputs, values)}
        return base.namedtupledict("Outputs", self.program.output_names)(*self.program.run(inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """`engine` and `threads` are passed on to `compile`."""
        if not cls.supports_device(device):
            raise Error(f"the device must be CPU, not {device!r}")
        return Prepared(
            compile(model, **{key: kwargs[key] for key in ("engine", "threads") if key in kwargs})
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        feeds = (
            inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs))
        )
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(np.asarray(x).dtype), np.shape(x)
            )
            for name, x in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        newest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))[1]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", declared, outputs), opset_imports=[opset]
        )
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
