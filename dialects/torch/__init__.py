"""A subset of torch-mlir's torch dialect. `OPS` holds one record for each computing op."""

from onnx_lower.dialects.torch import (
    convolution,
    creation,
    elementwise,
    indexing,
    linalg,
    maps,
    movement,
    normalization,
    pooling,
    quantization,
    reduction,
    scalars,
    sequences,
    strings,
)
from onnx_lower.dialects.torch.record import OPS

__all__ = [
    "OPS",
    "convolution",
    "creation",
    "elementwise",
    "indexing",
    "linalg",
    "maps",
    "movement",
    "normalization",
    "pooling",
    "quantization",
    "reduction",
    "scalars",
    "sequences",
    "strings",
]
