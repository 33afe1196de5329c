"""A graph in loop form, as text that reads like Python. Nothing reads it back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.loops.printing import nest_lines
from onnx_lower.dialects.torch.record import TensorInfo, ValueInfo
from onnx_lower.lowering.ir.graph import Block, Function, Graph
from onnx_lower.lowering.torch_to_loops.nodes import NEST
from onnx_lower.lowering.torch_to_loops.table import NESTS


class _Printer:
    def __init__(self, every_nest: bool) -> None:
        self.every_nest = every_nest
        self.names: dict[Any, str] = {}

    def word(self, arg: Any) -> str:
        if isinstance(arg, Function):
            return arg.name
        if isinstance(arg, TensorInfo | ValueInfo):
            stem = "t" if getattr(arg, "value", None) is None else "w"
            return self.names.setdefault(arg, f"{stem}{len(self.names)}")
        return f"({', '.join(map(self.word, arg))})" if isinstance(arg, tuple) else repr(arg)

    def declared(self, values: tuple[Any, ...]) -> str:
        return ", ".join(
            f"{self.word(x)}: {dtypes.name_of(x.dtype)}{list(x.shape)}"
            if isinstance(x, TensorInfo)
            else self.word(x)
            for x in values
        )

    def block(self, block: Block) -> Iterator[str]:
        yield f"given ({self.declared(block.args)}):"
        for node in block.nodes:
            results, origin = self.declared(node.results), f"  # {node.origin}" * bool(node.origin)
            if node.op is NEST or (self.every_nest and node.op in NESTS):
                y = node.results[0]
                nest = node.args.nest if node.op is NEST else NESTS[node.op](node.args, y)
                lines = [results + origin, *nest_lines(nest, self.word(y), self.word)]
            else:
                lines = [f"{results}{' = ' * bool(results)}{node.op}{self.word(node.args)}{origin}"]
                lines += [f"  {line}" for inner in node.blocks for line in self.block(inner)]
            yield from (f"  {line}" for line in lines)
        yield f"  give {self.word(block.results)}"


def loops_text(graph: Graph, every_nest: bool = False) -> str:
    """With `every_nest`, the ops that have a loop form are shown in it too."""
    lines = list(_Printer(every_nest).block(graph.body))
    for callee in dict.fromkeys(f for each in graph.with_callees() for f in each.callees()):
        lines += [f"{callee.name}:", *_Printer(every_nest).block(callee.graph.body)]
    return "".join(f"{line}\n" for line in lines)
