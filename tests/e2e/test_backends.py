"""A sample of each family through torch-mlir and IREE: the outside check on the ops' meaning."""

from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import onnx_lower
from onnx_lower.checker.systems import SYSTEMS
from support import assert_same, command, feeds_for, model, onnxruntime, values
from support.families import FAMILIES, WEIGHTS

HERE = Path(__file__).parent
through_iree = pytest.mark.parametrize("system", ["iree", "iree-linalg"])


@through_iree
@pytest.mark.parametrize("family", FAMILIES)
def test_iree_agrees_with_onnxruntime(family, system):
    inputs, constants, nodes = FAMILIES[family]
    proto = model(f"({inputs}) => (y) {constants} {{ {nodes} }}", 23, **WEIGHTS)
    feeds = feeds_for(proto)
    assert_same(SYSTEMS[system].run(proto, feeds), onnxruntime(proto, feeds), 1e-3, 1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "decoder_script",
        "decoder_dynamo",
        "unet_dynamo",
        "qdq_script",
        "four_bits_script",
        "optimized_bert_script",
    ],
)
def test_torch_mlir_lowers_exported_models_to_linalg(name, tmp_path):
    onnx_lower.save(onnx_lower.lower(HERE / "exported" / name / "model.onnx"), tmp_path / "m.mlir")
    done = command(
        "torch-mlir-opt",
        tmp_path / "m.mlir",
        "--torch-backend-to-linalg-on-tensors-backend-pipeline",
    )
    assert "linalg." in done.stdout, done.stderr[:2000]


def test_torch_mlir_parses_text_whose_weights_are_beside_it():
    assert (
        "aten.matmul" in command("torch-mlir-opt", HERE / "format_1/beside.mlir", check=True).stdout
    )


SPECIAL = np.float32([0, 1e-30, 1e-3, 0.5, 1, 2, 3, 89.2, 1e4, 1e10, 1e30, np.inf])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL, np.float32([np.nan])])
PAIRS = dict(zip("ab", (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))))
TOP_BITS = np.uint64([2**64 - 1, 2**63, 2**63 + 5, 7])
ROWS = np.float32([[1, np.nan, 3], [-np.inf, -3.4028235e38, -np.inf]])
HALVES = np.full((1, 1, 40, 40), 300, "f2")
CORNERS = {
    **{
        name: (
            f"{name}(x)",
            {"x": SPECIAL},
            getattr(np, name.lower().replace("a", "arc", name[0] == "A")),
        )
        for name in "Sin Cos Sinh Cosh Asinh Acosh Atanh".split()
    },
    "Pow": ("Pow(a, b)", PAIRS, np.power),
    "fmod": ("Mod<fmod=1>(a, b)", PAIRS, np.fmod),
    "Equal": ("Equal(x, x)", {"x": SPECIAL}, lambda x: x == x),
    "Neg": ("Neg(x)", {"x": np.int64([2**40 + 1, -(2**62) - 1])}, np.negative),
    "integer Pow": (
        "Pow(a, b)",
        {"a": np.int64([3, -2, 1, 0]), "b": np.int64([30, 5, 99, 0])},
        np.power,
    ),
    "uint64 Div": ("Div(a, b)", {"a": TOP_BITS, "b": TOP_BITS[::-1].copy()}, np.floor_divide),
    "uint64 Mod": ("Mod(a, b)", {"a": TOP_BITS, "b": TOP_BITS[::-1].copy()}, np.mod),
    "uint16 Cast": ("Cast<to=4>(x)", {"x": np.float32([4e4, 65535] * 9)}, np.uint16),
    "uint64 Cast": ("Cast<to=13>(x)", {"x": np.float32([1.5 * 2**63, 3])}, np.uint64),
    "ArgMax": ("ArgMax<axis=1, keepdims=0>(x)", {"x": ROWS}, lambda x: x.argmax(1)),
    "Det": ("Det(x)", {"x": np.eye(4, dtype="f4")[::-1].copy()}, np.linalg.det),
    "LogSoftmax": (
        "LogSoftmax(x)",
        {"x": np.float32([0, -20])},
        lambda x: x - np.log1p(np.exp(x[1])),
    ),
    "half pool": ("AveragePool<kernel_shape=[39,39]>(x)", {"x": HALVES}, lambda x: x[..., :2, :2]),
}


@through_iree
@pytest.mark.parametrize("corner", CORNERS)
def test_iree_agrees_with_numpy_in_the_corners(corner, system):
    call, feeds, formula = CORNERS[corner]
    with np.errstate(all="ignore"):
        expected = np.asarray(formula(*feeds.values()))
    proto = model(f"() => (y) {{ y = {call} }}")
    for declared, items in (proto.graph.input, feeds), (proto.graph.output, {"y": expected}):
        del declared[:]
        declared.extend(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in items.items()
        )
    assert_same(SYSTEMS[system].run(proto, feeds), [expected], rtol=1e-4, atol=1e-37)


@through_iree
@pytest.mark.parametrize("name, gates", [("GRU", 12), ("LSTM", 16)])
def test_iree_carries_tensors_of_unknown_size(name, gates, system):
    call = f'{name}<hidden_size=4, direction="bidirectional">(x, w, r)'
    proto = model(
        f"(float[H,N,3] x) => (y) {{ y = {call} }}", w=values(2, gates, 3), r=values(2, gates, 4)
    )
    feeds = feeds_for(proto)
    assert_same(SYSTEMS[system].run(proto, feeds), onnxruntime(proto, feeds), 1e-3, 1e-4)


@pytest.mark.parametrize("limit", ["n", ""])
def test_torch_mlir_keeps_an_early_exit(limit, tmp_path):
    body = "b(int64 i, bool c, float v) => (bool d, float w) { w = Add(v, v) d = Less(w, x) }"
    proto = model(
        f"(float x) => (y) <int64 n={{5}}, bool t={{1}}> {{ y = Loop({limit}, t, x)<body={body}> }}"
    )
    onnx_lower.save(onnx_lower.lower(proto), tmp_path / "m.mlir")
    passes = "decompose-complex-ops", "backend-to-linalg-on-tensors-backend-pipeline"
    done = command(
        "torch-mlir-opt",
        tmp_path / "m.mlir",
        f"--torch-{passes[0]}",
        "--canonicalize",
        f"--torch-{passes[1]}",
    )
    assert "scf.while" in done.stdout and "scf.for" not in done.stdout
