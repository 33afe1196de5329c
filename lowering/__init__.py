"""What a lowering is written with. `docs/operators.md` shows how."""

from onnx_lower.dialects.errors import Invalid, Unsupported
from onnx_lower.dialects.sizes import Size
from onnx_lower.lowering.context import op, require
from onnx_lower.lowering.control import decide, if_else, loop, scan, switch
from onnx_lower.lowering.functions import (
    arange,
    cat,
    full,
    positions,
    require_all,
    stack,
    where,
    wrapped,
    zeros,
)
from onnx_lower.lowering.registry import Sizes, Subgraph, lowers
from onnx_lower.lowering.tensor import Tensor, constant

__all__ = [
    "Invalid",
    "Size",
    "Sizes",
    "Subgraph",
    "Tensor",
    "Unsupported",
    "arange",
    "cat",
    "constant",
    "decide",
    "full",
    "if_else",
    "loop",
    "lowers",
    "op",
    "positions",
    "require",
    "require_all",
    "scan",
    "stack",
    "switch",
    "where",
    "wrapped",
    "zeros",
]
