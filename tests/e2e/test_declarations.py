"""Models that say less than they do, or other things: names, ranks, and inputs with defaults."""

import numpy as np
import onnx
import pytest

import onnx_lower
from onnx_lower.checker.systems import SYSTEMS
from support import (
    ENGINES,
    assert_matches,
    assert_runs,
    assert_same,
    command,
    model,
    onnxruntime,
    op_names,
    values,
)

TWO = "float[batch,4] a, float[batch,4] b"


def through_text(proto, feeds):
    return onnx_lower.compile(onnx_lower.lower(proto), "interpreter").run(feeds)


@pytest.mark.parametrize(
    "graph, shapes",
    [
        (f"({TWO}) => (y) {{ t = Transpose(b) y = MatMul(a, t) }}", [(2, 4), (5, 4)]),
        (f"({TWO}) => (y) {{ y = Concat<axis=0>(a, b) }}", [(2, 4), (5, 4)]),
        ("(float[None,None] a, float[None,None] b) => (y) { y = Add(a, b) }", [(3, 1), (1, 5)]),
        (
            f"({TWO}, float[batch,4] c) => (y, z) {{ y = Add(a, b) z = Neg(c) }}",
            [(2, 4), (2, 4), (7, 4)],
        ),
    ],
)
def test_a_reused_name_ties_only_the_axes_that_meet(graph, shapes):
    proto, feeds = model(graph), {name: values(*shape) for name, shape in zip("abc", shapes)}
    expected = onnxruntime(proto, feeds)
    assert_runs(proto, feeds, expected)
    assert_same(through_text(proto, feeds), expected)


def test_axes_that_meet_keep_the_text_clean_and_still_broadcast_on_the_engines():
    proto = model(f"({TWO}) => (y) {{ y = Add(a, b) }}")
    tensor_ops = [name for name in op_names(onnx_lower.lower(proto)) if "int" not in name]
    assert tensor_ops[2:] == ["runtime.assert", "aten.add.Tensor", "func.return"]
    assert_matches(proto, a=values(1, 4), b=values(5, 4))
    with pytest.raises(onnx_lower.Error, match='"batch" = 5'):
        through_text(proto, {"a": values(1, 4), "b": values(5, 4)})


@pytest.mark.parametrize("engine", ENGINES)
def test_an_initializer_that_is_an_input_may_be_fed(engine):
    proto = model("(float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }", s=np.int64([2, 3]))
    program = onnx_lower.compile(proto, engine)
    for extra in {}, {"s": np.int64([6, 1])}, {"s": np.int64([-1, 2])}, {}:
        feeds = {"x": values(6), **extra}
        assert_same(program.run(feeds), onnxruntime(proto, feeds))


def test_a_scalar_may_be_fed_as_an_array_of_one():
    proto = model("(float[3] x, float s) => (y, z) { y = Mul(x, s) z = Neg(s) }")
    assert_matches(proto, s=[2])
    assert_same(through_text(proto, {"x": values(3), "s": np.float32([2])})[0], 2 * values(3))
    with pytest.raises(onnx_lower.Error, match="rank 0"):
        onnx_lower.compile(proto).run({"x": values(3), "s": np.float32([2, 3])})


def test_text_gives_an_output_its_declared_rank():
    proto = model("(float[N,3,1] x) => (float[N,3] y) { y = Squeeze(x) }")
    assert_same(SYSTEMS["iree"].run(proto, {"x": values(2, 3, 1)}), [values(2, 3, 1)[..., 0]])
    with pytest.raises(onnx_lower.Error, match="declared with rank 2"):
        through_text(proto, {"x": values(1, 3, 1)})
    assert_matches(proto, x=values(1, 3, 1))


def test_a_rank_that_no_sizes_can_give_is_stale():
    proto, x = model("(float[N,3,1] x) => (float[1,1,1,1] y) { y = Squeeze(x) }"), values(2, 3, 1)
    assert_same(through_text(proto, {"x": x}), [x[..., 0]])


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("counter", ["int64", "int64[1]"])
def test_a_loop_whose_sum_starts_as_a_scalar(counter, count):
    body = "d = Identity(c) r = Gather(x, i) w = Add(v, r)"
    proto = model(
        "(float[4,3] x, int64 n) => (y) <bool t={1}, float z={0}> { y = Loop(n, t, z)"
        f"<body=b({counter} i, bool c, float[] v) => (bool d, float[] w) {{ {body} }}> }}"
    )
    assert_matches(proto, n=count)


def test_batch_norm_6_is_per_channel_whatever_spatial_says():
    constants = {name: np.abs(values(3, seed=seed)) for seed, name in enumerate("gbmv")}
    call = "BatchNormalization<is_test=1, spatial=0>(x, g, b, m, v)"
    x, (g, b, m, v) = values(2, 3, 3), (c[:, None] for c in constants.values())
    expected = (x - m) / np.sqrt(v + 1e-5) * g + b
    assert_runs(
        model(f"(float[2,3,3] x) => (y) {{ y = {call} }}", 6, **constants), {"x": x}, [expected]
    )


def test_processor_specific_nodes_ask_for_the_original():
    proto = model("(float[1,8,2,2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    with pytest.raises(onnx_lower.Error, match="use the original model"):
        onnx_lower.lower(proto)


ZIPPED = "(float[N,3] x) => (seq(map({key}, float)) y) {{ y = ai.onnx.ml.ZipMap<{labels}>(x) }}"


@pytest.mark.parametrize(
    "key, labels",
    [("int64", "classlabels_int64s=[7,2,5]"), ("string", 'classlabels_strings=["b","é","a"]')],
)
def test_zip_map_gives_dictionaries(key, labels, tmp_path):
    proto, feeds = model(ZIPPED.format(key=key, labels=labels)), {"x": values(2, 3)}
    (expected,) = onnxruntime(proto, feeds)
    onnx_lower.save(onnx_lower.lower(proto), tmp_path / "m.mlir")
    for source in proto, tmp_path / "m.mlir":
        (rows,) = onnx_lower.compile(source).run(feeds)
        assert [list(row.items()) for row in rows] == [list(row.items()) for row in expected]
    assert onnx_lower.check(proto).verdict == "agree"
    assert "map of 3" in command("onnx-lower-run", tmp_path / "m.mlir", check=True).stdout
    command("onnx-lower-run", tmp_path / "m.mlir", "-o", tmp_path / "out", check=True)
    saved = onnx.SequenceProto.FromString((tmp_path / "out/output_0.pb").read_bytes())
    assert len(saved.map_values) == 2


@pytest.mark.parametrize(
    "of, call, entries",
    [
        (
            "string, float",
            'DictVectorizer<string_vocabulary=["a","c","b"]>',
            {"b": 4.0, "z": 1.0, "a": 8.0},
        ),
        ("int64, float", "DictVectorizer<int64_vocabulary=[9,1]>", {1: 2.5}),
        ("int64, float", "CastMap", {5: 1.5, 2: 3.0}),
        (
            "int64, float",
            'CastMap<map_form="SPARSE", max_map=4, cast_to="TO_INT64">',
            {3: 1.5, 1: 7.0},
        ),
    ],
)
def test_dictionaries_as_inputs(of, call, entries, tmp_path):
    proto = model(f"(map({of}) x) => (y) {{ y = ai.onnx.ml.{call}(x) }}")
    expected = onnxruntime(proto, {"x": entries})
    assert_runs(proto, {"x": entries}, expected)
    onnx_lower.save(onnx_lower.lower(proto), tmp_path / "m.mlir")
    assert_same(onnx_lower.compile(tmp_path / "m.mlir").run({"x": entries}), expected)
