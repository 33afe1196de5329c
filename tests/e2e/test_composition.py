"""Our passes and engines beside a user's own ops, functions and lowerings."""

import gc
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects.builtin import StringAttr

import onnx_lower
from onnx_lower.dialects.torch import OPS
from onnx_lower.lowering import aten, lowers, op
from onnx_lower.lowering.ir.writing import write_graph
from onnx_lower.lowering.onnx_to_torch import registry
from onnx_lower.lowering.onnx_to_torch.walk import lower_module
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS, decompose_to
from onnx_lower.lowering.passes.simplify import RULES
from onnx_lower.native.llvm import kernel
from onnx_lower.text.parsing import context, parse_module
from onnx_lower.text.passes import PASSES
from onnx_lower.text.universe import PASS_NAMES
from support import ENGINES, assert_same, command, feeds_for, model, onnxruntime, text_of, values

T = "!torch.vtensor<[?],f32>"
EXPORTED = sorted((Path(__file__).parent / "exported").glob("*_dynamo/model.onnx"))


def parsed(*functions):
    return parse_module("\n".join(functions).encode(), "text", Path())


def function(name, *lines):
    return f"func.func {name}(%x: {T}) -> {T} {{ {' '.join(lines)} func.return %y : {T} }}"


def call(result, callee, argument):
    return f"%{result} = func.call @{callee}(%{argument}) : ({T}) -> {T}"


@pytest.mark.parametrize("engine", ENGINES)
def test_the_engines_run_calls(engine):
    tagged = f'%y = torch.aten.exp %x {{acme.device = "npu"}} : {T} -> {T}'
    module = parsed(
        function("private @grow", tagged),
        function("@main", call("a", "grow", "x"), call("y", "grow", "a")),
    )
    x = values(5)
    assert_same(onnx_lower.compile(module, engine).run({"x": x}), [np.exp(np.exp(x))])


@pytest.mark.parametrize(
    "functions, named",
    [
        ([function("@main", f'%y = "acme.mix"(%x) : ({T}) -> {T}')], "acme.mix"),
        ([function("@main", f'%y = torch.operator "acme.mix"(%x) : ({T}) -> {T}')], "acme.mix"),
        ([f"func.func private @npu({T}) -> {T}", function("@main", call("y", "npu", "x"))], "npu"),
        ([function("@main", call("y", "main", "x"))], "nest over"),
    ],
)
def test_what_an_engine_cannot_run_is_named(functions, named):
    with pytest.raises(onnx_lower.Error, match=named):
        onnx_lower.compile(parsed(*functions))


@pytest.mark.parametrize("path", EXPORTED, ids=lambda path: path.parent.name)
def test_every_pass_is_idempotent(path):
    module = onnx_lower.lower(path, emit="onnx")
    for name, definition in PASSES.items():
        definition().apply(context(), module)
        once = text_of(module)
        definition().apply(context(), module)
        assert text_of(module) == once, name


def test_stock_xdsl_knows_every_pass():
    assert sorted(PASS_NAMES) == sorted(PASSES)


def test_workarounds_do_not_pile_up():
    module = onnx_lower.lower(model("(float[3] a, float[3] b) => (y) { y = Pow(a, b) }"))
    before = text_of(module).count(b"where")
    for name in ["torch-simplify", "legalize-for-torch-mlir"] * 2:
        PASSES[name]().apply(context(), module)
    assert text_of(module).count(b"where") == before


def test_an_attribute_on_a_node_passes_to_its_ops_and_through_text():
    module = onnx_lower.lower(model("(float[3] x) => (y) { y = Softsign(x) }"), emit="onnx")
    (node,) = (op for op in module.walk() if op.name == "onnx.Softsign")
    node.attributes["acme.device"] = StringAttr("npu")
    module = parse_module(text_of(module), "text", Path())
    PASSES["convert-onnx-to-torch"]().apply(context(), module)
    tagged = [
        op.name for op in module.walk() if op.attributes.get("acme.device") == StringAttr("npu")
    ]
    assert tagged == ["torch.aten.abs", "torch.aten.add.Tensor", "torch.aten.div.Tensor"]


def test_an_unknown_op_suggests_the_nearest(monkeypatch):
    monkeypatch.setitem(registry.LOWERINGS, ("local", "Pool"), [])
    lowers("Pool", domain="local")(lambda x: op("aten.maxpool2d", x))
    with pytest.raises(onnx_lower.Error, match=r"nearest are aten\.max_pool2d"):
        onnx_lower.lower(model("(float[3] x) => (y) { y = local.Pool(x) }"))


def test_a_users_lowering_wins_even_if_it_is_registered_first():
    code = """
from onnx_lower.lowering import lowers
lowers("Relu")(lambda x: -x)
import onnx, onnx_lower
text = '<ir_version: 10, opset_import: ["": 21]> m (float x) => (y) { y = Relu(x) }'
print(onnx_lower.compile(onnx.parser.parse_model(text), "interpreter").run({"x": 2.0})[0])
"""
    assert command(sys.executable, "-c", code, check=True).stdout == "-2.0\n"


def test_each_op_is_an_object_that_names_all_its_operands():
    assert {x for x in vars(aten).values() if x in list(OPS.values())} == set(OPS.values())
    for record in OPS.values():
        assert len(record.operand_names) == len(record.kinds), record


@pytest.mark.parametrize(
    "inputs, call",
    [
        *(
            ("float[N,W] x", f"{name}(x)")
            for name in "Softmax LogSoftmax Gelu Sinh Cosh Asinh Tan ReduceMean".split()
        ),
        ("float[N,W] x", 'Gelu<approximate="tanh">(x)'),
        ("float[N,7] x, float[7] g", "LayerNormalization(x, g, g)"),
        ("float[N,W] x", "CumSum(x, one)"),
        ("float[2,5,5] x", "Det(x)"),
        ("float[N,L,L] x", "Det(x)"),
        ("float[W] x, float[W] b", "Mod<fmod=1>(x, b)"),
        ("float[W] x, float[W] b", "Pow(x, b)"),
    ],
)
def test_decompositions_keep_the_values(inputs, call):
    proto = model(f"({inputs}) => (y) <int64 one={{1}}> {{ y = {call} }}")
    graph = lower_module(onnx_lower.lower(proto, emit="onnx"), RULES)
    assert decompose_to(graph, set()) and graph.ops().isdisjoint(DECOMPOSITIONS)
    feeds = feeds_for(proto)
    results = onnx_lower.compile(write_graph(graph), "interpreter").run(feeds)
    assert_same(results, onnxruntime(proto, feeds), rtol=1e-3)


def test_machine_code_goes_with_its_last_program():
    proto = model("(float[N,3] x) => (y) { a = Erf(x) b = Cos(a) y = Floor(b) }")
    known = set(kernel._living.values())
    first, second = onnx_lower.compile(proto), onnx_lower.compile(proto)
    engines = [
        weakref.ref(k.owner)
        for k in set(kernel._living.values()) - known
        if k.name.startswith("row")
    ]
    kernel._recent.clear()
    del first
    gc.collect()
    assert engines and all(engine() for engine in engines)
    assert_same(second.run({"x": values(2, 3)}), onnxruntime(proto, {"x": values(2, 3)}))
    own = [weakref.ref(k) for k in set(kernel._living.values()) - known if k.name.startswith("row")]
    del second
    gc.collect()
    assert not any(alive() for alive in own)
