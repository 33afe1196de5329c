"""TOSA through Arm's validator and reference model, and StableHLO through XLA."""

import numpy as np
import onnx
import pytest

import onnx_lower
from onnx_lower.checker.systems import SYSTEMS
from support import assert_same, command, feeds_for, model, onnxruntime, op_names, values
from support.families import FAMILIES, WEIGHTS

on_both = pytest.mark.parametrize("system", ["tosa", "stablehlo"])
BRANCHES = """then_branch = a() => (float[3] p) { p = Exp(x) },
    else_branch = b() => (float[3] q) { q = Neg(x) }"""
BODY = "b(int64 i, bool c, float v) => (bool d, float w) { w = Add(v, v) d = Less(w, x) }"
GRAPHS = {
    "a branch": f"(bool c, float[3] x) => (float[3] y) {{ y = If(c)<{BRANCHES}> }}",
    "an early exit": f"""(float x) => (float y) <int64 n={{50}}, bool t={{1}}, float v0={{0.01}}>
        {{ y = Loop(n, t, v0)<body={BODY}> }}""",
    "top-k": "(float[3,70] x) => (y, i) <int64[1] k={4}> { y, i = TopK(x, k) }",
    "a scatter": """(float[5,3] x, float[2,3] u) => (float[5,3] y) <int64[2,3] i={4,0,1,4,2,-1}>
        { y = ScatterElements<reduction="add">(x, i, u) }""",
    "inverse sines": "(float[9] x) => (y) { t = Tanh(x) a = Asin(t) b = Atan(x) y = Add(a, b) }",
    "a remainder": "(float[9] a, float[9] b) => (y) { y = Mod<fmod=1>(a, b) }",
    "unsigned bytes": """(uint8[9] a, uint8[9] b) => (uint8[9] y)
        { c = Mul(a, b) d = Max(c, b) y = Sub(a, d) }""",
    "pools": """(float[1,2,7,7] x) => (y) { a = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)
        y = AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1]>(a) }""",
    "many axes": "(float[2,3,2,3] x) => (y) <int64[4] n={2,2,3,2}> { y = Tile(x, n) }",
}


def assert_agrees(system, proto, **given):
    feeds = feeds_for(proto, **given)
    expected = onnxruntime(proto, feeds)
    for declared, y in zip(proto.graph.output, expected):
        declared.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    assert_same(SYSTEMS[system].run(proto, feeds), expected, 1e-3, 1e-4)


@on_both
@pytest.mark.parametrize("family", FAMILIES)
def test_families(family, system):
    inputs, constants, nodes = FAMILIES[family]
    assert_agrees(system, model(f"({inputs}) => (y) {constants} {{ {nodes} }}", 23, **WEIGHTS))


@on_both
@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(name, system):
    assert_agrees(system, model(GRAPHS[name]))


@on_both
@pytest.mark.parametrize("divisor", ["n", "seven"])
def test_a_whole_quotient_is_exact(system, divisor):
    proto = model(
        f"""(float[500] x, float[500] n) => (y) <float seven={{49}}>
        {{ q = Div(x, {divisor}) y = Floor(q) }}"""
    )
    n = np.arange(1, 501, dtype=np.float32)
    assert_agrees(system, proto, x=n * (n[::-1] if divisor == "n" else 49), n=n)


def test_unsigned_words_wrap_in_tosa():
    proto = model(
        "(uint32[3] a, uint32[3] b) => (s, d, q) { s = Add(a, b) d = Sub(b, a) q = Div(a, b) }"
    )
    assert_agrees("tosa", proto, a=[2**32 - 1, 2**31, 2**32 - 2], b=[3, 2**31 + 1, 2**31 - 1])


def test_one_layout_runs_through_a_network():
    proto = model(
        """(float[1,4,8,8] x) => (y) <float[4] twice={1,1,2,2}> {
        a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        g = GlobalAveragePool(p) s = Mul(p, g) u = Resize(s, , twice) c = Concat<axis=1>(u, b)
        d = Conv<group=8>(c, v) y = Sigmoid(d) }""",
        w=values(4, 4, 3, 3),
        v=values(8, 1, 3, 3),
    )
    module = onnx_lower.lower(proto, emit="tosa")
    assert op_names(module).count("tosa.transpose") == 2
    assert_agrees("tosa", proto)


@pytest.mark.parametrize("emit", ["tosa", "stablehlo"])
def test_an_unknown_size_names_its_option(emit):
    with pytest.raises(onnx_lower.Error, match=r"--dim N=SIZE\n.*--shape b=3xSIZE"):
        onnx_lower.lower(
            model("(float[N,3] a, float[3,?] b) => (y) { y = MatMul(a, b) }"), emit=emit
        )


def test_all_that_tosa_lacks_is_listed_at_once():
    proto = model(
        """(float[3] x) => (y, z) { [find] y = NonZero(x) [widen] d = Cast<to=11>(x)
        [back] z = Cast<to=6>(d) }"""
    )
    with pytest.raises(onnx_lower.Error, match=r'(?s)"find".*depends on data.*"widen".*float64'):
        onnx_lower.lower(proto, emit="tosa")


def test_a_constant_beyond_int32_is_refused_by_tosa():
    proto = model("(int64[3] x) => (y) <int64 big={4294967296}> { y = Add(x, big) }")
    with pytest.raises(onnx_lower.Error, match="beyond int32"):
        onnx_lower.lower(proto, emit="tosa")


def test_stablehlo_weights_come_back_in_place(tmp_path):
    proto = model("(float[2,64] x) => (y) { y = MatMul(x, w) }", w=values(64, 64))
    onnx.save(proto, tmp_path / "m.onnx")
    options = "--emit=stablehlo", "--weights=m.safetensors", "-o", "m.mlir"
    command("onnx-lower", "m.onnx", *options, cwd=tmp_path, check=True)
    text = command("onnx-lower-opt", "m.mlir", "--weights=inline", cwd=tmp_path, check=True).stdout
    assert "dense_resource" not in text and values(64, 64).tobytes().hex() in text
