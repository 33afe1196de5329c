"""Tree ensembles, against onnxruntime and, where that departs from it, against the spec."""

from collections import defaultdict

import numpy as np
import pytest
from onnx import helper, numpy_helper

import onnx_lower
from onnx_lower.checker.systems import SYSTEMS
from onnx_lower.dialects.errors import Error
from support import assert_runs, assert_same, model, onnxruntime, op_names, reference

NAN, INF = np.nan, np.inf
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Thresholds and inputs come from the same few values, so that they are often equal.
VALUES = [0.0, -0.0, 1.0, 2.0, -1.0, 0.1, INF, -INF, NAN]
SIDES = np.float32([[-1], [1]])
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
STUMP_5 = {
    "tree_roots": [0],
    "nodes_modes": np.uint8([0]),
    "nodes_featureids": [0],
    "nodes_splits": np.float32([0]),
    "nodes_truenodeids": [0],
    "nodes_trueleafs": [1],
    "nodes_falsenodeids": [1],
    "nodes_falseleafs": [1],
    "leaf_targetids": [0, 0],
    "leaf_weights": np.float32([1, 2]),
    "n_targets": 1,
}


def ensemble(kind, x, **attributes):
    """The model, with a batch of unknown size, and its feeds."""
    element = helper.tensor_dtype_to_string(helper.np_dtype_to_tensor_dtype(x.dtype))
    shape = ",".join(["N", *map(str, x.shape[1:])])
    outputs = "label, y" if kind == "Classifier" else "y"
    proto = model(
        f"({element.partition('.')[2].lower()}[{shape}] x) => ({outputs}) "
        f"{{ {outputs} = ai.onnx.ml.TreeEnsemble{kind}(x) }}"
    )
    proto.opset_import[2].version = 3 if kind else 5
    for name, value in attributes.items():
        if value is not None:
            value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            proto.graph.node[0].attribute.append(helper.make_attribute(name, value))
    return proto, {"x": x}


def rows(dtype=np.float32):
    values = VALUES if np.dtype(dtype).kind == "f" else [-1, 0, 1, 2]
    return np.random.default_rng(0).choice(values, (200, 4)).astype(dtype)


def forest(prefix, targets=lambda tree, node: [0], modes=MODES, depth=4, trees=5, low=-1.0):
    """Random trees of uneven depth. Beyond five levels they go on as chains."""
    rng, lists = np.random.default_rng(depth), defaultdict(list)

    def append(prefix, **values):
        for name, value in values.items():
            lists[f"{prefix}_{name}"].append(value)

    def grow(tree, levels):
        node = len(lists["nodes_modes"])
        append(
            "nodes",
            treeids=tree,
            nodeids=node,
            modes=str(rng.choice(modes)) if levels else "LEAF",
            featureids=int(rng.integers(4)),
            values=float(rng.choice(VALUES)),
            missing_value_tracks_true=int(rng.integers(2)),
            truenodeids=0,
            falsenodeids=0,
        )
        if levels:
            below = rng.permutation([levels - 1, rng.integers(min(levels, 5))])
            lists["nodes_truenodeids"][node] = grow(tree, below[0])
            lists["nodes_falsenodeids"][node] = grow(tree, below[1])
        for target in [] if levels else targets(tree, node):
            append(prefix, treeids=tree, nodeids=node, ids=target, weights=rng.uniform(low, 0.2))
        return node

    for tree in range(trees):
        grow(tree, depth)
    return lists


def stump(prefix, *votes, **changes):
    nodes, ids, weights = map(list, zip(*votes))
    lists = {"treeids": [0] * len(ids), "nodeids": nodes, "ids": ids, "weights": weights}
    return STUMP | {f"{prefix}_{name}": value for name, value in lists.items()} | changes


def regression_stump(**changes):
    return stump("target", (1, 0, 1.0), (2, 0, 2.0), n_targets=1) | changes


def assert_agrees(case, oracle=onnxruntime):
    assert_runs(*case, oracle(*case))


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES])
def test_modes_with_missing_values_and_infinities(modes):
    assert_agrees(ensemble("Regressor", rows(), n_targets=1, **forest("target", modes=modes)))


@pytest.mark.parametrize("depth", [0, 1, 20, 60])
@pytest.mark.parametrize("batch", [0, 200])
def test_depths(depth, batch):
    trees = forest("target", modes=MODES[:4], depth=depth)
    assert_agrees(ensemble("Regressor", rows()[:batch], n_targets=1, **trees))


LAYOUTS = {
    "a tree for each target": (3, lambda tree, node: [tree % 3]),
    "all targets at each leaf": (3, lambda tree, node: range(3)),
    "few of many targets": (50, lambda tree, node: {node % 50, node * 7 % 50}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates(aggregate, layout):
    width, targets = LAYOUTS[layout]
    trees = forest("target", targets, MODES[:1], depth=2)
    assert_agrees(
        ensemble("Regressor", rows(), n_targets=width, aggregate_function=aggregate, **trees)
    )


@pytest.mark.parametrize(
    ("transform", "dtype"),
    [
        ("NONE", np.int64),
        ("SOFTMAX", np.int32),
        ("LOGISTIC", np.float64),
        ("SOFTMAX_ZERO", np.float32),
        ("PROBIT", np.float32),
    ],
)
def test_classifier(transform, dtype):
    trees = forest("class", lambda tree, node: [node % 3], depth=2, trees=2, low=0.1)
    options = {"classlabels_strings": ["a", "b", "c"], "base_values": [0.0, 0.05, 0.1]}
    assert_agrees(ensemble("Classifier", rows(dtype), post_transform=transform, **options, **trees))


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("first", [-0.25, 0.25])
@pytest.mark.parametrize(("voted", "base"), [(0, None), (0, [0.3]), (1, None)])
def test_two_classes_with_one_score(transform, first, voted, base):
    tree = stump("class", (1, voted, first), (2, voted, 0.75), base_values=base)
    assert_agrees(
        ensemble("Classifier", SIDES, classlabels_int64s=[4, 7], post_transform=transform, **tree)
    )


def test_two_classes_with_a_score_each():
    """As CatBoost writes them. onnxruntime swaps the scores and gives 0 or 1 for a label."""
    tree = stump("class", (1, 0, 1.0), (1, 1, -1.0), (2, 0, -2.0), (2, 1, 2.0))
    options = {"classlabels_int64s": [4, 7], "base_values": [0.5, -0.5]}
    assert_agrees(ensemble("Classifier", SIDES, **options, **tree), reference)


@pytest.mark.parametrize(("classes", "trees"), [(2, 20), (2, 100), (3, 90)])
def test_tied_votes(classes, trees):
    """Each row has a random half or third of the trees for each class."""
    lists = defaultdict(list)
    for tree in range(trees):
        for name, column in {
            "nodes_treeids": [tree] * 5,
            "nodes_nodeids": range(5),
            "nodes_modes": ["BRANCH_LEQ"] * 2 + ["LEAF"] * 3,
            "nodes_featureids": [tree] * 5,
            "nodes_values": [0.0, 1.0, 0.0, 0.0, 0.0],
            "nodes_truenodeids": [2, 3, 0, 0, 0],
            "nodes_falsenodeids": [1, 4, 0, 0, 0],
            "class_treeids": [tree] * 3,
            "class_nodeids": [2, 3, 4],
            "class_ids": [0, 1, 2] if classes == 3 else [0, 0, 0],
            "class_weights": [1 / trees if classes == 3 else 0.0, 1 / trees, 1 / trees],
        }.items():
            lists[name] += column
    x = np.random.default_rng(0).permuted(np.tile(np.arange(trees) % classes, (50, 1)), axis=1)
    labels = list(range(classes))
    assert_agrees(ensemble("Classifier", np.float32(x), classlabels_int64s=labels, **lists))


def test_whole_weights_add_up_exactly():
    trees = forest("class", lambda tree, node: [node % 3], MODES[:1], depth=2, trees=12)
    trees["class_weights"] = [1.0 + node % 7 for node in trees["class_nodeids"]]
    case = ensemble("Classifier", rows(), classlabels_int64s=[0, 1, 2], **trees)
    assert_runs(*case, onnxruntime(*case), rtol=0, atol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_double_thresholds_are_not_rounded(mode, dtype):
    x = np.array([[0.1], [np.nextafter(dtype(0.1), -1)], [np.nextafter(dtype(0.1), 1)]], dtype)
    tree = regression_stump(
        nodes_modes=[mode, "LEAF", "LEAF"],
        nodes_values=None,
        nodes_values_as_tensor=np.array([0.1, 0, 0]),
    )
    tests = [np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal]
    holds = tests[MODES.index(mode)](x.astype(float), 0.1)
    assert_runs(*ensemble("Regressor", x, **tree), [np.float32(np.where(holds, 1, 2))])


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        (regression_stump(post_transform="LOGISTIC"), 1 / (1 + np.exp([[-1], [-2]]))),
        (stump("target", (1, 0, 1.0), (1, 0, 2.0), n_targets=1), [[3], [0]]),
        (
            regression_stump(n_targets=2, base_values=[10.0, 20.0], aggregate_function="MAX"),
            [[11, 20], [12, 20]],
        ),
    ],
    ids=["one transformed target", "two weights and none", "the base of a target without votes"],
)
def test_the_spec_where_onnxruntime_differs(tree, expected):
    assert_runs(*ensemble("Regressor", SIDES, **tree), [np.float32(expected)])


def test_a_vector_is_one_row():
    tree = regression_stump(nodes_featureids=[1, 0, 0])
    assert_runs(*ensemble("Regressor", np.float32([-1, 1]), **tree), [np.float32([[2]])])


@pytest.mark.parametrize("size", [0, 1, 2, 5, 8, 100])
@pytest.mark.parametrize("missing", [0, 1])
def test_membership(size, missing):
    members = np.random.default_rng(0).permutation(size) * 1.5 - 3
    x = np.float32([*np.arange(-5, 160, 0.5), NAN, INF, -INF]).reshape(-1, 1)
    tree = STUMP_5 | {
        "nodes_modes": np.uint8([6]),
        "membership_values": np.float32([*members, NAN]),
        "nodes_missing_value_tracks_true": [missing],
    }
    holds = np.isin(x, members) | (np.isnan(x) & bool(missing))
    assert_runs(*ensemble("", x, **tree), [np.float32(np.where(holds, 1, 2))])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_trees_may_share_nodes(dtype):
    """Both children of each branch are the next one, so there are 2**40 paths."""
    below, is_last = [*range(1, 40)], [0] * 39 + [1]
    tree = STUMP_5 | {
        "tree_roots": [0, 20],
        "nodes_modes": np.zeros(40, np.uint8),
        "nodes_featureids": [0] * 40,
        "nodes_splits": np.zeros(40, dtype),
        "nodes_truenodeids": [*below, 0],
        "nodes_falsenodeids": [*below, 1],
        "nodes_trueleafs": is_last,
        "nodes_falseleafs": is_last,
        "leaf_weights": np.array([1, 2], dtype),
    }
    assert_runs(*ensemble("", SIDES.astype(dtype), **tree), [np.array([[2], [4]], dtype)])


def test_softmax_is_transform_number_one():
    """onnxruntime exchanges it with the logistic function."""
    tree = STUMP_5 | {"n_targets": 2, "post_transform": 1}
    powers = np.exp(np.float32([[1, 0], [2, 0]]))
    assert_runs(*ensemble("", SIDES, **tree), [powers / powers.sum(1, keepdims=True)])


def test_the_ops_do_not_grow_with_the_trees():
    def ops(trees):
        lists = forest("target", modes=MODES[:2], trees=trees)
        names = op_names(onnx_lower.lower(ensemble("Regressor", rows(), n_targets=1, **lists)[0]))
        return [name for name in names if name.startswith("aten.")]

    assert ops(10) == ops(200)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("Regressor", {"nodes_truenodeids": [0, 0, 0]}, "form a cycle"),
        ("Regressor", {"nodes_falsenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ("Regressor", {"target_treeids": [0, 3]}, "tree 3 has no node 2"),
        ("Regressor", {"nodes_nodeids": [0, 1, 1]}, "the same id"),
        ("Regressor", {"nodes_values": [0.0]}, "nodes_values has 1 values, not 3"),
        ("Regressor", {"nodes_values_as_tensor": np.zeros(3)}, "both as a list and as a tensor"),
        ("Regressor", {"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, '"BRANCH" is not a mode'),
        ("Regressor", {"nodes_featureids": [1, 0, 0]}, "read 2 features"),
        ("Regressor", {"nodes_featureids": [-1, 0, 0]}, "negative"),
        ("Regressor", {"target_ids": [0, 1]}, "not among the 1"),
        ("Regressor", {"base_values": [0.0, 0.0]}, "base_values has 2 values, not 1"),
        ("", {"nodes_trueleafs": [0]}, "form a cycle"),
        ("", {"nodes_falsenodeids": [2]}, "does not exist"),
        ("", {"tree_roots": [1]}, "does not exist"),
        ("", {"nodes_modes": np.uint8([6])}, "a set for each"),
        ("", {"nodes_modes": np.uint8([7])}, "from 0 to 6"),
    ],
)
def test_malformed_trees(kind, changes, message):
    tree = regression_stump() if kind else STUMP_5
    with pytest.raises(Error, match=message):
        onnx_lower.lower(ensemble(kind, SIDES, **tree | changes)[0])


@pytest.mark.parametrize("trees", [1, 5])
def test_through_iree(trees):
    lists = forest("class", lambda tree, node: [node % 3], depth=7, trees=trees, low=0.1)
    case = ensemble("Classifier", rows(), classlabels_int64s=[5, 6, 7], **lists)
    assert_same(SYSTEMS["iree"].run(*case), onnxruntime(*case))
