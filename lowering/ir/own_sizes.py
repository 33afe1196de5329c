"""Some sizes are read from the tensor that has them. Whoever allocates it needs them before."""

from __future__ import annotations

from onnx_lower.dialects.sizes import Symbol, symbols
from onnx_lower.dialects.torch.record import TensorInfo
from onnx_lower.dialects.types import INT
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import SIZE, Node, Opaque


def _own_symbols(value: object) -> list[Symbol]:
    sizes = value.shape if isinstance(value, TensorInfo) else ()
    return list({s: None for size in sizes for s in symbols(size) if s.source is value})


def has_own_sizes(value: object) -> bool:
    return bool(_own_symbols(value))


def detach_own_sizes(node: Node) -> list[Node] | None:
    """Nodes that compute those of the node's one result, or None where its data decides them."""
    (result,) = node.results
    if not (own := _own_symbols(result)):
        return []
    inferred = node.args.input if node.op is aten.static_cast else node.op.infer(*node.args)
    sizes = [inferred.shape[symbol.axis] for symbol in own]
    if any(size is None for size in sizes):
        return None
    nodes = [Node(SIZE, (size,), node.origin) for size in sizes]
    for symbol, computing in zip(own, nodes):
        symbol.source, symbol.axis = Opaque(INT, computing, result.depth), None
        computing.results = (symbol.source,)
    return nodes
