"""How large the elements of an input may be, where the model uses them as indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.signature import Input
from onnx_lower.dialects.sizes import Size
from onnx_lower.dialects.torch.operands import Gather, Index, IndexPut, Scatter, ScatterReduce
from onnx_lower.dialects.types import innermost
from onnx_lower.lowering.ir.graph import Graph, Node, values_in
from onnx_lower.lowering.ir.tensor import Tensor


def _indexed_axes(node: Node) -> list[tuple[Size, Tensor]]:
    """The size of each axis that the node indexes, with the indices."""
    operands = node.args
    if isinstance(operands, Gather | Scatter | ScatterReduce):
        return [(operands.input.shape[operands.dim], operands.index)]
    if isinstance(operands, Index | IndexPut):
        return list(zip(operands.input.shape, operands.indices))
    return []


def index_limits(inputs: Sequence[Input], lower: Callable[[], Graph]) -> dict[str, int]:
    """For each integer input, the shortest axis that is indexed by something made from it."""
    if not any(dtypes.is_integer(innermost(declared.type).dtype) for declared in inputs):
        return {}
    try:
        graph = lower()
    except Error:
        return {}  # another system may run what we cannot lower
    sources = {value: {declared.name} for declared, value in zip(graph.inputs, graph.body.args)}
    limits: dict[str, int] = {}
    for node in graph.body.walk():
        for size, indices in _indexed_axes(node):
            for name in sources.get(indices, ()):
                limit = size if isinstance(size, int) else 2
                limits[name] = min(limits.get(name, limit), limit)
        names = {
            name
            for operand in values_in(node.args, sizes=False)
            for name in sources.get(operand, ())
        }
        sources |= {
            y: names for y in node.results if isinstance(y, Tensor) and not dtypes.is_float(y.dtype)
        }
    return limits
