"""A model at a glance: its signature, its operators before and after lowering, and its weights."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp

from onnx_lower import pipeline
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import Error, LoweringError, quoted
from onnx_lower.dialects.literals import Literal, WeightNames
from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.onnx.ops import InitializerOp, NodeOp, NoValueOp
from onnx_lower.dialects.plain_attributes import values_of
from onnx_lower.dialects.signature import inputs_of, main_function, output_names
from onnx_lower.dialects.torch.record import type_of
from onnx_lower.dialects.torch.syntax import RecordOperation
from onnx_lower.dialects.types import (
    ListType,
    MapType,
    OptionalType,
    TensorType,
    TorchType,
    as_written,
    innermost,
)
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.onnx_to_torch.keeping import KEPT_PREFIX, OPERATOR
from onnx_lower.lowering.onnx_to_torch.walk import module_opsets, unsupported_nodes
from onnx_lower.lowering.passes.quantization import nodes_left_in_float
from onnx_lower.lowering.targets.text import TargetText

_OP_NAME = re.compile(r'^ *(?:%[^=\n]*= )?"?([a-z_]+\.[\w.]+)', re.MULTILINE)


def _bare(name: str) -> str:
    return quoted(name)[1:-1]


def type_text(of: TorchType, dims: tuple[str, ...] = ()) -> str:
    if isinstance(of, ListType | OptionalType):
        return (
            f"{'sequence of' if isinstance(of, ListType) else 'optional'} "
            f"{type_text(of.data, dims)}"
        )
    if isinstance(of, MapType):
        return f"map from {dtypes.name_of(of.key_dtype)} to {dtypes.name_of(innermost(of).dtype)}"
    assert isinstance(of, TensorType)
    names = [*map(_bare, dims), *[""] * len(of.shape or ())]
    sizes = ", ".join(
        str(size) if size is not None else name or "?" for size, name in zip(of.shape or (), names)
    )
    return dtypes.name_of(of.dtype) + (" of any rank" if of.shape is None else f"[{sizes}]")


def _counted(title: str, counts: Counter[str]) -> list[str]:
    rows = sorted(counts.items(), key=lambda row: (-row[1], row[0]))
    return [f"{title}: {counts.total()}", *(f"  {count:6} {_bare(name)}" for name, count in rows)]


def _ops_of(result: ModuleOp | TargetText) -> Counter[str]:
    """Without those in the bodies of kept nodes, which a back end may replace."""
    if isinstance(result, ModuleOp):
        ops = [op for f in result.ops if OPERATOR not in f.attributes for op in f.walk()]
        ours = (op.definition.name for op in ops if isinstance(op, RecordOperation))
        return Counter([*ours, *(op.name for op in ops if isinstance(op, CallOp))])
    _, *functions = result.text(WeightNames(elide=True), {}).decode().split("\n  func.func ")
    needed = (text for text in functions if not text.startswith(f"private @{KEPT_PREFIX}"))
    return Counter(name for text in needed for name in _OP_NAME.findall(text))


def summarize(imported: ModuleOp, choices: pipeline.Choices) -> tuple[str, bool]:
    """The text, and whether the whole model can be lowered."""
    choices = choices._replace(emit="torch") if choices.emit == "onnx" else choices
    main, lowered, problems = main_function(imported), None, []
    types: list[Any] = [None] * len(output_names(main))
    in_float: list[Origin] = []

    def observe(name: str, graph: Graph) -> None:
        if name == pipeline.CONVERT:
            types[:] = [as_written(type_of(y)) for y in graph.body.results]
            if aten.quantize in graph.ops():
                fused = pipeline.lowered(imported, pipeline.FOR_HARDWARE, choices=choices)
                in_float.extend(nodes_left_in_float(fused))

    try:
        lowered = pipeline.emitted(imported, choices, observe)
    except LoweringError as error:
        problems = error.problems
    except Error as error:
        problems = [str(error), *unsupported_nodes(imported, choices.keep)]
    nodes = [op for op in imported.walk() if isinstance(op, NodeOp)]
    weights = [
        value
        for op in nodes
        for value in values_of(op.attributes).values()
        if isinstance(value, Literal)
    ]
    size = sum(math.prod(weight.shape) * dtypes.bits(weight.dtype) / 8 for weight in weights)
    lines = [
        "inputs:",
        *(f"  {quoted(x.name)}: {type_text(x.type, x.dims)}" for x in inputs_of(main)),
        "outputs:",
    ]
    lines += [
        f"  {quoted(name)}" + (f": {type_text(of)}" if isinstance(of, TorchType) else "")
        for name, of in zip(output_names(main), types)
    ]
    lines.append(
        "opsets: "
        + ", ".join(
            f"{_bare(domain or 'ai.onnx')} {n}" for domain, n in module_opsets(imported).items()
        )
    )
    lines.append(f"weights: {size / 2**20:.2f} MiB in {len(weights)} tensors")
    operators = (
        ".".join(filter(None, op.operator))
        for op in nodes
        if not isinstance(op, InitializerOp | NoValueOp)
    )
    lines += _counted("ONNX nodes", Counter(operators))
    if lowered:
        lines += _counted(f"{choices.emit} ops", _ops_of(lowered))
    if in_float:
        lines += [f"quantized nodes left in float: {len(in_float)}", *(f"  {x}" for x in in_float)]
    lines += [
        f"unsupported: {len(problems) or 'nothing'}",
        *(f"  {problem}" for problem in problems),
    ]
    return "\n".join(lines), not problems
