"""The native engine's kernels at sizes that reach their tiling, and its threads."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import onnx_lower
from onnx_lower.dialects.dtypes import ELEMENT_TYPES, is_float
from onnx_lower.interpreter.profile import Profile
from onnx_lower.native.library.processors import PROCESSORS
from onnx_lower.native.llvm import jit, target
from onnx_lower.text.parsing import parse_module
from support import assert_same, feeds_for, model, onnxruntime, values

WEIGHTS = {
    "w3": values(67, 64, 3, 3) / 24,
    "w1": values(37, 67, 1, 1) / 8,
    "wd": values(67, 1, 3, 3),
    "wg": values(6, 32, 2, 3) / 9,
    "wt": values(64, 5, 4, 3) / 9,
    "m": values(131, 77) / 11,
    "g": values(77),
    "q": values(260, 77, dtype=np.int8) // 2,
    "s": np.abs(values(77)) / 500,
}
IMAGE = "float[N,64,29,31] x"
GRAPHS = {
    "convolutions": (
        IMAGE,
        "a = Conv<pads=[1,1,1,1]>(x, w3) b = Relu(a) c = Conv<group=67, strides=[2,2]>(b, "
        "wd) y = Conv(c, w1)",
    ),
    "grouped": (
        IMAGE,
        "a = Conv<group=2, dilations=[2,1]>(x, wg) y = MaxPool<kernel_shape=[3,3], "
        "strides=[2,2]>(a)",
    ),
    "transposed": (
        IMAGE,
        "a = ConvTranspose<strides=[2,3], pads=[1,0,1,1]>(x, wt) y = GlobalAveragePool(a)",
    ),
    "pooling": (IMAGE, "y = AveragePool<kernel_shape=[3,2], pads=[1,1,1,1]>(x)"),
    "pooling bytes": (
        "uint8[N,5,61,67] x",
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    ),
    "pooling doubles": (
        "double[N,5,61,67] x",
        "y = MaxPool<kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,0], dilations=[1,2]>(x)",
    ),
    "dense": (
        "float[N,53,131] x",
        "a = MatMul(x, m) b = Add(a, g) c = Gelu(b) y = LayerNormalization(c, g, g)",
    ),
    "int8 weights": ("float[N,53,260] x", "w = DequantizeLinear<axis=1>(q, s) y = MatMul(x, w)"),
    "integer product": ("uint8[N,53,260] x", "y = MatMulInteger(x, q)"),
    "attention": ("float[N,3,83,24] x, float[1,1,83,83] k", "y = Attention(x, x, x, k)"),
    "transpose": ("float[N,301,1,203] x", "y = Transpose<perm=[2,0,3,1]>(x)"),
    "narrow transpose": ("uint8[N,301,203,3] x", "y = Transpose<perm=[0,3,1,2]>(x)"),
    "masked softmax": (
        "float[N,45,301] x, bool[301] k, float z",
        "a = Where(k, x, z) y = Softmax(a)",
    ),
    "reductions": (
        "float[N,301,203] x",
        "<int64[1] r={1}> a = ReduceMax(x, r) b = Sub(x, a) c = Exp(b) y = ReduceSum(c, r)",
    ),
    "shared parts of a join": (
        IMAGE,
        "<float[4] two={1,1,2,2}> a = Conv<strides=[2,2]>(x, w3) "
        'b = Resize<mode="linear">(a, , two) c = Relu(b) d = Concat<axis=1>(c, b) '
        "y = Concat<axis=1>(d, c)",
    ),
    "group norm": (
        IMAGE,
        "<int64[3] groups={0,3,-1}> a = Conv<group=2>(x, wg) b = Reshape(a, groups) "
        "c = MeanVarianceNormalization<axes=[2]>(b) y = LogSoftmax(c)",
    ),
    "halves": ("float16[N,301,7] x", "a = Mul(x, x) y = Concat<axis=1>(a, x)"),
}


def built(name):
    inputs, body = GRAPHS[name]
    constants, _, nodes = body.rpartition("}> ")
    graph = f"({inputs}) => (y) {constants + '}>' * bool(constants)} {{ {nodes} }}"
    return model(graph, 23, **WEIGHTS)


@pytest.mark.parametrize("width", ["host", "avx2", "plain"])
@pytest.mark.parametrize("name", GRAPHS)
def test_kernels_on_each_target(name, width, monkeypatch):
    if width == "avx2" and not target.current_target().has("avx2"):
        pytest.skip("this processor has no AVX2")
    monkeypatch.setenv("ONNX_LOWER_TARGET", width)
    proto, profile = built(name), Profile()
    feeds = feeds_for(proto)
    result = onnx_lower.compile(proto, threads=3, profile=profile).run(feeds)
    assert_same(result, onnxruntime(proto, feeds), atol=2e-4)
    assert "in the interpreter: nothing" in profile.table(1)


@pytest.mark.parametrize("cpu", ["neoverse-n1", "cascadelake", "rv64gcv"])
def test_other_processors_compile(cpu, tmp_path):
    (family,) = (family for family, names in PROCESSORS.items() if cpu in names)
    for name in "convolutions", "integer product", "attention", "narrow transpose", "halves":
        onnx_lower.compile_library(built(name), tmp_path / "m.o", target=family, cpu=cpu)
        assert (tmp_path / "m.o").read_bytes().startswith(b"\x7fELF")


def test_winograd_keeps_special_values_local():
    proto = model(f"({IMAGE}) => (y) {{ y = Conv<pads=[1,1,1,1]>(x, w3) }}", **WEIGHTS)
    x = values(2, 64, 29, 31)
    x[1, 5, 9, 9] = np.nan
    (y,) = onnx_lower.compile(proto).run({"x": x})
    assert np.isnan(y).sum() == 67 * 9


def test_an_integer_product_of_constants():
    a, b = values(4, 8, dtype=np.uint8), values(8, 3, dtype=np.uint8)
    (y,) = onnx_lower.compile(model("() => (y) { y = MatMulInteger(a, b) }", a=a, b=b)).run({})
    assert_same(y, a.astype(np.int32) @ b)


def test_a_new_size_compiles_nothing(monkeypatch):
    program = onnx_lower.compile(built("dense"))
    program.run({"x": values(2, 53, 131)})
    monkeypatch.delattr(jit, "optimized")
    for batch in 1, 7, 0:
        assert program.run({"x": values(batch, 53, 131)})[0].shape == (batch, 53, 77)


def test_a_loop_is_one_call():
    proto = model(
        "(float[300,1,8] x) => (y) { y = RNN<hidden_size=8>(x, w, w) }", w=values(1, 8, 8) / 8
    )
    feeds, profile = feeds_for(proto), Profile()
    assert_same(onnx_lower.compile(proto, profile=profile).run(feeds), onnxruntime(proto, feeds))
    assert "in the interpreter: nothing" in profile.table(1)


NARROW_FLOATS = [d for d in ELEMENT_TYPES if is_float(d) and d.itemsize <= 2]


def torch_type(x):
    return f"!torch.vtensor<[{x.size}],{ELEMENT_TYPES[x.dtype].mlir}>"


def converted_natively(x, dtype):
    result = torch_type(np.empty(x.size, dtype))
    text = f"""func.func @main(%x: {torch_type(x)}) -> {result} {{
        %to = torch.constant.int {ELEMENT_TYPES[np.dtype(dtype)].torch}
        %no = torch.constant.bool false
        %none = torch.constant.none
        %y = torch.aten.to.dtype %x, %to, %no, %no, %none :
            {torch_type(x)}, !torch.int, !torch.bool, !torch.bool, !torch.none -> {result}
        func.return %y : {result} }}"""
    return onnx_lower.compile(parse_module(text.encode(), "text", Path())).run({"x": x})[0]


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_narrow_floats_convert_as_ml_dtypes_does(dtype, monkeypatch):
    monkeypatch.setenv("ONNX_LOWER_TARGET", "plain")
    every = np.arange(2 ** ELEMENT_TYPES[dtype].bits, dtype=f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        np.testing.assert_array_equal(converted_natively(every, np.float32), wide)
        ties = wide[1:] / 2 + wide[:-1] / 2
        near = [np.nextafter(ties, np.float32(side)) for side in (np.inf, -np.inf)]
        x = np.concatenate([wide, ties, *near, wide * 1.07, np.float32([0, -1, np.inf, 3e38])])
        x = x[~np.isnan(x)]
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(converted_natively(x, dtype).astype(np.float32), expected)


@pytest.mark.parametrize("k", [1, 7, 300, 5000])
def test_top_k_keeps_the_order_of_equal_elements(k):
    x = values(3, 5000, dtype=np.int32)
    proto = model(f"(int32[3,5000] x) => (y, i) <int64[1] k={{{k}}}> {{ y, i = TopK(x, k) }}")
    order = np.argsort(-x, kind="stable")[:, :k]
    assert_same(onnx_lower.compile(proto).run({"x": x}), [np.take_along_axis(x, order, 1), order])


def test_powers_are_rounded_once():
    special = np.float32([0, -0.0, 1e-42, 0.5, 1, 2, 3, 10, -2, 3e38, np.inf, -np.inf, np.nan])
    a = np.concatenate([np.repeat(special, 13), np.exp(values(5000) * 9)])
    b = np.concatenate([np.tile(special, 13), values(5000, seed=1) * 3])
    program = onnx_lower.compile(model("(float[?] a, float[?] b) => (y) { y = Pow(a, b) }"))
    with np.errstate(all="ignore"):
        expected = np.power(a.astype(float), b).astype(np.float32)
    (y,) = program.run({"a": a, "b": b})
    np.testing.assert_array_equal(y[:169], expected[:169])
    np.testing.assert_allclose(y, expected, 1.2e-7, 1.5e-45)


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integer_division_at_every_magnitude(name):
    facts = np.iinfo(name)
    near = {sign * 2**bits + by for bits in range(65) for by in (-1, 0, 1) for sign in (1, -1)}
    numbers = [n for n in sorted(near) if facts.min <= n <= facts.max]
    pairs = [(a, b) for a in numbers for b in numbers if b and (a, b) != (facts.min, -1)]
    quotients = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in pairs]
    proto = model(f"({name}[N] a, {name}[N] b) => (q, r) {{ q = Div(a, b) r = Mod(a, b) }}")
    q, r = onnx_lower.compile(proto).run(dict(zip("ab", np.array(pairs, name).T)))
    assert q.tolist() == quotients and r.tolist() == [a % b for a, b in pairs]


def test_an_integer_convolution_with_weights_that_are_fed():
    call = "ConvInteger<pads=[1,1,1,1]>(x, w, a, b)"
    proto = model(
        f"(uint8[1,64,9,9] x, uint8[40,64,3,3] w, uint8 a, uint8 b) => (y) {{ y = {call} }}"
    )
    feeds = feeds_for(proto, a=255, b=254)
    assert_same(onnx_lower.compile(proto).run(feeds), onnxruntime(proto, feeds), 0, 0)


def test_a_product_of_doubles():
    a, b = values(2, 70, 131, dtype=float), values(131, 45, dtype=float)
    proto = model("(double[N,70,131] a, double[131,45] b) => (y) { y = MatMul(a, b) }")
    assert_same(onnx_lower.compile(proto).run({"a": a, "b": b}), [a @ b], 1e-12, 1e-12)


def test_an_update_in_a_loop_leaves_the_first_value_alone():
    body = """b(int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        d = Identity(c) at = Unsqueeze(i, zero) w = ScatterElements(v, at, one) }"""
    proto = model(f"""(float[4] x) => (y) <int64 n={{3}}, int64[1] zero={{0}}, float[1] one={{9}}>
        {{ a = Neg(x) l = Loop(n, , a)<body={body}> y = Add(l, a) }}""")
    (y,) = onnx_lower.compile(proto).run({"x": np.float32([1, 2, 3, 4])})
    assert y.tolist() == [8, 7, 6, -8]


def test_one_program_from_many_threads():
    proto = built("dense")
    program, inputs = (
        onnx_lower.compile(proto, threads=8),
        [values(n, 53, 131) for n in range(1, 9)],
    )
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: program.run({"x": x}), inputs * 5))
    assert_same(results, [onnxruntime(proto, {"x": x}) for x in inputs] * 5, atol=2e-4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_program_survives_a_fork():
    program, feeds = onnx_lower.compile(built("dense"), threads=2), {"x": values(9, 53, 131)}
    (before,) = program.run(feeds)
    if not (child := os.fork()):
        os._exit(0 if np.array_equal(program.run(feeds)[0], before) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_idle_threads_sleep():
    program = onnx_lower.compile(built("transpose"), threads=4)
    program.run({"x": values(9, 301, 1, 203)})
    time.sleep(0.5)
    start = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - start < 0.1
