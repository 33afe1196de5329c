"""The operators that the native engine takes whole, at sizes that reach each of their paths."""

import numpy as np
import pytest
from onnx import helper

import onnx_lower
from support import assert_same, feeds_for, model, onnxruntime, values


def assert_native(proto, *feeds, **tolerances):
    program = onnx_lower.compile(proto, threads=2)
    for each in feeds or [feeds_for(proto)]:
        assert_same(program.run(each), onnxruntime(proto, each), **tolerances)


@pytest.mark.parametrize(
    "call, gates, hidden",
    [
        ("y, h, c = LSTM<", 4, 20),
        ("y, h, c = LSTM<", 4, 64),
        ("y, h = GRU<", 3, 20),
        ("y, h = GRU<linear_before_reset=1, ", 3, 32),
        ("y, h = RNN<", 1, 5),
    ],
)
def test_a_recurrent_layer(call, gates, hidden):
    options = f'hidden_size={hidden}, direction="bidirectional">'
    proto = model(
        f"""(float[6,N,7] x, int32[N] n, float[2,N,{hidden}] s) => ({call.partition(" =")[0]})
            {{ {call}{options}(x, w, r, b, n, s) }}""",
        w=values(2, gates * hidden, 7) / 3,
        r=values(2, gates * hidden, hidden) / 8,
        b=values(2, 2 * gates * hidden),
    )
    feeds = (
        {"x": values(6, n, 7), "n": np.int32(6 - np.arange(n) % 7), "s": values(2, n, hidden)}
        for n in (1, 16, 29)
    )
    assert_native(proto, *feeds)


def forest(trees, branches):
    """Each tree grows at random leaves, so that some paths are far longer than others."""
    rng, nodes = np.random.default_rng(0), []
    for tree in range(trees):
        leaves = [0]
        for yes in range(1, 2 * branches, 2):
            nodes.append((tree, leaves.pop(rng.integers(len(leaves))), yes, yes + 1))
            leaves += [yes, yes + 1]
        nodes += [(tree, leaf, 0, 0) for leaf in leaves]
    tree, number, yes, no = np.array(nodes).T
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": number,
        "nodes_truenodeids": yes,
        "nodes_falsenodeids": no,
        "nodes_modes": np.where(yes, rng.choice(["BRANCH_LEQ", "BRANCH_GT"], len(yes)), "LEAF"),
        "nodes_featureids": rng.integers(0, 10, len(yes)) * 4,
        "nodes_values": rng.standard_normal(len(yes)),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(yes)),
        "target_treeids": tree[yes == 0],
        "target_nodeids": number[yes == 0],
        "target_ids": 0 * tree[yes == 0],
        "target_weights": rng.standard_normal((yes == 0).sum()),
    }
    proto = model("(float[N,40] x) => (y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1>(x) }")
    attributes = (helper.make_attribute(name, each.tolist()) for name, each in lists.items())
    proto.graph.node[0].attribute.extend(attributes)
    return proto


def test_a_forest_by_sweeping_and_by_walking():
    batches = [values(rows, 40) for rows in (1, 5, 203)]
    for x in batches:
        x[::2, ::12] = np.nan
    assert_native(forest(19, 60), *({"x": x} for x in batches))


@pytest.mark.parametrize("least", ["", ", least"])
def test_suppression_keeps_the_first_of_equal_scores(least):
    proto = model(f"""(float[2,300,4] b, float[2,3,300] s, int64[1] n) => (y)
        <float[1] iou={{0.3}}, float[1] least={{0.5}}>
        {{ y = NonMaxSuppression(b, s, n, iou{least}) }}""")
    scores = values(2, 3, 300).round(1)
    scores[0, 1] = 0
    feeds = ({"b": values(2, 300, 4), "s": scores, "n": np.array([n])} for n in (0, 5, 2**40))
    assert_native(proto, *feeds)


def test_attention_for_few_queries_and_for_many():
    proto = model(
        """(float[2,6,Q,40] q, float[2,2,K,40] k, float[2,2,K,70] v, float[Q,K] m) => (y)
            { y = Attention(q, k, v, m) }""",
        23,
    )
    feeds = (
        {"q": values(2, 6, q, 40), "k": values(2, 2, k, 40), "v": values(2, 2, k, 70)}
        | {"m": values(q, k)}
        for q, k in [(1, 1), (1, 131), (4, 9), (5, 131)]
    )
    assert_native(proto, *feeds)


@pytest.mark.parametrize("mode, scale", [("linear", 2.3), ("cubic", 0.21), ("nearest", 0.7)])
def test_resizing_takes_near_and_far_columns(mode, scale):
    proto = model(f"""(float[1,3,12,150] x) => (y) <float[4] s={{1,1,1.5,{scale}}}>
        {{ y = Resize<mode="{mode}">(x, , s) }}""")
    assert_native(proto, atol=1e-4)


def test_a_slice_spares_no_index_its_check():
    program = onnx_lower.compile(
        model("""(float[5] x, int64[4] i) => (y) <int64[1] a={0}, int64[1] b={2}>
            { g = Gather(x, i) y = Slice(g, a, b) }""")
    )
    with pytest.raises(onnx_lower.Error, match="index 9 is out of range for size 5"):
        program.run({"x": values(5), "i": np.array([0, 1, 2, 9])})


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("hidden", [32, 48, 80])
def test_tied_weights_are_packed_for_each_kernel(operator, gates, hidden):
    graph = f"(float[5,2,{hidden}] x) => (y) {{ y = {operator}<hidden_size={hidden}>(x, w, w) }}"
    assert_native(model(graph, w=values(1, gates * hidden, hidden) / 8))
