"""Which of a model's values are quantized, and which nodes a back end would fuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_lower.checker.pieces import Cutter
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.onnx.ordering import needed_names

_MAX_UNIT = 64  # nodes


def _is_narrow_integer(value: Any) -> bool:
    return isinstance(value, np.ndarray) and dtypes.is_integer(value.dtype) and value.itemsize < 4


def step_sizes(cutter: Cutter) -> dict[str, float]:
    """1 for each quantized value, and the scale for each one that is dequantized from those."""
    steps = {name: 1.0 for name in cutter.inputs if _is_narrow_integer(cutter.values.get(name))}
    for node in cutter.nodes.values():
        quantizes = node.op_type.startswith(("Q", "DynamicQ")) or not steps.keys().isdisjoint(
            node.input
        )
        if (
            node.op_type == "DequantizeLinear"
            and node.input[0] in steps
            and node.input[1] in cutter.values
        ):
            steps[node.output[0]] = float(
                np.abs(dtypes.widened(cutter.values[node.input[1]])).max(initial=0)
            )
        elif quantizes:
            steps |= {
                name: 1.0 for name in node.output if _is_narrow_integer(cutter.values.get(name))
            }
    return steps


def units(cutter: Cutter) -> list[Sequence[int]]:
    """Each quantize node, with the float nodes back to the dequantize nodes that feed it."""
    makers = {name: index for index, node in cutter.nodes.items() for name in node.output}
    places = {index: place for place, index in enumerate(cutter.nodes)}
    found: list[Sequence[int]] = []
    for index, node in cutter.nodes.items():
        if node.op_type != "QuantizeLinear" or node.output[0] in cutter.constants:
            continue
        unit, names = [index], [node.input[0]]
        for name in names:
            if (maker := makers.get(name)) is None or maker in unit or len(unit) == _MAX_UNIT:
                continue
            source = cutter.nodes[maker]
            is_float = isinstance(value := cutter.values[name], np.ndarray) and dtypes.is_float(
                value.dtype
            )
            if is_float and source.op_type != "Constant":
                unit.append(maker)
                names += () if source.op_type == "DequantizeLinear" else needed_names(source)
        if unit[1:]:
            found.append(sorted(unit, key=places.__getitem__))
    return found
