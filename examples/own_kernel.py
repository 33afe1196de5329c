"""Hands one convolution to an accelerator, marks another, and runs our passes after that."""

import onnx
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

import onnx_lower
from onnx_lower.dialects.torch.syntax import op_class
from onnx_lower.lowering import aten
from onnx_lower.text.passes import PASSES

Convolution = op_class(aten.convolution)


class Offload(RewritePattern):
    """The accelerator has a kernel for strided convolutions, and its DSP takes the others."""

    def match_and_rewrite(self, conv: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(conv, Convolution):
            return
        if conv.constant("stride") == (1, 1):
            conv.attributes["acme.device"] = StringAttr("dsp")
            return
        operands = [conv.input, conv.weight]
        types = [operand.type for operand in operands]
        module.body.block.add_op(func.FuncOp.external("acme_conv", types, conv.result_types))
        rewriter.replace(conv, func.CallOp("acme_conv", operands, conv.result_types))


model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    main (float[1,3,8,8] x, float[4,3,2,2] w1, float[2,4,1,1] w2) => (float[1,2,4,4] y) {
      halved = Conv<strides=[2,2]>(x, w1)
      active = Relu(halved)
      y = Conv(active, w2)
    }
""")
module = onnx_lower.lower(model)
PatternRewriteWalker(Offload()).rewrite_module(module)
for name in "torch-simplify", "fold-batch-norm", "recognise-whole-ops", "legalize-for-torch-mlir":
    PASSES[name]().apply(Context(), module)
module.verify()

(call,) = (op for op in module.walk() if isinstance(op, func.CallOp))
(conv,) = (op for op in module.walk() if isinstance(op, Convolution))
assert conv.attributes["acme.device"] == StringAttr("dsp")
assert conv.input.owner.input is call.results[0]
print(module)
