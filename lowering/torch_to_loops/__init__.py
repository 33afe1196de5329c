"""Each op's loop form. linalg text and the native engine's code are both made from it."""

from onnx_lower.lowering.torch_to_loops import elementwise, indexing, movement, reductions
from onnx_lower.lowering.torch_to_loops.table import NESTS

__all__ = ["NESTS", "elementwise", "indexing", "movement", "reductions"]
