"""Golden tensors, against onnxruntime with every tensor as an output."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnx_lower.importer.inputs import Surgery
from onnx_lower.running.dumping import dump
from support import assert_same, command, model, onnxruntime, values


def dumped(proto, feeds, folder, form="npy"):
    dump(proto, feeds, folder, form, Surgery(), lambda text: None)
    return json.loads((folder / "index.json").read_text())


def test_every_tensor_is_written(tmp_path):
    graph = "{ [mix] a = MatMul(x, w) s = Shape(a) [top] i = ArgMax(a) y = Relu(a) }"
    proto, feeds = model(f"(float[N,3] x) => (y) {graph}", w=values(3, 4)), {"x": values(2, 3)}
    index = dumped(proto, feeds, tmp_path)
    every = model(f"(float[N,3] x) => (a, s, i, y) {graph}", w=values(3, 4))
    expected = {**feeds, "w": values(3, 4), **dict(zip("asiy", onnxruntime(every, feeds)))}
    assert index.keys() == expected.keys()
    for name, entry in index.items():
        assert_same(np.load(tmp_path / entry["file"]), expected[name])
    assert index["i"] | {"file": ""} == {
        "file": "",
        "node": "top",
        "shape": [1, 4],
        "type": "int64",
    }


@pytest.mark.parametrize(
    "x, lines",
    [
        (np.float32([1, -2]), "3f800000 c0000000"),
        (np.int16([-2, 258]), "fffe 0102"),
        (np.array([-1, 3], ml_dtypes.int4), "f 3"),
    ],
)
def test_hex_and_raw(x, lines, tmp_path):
    proto = model("(float[2] x) => (y) { y = Identity(x) }")
    proto.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    file = dumped(proto, {"x": x}, tmp_path, "hex")["y"]["file"]
    assert (tmp_path / file).read_text() == "".join(f"{line}\n" for line in lines.split())
    raw = dumped(proto, {"x": x}, tmp_path, "raw")["y"]["file"]
    assert (tmp_path / raw).read_bytes() == x.tobytes() and not (tmp_path / file).exists()


def test_a_name_does_not_choose_a_path(tmp_path):
    proto = model("(float[2] x) => (y) { t = Neg(x) y = Abs(t) }")
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = "../escaped"
    onnx.save(proto, tmp_path / "m.onnx")
    command("onnx-lower-run", "m.onnx", "--dump", "golden", cwd=tmp_path, check=True)
    assert "../escaped" in json.loads((tmp_path / "golden/index.json").read_text())
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "golden"}


def test_tensors_need_not_fit_in_memory_together(tmp_path):
    chain = " ".join(f"t{at + 1} = Neg(t{at})" for at in range(30))
    proto, x = model(f"(float[N] t0) => (t30) {{ {chain} }}"), np.ones(1 << 19, np.float32)
    dumped(proto, {"t0": x[:9]}, tmp_path)  # so that imports are not counted
    tracemalloc.start()
    dumped(proto, {"t0": x}, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * x.nbytes
