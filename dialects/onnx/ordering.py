"""Which values a node needs, and an order of nodes that defines each before its use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from onnx_lower.dialects.dtypes import decoded
from onnx_lower.dialects.errors import Invalid, quoted
from onnx_lower.dialects.names import Origin


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Initializers and attributes alike, in subgraphs and functions too."""
    graphs = [model.graph]
    for node in all_nodes([*model.graph.node, *(n for f in model.functions for n in f.node)]):
        graphs += subgraphs(node)
        for attribute in node.attribute:
            sparse = attribute.sparse_tensor
            yield from (attribute.t, *attribute.tensors, sparse.values, sparse.indices)
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)


def given_names(graph: GraphProto) -> list[str]:
    """The values that no node defines."""
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [value.name for group in (graph.input, graph.initializer, sparse) for value in group]


def needed_names(node: NodeProto) -> list[str]:
    """Its inputs, and the values that its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {*given_names(graph), *(name for inner in graph.node for name in inner.output)}
        used = [name for inner in graph.node for name in needed_names(inner)]
        names += [name for name in (*used, *(v.name for v in graph.output)) if name not in own]
    return names


def origin_of(node: NodeProto, path: object) -> Origin:
    return Origin(decoded(node.name), decoded(node.op_type), str(path))


def in_order(nodes: Sequence[NodeProto], wanted: Iterable[str] | None = None) -> list[int]:
    """Indices of the nodes, producers first and otherwise as given.

    With `wanted`, only of the nodes that those values depend on.
    """
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in node.output:
            if name and name in producers:
                raise Invalid(
                    f"{origin_of(node, index)}: {quoted(decoded(name))} is assigned twice"
                )
            producers[name] = index
    roots = (
        range(len(nodes))
        if wanted is None
        else sorted(producers[n] for n in wanted if n in producers)
    )
    order: list[int] = []
    finished: dict[int, bool] = {}
    for root in roots:
        stack = [root]
        while stack:
            index = stack[-1]
            if index in finished:
                stack.pop()
                if not finished[index]:
                    finished[index] = True
                    order.append(index)
                continue
            finished[index] = False
            for name in reversed(needed_names(nodes[index])):
                producer = producers.get(name)
                if producer is not None and producer not in finished:
                    stack.append(producer)
                elif producer is not None and not finished[producer]:
                    culprit = origin_of(nodes[index], index)
                    raise Invalid(
                        f"{culprit}: it is part of a cycle, through {quoted(decoded(name))}"
                    )
    return order
