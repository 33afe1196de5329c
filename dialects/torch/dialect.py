"""The torch dialect, as an xDSL context loads it."""

from __future__ import annotations

from xdsl.ir import Dialect

from onnx_lower.dialects.plain_attributes import PlainAttr
from onnx_lower.dialects.torch import OPS
from onnx_lower.dialects.torch.constants import CONSTANT_OPS, LiteralOp
from onnx_lower.dialects.torch.control import ConditionOp, IfOp, LoopOp, YieldOp
from onnx_lower.dialects.torch.syntax import op_class
from onnx_lower.dialects.types import TYPES

TORCH = Dialect(
    "torch",
    [
        *dict.fromkeys(map(op_class, OPS)),
        *CONSTANT_OPS.values(),
        *(LiteralOp, IfOp, YieldOp, LoopOp, ConditionOp),
    ],
    [*TYPES, PlainAttr],
)
