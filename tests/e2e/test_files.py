"""No command writes over a file that it read, and a failure names its cause."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_lower
from support import command, model, values

X = values(2, 30)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = model("(float[N,30] x) => (y) { a = Relu(x) y = MatMul(a, w) }", w=values(30, 40))
    onnx_lower.save(onnx_lower.lower(proto), "w.mlir", "w.safetensors")
    onnx.save(proto, "e.onnx", save_as_external_data=True, location="e.data")
    Path("case").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "case/input_0.pb")
    Path("case/output_0.pb").write_bytes(b"expected")
    Path("link.safetensors").symlink_to("w.safetensors")
    np.save("x.npy", X)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "onnx-lower e.onnx -o e.data",
        "onnx-lower e.onnx --outputs a -o e.data",
        "onnx-lower-check e.onnx --report e.data",
        "onnx-lower-check e.onnx -i x.npy --report x.npy",
        "onnx-lower-opt w.mlir -o w.safetensors",
        "onnx-lower-opt w.mlir -p torch-simplify -o j.mlir --weights link.safetensors",
        "onnx-lower-opt -o w.mlir < w.mlir",
        "onnx-lower-run e.onnx -i case -o case",
        "onnx-lower-run e.onnx -o case",
        "onnx-lower-run w.mlir -i x=x.npy -o ./x.npy",
    ],
)
def test_an_input_is_never_an_output(line):
    before = contents()
    done = command("sh", "-c", line)
    assert done.returncode and "is one of the inputs" in done.stderr
    assert contents() == before


def test_an_output_folder_holds_one_run():
    Path("out").mkdir()
    for name in "output_1.pb", "notes.txt":
        Path("out", name).write_text("earlier")
    command("onnx-lower-run", "e.onnx", "-i", "case", "-o", "out", check=True)
    assert sorted(os.listdir("out")) == ["notes.txt", "output_0.pb"]


def test_a_failed_write_names_its_cause():
    done = command("sh", "-c", "ulimit -f 8; onnx-lower-run e.onnx --dim N=999 -o y.npy")
    assert 'cannot write "y.npy": File too large' in done.stderr


@pytest.mark.parametrize("line", ["onnx-lower --summary", "onnx-lower-run", "onnx-lower-check"])
def test_a_name_that_the_terminal_cannot_show(line):
    proto = model("(float[3] x) => (y) { y = Neg(x) }")
    proto.graph.output[0].name = proto.graph.node[0].output[0] = "输出"
    onnx.save(proto, "m.onnx")
    done = command(*line.split(), "m.onnx", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and r"\u8f93\u51fa" in done.stdout


@pytest.mark.parametrize("name", ["m.onnxtxt", "m.mlir"])
def test_utf_16_is_named(name):
    Path(name).write_text("anything", encoding="utf-16")
    with pytest.raises(onnx_lower.Error, match=f"{name}.*UTF-16"):
        onnx_lower.compile(name)
