"""The engines' quick methods against exact arithmetic, on data that would show their errors."""

import numpy as np
import pytest

import onnx_lower
from onnx_lower.checker.systems import SYSTEMS
from onnx_lower.interpreter.profile import Profile
from support import (
    ENGINES,
    assert_runs,
    assert_same,
    feeds_for,
    model,
    onnxruntime,
    reference,
    values,
)

CONVOLUTIONS = {
    "image": ((2, 32, 18, 21), (48, 32, 3, 3), "pads=[1,1,1,1]"),
    "signal": ((1, 32, 150), (80, 32, 7), "pads=[9,9], dilations=[3]"),
}


def convolution(kind, w, then="y = Identity(c)", dtype="float"):
    shape, _, attributes = CONVOLUTIONS[kind]
    declared = ",".join(["N", *map(str, shape[1:])])
    return model(f"({dtype}[{declared}] x) => (y) {{ c = Conv<{attributes}>(x, w) {then} }}", w=w)


def exact_convolution(kind, x, w):
    wide = convolution(kind, w.astype(float), dtype="double")
    return reference(wide, {"x": x.astype(float)})[0]


def kernels_of(proto, feeds):
    onnx_lower.compile(proto, profile=(profile := Profile())).run(feeds)
    return {name for entry in profile.nodes.values() for name in entry.native}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
@pytest.mark.parametrize("outlier", [1, 1e3, 1e5, 1e20, 0])
def test_a_convolutions_error_follows_its_own_window(kind, outlier):
    x, w = (values(*shape) for shape in CONVOLUTIONS[kind][:2])
    if outlier:
        x.reshape(len(x), 32, -1)[0, 5, 70] *= outlier
    else:
        x[..., 4 : x.shape[-1] // 2] = 0
    proto = convolution(kind, w)
    assert "winograd" in kernels_of(proto, {"x": x})
    (y,) = onnx_lower.compile(proto).run({"x": x})
    own_terms = exact_convolution(kind, np.abs(x), np.abs(w))
    assert (np.abs(y - exact_convolution(kind, x, w)) <= 1e-5 * own_terms).all()


@pytest.mark.parametrize("kind", CONVOLUTIONS)
@pytest.mark.parametrize("largest, then", [(1, "y = Identity(c)"), (9000, "y = Floor(c)")])
def test_a_convolution_of_whole_numbers_is_exact(kind, largest, then):
    shape, filters, _ = CONVOLUTIONS[kind]
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, shape).astype("f4")
    w = rng.integers(-largest, largest + 1, filters).astype("f4")
    expected = exact_convolution(kind, x, w).astype("f4")
    assert_runs(convolution(kind, w, then), {"x": x}, [expected], rtol=0, atol=0)


def test_equal_windows_tie_in_native_code():
    proto = convolution("image", values(48, 32, 3, 3), "y = ArgMax<axis=3>(c)")
    feeds = {"x": np.ones(CONVOLUTIONS["image"][0], "f4")}
    assert_same(onnx_lower.compile(proto).run(feeds), onnxruntime(proto, feeds))


@pytest.mark.parametrize(
    "call",
    ["LayerNormalization<epsilon=1e-12>(x, g)", "InstanceNormalization<epsilon=1e-12>(x, h, z)"],
)
@pytest.mark.parametrize("system", [*ENGINES, "iree"])
def test_a_constant_row_normalizes_to_zero(call, system):
    constants = {"g": np.ones(768, "f4"), "h": np.ones(3, "f4"), "z": np.zeros(3, "f4")}
    proto = model(f"(float[N,3,W] x) => (y) {{ y = {call} }}", **constants)
    x = np.float32([0.1, 1e4 / 3, -7e7])[None, :, None].repeat(768, 2)
    assert_same(SYSTEMS[system].run(proto, {"x": x}), [0 * x], atol=0)


@pytest.mark.parametrize("system", [*ENGINES, "iree"])
def test_attention_does_not_overflow(system):
    nodes = "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)"
    proto = model(f"(float[1,5,8] q, float[1,8,50] k, float[1,50,8] v) => (y) {{ {nodes} }}")
    feeds = feeds_for(proto, v=np.full((1, 50, 8), 1e37))
    feeds["q"] *= 0
    assert_same(SYSTEMS[system].run(proto, feeds), [np.full((1, 5, 8), 1e37, "f4")])


@pytest.mark.parametrize(
    "call, expected",
    [
        ("ReduceMean(x, first)", np.full((1, 3), 200.1)),
        ("ReduceMean(x)", np.full((1, 1), 200.1)),
        ("ReduceSum(x, first)", np.full((1, 3), 200.1 * 2**22)),
        ("Softmax<axis=0>(x)", np.full((2**22, 3), 2.0**-22)),
        ("Gemm<transA=1>(x, x)", np.full((3, 3), 200.1**2 * 2**22)),
    ],
)
def test_long_sums_do_not_drift(call, expected):
    proto = model(f"(float[N,3] x) => (y) <int64[1] first={{0}}> {{ y = {call} }}")
    feeds = {"x": np.full((2**22, 3), 200.1, "f4")}
    assert_runs(
        proto, feeds, [expected.astype("f4")], rtol=2e-4 if "Gemm" in call else 1e-6, atol=0
    )


def test_a_slice_step_beyond_32_bits():
    step = 2**31 + 3
    proto = model(
        f"(uint8[N] x) => (y) <int64[1] a={{0}}, int64[1] b={{{2**40}}}, int64[1] s={{{step}}}>"
        "{ y = Slice(x, a, b, a, s) }"
    )
    x = np.zeros(step + 1, np.uint8)  # untouched pages take no memory
    x[[0, step]] = 5, 9
    assert_runs(proto, {"x": x}, [np.uint8([5, 9])])
    assert_runs(proto, {"x": x[:4]}, [np.uint8([5])])
