"""Our linalg, run by upstream MLIR and by our engines, against onnxruntime and NumPy."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import onnx_lower
from onnx_lower.text.parsing import context, parse_module
from onnx_lower.text.passes import PASSES
from support import (
    ENGINES,
    assert_same,
    command,
    feeds_for,
    model,
    onnxruntime,
    op_names,
    read_case,
    text_of,
    values,
)
from support.mlir import run_in_mlir

EXPORTED = Path(__file__).parent / "exported"
UPSTREAM = {"builtin", "func", "linalg", "tensor", "arith", "math", "scf", "cf"}


def assert_linalg_gives(proto, feeds, expected, **tolerances):
    text = text_of(onnx_lower.lower(proto, emit="linalg"))
    assert_same(run_in_mlir(text, feeds, expected), expected, **tolerances)
    module = parse_module(text, "text", Path())
    assert {name.partition(".")[0] for name in op_names(module)} <= UPSTREAM
    for engine in ENGINES:
        assert_same(onnx_lower.compile(module, engine).run(feeds), expected, **tolerances)


def assert_linalg_matches(proto, **given):
    feeds = feeds_for(proto, **given)
    assert_linalg_gives(proto, feeds, onnxruntime(proto, feeds))


@pytest.mark.parametrize("name", ["decoder_dynamo", "unet_dynamo", "four_bits_script"])
def test_exported_models(name):
    tolerances, sets = read_case(EXPORTED / name)
    assert_linalg_gives(EXPORTED / name / "model.onnx", *sets[0], **tolerances)


GROWING = """b(int64 i, bool c, seq(float[?]) s) => (bool d, seq(float[?]) t) {
    d = Identity(c) e = Unsqueeze(i, zero) part = Slice(x, zero, e) t = SequenceInsert(s, part) }"""
GRAPHS = {
    "a size of 1 broadcasts": "(float[H,one] a, float[one,W] b) => (y) { y = Add(a, b) }",
    "a size of 0": "(float[zero,C] a, float[C,W] b) => (y) { z = MatMul(a, b) y = Softmax(z) }",
    "a strided result": """(float[N,W,H] x) => (a, b) <int64[2] s={3,4}>
        { a, b = Split<axis=1>(x, s) }""",
    "top-k": "(float[N,M] x) => (y, i) <int64[1] k={5}> { y, i = TopK(x, k) }",
    "a running sum": "(float[M,C] x) => (y) <int64 a={0}> { y = CumSum(x, a) }",
    "non-zero": "(bool[H,W] x) => (y) { y = NonZero(x) }",
    "unique": "(int64[M] x) => (y, a, b, c) { y, a, b, c = Unique(x) }",
    "suppression": """(float[1,M,4] b, float[1,2,M] s) => (y) <int64[1] n={4}, float[1] t={0.3}>
        { y = NonMaxSuppression(b, s, n, t) }""",
    "a growing sequence": f"""(float[W] x) => (y) <int64 n={{6}}, int64[1] zero={{0}}> {{
        none = SequenceEmpty() all = Loop(n, , none)<body={GROWING}>
        y = ConcatFromSequence<axis=0>(all) }}""",
    "an edited sequence": """(float[H,C] x) => (y) <int64 at={3}> { s = SplitToSequence(x)
        t = SequenceErase(s, at) y = ConcatFromSequence<axis=0>(t) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(name):
    assert_linalg_matches(model(GRAPHS[name]))


@pytest.mark.parametrize("length", [200, 512])
def test_a_long_fourier_transform(length):
    x = values(1, length, 1)
    y = np.fft.fft(x.astype(float), axis=1).view(float).astype(np.float32)
    proto = model(f"(float[1,{length},1] x) => (y) {{ y = DFT(x) }}")
    assert_linalg_gives(proto, {"x": x}, [y], atol=1e-4)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_scatter_of_unknown_size(reduction):
    call = f'ScatterElements<reduction="{reduction}">(x, i, u)'
    proto = model(f"(float[W] x, int64[M] i, float[M] u) => (y) {{ y = {call} }}")
    assert_linalg_matches(proto, i=[6, 0, -1, 2, 2, 0, 5, 2, -7, 6, 1, 1, 2])


@pytest.mark.parametrize("length", [0, 1, 33, 40_000])
def test_scans_of_any_length(length):
    proto = model("(int64[?] x) => (y, z) <int64 a={0}> { y = CumSum(x, a) z = NonZero(x) }")
    x = values(length, dtype=np.int64) % 3
    assert_linalg_gives(proto, {"x": x}, [x.cumsum(), np.array(x.nonzero())])


@pytest.mark.parametrize("end", [2**63 - 1, -(2**63)])
def test_a_slice_bound_at_the_end_of_int64(end):
    proto = model("(float[W] x, int64[1] e) => (y) <int64[1] s={2}> { y = Slice(x, s, e) }")
    assert_linalg_matches(proto, e=[end])


def test_a_slice_of_axes_that_are_known_only_at_run_time():
    proto = model(f"""(float[5,4,3] x, int64[2] axes) => (y)
        <int64[2] s={{-3,1}}, int64[2] e={{{2**63 - 1},{-(2**63)}}}, int64[2] by={{2,-1}}>
        {{ y = Slice(x, s, e, axes, by) }}""")
    assert_linalg_matches(proto, axes=[-1, 1])


@pytest.mark.parametrize("length", ["3000000", "?"])
def test_a_long_sum_does_not_drift(length):
    proto = model(f"(float[{length},2] x) => (y) <int64[1] a={{0}}> {{ y = ReduceMean(x, a) }}")
    x = np.full((3_000_000, 2), 200.1, np.float32)
    assert_linalg_gives(proto, {"x": x}, [x[:1]])


def test_half_precision_is_summed_in_float32():
    proto = model("(float16[1,5000] a, float16[5000,1] b) => (y) { y = MatMul(a, b) }")
    ones = np.ones((1, 5000), np.float16)
    assert_linalg_gives(proto, {"a": ones, "b": ones.T}, [np.float16([[5000]])])


def test_weights_of_four_bits_stay_packed():
    w = (values(64, 64, dtype=np.int8) % 16 - 8).astype(ml_dtypes.int4)
    proto = model("(float s) => (y) { y = DequantizeLinear(w, s) }", w=w)
    assert b"tensor<64x32xi8>" in text_of(onnx_lower.lower(proto, emit="linalg"))
    assert_linalg_gives(proto, {"s": np.float32(0.5)}, [w.astype(np.float32) / 2])


def test_random_draws_have_their_distribution():
    proto = model("(float[?] x) => (y) { y = RandomNormalLike<mean=3.0, scale=2.0>(x) }")
    x = np.zeros(100_000, np.float32)
    (y,) = run_in_mlir(text_of(onnx_lower.lower(proto, emit="linalg")), {"x": x}, [x])
    assert abs(y.mean() - 3) < 0.03 and abs(y.std() - 2) < 0.03
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.02


def test_an_index_out_of_range_is_still_an_error():
    proto = model("(float[3] x, int64[2] i) => (y) { [pick] y = Gather(x, i) }")
    program = onnx_lower.compile(onnx_lower.lower(proto, emit="linalg"))
    with pytest.raises(onnx_lower.Error, match=r"pick.*out of range"):
        program.run({"x": values(3), "i": np.int64([0, 3])})


def test_strings_are_refused_by_name_and_nothing_is_written(tmp_path):
    proto = model("(float[3] x) => (y) { [say] s = Cast<to=8>(x) [read] y = Cast<to=1>(s) }")
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    done = command("onnx-lower", "m.onnx", "--emit", "linalg", "-o", "m.mlir", cwd=tmp_path)
    assert done.returncode == 1 and not (tmp_path / "m.mlir").exists()
    assert re.search(r'"say".*strings.*\n.*"read"', done.stderr)


def test_weights_beside_the_text_and_stock_xdsl(tmp_path):
    proto = model("(float[N,64] x) => (y) { y = MatMul(x, w) }", w=values(64, 64))
    module = onnx_lower.lower(proto, emit="linalg")
    onnx_lower.save(module, tmp_path / "m.mlir", tmp_path / "m.safetensors")
    command(
        "onnx-lower-opt", "m.mlir", "--weights=inline", "-o", "a.mlir", cwd=tmp_path, check=True
    )
    command("xdsl-opt", "a.mlir", "-p", "cse", "-o", "b.mlir", cwd=tmp_path, check=True)
    feeds = feeds_for(proto)
    for name in "m.mlir", "a.mlir":
        assert_same(onnx_lower.compile(tmp_path / name).run(feeds), onnxruntime(proto, feeds))


def test_the_pass_converts_emitted_torch_text():
    proto = model("(uint8[H,one] a, uint8[W] b) => (y) { q = Max(a, b) y = NonZero(q) }")
    module = onnx_lower.lower(proto)
    PASSES["convert-torch-to-linalg"]().apply(context(), module)
    module.verify()
    feeds = feeds_for(proto, a=np.uint8([[0], [200]]), b=np.uint8([0, 0, 129]))
    assert_same(onnx_lower.compile(module).run(feeds), onnxruntime(proto, feeds))
