"""A toy int8 accelerator in NumPy, with a planted fault that the checker finds.

It has a kernel for QLinearConv, lacks softmax, and runs a few small ops on its host.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from xdsl.dialects.func import CallOp, ReturnOp

import onnx_lower
from onnx_lower.dialects.torch.constants import ConstantOp, LiteralOp

PADS_WITH_ZERO = "--fixed" not in sys.argv  # the fault: it should pad with the zero point


def convolve(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *, pads):
    margins = [(0, 0), (0, 0), *zip(pads[:2], pads[2:])]
    x = np.pad(x.astype(np.int32), margins, constant_values=0 if PADS_WITH_ZERO else x_zero)
    windows = sliding_window_view(x - x_zero, w.shape[2:], axis=(2, 3))
    sums = np.einsum("nchwij,fcij->nfhw", windows, w.astype(np.int32) - w_zero)
    real = sums.astype(np.float32) * (x_scale * w_scale / y_scale)
    return (np.rint(real) + y_zero).clip(-128, 127).astype(np.int8)


# `onnx-lower MODEL --keep QLinearConv --decompose softmax --summary` lists what must be here.
HOST_OPS = {
    "quantized_decomposed.quantize_per_tensor": lambda x, scale, zero, low, high, _: (
        (np.rint(x / np.float32(scale)) + zero).clip(low, high).astype(np.int8)
    ),
    "quantized_decomposed.dequantize_per_tensor": lambda x, scale, zero, *_: (
        (x.astype(np.float32) - zero) * np.float32(scale)
    ),
    "prim.ListConstruct": lambda *items: items,
    "aten.amax": lambda x, axes, keep: x.max(axes, keepdims=keep),
    "aten.sum.dim_IntList": lambda x, axes, keep, _: x.sum(axes, keepdims=keep),
    "aten.sub.Tensor": lambda a, b, _: a - b,
    "aten.div.Tensor": np.divide,
    "aten.exp": np.exp,
}


def execute(op, operands):
    if isinstance(op, ConstantOp):
        return op.value
    if isinstance(op, LiteralOp):
        return op.literal.array
    if isinstance(op, CallOp):  # a kept node, with its ONNX attributes
        pads = op.attributes["onnx.attributes"].data["pads"]
        return convolve(*operands, pads=[pad.value.data for pad in pads])
    return HOST_OPS[op.name.removeprefix("torch.")](*operands)


def accelerator(model):
    """The checker calls this with the whole model, and then with pieces of it."""
    kept = {"QLinearConv"} & {node.op_type for node in model.graph.node}
    main = onnx_lower.lower(model, keep=kept, decompose=["softmax"]).body.block.first_op

    def run(feeds):
        values = dict(zip(main.args, (feeds[x.name] for x in model.graph.input)))
        for op in main.body.block.ops:
            operands = [values[operand] for operand in op.operands]
            if isinstance(op, ReturnOp):
                return operands
            values[op.results[0]] = execute(op, operands)

    return run


if __name__ == "__main__":
    network = Path(__file__).with_name("tiny_int8.onnxtxt")
    report = onnx_lower.check(network, system=accelerator, steps=1)
    print(report)
    blamed = [node.origin.name for fault in report.faults for node in fault.nodes]
    assert blamed == (["blur"] if PADS_WITH_ZERO else [])
