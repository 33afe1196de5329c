"""Nests as nodes of a graph."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnx_lower.dialects.loops.nest import Load, Nest, indices_in, scalars_in
from onnx_lower.dialects.torch.record import TensorInfo, TorchOp
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.graph import Node
from onnx_lower.lowering.ir.tensor import Tensor


class Nested(NamedTuple):
    nest: Nest
    used: tuple[Any, ...]  # its tensors and sizes, where a pass looks for them

    @staticmethod
    def of(nest: Nest) -> Nested:
        tensors = [x.source for x in scalars_in(nest.value, nest.initial) if isinstance(x, Load)]
        return Nested(
            nest, (*tensors, *nest.sizes, *(i for i in indices_in(nest) if i.loop is None))
        )


def _nest_type(nest: Nest, used: object) -> TensorInfo:
    return TensorInfo(nest.shape, nest.dtype)


NEST = TorchOp("loops.nest", Nested, _nest_type, NotImplemented)


def computed_by(nest: Nest) -> Tensor:
    builder = current()
    node = Node(NEST, Nested.of(nest), builder.origin)
    result: Tensor = builder.append(node, [NEST.infer(*node.args)])[0]
    return result
