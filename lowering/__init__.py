"""What a lowering is written with. `docs/operators.md` shows how."""

from onnx_lower.dialects.errors import Invalid, Unsupported
from onnx_lower.dialects.sizes import Size
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.context import op, require
from onnx_lower.lowering.ir.control import decide, if_else, loop, scan, switch
from onnx_lower.lowering.ir.functions import (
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
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.onnx_to_torch.registry import Sizes, Subgraph, lowers

__all__ = [
    "Invalid",
    "Size",
    "Sizes",
    "Subgraph",
    "Tensor",
    "Unsupported",
    "arange",
    "aten",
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
