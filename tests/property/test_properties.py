"""Properties of generated models. ONNX_LOWER_EXAMPLES sets the number for each family."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, Phase, assume, given, note, seed, settings

import onnx_lower
import support
from onnx_lower.dialects.shapes import shapes_agree
from onnx_lower.dialects.signature import main_function
from onnx_lower.dialects.types import TensorType
from onnx_lower.text.parsing import context, parse_module
from onnx_lower.text.passes import PASSES
from support import strategies, text_of
from support.mlir import run_in_mlir

EXAMPLES = int(os.environ.get("ONNX_LOWER_EXAMPLES", "3"))
SEED = int(os.environ.get("ONNX_LOWER_SEED", "0"))
GRAPH_SHARES = 8
TORCH_PASSES = {name: step for name, step in PASSES.items() if "linalg" not in name}
SETTINGS = settings(
    max_examples=EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
    phases=[Phase.generate] if "ONNX_LOWER_NO_SHRINK" in os.environ else list(Phase),
)


def assert_close(actual, expected):
    assert len(actual) == len(expected)
    for y, wanted in zip(actual, expected):
        if isinstance(wanted, list):
            assert_close(y, wanted)
            continue
        wanted, scale = np.asarray(wanted), 1
        if wanted.dtype.kind == "f":
            scale = max(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1)
        tolerance = 1e-2 if wanted.dtype == np.float16 else 1e-4
        support.assert_same(y, wanted, tolerance, tolerance * float(scale))


def agreed_result(model, feeds):
    """Each reference has faults of its own, so either may vouch for the interpreter."""
    answers = []
    for oracle in support.onnxruntime, support.reference:
        with suppress(Exception):
            answers.append(oracle(model, feeds))
        if answers:
            result = onnx_lower.compile(model, "interpreter").run(feeds)
            with suppress(AssertionError):
                assert_close(result, answers[-1])
                return result
    assume(answers)
    assert_close(result, answers[0])


def check_linalg(model, feeds, expected):
    """MLIR's own passes run the text, and so does our engine once it has been read back."""
    try:
        text = text_of(onnx_lower.lower(model, emit="linalg"))
    except onnx_lower.Error as error:
        assert "which linalg lacks" in str(error)
        return
    assert_close(run_in_mlir(text, feeds, expected), expected)
    assert_close(onnx_lower.compile(parse_module(text, "text", Path())).run(feeds), expected)


def check_properties(model, feeds):
    note(onnx.printer.to_text(model)[:3000])
    note({name: x if x.size < 9 else x.shape for name, x in feeds.items()})
    expected, lowered = agreed_result(model, feeds), onnx_lower.lower(model)

    for declared, y in zip(main_function(lowered).function_type.outputs, expected):
        if isinstance(declared, TensorType):
            assert declared.dtype == y.dtype and shapes_agree(declared.shape, y.shape)

    text = text_of(lowered)
    parsed = parse_module(text, "text", Path())
    assert text_of(parsed) == text
    assert_close(onnx_lower.compile(parsed, "native").run(feeds), expected)

    assert_close(onnx_lower.compile(model, "native").run(feeds), expected)

    check_linalg(model, feeds, expected)

    module = onnx_lower.lower(model, emit="onnx")
    for name, definition in TORCH_PASSES.items():
        step = definition(simplify=False) if name == "convert-onnx-to-torch" else definition()
        step.apply(context(), module)
        assert_close(onnx_lower.compile(module, "interpreter").run(feeds), expected)
        once = text_of(module)
        step.apply(context(), module)
        assert text_of(module) == once, f"{name} is not idempotent"


@pytest.mark.parametrize("family", strategies.FAMILIES)
def test_one_node(family):
    SETTINGS(seed(SEED)(given(strategies.nodes(family))(lambda case: check_properties(*case))))()


@pytest.mark.parametrize("share", range(GRAPH_SHARES))
def test_small_graph(share):
    SETTINGS(
        seed(SEED * GRAPH_SHARES + share)(
            given(strategies.graphs())(lambda case: check_properties(*case))
        )
    )()
