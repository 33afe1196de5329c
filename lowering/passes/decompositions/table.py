"""The one table of decompositions. Each family's file adds its entries."""

from onnx_lower.lowering.ir.rules import Rewrites

DECOMPOSITIONS = Rewrites()
