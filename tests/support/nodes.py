"""Models of one node, whose inputs are declared from the arrays that are fed to it."""

import numpy as np
import onnx

from support import assert_runs, model, onnxruntime


def node(call, feeds, outputs="y", weights=None, unknown=(), domain="com.microsoft.", opset=21):
    """On the axes `unknown`, each input has a size of its own that is known only at run time."""
    proto = model(f"() => ({outputs}) {{ {outputs} = {domain}{call} }}", opset, **weights or {})
    for name, array in feeds.items():
        shape = [None if axis in unknown else size for axis, size in enumerate(array.shape)]
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    return proto


def check_node(call, outputs="y", weights=None, unknown=(), oracle=onnxruntime, rtol=1e-4, **given):
    """Compares both engines with the oracle, and gives its results. Other keywords are feeds."""
    options = {key: given.pop(key) for key in ("domain", "opset") if key in given}
    feeds = {name: np.asarray(array) for name, array in given.items()}
    proto = node(call, feeds, outputs, weights, unknown, **options)
    expected = oracle(proto, feeds)
    assert_runs(proto, feeds, expected, rtol=rtol)
    return expected
