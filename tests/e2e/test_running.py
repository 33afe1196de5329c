"""What `Program.run` promises about its inputs, its results and bad data."""

import numpy as np
import onnx
import pytest

import onnx_lower
from support import ENGINES, assert_same, feeds_for, model, values

pytestmark = pytest.mark.parametrize("engine", ENGINES)
PAIR = model("(float[N,3] a, float[N,3] b) => (y) { y = Add(a, b) }")
A = values(2, 3)


@pytest.mark.parametrize(
    "feeds, message",
    [
        ({"a": A}, "'b'"),
        ({"a": A, "b": A, "c": A}, "'c'"),
        ({"a": A, "b": A.astype(np.float64)}, "'b'.*float64"),
        ({"a": A[0], "b": A}, "'a'"),
        ({"a": A, "b": values(2, 5)}, "'b'"),
        ({"a": A, "b": values(5, 3)}, "N"),
    ],
)
def test_bad_inputs_are_named(engine, feeds, message):
    with pytest.raises(onnx_lower.Error, match=message.replace("'", "['\"]")):
        onnx_lower.compile(PAIR, engine).run(feeds)


@pytest.mark.parametrize(
    "inputs, call, given",
    [
        ("float[H,W] x, int64[N] i", "Gather(x, i)", {"i": [0, 5]}),
        ("float[H,W] x, int64[N] i", "Gather(x, i)", {"i": [0, -6]}),
        ("float[H] x, int64[N] i", "GatherElements(x, i)", {"i": [2**40, 0]}),
        ("float[H,W] x, int64[1,2] i", "GatherND(x, i)", {"i": [[0, 7]]}),
        ("float[H] x, int64[N] i, float[N] u", "ScatterElements(x, i, u)", {"i": [0, 5]}),
        ("int32[N] x, int32[N] i", "Div(x, i)", {"i": [3, 0]}),
        ("int64[N] x, int64[N] i", "Mod(x, i)", {"i": [3, 0]}),
        ("float[H] x, float[W] w", "Mul(x, w)", {}),
        ("float[H,W] x, float[L,H] w", "MatMul(x, w)", {}),
        ("float[H,W] x, float[H,L] w", "Concat<axis=0>(x, w)", {}),
        ("float[H,W] x, int64[2] i", "Reshape(x, i)", {"i": [4, -1]}),
        ("float[1,C,H,W] x, float[1,3,9,9] w", "Conv(x, w)", {}),
        ("float[1,C,H,W] x", "DepthToSpace<blocksize=2>(x)", {}),
        ("int64[2] i", "ConstantOfShape(i)", {"i": [-2, 3]}),
    ],
)
def test_bad_data_names_the_node(engine, inputs, call, given):
    proto = model(f"({inputs}) => (y) {{ [culprit] y = {call} }}")
    program = onnx_lower.compile(proto, engine)
    with pytest.raises(onnx_lower.Error, match="culprit"):
        program.run(feeds_for(proto, **given))


def test_results_belong_to_the_caller(engine):
    graph = (
        "(float[H,W] x) => (a, b, c, d, d) { a = Identity(x) b = Transpose(x) c = Identity(w) d "
        "= Relu(x) }"
    )
    program, x = onnx_lower.compile(model(graph, w=A), engine), values(300, 200)
    expected = [x.copy(), x.T.copy(), A.copy(), np.maximum(x, 0), np.maximum(x, 0)]
    held = program.run({"x": x})
    for index, y in enumerate(program.run({"x": x})):
        assert y.flags.c_contiguous
        assert_same(y, expected[index])
        y[...] = 9
    program.run({"x": -x})
    assert_same([*held, x], [*expected, expected[0]])
    assert_same(program.run({"x": x}), expected)


def test_inputs_in_any_layout(engine):
    a = values(3, 4).T[::-2]
    unaligned = np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1).reshape(2, 3)
    assert_same(onnx_lower.compile(PAIR, engine).run({"a": a, "b": unaligned}), [a + A])


def test_a_program_outlives_its_file(engine, tmp_path):
    w, path = values(300, 300), tmp_path / "model.onnx"
    onnx.save(model("(float x) => (y) { y = Mul(x, w) }", w=w), path)
    program = onnx_lower.compile(path, engine)
    with open(path, "r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same(program.run({"x": np.array(2, np.float32)}), [2 * w])
