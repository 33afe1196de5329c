"""Dequantize, compute, quantize: each fuses, and is within a step of onnxruntime's floats."""

import numpy as np
import onnx
import pytest

import onnx_lower
from onnx_lower import pipeline
from onnx_lower.checker.systems import SYSTEMS
from onnx_lower.lowering.passes.quantization import nodes_left_in_float
from support import command, model, onnxruntime, op_names, text_of, values
from support.mlir import run_in_mlir

RANDOM = np.random.default_rng(0)
STEPS = np.float32([0.011, 0.007, 0.02, 0.004, 0.013, 0.009])
CONSTANTS = {
    "w": RANDOM.integers(-127, 128, (6, 4, 3, 3)).astype(np.int8),
    "grouped": RANDOM.integers(0, 256, (6, 2, 3, 3)).astype(np.uint8),
    "depthwise": RANDOM.integers(-127, 128, (4, 1, 3, 3)).astype(np.int8),
    "up": RANDOM.integers(-127, 128, (4, 6, 2, 2)).astype(np.int8),
    "m": RANDOM.integers(-127, 128, (7, 6)).astype(np.int8),
    "steps": STEPS,
    "zeros": np.uint8([128, 120, 131, 0, 255, 128]),
    "bias": RANDOM.integers(-9000, 9000, 6).astype(np.int32),
    "bias_steps": STEPS * np.float32(0.031),
    "floats": values(4),
    "twice": np.float32([1, 1, 2, 2]),
}
WEIGHTS = "v = DequantizeLinear<axis=0>(w, steps) c = DequantizeLinear<axis=0>(bias, bias_steps)"
BODIES = {
    "convolution": f"{WEIGHTS} t = Conv<pads=[1,0,1,2], strides=[2,1]>(a, v, c) r = Relu(t)",
    "groups": """v = DequantizeLinear<axis=0>(grouped, steps, zeros)
        r = Conv<group=2, pads=[1,1,1,1]>(a, v)""",
    "depthwise": "v = DequantizeLinear(depthwise, fine) r = Conv<group=4>(a, v, floats)",
    "transposed": "v = DequantizeLinear(up, steps) r = ConvTranspose<strides=[2,2]>(a, v)",
    "product": "v = DequantizeLinear(m, steps) r = MatMul(a, v)",
    "product of activations": "t = Transpose<perm=[0,1,3,2]>(b) r = MatMul(a, t)",
    "sum": "r = Add(a, b)",
    "difference": "r = Sub(a, b)",
    "multiplication": "r = Mul(a, b)",
    "concat": "r = Concat<axis=1>(a, b)",
    "max pool": "r = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1]>(a)",
    "average pool": "r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)",
    "global pool": "r = GlobalAveragePool(a)",
    "nearest resize": "r = Resize(a, , twice)",
    "linear resize": 'r = Resize<mode="linear">(a, , twice)',
    "clamp": "r = Clip(a, fine, six)",
    "table": "s = Sigmoid(a) r = Mul(a, s)",
    "norm": "p = Abs(floats) r = BatchNormalization(a, floats, floats, floats, p)",
    "softmax": "r = Softmax(a)",
}


def quantized_model(body, kind="int8", step=0.06):
    zeros = (-7, 12, 3) if kind == "int8" else (121, 140, 131)
    scalars = "float sa={0.031}, float sb={0.047}, float fine={0.01}, float six={3}"
    scalars += "".join(f", {kind} z{at}={{{zero}}}" for at, zero in zip("aby", zeros))
    return model(
        f"""({kind}[1,4,5,7] p0, {kind}[1,4,5,7] p1) => ({kind} y)
        <{scalars}, float sy={{{step}}}> {{
        a = DequantizeLinear(p0, sa, za) b = DequantizeLinear(p1, sb, zb) {body}
        y = QuantizeLinear(r, sy, zy) }}""",
        **CONSTANTS,
    )


def without_output_shape(proto):
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    return proto


def full_range(kind):
    rng = np.random.default_rng(1)
    return {f"p{at}": rng.integers(0, 256, (1, 4, 5, 7)).astype(kind) for at in range(2)}


@pytest.mark.parametrize("kind", ["int8", "uint8"])
@pytest.mark.parametrize("name", BODIES)
def test_each_fused_op_is_within_a_step(name, kind):
    step = 1 / 256 if name == "softmax" else 0.06
    proto, feeds = without_output_shape(quantized_model(BODIES[name], kind, step)), full_range(kind)
    graph = pipeline.lowered(onnx_lower.lower(proto, emit="onnx"), pipeline.FOR_HARDWARE)
    assert not nodes_left_in_float(graph)
    (expected,) = onnxruntime(proto, feeds)
    assert len(np.unique(expected)) > 3
    linalg = text_of(onnx_lower.lower(proto, emit="linalg"))
    assert b"f32>" not in linalg and b"f32>" not in text_of(onnx_lower.lower(proto, emit="tosa"))
    results = [SYSTEMS[system].run(proto, feeds) for system in ("native", "tosa", "stablehlo")]
    for (y,) in *results, run_in_mlir(linalg, feeds, [expected]):
        assert y.dtype == expected.dtype and np.abs(y.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("system", ["native", "iree-linalg", "tosa", "stablehlo"])
def test_halves_round_to_even(system):
    proto = model(
        """(int8[256] x) => (int8[256] y) <float one={1}, float four={4}, int8 zero={0}> {
        a = DequantizeLinear(x, one, zero) y = QuantizeLinear(a, four, zero) }"""
    )
    x = np.arange(-128, 128, dtype=np.int8)
    np.testing.assert_array_equal(SYSTEMS[system].run(proto, {"x": x})[0], np.rint(x / 4))


def test_the_summary_names_what_stays_in_float(tmp_path):
    onnx.save(quantized_model("[ratio] r = Div(a, b)"), tmp_path / "m.onnx")
    summary = command("onnx-lower", tmp_path / "m.onnx", "--emit", "tosa", "--summary").stdout
    assert 'left in float: 1\n  node "ratio"' in summary and "tosa.reciprocal" in summary


@pytest.mark.parametrize(
    "scales, attributes",
    [((), ""), ((4,), "<axis=1>"), ((1, 2, 5, 7), "<axis=1, block_size=2>")],
)
def test_torch_text_keeps_the_ops_and_iree_runs_them(scales, attributes):
    proto = model(
        f"""(float[1,4,5,7] x) => (float[1,4,5,7] y) {{
        q = QuantizeLinear{attributes}(x, s, z) y = DequantizeLinear{attributes}(q, s, z) }}""",
        s=np.asarray(np.abs(values(*scales)) / 50 + 0.01),
        z=np.asarray(values(*scales, dtype=np.uint8) + 100, np.uint8),
    )
    assert sum("quantize_per_" in name for name in op_names(onnx_lower.lower(proto))) == 2
    feeds = {"x": values(1, 4, 5, 7)}
    np.testing.assert_array_equal(SYSTEMS["iree"].run(proto, feeds), onnxruntime(proto, feeds))
