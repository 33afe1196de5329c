"""Some sizes are read from the tensor that has them. Whoever allocates it needs them before."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_lower.dialects.sizes import Size, Symbol, symbols
from onnx_lower.dialects.torch.record import TensorInfo
from onnx_lower.dialects.types import INT
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import SIZE, Node, Opaque
from onnx_lower.lowering.ir.tensor import Tensor


def _own_symbols(value: object) -> list[Symbol]:
    sizes = value.shape if isinstance(value, TensorInfo) else ()
    return list({s: None for size in sizes for s in symbols(size) if s.source is value})


def has_own_sizes(value: object) -> bool:
    return bool(_own_symbols(value))


def _inferred_shape(node: Node) -> Sequence[Size | None]:
    inferred = node.args.input if node.op is aten.static_cast else node.op.infer(*node.args)
    first = inferred[0] if isinstance(inferred, tuple) else inferred
    return first.shape if isinstance(first, TensorInfo) else [None] * node.results[0].rank


def without_own_sizes(node: Node) -> Tensor:
    """A stand-in for the first result, whose sizes can be used in computing it."""
    result: Tensor = node.results[0]
    if not has_own_sizes(result):
        return result
    pairs = zip(result.shape, _inferred_shape(node))
    shape = tuple(old if new is None or isinstance(old, int) else new for old, new in pairs)
    return Tensor(shape, result.dtype, node, result.depth)


def detach_own_sizes(node: Node) -> list[Node] | None:
    """Nodes that compute those of the node's one result, or None where its data decides them."""
    (result,) = node.results
    if not (own := _own_symbols(result)):
        return []
    sizes = [_inferred_shape(node)[symbol.axis or 0] for symbol in own]
    if any(size is None for size in sizes):
        return None
    nodes = [Node(SIZE, (size,), node.origin) for size in sizes]
    for symbol, computing in zip(own, nodes):
        symbol.source, symbol.axis = Opaque(INT, computing, result.depth), None
        computing.results = (symbol.source,)
    return nodes
