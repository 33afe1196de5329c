"""Pinning sizes, cutting models, and shape arithmetic that disappears."""

from pathlib import Path

import numpy as np
import pytest

import onnx_lower
from support import assert_same, model, op_names, text_of, values

EXPORTED = Path(__file__).parent / "exported"
STRANGE = model(
    "(float[N,3] x, float[N] unused) => (y) { a = Neg(x) b = Exp(a) y = local.Strange(b, unused) }"
)


@pytest.mark.parametrize(
    "name, shapes",
    [
        ("unet", [[1, 3, 9, 12]]),
        ("decoder", [[2, 3], [2, 2, 5, 8], [2, 2, 5, 8]]),
        ("optimized_bert", [[2, 5], [2, 5]]),
    ],
)
@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_pinning_leaves_no_unknown_size(name, shapes, exporter):
    path, pins = (
        EXPORTED / f"{name}_{exporter}/model.onnx",
        {f"in{index}": shape for index, shape in enumerate(shapes)},
    )
    assert b"?" in text_of(onnx_lower.lower(path))
    assert b"?" not in text_of(onnx_lower.lower(path, shapes=pins))


def test_freeing_a_size():
    program = onnx_lower.compile(
        model("(float[1,3] x) => (float[1,3] y) { y = Neg(x) }"), shapes={"x": [None, 3]}
    )
    assert_same(program.run({"x": values(5, 3)}), [-values(5, 3)])


@pytest.mark.parametrize(
    "options, listed",
    [
        ({"dims": {"batch": 1}}, "N"),
        ({"shapes": {"z": [1]}}, "unused"),
        ({"outputs": ["nothing"]}, "nothing"),
    ],
)
def test_unknown_names(options, listed):
    with pytest.raises(onnx_lower.Error, match=listed):
        onnx_lower.lower(STRANGE, **options)


def test_cutting_drops_unsupported_operators():
    x = values(2, 3)
    assert_same(onnx_lower.compile(STRANGE, outputs=["b", "a"]).run({"x": x}), [np.exp(-x), -x])


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_whole_ops_are_recognised_from_either_exporter(exporter):
    names = op_names(onnx_lower.lower(EXPORTED / f"windows_{exporter}/model.onnx", whole_ops=True))
    assert {"aten.layer_norm", "aten.gelu", "aten.scaled_dot_product_attention"} <= {*names}
    names = op_names(onnx_lower.lower(EXPORTED / f"decoder_{exporter}/model.onnx"))
    assert "aten.scaled_dot_product_attention" in names
