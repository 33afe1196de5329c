"""ONNX's own node tests, through `onnx_lower.backend`."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import onnx_lower
from support import assert_same, values

# The spec does not determine these: random draws, or rounding that the stored values depend on.
UNDETERMINED = re.compile(
    r"bernoulli|training_dropout(_default)?(_mask)?$|dft_inverse|small_log_probability.*expanded"
    # Its values count cells beyond the padding; onnxruntime and OpenVINO agree with ours.
    r"|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
SHARES = 16
with warnings.catch_warnings(action="ignore"):
    CASES = [case for case in load_model_tests(kind="node") if not UNDETERMINED.search(case.name)]


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    if value is None:
        return None
    value = np.asarray(value)
    return value.astype(object) if value.dtype.kind == "U" else value


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("engine", ["interpreter", "native"])
def test_node_tests(engine, share):
    assert len(CASES) > 2150
    for case in CASES[share::SHARES]:
        prepared = onnx_lower.backend.prepare(case.model, engine=engine)
        for inputs, expected in case.data_sets:
            try:
                results = prepared.run(plain(list(inputs)))
                for y, wanted in zip(results, plain(list(expected)), strict=True):
                    # As ONNX's runner does, which cannot compare sequences of scalars.
                    rtol = 2**-6 if str(getattr(y, "dtype", "")) == "bfloat16" else case.rtol
                    assert_same(y, wanted, rtol, case.atol)
            except AssertionError as error:
                raise AssertionError(case.name) from error


def test_run_node():
    a, b = values(3, 5), values(5)
    assert_same(
        onnx_lower.backend.run_node(onnx.helper.make_node("Sub", "ab", "y"), [a, b]), [a - b]
    )
