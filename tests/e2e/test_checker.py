"""Plants faults in lowerings, passes and native kernels, and expects each to be found."""

import json
from functools import partial

import numpy as np
import onnx
import pytest

import onnx_lower
from onnx_lower import pipeline
from onnx_lower.checker.page import page
from onnx_lower.lowering import aten, lowers, op
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.onnx_to_torch import registry
from onnx_lower.lowering.onnx_to_torch.operators import import_all
from onnx_lower.lowering.passes import batch_norm, simplify
from onnx_lower.native import rules
from support import assert_same, command, model, onnxruntime, read_case, values

CHANNEL = {name: np.abs(values(12, seed=seed)) + 0.5 for seed, name in enumerate("gbmv")}
NETWORK = model(
    """(float[N,3,6,6] x) => (float[N,3,?,?] y) {
      [conv] a = Conv<pads=[1,1,1,1]>(x, w)
      [norm] n = BatchNormalization(a, g, b, m, v)
      [leaky] c = LeakyRelu<alpha=0.2>(n)
      [shuffle] d = DepthToSpace<blocksize=2, mode="CRD">(c)
      [pool] e = AveragePool<kernel_shape=[2,2], strides=[2,2]>(d)
      [swap] f = Transpose<perm=[0,1,3,2]>(e)
      [roll] h = Transpose<perm=[0,3,1,2]>(f)
      [back] i = Sub(x, e)
      [tanh] j = Tanh(h)
      [again] k = Transpose<perm=[0,2,3,1]>(j)
      [product] l = MatMul(k, i)
      [softmax] y = Softmax(l)
    }""",
    w=values(12, 3, 3, 3) / 5,
    **CHANNEL,
)


def assert_blames(nodes, stage):
    report = onnx_lower.check(NETWORK)
    assert not report.ok
    assert ([node.origin.name for node in report.fault.nodes], report.fault.stage) == (nodes, stage)
    return report


@pytest.fixture
def plant_lowering(monkeypatch):
    def plant(op_type, wrong):
        def lowering(*inputs: Tensor, **attributes):
            return wrong(*inputs)

        import_all()  # so that ours are what is put back
        monkeypatch.setitem(registry.LOWERINGS, ("", op_type), [])
        lowers(op_type)(lowering)

    return plant


def as_if_dcr(x):
    n, _, h, w = x.shape
    return x.view(n, 2, 2, 3, h, w).permute(0, 3, 4, 1, 5, 2).view(n, 3, 2 * h, 2 * w)


@pytest.mark.parametrize(
    "node, op_type, wrong",
    [
        ("shuffle", "DepthToSpace", as_if_dcr),
        ("leaky", "LeakyRelu", lambda x: x.maximum(x * 0.01)),
        ("back", "Sub", lambda a, b: b - a),
        ("softmax", "Softmax", lambda x: x.softmax(1)),
        ("tanh", "Tanh", lambda x: x.tanh() * 1.01),
        ("product", "MatMul", lambda a, b: a @ b.transpose()),
    ],
)
def test_faults_in_lowerings(plant_lowering, node, op_type, wrong):
    plant_lowering(op_type, wrong)
    assert_blames([node], "lowering")


def test_a_fault_that_needs_two_nodes_folded(monkeypatch):
    def fold_and_slip(graph):
        if batch_norm.fold_batch_norm(graph):
            rewrite(graph, {aten.convolution: lambda conv, _: op(aten.convolution, *conv) * 1.1})

    monkeypatch.setitem(pipeline.PASSES, "fold-batch-norm", fold_and_slip)
    assert_blames(["conv", "norm"], "fold-batch-norm")


def test_a_fault_in_the_simplifier(monkeypatch):
    monkeypatch.setitem(simplify.RULES, aten.tanh, lambda tanh, _: tanh.input.sigmoid())
    assert_blames(["tanh"], "torch-simplify")


@pytest.mark.parametrize(
    "node, name, instead", [("tanh", aten.tanh, aten.sin), ("pool", aten.avg_pool2d, None)]
)
def test_faults_in_native_kernels(monkeypatch, node, name, instead):
    def pool_by_maximum(pool, site):
        return rules.RULES[aten.max_pool2d].build(aten.max_pool2d.operands(*pool[:4], (1, 1)), site)

    build = rules.RULES[instead].build if instead else pool_by_maximum
    monkeypatch.setitem(rules.RULES, name, rules.RULES[name]._replace(build=build))
    assert_blames([node], "engine")


@pytest.mark.parametrize("reference", ["onnxruntime", "onnx.reference"])
def test_no_fault_no_blame(reference):
    assert onnx_lower.check(NETWORK, reference=reference).verdict == "agree"


def test_random_nodes_share_their_draws():
    assert onnx_lower.check(
        model("(float[N,9] x) => (y) { r = RandomNormalLike(x) y = Add(x, r) }")
    ).ok


def test_the_reproducer_is_one_node_and_a_test_case(plant_lowering, monkeypatch, tmp_path):
    plant_lowering("DepthToSpace", as_if_dcr)
    assert_blames(["shuffle"], "lowering").save(folder := tmp_path / "case")
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == [
        "DepthToSpace"
    ]
    assert not onnx_lower.check(folder / "model.onnx", reference=folder / "test_data_set_0").ok
    monkeypatch.undo()
    ((feeds, expected),) = read_case(folder)[1]
    assert_same(onnx_lower.compile(folder / "model.onnx").run(feeds), expected)


def test_names_stay_text_in_the_page(plant_lowering):
    plant_lowering("Neg", lambda x: x)
    proto = model("(float[3] x) => (y) { y = Neg(x) }")
    proto.graph.node[0].name = "<script>alert(1)</script>"
    text = page(onnx_lower.check(proto, trace=True))
    assert "<script>alert" not in text and "&lt;script&gt;" in text


def test_irees_own_route_is_caught(tmp_path):
    onnx.save(
        model(
            "(float[1,12,3,5] x) => (float[1,3,6,10] y) { r = Relu(x) y = "
            'DepthToSpace<blocksize=2, mode="CRD">(r) }'
        ),
        path := tmp_path / "m.onnx",
    )
    done = command("onnx-lower-check", path, "--system", "iree-onnx", "--json")
    assert done.returncode == 1 and "DepthToSpace" in json.dumps(json.loads(done.stdout)["fault"])


def spreading_errors(model, feeds):
    """A system whose convolutions leak a millionth of their largest result into the others."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type == "Conv":
            (name,), node.output[0] = node.output, "exact"
            leak = "peak = ReduceMax(exact) share = Constant<value_float=-1e-6>()"
            leak += " leak = Mul(peak, share)"
            nodes += onnx.parser.parse_graph(
                f"g () => () {{ {leak} {name} = Sub(exact, leak) }}"
            ).node
    model.graph.CopyFrom(
        onnx.helper.make_graph(
            nodes, "g", model.graph.input, model.graph.output, model.graph.initializer
        )
    )
    return onnxruntime(model, feeds)


@pytest.mark.parametrize(
    "then, background, spot",
    [("y = Relu(c)", 1, 1e20), ("y = Greater(c, zero)", 0, 0.37), ("y = Ceil(c)", 2, 5)],
)
def test_errors_that_are_small_only_beside_other_values(then, background, spot):
    x = np.full((1, 2, 12, 12), background, "f4")
    x[0, 0, 5, 5] = spot
    proto = model(
        f"(float[1,2,12,12] x) => (y) <float zero={{0}}> {{ [conv] c = Conv(x, w) {then} }}",
        w=np.ones((2, 2, 3, 3), "f4"),
    )
    report = onnx_lower.check(
        proto, lambda piece: partial(spreading_errors, piece), inputs={"x": x}
    )
    assert [node.origin.name for node in report.fault.nodes] == ["conv"]
