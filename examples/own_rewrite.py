"""Rewrites lowered IR with an xDSL pattern, for a target that lacks relu, and checks the result."""

from pathlib import Path

import numpy as np
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

import onnx_lower
from onnx_lower.dialects.torch.constants import CONSTANT_OPS
from onnx_lower.dialects.torch.syntax import op_class


class ReluAsMaximum(RewritePattern):
    """relu(x) is max(x, x - x), for finite x."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op.name != "torch.aten.relu":
            return
        (x,), types = op.operands, op.result_types
        one = CONSTANT_OPS[int].of(1)
        zero = op_class("aten.sub.Tensor").create(
            operands=[x, x, one.results[0]], result_types=types
        )
        larger = op_class("aten.maximum").create(operands=[x, zero.results[0]], result_types=types)
        zero.location = larger.location = op.location  # so that errors still name the ONNX node
        rewriter.replace(op, [one, zero, larger])


path = Path(__file__).with_name("upscale.onnxtxt")
module = onnx_lower.lower(path)
PatternRewriteWalker(ReluAsMaximum()).rewrite_module(module)
module.verify()
assert "torch.aten.relu" not in {op.name for op in module.walk()}

feeds = {"image": np.random.default_rng(0).standard_normal((1, 1, 3, 5), np.float32)}
np.testing.assert_array_equal(
    onnx_lower.compile(module).run(feeds), onnx_lower.compile(path, "interpreter").run(feeds)
)
print("the rewritten module gives the same values")
