"""A graph in loop form, as text that reads like Python. Nothing reads it back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.loops.printing import nest_lines
from onnx_lower.dialects.torch.record import TensorInfo, ValueInfo
from onnx_lower.lowering.ir.graph import Block, Function, Graph
from onnx_lower.lowering.torch_to_loops.nodes import NEST


class _Printer:
    def __init__(self) -> None:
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
            if node.op is NEST:
                lines = [
                    results + origin,
                    *nest_lines(node.args.nest, self.word(node.results[0]), self.word),
                ]
            else:
                lines = [f"{results}{' = ' * bool(results)}{node.op}{self.word(node.args)}{origin}"]
                lines += [f"  {line}" for inner in node.blocks for line in self.block(inner)]
            yield from (f"  {line}" for line in lines)
        yield f"  give {self.word(block.results)}"


def loops_text(graph: Graph) -> str:
    lines = list(_Printer().block(graph.body))
    for callee in dict.fromkeys(f for each in graph.with_callees() for f in each.callees()):
        lines += [f"{callee.name}:", *_Printer().block(callee.graph.body)]
    return "".join(f"{line}\n" for line in lines)
