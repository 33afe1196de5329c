"""Lowers a model to linalg, tiles its product with xDSL's own tiling, and checks the numbers."""

import numpy as np
import onnx
from xdsl.dialects.linalg.ops import MatmulOp
from xdsl.dialects.linalg.transforms.tiling import tile_structured_op
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

import onnx_lower

LAYER = """<ir_version: 10, opset_import: ["": 21]>
layer (float[32,48] x, float[48,64] w) => (float[32,64] y) { z = MatMul(x, w) y = Relu(z) }"""
TILE = 16  # rows and columns of the imagined matrix unit


class TileProducts(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp, rewriter: PatternRewriter) -> None:
        tile_structured_op(rewriter, op, [TILE, TILE, 0])


model = onnx.parser.parse_model(LAYER)
module = onnx_lower.lower(model, emit="linalg")
PatternRewriteWalker(TileProducts(), apply_recursively=False).rewrite_module(module)
module.verify()
assert [op.name for op in module.walk()].count("scf.for") == 2

random = np.random.default_rng(0)
x, w = (random.standard_normal(shape, np.float32) for shape in [(32, 48), (48, 64)])
(y,) = onnx_lower.compile(module).run({"x": x, "w": w})
np.testing.assert_allclose(y, np.maximum(x @ w, 0), atol=1e-4)
print("the tiled linalg gives the same values")
