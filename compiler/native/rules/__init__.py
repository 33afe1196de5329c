"""Which ops run natively, and what each is in terms of lazy tensors."""

from onnx_lower.native.rules import axes, elementwise, gathers, layers  # noqa: F401
from onnx_lower.native.rules.movement import JOINS, VIEWS
from onnx_lower.native.rules.table import RULES, Site, has_kernel
from onnx_lower.native.rules.updates import UPDATES

__all__ = ["JOINS", "RULES", "UPDATES", "VIEWS", "Site", "has_kernel"]
