"""A model at a glance: its signature, its operators before and after lowering, and its weights."""

from __future__ import annotations

import math
from collections import Counter

from xdsl.dialects.builtin import ModuleOp

from onnx_lower import pipeline
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import Error, LoweringError, quoted
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.onnx.ops import InitializerOp, NodeOp, NoValueOp
from onnx_lower.dialects.plain_attributes import values_of
from onnx_lower.dialects.signature import inputs_of, main_function, output_names
from onnx_lower.dialects.torch.syntax import RecordOperation
from onnx_lower.dialects.types import (
    ListType,
    MapType,
    OptionalType,
    TensorType,
    TorchType,
    innermost,
)
from onnx_lower.lowering.ir.writing import write_graph
from onnx_lower.lowering.onnx_to_torch.walk import module_opsets, unsupported_nodes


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


def summarize(imported: ModuleOp) -> tuple[str, bool]:
    """The text, and whether the whole model can be lowered."""
    main, lowered, problems = main_function(imported), None, []
    try:
        lowered = write_graph(pipeline.lowered(imported, pipeline.FOR_TORCH_TEXT))
    except Error as error:
        problems = (
            error.problems
            if isinstance(error, LoweringError)
            else [str(error), *unsupported_nodes(imported)]
        )
    nodes = [op for op in imported.walk() if isinstance(op, NodeOp)]
    weights = [
        value
        for op in nodes
        for value in values_of(op.attributes).values()
        if isinstance(value, Literal)
    ]
    size = sum(math.prod(weight.shape) * dtypes.bits(weight.dtype) / 8 for weight in weights)
    types = (
        main_function(lowered).function_type.outputs.data
        if lowered
        else [None] * len(output_names(main))
    )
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
        lines += _counted(
            "torch ops",
            Counter(op.definition.name for op in lowered.walk() if isinstance(op, RecordOperation)),
        )
    lines += [
        f"unsupported: {len(problems) or 'nothing'}",
        *(f"  {problem}" for problem in problems),
    ]
    return "\n".join(lines), not problems
