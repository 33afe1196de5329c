"""The table of forms. Each family's file adds its entries."""

from onnx_lower.lowering.ir.rules import Rewrites

FORMS = Rewrites()
