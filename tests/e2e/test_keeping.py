"""`--keep` and `--decompose`. The node tests try each operator with both."""

import onnx
import pytest

import onnx_lower
from onnx_lower.checker.compilers import xla
from onnx_lower.dialects.names import text_of as name_of
from support import assert_same, command, feeds_for, model, onnxruntime, op_names, text_of, values
from support.mlir import run_in_mlir

NETWORK = model(
    """(float[1,2,H,W] x) => (y) <float[4] twice={1,1,2,2}> { [first] a = Conv(x, w)
    [grow] b = Resize<mode="linear">(a, , twice)
    [second] c = Conv(b, w) y = Softmax<axis=1>(c) }""",
    w=values(2, 2, 3, 3),
)
PINNED = {"H": 5, "W": 7}


def kept(module):
    return [op for op in module.ops if "onnx.op" in op.attributes]


@pytest.mark.parametrize("emit", ["torch", "linalg"])
def test_a_kept_node_is_a_call_that_still_runs(emit):
    module = onnx_lower.lower(NETWORK, emit=emit, keep=["Resize", "second"])
    resize, conv = kept(module)
    assert [name_of(f.attributes["onnx.op"]) for f in (resize, conv)] == ["Resize", "Conv"]
    assert name_of(resize.attributes["onnx.attributes"].data["mode"]) == "linear"
    assert str(resize.attributes["onnx.omitted_inputs"]) == "[1 : i64]"
    assert len(conv.args) == 2 and op_names(module).count("func.call") == 2
    feeds = feeds_for(NETWORK)
    expected = onnxruntime(NETWORK, feeds)
    assert_same(onnx_lower.compile(module).run(feeds), expected)
    if emit == "linalg":
        assert_same(run_in_mlir(text_of(module), feeds, expected), expected)


def test_xla_compiles_a_composite(monkeypatch):
    module = onnx_lower.lower(NETWORK, dims=PINNED, emit="stablehlo", keep=["Resize"])
    assert "stablehlo.composite" in op_names(module)
    monkeypatch.setattr(onnx_lower.api, "lower", lambda *_, **__: module)
    feeds = feeds_for(NETWORK)
    assert_same(xla(NETWORK, feeds), onnxruntime(NETWORK, feeds))


def test_tosa_gets_a_custom_op(tmp_path):
    module = onnx_lower.lower(NETWORK, dims=PINNED, emit="tosa", keep=["Resize"])
    onnx_lower.save(module, tmp_path / "m.mlir")
    assert "tosa.custom" in command("tosa-opt", tmp_path / "m.mlir", check=True).stdout


CUSTOM = "(float[N,3] x) => (y) <float[N,5] t> { t = local.Mix<gain=2.5>(x) y = Relu(t) }"


@pytest.mark.parametrize("emit", ["torch", "linalg", "tosa", "stablehlo"])
def test_a_custom_operator_gets_its_declared_shapes(emit):
    text = text_of(onnx_lower.lower(model(CUSTOM), dims={"N": 2}, emit=emit, keep=["local.Mix"]))
    assert b"gain = 2.5" in text and (b"[2,5]" if emit == "torch" else b"2x5xf32") in text


def test_a_custom_operator_needs_a_declaration():
    with pytest.raises(onnx_lower.Error, match="must declare its outputs"):
        onnx_lower.lower(model(CUSTOM.replace("<float[N,5] t>", "")), keep=["Mix"])


def test_a_function_of_the_model_is_kept_with_its_body():
    proto = model("(float[N] x) => (y) { t = local.Twice(x) y = Exp(t) }")
    text = '<domain: "local", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }'
    proto.functions.append(onnx.parser.parse_function(text))
    module = onnx_lower.lower(proto, keep=["Twice"])
    assert "aten.add.Tensor" in op_names(*kept(module))
    feeds = feeds_for(proto)
    assert_same(onnx_lower.compile(module).run(feeds), onnxruntime(proto, feeds))


@pytest.mark.parametrize(
    "emit, gone, instead",
    [("torch", "aten.convolution", "aten.matmul"), ("tosa", "tosa.conv2d", "tosa.matmul")],
)
def test_convolution_becomes_matrix_products(emit, gone, instead):
    module = onnx_lower.lower(NETWORK, dims=PINNED, emit=emit, decompose=["convolution", "softmax"])
    assert instead in op_names(module) and {gone, "aten._softmax"}.isdisjoint(op_names(module))


def test_no_later_form_brings_an_op_back():
    module = onnx_lower.lower(model("(float[3] x) => (y) { y = Sinh(x) }"), decompose=["expm1"])
    assert "aten.expm1" not in op_names(module)


@pytest.mark.parametrize(
    "choices, message",
    [
        ({"keep": ["Resise"]}, 'nearest are "Resize"'),
        ({"decompose": ["sofmax"]}, "nearest is softmax"),
        ({"decompose": ["matmul"]}, "has no decomposition"),
    ],
)
def test_bad_names(choices, message):
    with pytest.raises(onnx_lower.Error, match=message):
        onnx_lower.lower(NETWORK, **choices)
