"""ONNX's own node tests, through `onnx_lower.backend`."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import onnx_lower
from onnx_lower.lowering.passes.decompositions.names import decomposable
from onnx_lower.text.parsing import parse_module
from support import ENGINES, assert_same, text_of, values

# The spec does not determine these: random draws, or rounding that the stored values depend on.
UNDETERMINED = re.compile(
    r"bernoulli|training_dropout(_default)?(_mask)?$|dft_inverse|small_log_probability.*expanded"
    # Its values count cells beyond the padding; onnxruntime and OpenVINO agree with ours.
    r"|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
SHARES = 16
EVERY_CASE = "ONNX_LOWER_EVERY_CASE" in os.environ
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


def assert_passes(case, run):
    for inputs, expected in case.data_sets:
        try:
            for y, wanted in zip(run(plain(list(inputs))), plain(list(expected)), strict=True):
                # As ONNX's runner does, which cannot compare sequences of scalars.
                rtol = 2**-6 if str(getattr(y, "dtype", "")) == "bfloat16" else case.rtol
                assert_same(y, wanted, rtol, case.atol)
        except (AssertionError, onnx_lower.Error) as error:
            raise AssertionError(case.name) from error


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("engine", ENGINES)
def test_node_tests(engine, share):
    assert len(CASES) > 2150
    # Compiling takes most of the time, and neighbouring tests are much alike.
    sample = [case for case in CASES if "expanded" not in case.name][::2]
    for case in (CASES if EVERY_CASE or engine == "interpreter" else sample)[share::SHARES]:
        assert_passes(case, onnx_lower.backend.prepare(case.model, engine=engine).run)


def samples(share):
    """A test of every second operator. ONNX_LOWER_EVERY_CASE takes them all."""
    by_operator = {c.model.graph.node[0].op_type: c for c in CASES if "expanded" not in c.name}
    return (CASES if EVERY_CASE else [*by_operator.values()][::2])[share::4]


def assert_text_passes(case, **choices):
    text = text_of(onnx_lower.lower(case.model, **choices))
    for engine in ENGINES:
        program = onnx_lower.compile(parse_module(text, case.name, Path()), engine)
        names = [declared.name for declared in program.inputs]
        assert_passes(case, lambda inputs: program.run(dict(zip(names, inputs))))  # noqa: B023


@pytest.mark.parametrize("share", range(4))
def test_keeping_every_node_changes_nothing(share):
    for case in samples(share):
        assert_text_passes(case, keep={node.op_type for node in case.model.graph.node})


@pytest.mark.parametrize("kept", ["Concat", "If"])
def test_keeping_the_nodes_that_decide_ranks(kept):
    (case,) = (case for case in CASES if case.name == "test_affine_grid_2d_expanded")
    assert_text_passes(case, keep=[kept])


@pytest.mark.parametrize("share", range(4))
def test_decomposing_every_op_changes_nothing(share):
    for case in samples(share):
        assert_text_passes(case, decompose=decomposable())


def test_run_node():
    a, b = values(3, 5), values(5)
    assert_same(
        onnx_lower.backend.run_node(onnx.helper.make_node("Sub", "ab", "y"), [a, b]), [a - b]
    )
