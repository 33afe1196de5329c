"""TOSA's tables. Each family's file adds its entries."""

from __future__ import annotations

from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS

_WHOLE: set[AnyOp] = {aten.relu, aten.sigmoid, aten.argmax, aten.quantize, aten.rescale, aten.table}
_WHOLE |= {aten.convolution, aten.max_pool2d, aten.avg_pool2d}

# These leave torch ops that TOSA can spell.
FORMS = Rewrites(DECOMPOSITIONS.only(DECOMPOSITIONS.keys() - _WHOLE))
# These give its products and windows, between changes of layout.
PRODUCTS = Rewrites()
# These give one of its ops for two of ours.
EARLY_SPELLINGS = Rewrites()
# These give the rest of its ops.
SPELLINGS = Rewrites()
