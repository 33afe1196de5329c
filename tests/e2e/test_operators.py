"""The corners of each family where front ends go wrong, against onnxruntime or a stated value."""

import numpy as np
import pytest

import onnx_lower
from support import assert_matches, assert_runs, model, reference

IMAGE, CUBE = "float[N,C,H,W] x", "float[C,H,W] x"
BIG = 2**53 + 1


@pytest.mark.parametrize(
    "opset, inputs, call",
    [
        *((11, CUBE, f"{name}<axis=1>(x)") for name in ("Softmax", "LogSoftmax", "Hardmax")),
        (13, CUBE, "Softmax<axis=1>(x)"),
        (11, "float[C,1,H,1] x", "Squeeze<axes=[-1]>(x)"),
        (11, CUBE, "Unsqueeze<axes=[4,0]>(x)"),
        (9, CUBE, "Slice<starts=[1,-4], ends=[9,-1], axes=[2,1]>(x)"),
        (10, CUBE, 'Pad<pads=[0,1,2,0,2,1], mode="reflect">(x)'),
        (10, CUBE, "Clip<min=-0.3>(x)"),
        (11, CUBE, "ReduceSum<axes=[0,-1], keepdims=0>(x)"),
        (17, CUBE, "ReduceLogSumExp<axes=[1]>(x)"),
        (18, CUBE, "ReduceMean<noop_with_empty_axes=1>(x)"),
        (7, IMAGE, 'Upsample<scales=[1.0,1.0,1.5,2.0], mode="linear">(x)'),
        (21, IMAGE, "MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"),
        (
            21,
            IMAGE,
            "AveragePool<kernel_shape=[2,4], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)",
        ),
        (21, IMAGE, 'LpPool<kernel_shape=[2,3], auto_pad="SAME_LOWER", p=3>(x)'),
        (21, f"{IMAGE}, float[C] g, float[C] b", "InstanceNormalization(x, g, b)"),
        (21, f"{CUBE}, float[H,W] g", "LayerNormalization<axis=1>(x, g)"),
        (
            21,
            f"{IMAGE}, float[3,2,3,2] w",
            "ConvTranspose<strides=[2,3], output_padding=[1,2], pads=[1,0,0,1]>(x, w)",
        ),
        (21, "float[N,1,H,W] a, float[C,W,L] b", "MatMul(a, b)"),
        (21, "float[W] a, float[C,W,L] b", "MatMul(a, b)"),
        (21, "float[C,H,H] a, float[H,W] b", 'Einsum<equation="...ii,ij">(a, b)'),
        (21, "float[zero,H] x", "ReduceMax<keepdims=0>(x)"),
        (21, "float[zero,one] a, float[one,W] b", "Add(a, b)"),
        (21, "float[H,zero] a, float[zero,W] b", "MatMul(a, b)"),
        (21, CUBE, "ArgMin<axis=1, select_last_index=1, keepdims=0>(x)"),
        (
            21,
            "float[H,N,3] x, float[2,12,3] w, float[2,12,4] r",
            'GRU<hidden_size=4, direction="bidirectional", linear_before_reset=1>(x, w, r)',
        ),
    ],
)
def test_against_onnxruntime(opset, inputs, call):
    assert_matches(model(f"({inputs}) => (y) {{ y = {call} }}", opset))


@pytest.mark.parametrize("largest", [9, 2**63 - 1])
def test_a_label_encoder_on_many_values(largest):
    options = f"keys_int64s=[{largest},0,4], values_int64s=[1,2,3], default_int64=7"
    assert_matches(
        model(f"(int64[50,40] x) => (y) {{ y = ai.onnx.ml.LabelEncoder<{options}>(x) }}")
    )


def test_max_roi_pool():
    proto = model(
        f"({IMAGE}, float[C,5] r) => (y) "
        f"{{ y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, r) }}"
    )
    assert_matches(proto, r=[[0, 0, 0, 12, 8], [1, 3, 1, 9, 7], [1, 20, 20, 30, 30]])


@pytest.mark.parametrize(
    "dtype, call, a, b, expected",
    [
        ("int64", "Add(a, b)", [BIG], [2], [BIG + 2]),
        ("int64", "Div(a, b)", [3 * BIG, -7, 7], [3, 2, -2], [BIG, -3, -3]),
        ("int32", "Div(a, b)", [2**31 - 1, -7, -(2**31)], [2**31 - 2, 2, 3], [1, -3, -715827882]),
        ("int64", "Mod(a, b)", [BIG, -7, 7], [2, 3, -3], [1, 2, -2]),
        ("int64", "Mod<fmod=1>(a, b)", [BIG, -7, 7], [2, 3, -3], [1, -1, 1]),
        ("int64", "Pow(a, b)", [3, -1, 2], [39, -3, -1], [3**39, -1, 0]),
        ("int64", "Max(a, b)", [BIG], [BIG - 1], [BIG]),
        ("int64", "ReduceSum(a)", [BIG, 2], [0], [BIG + 2]),
        ("uint64", "Div(a, b)", [2**64 - 1], [3], [(2**64 - 1) // 3]),
        ("uint8", "Min(a, b)", [200, 3], [100, 255], [100, 3]),
        ("uint8", "Sub(a, b)", [1], [2], [255]),
        ("float", "Round(a)", [0.5, 1.5, -2.5], [0], [0, 2, -2]),
        ("float", "Max(a, b)", [np.nan, 1], [1, np.nan], [np.nan, np.nan]),
        ("float", "Softplus(a)", [200, -200], [0], [200, 0]),
        ("float", "Sigmoid(a)", [200, -200, np.nan], [0], [1, 0, np.nan]),
        ("float", "ReduceLogSumExp(a)", [1000, 1000], [0], [1000 + np.log(2)]),
        ("float", "Pow(a, b)", [-2, 0], [3, 0], [-8, 1]),
        ("float16", "ReduceMean(a)", [60000, 60000], [0], [60000]),
    ],
)
@pytest.mark.parametrize("folded", [False, True])
def test_exact_values(dtype, call, a, b, expected, folded):
    of = np.dtype("float32" if dtype == "float" else dtype)
    operands = {"a": np.array(a, of), "b": np.array(b, of)}
    inputs = "" if folded else f"{dtype}[?] a, {dtype}[?] b"
    proto = model(f"({inputs}) => (y) {{ y = {call} }}", **operands if folded else {})
    assert_runs(proto, {} if folded else operands, [np.array(expected, of)], rtol=1e-6)


def test_the_simplifier_keeps_special_values():
    body = (
        "<float zero={0}> { p = Mul(x, zero) q = Add(x, zero) i = Cast<to=10>(x) r = "
        "Cast<to=1>(i) }"
    )
    x = np.float32([np.inf, -0.0, 1.0001])
    p, q, r = onnx_lower.compile(model(f"(float[3] x) => (p, q, r) {body}")).run({"x": x})
    assert np.isnan(p[0]) and not np.signbit(q[1]) and r[2] == 1


@pytest.mark.parametrize("axes", [[0], [-1], [1]])
def test_axes_known_only_at_run_time(axes):
    assert_matches(
        model(f"({CUBE}, int64[1] a) => (y) {{ y = ReduceSum<keepdims=0>(x, a) }}"), a=axes
    )


def test_an_empty_tensor_takes_any_empty_shape():
    body = (
        "{ n = Shape<end=1>(x) r = Shape(like) s = Concat<axis=0>(n, r) y = "
        "Reshape<allowzero=1>(x, s) }"
    )
    assert_matches(model(f"(float[zero,H,2] x, float[W,C] like) => (y) {body}"))


def test_model_local_functions():
    graph = """(float[N,W] x) => (y) { t = local.Scaled<by=3.0>(x) y = local.Scaled<by=-1.0>(t) }
    <domain: "local", opset_import: ["": 21]>
    Scaled<by>(a) => (b) { k = Constant<value_float: float = @by>() b = Mul(a, k) }"""
    assert_matches(model(graph), reference)


def test_an_input_with_no_shape_takes_any_rank():
    program = onnx_lower.compile(model("(float[] x) => (y) { y = Transpose(x) }"))
    for shape in (3,), (2, 3, 5), (7, 2), (5, 3, 2):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        np.testing.assert_array_equal(program.run({"x": x})[0], x.T)
