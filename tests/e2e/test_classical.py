"""The linear models, SVMs and feature operators of `ai.onnx.ml`."""

import numpy as np
import pytest

import onnx_lower
from onnx_lower.checker.systems import SYSTEMS
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.torch import OPS
from support import (
    assert_matches,
    assert_runs,
    assert_same,
    feeds_for,
    model,
    onnxruntime,
    op_names,
    reference,
    values,
)

NAN, INF = np.nan, np.inf
CLASSES = "classlabels_ints=[7,3,5]"


def node(operator, inputs, attributes="", version=4):
    names = ", ".join(declared.split()[1] for declared in inputs.split(", "))
    outputs = "label, y" if operator.endswith("Classifier") else "y"
    call = f"ai.onnx.ml.{operator}<{attributes}>({names})".replace("<>", "")
    proto = model(f"({inputs}) => ({outputs}) {{ {outputs} = {call} }}")
    proto.opset_import[2].version = version
    return proto


def floats(**counts):
    lists = {name: values(count, seed=len(name)).tolist() for name, count in counts.items()}
    return ", ".join(f"{name}={numbers}" for name, numbers in lists.items())


def svm(kernel, counts, features=4, probabilities=False, transform="NONE", batch="L"):
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    lists = floats(
        support_vectors=vectors * features, coefficients=vectors * (classes - 1), rho=pairs
    )
    lists += f", {floats(prob_a=pairs, prob_b=pairs)}" if probabilities else ""
    return node(
        "SVMClassifier",
        f"float[{batch},{features}] x",
        f'kernel_type="{kernel}", kernel_params=[{0.5 / features},-0.3,3.0], {lists}, '
        f"vectors_per_class={counts}, classlabels_ints={[*range(3, 3 + classes)]}, "
        f'post_transform="{transform}"',
    )


@pytest.mark.parametrize(
    ("inputs", "transform"),
    [
        ("float[L,4] x", "NONE"),
        ("double[L,4] x", "SOFTMAX"),
        ("int64[4] x", "LOGISTIC"),
        ("int32[zero,4] x", "SOFTMAX_ZERO"),
    ],
)
@pytest.mark.parametrize(
    ("rows", "labels"), [(3, CLASSES), (1, 'classlabels_strings=["no","yes"]')]
)
def test_linear_classifier(inputs, transform, rows, labels):
    lists = floats(coefficients=4 * rows, intercepts=rows)
    assert_matches(
        node("LinearClassifier", inputs, f'{lists}, {labels}, post_transform="{transform}"')
    )


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ("float[L,4] x", f"{floats(coefficients=4)}"),
        ("float[4] x", f"targets=2, {floats(coefficients=8, intercepts=2)}"),
        ("float[L,4] x", f'post_transform="SOFTMAX", {floats(coefficients=4)}'),
        ("float[L,1] x", 'post_transform="PROBIT", coefficients=[0.03], intercepts=[0.2]'),
        ("float[L,1] x", 'post_transform="SOFTMAX_ZERO", targets=3, coefficients=[1.0,0.0,2.0]'),
    ],
)
def test_linear_regressor(inputs, attributes):
    assert_matches(node("LinearRegressor", inputs, attributes))


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[3, 2], [2, 0, 3, 1]])
def test_svm_votes(kernel, counts):
    assert_matches(svm(kernel, counts))


@pytest.mark.parametrize(
    ("counts", "batch"), [([3, 2], "L"), ([2, 2, 3, 1, 2], "L"), ([1, 1, 1], "zero")]
)
def test_svm_probabilities(counts, batch):
    assert_matches(svm("LINEAR", counts, probabilities=True, batch=batch))


@pytest.mark.parametrize("transform", ["LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("counts", [[3, 2], [1, 2, 1]])
def test_svm_transforms(transform, counts):
    assert_matches(svm("LINEAR", counts, transform=transform))


@pytest.mark.parametrize(("classes", "labels"), [(2, "classlabels_ints=[4,9]"), (3, CLASSES)])
def test_svm_without_support_vectors(classes, labels):
    lists = floats(coefficients=4 * classes, rho=classes, kernel_params=3)
    assert_matches(node("SVMClassifier", "double[L,4] x", f"{lists}, {labels}"))


@pytest.mark.parametrize(
    ("kernel", "degree", "one_class"), [("LINEAR", 0, 0), ("POLY", 9, 0), ("RBF", 0, 1)]
)
def test_svm_regressor(kernel, degree, one_class):
    options = f'kernel_type="{kernel}", kernel_params=[0.2,-0.5,{degree}.0], n_supports=5'
    lists = floats(support_vectors=20, coefficients=5)
    assert_matches(
        node(
            "SVMRegressor", "float[L,4] x", f"{options}, {lists}, rho=[0.0], one_class={one_class}"
        )
    )


@pytest.mark.parametrize("features", [3, 20, 50])
def test_distances_of_large_features_do_not_cancel(features):
    vectors = values(2, features) * 1e4
    options = 'kernel_type="RBF", kernel_params=[0.1,0.0,0.0], n_supports=2, rho=[0.0]'
    lists = f"support_vectors={vectors.ravel().tolist()}, coefficients=[1.0,2.0]"
    proto = node("SVMRegressor", f"float[N,{features}] x", f"{options}, {lists}")
    assert_matches(proto, x=vectors + values(2, features, seed=1) / 4)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
@pytest.mark.parametrize(
    ("inputs", "x"),
    [
        ("float[C,2] x", [[-1, -2], [0, 0], [-1, 0], [3, -4], [NAN, 2]]),
        ("int64[C] x", [3, -4, 1]),
        ("double[zero,2] x", np.zeros((0, 2))),
    ],
)
def test_normalizer(norm, inputs, x):
    assert_matches(node("Normalizer", inputs, f'norm="{norm}"'), x=x)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "x"),
    [
        ("Scaler", "double[N,2] x", "offset=[1.7e9], scale=[2.0]", [[1.7e9 + 1, 1.7e9 + 50]]),
        ("Scaler", "int32[2] x", "offset=[1.0,2.0], scale=[2.0,0.5]", [5, 7]),
        (
            "Imputer",
            "float[N,2] x",
            "imputed_value_floats=[5.0,6.0], replaced_value_float=nan",
            [[NAN, 0], [INF, NAN]],
        ),
        ("Imputer", "float[3] x", "imputed_value_floats=[5.0]", [NAN, -0.0, 1]),
        ("Imputer", "int64[2] x", "imputed_value_int64s=[5,6], replaced_value_int64=-1", [3, -1]),
        ("OneHotEncoder", "float[5] x", "cats_int64s=[1,0,7,1]", [1.7, -0.5, NAN, 1e30, 7]),
        ("OneHotEncoder", "int64[N,1] x", "cats_int64s=[4,2], zeros=0", [[2], [4]]),
        ("OneHotEncoder", "string[N,1] x", 'cats_strings=["b","a"]', [["a"], ["c"]]),
        ("CategoryMapper", "string[2] x", 'cats_strings=["a","b"], cats_int64s=[5,6]', ["b", ""]),
        ("CategoryMapper", "int64[2] x", 'cats_strings=["a","b"], cats_int64s=[5,6]', [0, 6]),
        ("FeatureVectorizer", "int32[N,C] x, int32[N,1] z", "inputdimensions=[2,3]", [[1] * 3] * 2),
        ("FeatureVectorizer", "double[C] x", "inputdimensions=[4]", [1, 2, 3]),
        ("LabelEncoder", "int64[2] x", "keys_int64s=[1], values_tensor=double[1]{3}", [1, 2]),
    ],
)
def test_features(operator, inputs, attributes, x):
    assert_matches(node(operator, inputs, attributes), x=x)


def test_binarizer_on_integers_that_float32_cannot_hold():
    proto = node("Binarizer", "int64[2] x", f"threshold={2**24}.0")
    assert_runs(proto, {"x": np.array([2**24, 2**24 + 1])}, [np.array([0, 1])])


@pytest.mark.parametrize(("inputs", "x"), [("string[2] x", ["b", "z"]), ("int64[3] x", [-1, 1, 2])])
def test_the_first_label_encoder(inputs, x):
    assert_matches(node("LabelEncoder", inputs, 'classes_strings=["a","b"]', version=1), x=x)


@pytest.mark.parametrize(("version", "oracle"), [(2, onnxruntime), (4, reference)])
def test_a_repeated_key(version, oracle):
    proto = node("LabelEncoder", "int64[1] x", "keys_int64s=[1,1], values_int64s=[5,6]", version)
    assert_matches(proto, oracle, x=[1])


@pytest.mark.parametrize(
    ("dtype", "keys"),
    [
        ("int16", [3, -32768]),
        ("int16", [3, 1, 32767, -32768, 9, 4]),
        ("int32", [7, -3, 0, 2, 20]),
        ("int64", [2**63 - 1 - step for step in range(5)]),
        ("int64", [-(2**63), 2**63 - 1, *range(0, 10**6, 77777)]),
        ("float", [NAN]),
        ("float", [0.5, NAN, -INF, INF, 0, -3]),
        ("double", [0.1, 1e300, -2, 5, 6, 7, 8]),
    ],
)
def test_numbers_are_looked_up_with_tensor_ops(dtype, keys):
    tables = f"keys_tensor={dtype}[{len(keys)}]{{{str(keys)[1:-1]}}}"
    proto = node("LabelEncoder", f"{dtype}[N] x", f"{tables}, values_int64s={[*range(len(keys))]}")
    others = [-32767, -4, 8, 21, 32766]
    feeds = feeds_for(proto, x=keys + others)
    expected = [*range(len(keys)), *(keys.index(n) if n in keys else -1 for n in others)]
    assert_runs(proto, feeds, [np.array(expected)])
    assert "operator" not in op_names(onnx_lower.lower(proto))


def test_the_lookup_op_still_takes_the_numbers_of_released_text():
    found = OPS["onnx_lower.lookup"].evaluate(np.array([2, NAN, 5, 1]), np.array([1, NAN, 2, 1]))
    assert found.tolist() == [2, 1, 4, 3]


def test_an_unknown_category_can_be_an_error():
    program = onnx_lower.compile(node("OneHotEncoder", "int64[1] x", "cats_int64s=[4], zeros=0"))
    with pytest.raises(Error, match="not among the categories"):
        program.run({"x": np.array([3])})


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("LinearRegressor", floats(coefficients=3), "must have 3 features"),
        ("LinearRegressor", f"targets=3, {floats(coefficients=4)}", "do not make 3 rows"),
        ("LinearRegressor", floats(coefficients=2, intercepts=2), "needs 1 intercepts"),
        (
            "LinearClassifier",
            f"{floats(coefficients=4, intercepts=2)}, {CLASSES}",
            "2 class labels",
        ),
        ("SVMClassifier", floats(coefficients=4, rho=1), "needs class labels"),
        (
            "SVMClassifier",
            f"{floats(coefficients=6, rho=1)}, vectors_per_class=[1,1,1], {CLASSES}",
            "each of 3 pairs",
        ),
        (
            "SVMRegressor",
            f"n_supports=3, {floats(coefficients=2, rho=1)}",
            "a coefficient for each",
        ),
        ("Scaler", floats(offset=3, scale=3), "1 per feature"),
        ("Imputer", "imputed_value_int64s=[1]", "imputed_value_floats must have"),
        ("LabelEncoder", "keys_int64s=[1], values_int64s=[1]", "the keys are"),
        ("LabelEncoder", "keys_floats=[1.0], values_int64s=[1,2]", "one value for each key"),
        ("FeatureVectorizer", "inputdimensions=[1,1]", "one dimension for each input"),
    ],
)
def test_malformed_attributes(operator, attributes, message):
    with pytest.raises(Error, match=message):
        onnx_lower.lower(node(operator, "float[N,2] x", attributes))


@pytest.mark.parametrize("batch", ["1", "L"])
def test_an_svm_through_iree(batch):
    proto = svm("RBF", [2, 2, 3, 1], features=40, probabilities=True, batch=batch)
    feeds = feeds_for(proto)
    assert_same(SYSTEMS["iree"].run(proto, feeds), onnxruntime(proto, feeds))
