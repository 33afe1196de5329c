"""The commands, on files as people have them."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest

import onnx_lower
from support import assert_same, command, model, values

W, X = values(30, 40), values(2, 30)


@pytest.fixture
def proto(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built = model(
        "(float[N,30] x) => (y) { [product] a = MatMul(x, w) y = Det(b) b = Reshape(a, s) }",
        w=W,
        s=np.int64([-1, 2, 2]),
    )
    onnx.save(built, "m.onnx")
    return built


def expected():
    return np.linalg.det((X @ W).reshape(-1, 2, 2))


def assert_refused(done, *words, status=1):
    assert done.returncode == status and "Traceback" not in done.stderr
    assert all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize("given", ["x.npy", "x=x.npy", "x.npz", "input_0.pb", "."])
def test_run_reads_each_kind_of_input(proto, given):
    np.save("x.npy", X)
    np.savez("x.npz", x=X)
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "input_0.pb")
    command(
        "onnx-lower-run",
        "m.onnx",
        "--engine",
        "interpreter",
        "-i",
        given,
        "-o",
        "y.npz",
        check=True,
    )
    assert_same(np.load("y.npz")["y"], expected(), atol=1e-3)


def test_the_stages_as_separate_commands(proto):
    np.save("x.npy", X)
    command("onnx-lower", "m.onnx", "--emit", "onnx", "--dim", "N=2", "-o", "a.mlir", check=True)
    command(
        "onnx-lower-opt",
        "a.mlir",
        "-p",
        "convert-onnx-to-torch",
        "--weights",
        "w.safetensors",
        "-o",
        "b.mlir",
        check=True,
    )
    command(
        "xdsl-opt",
        "a.mlir",
        "-p",
        "convert-onnx-to-torch,torch-simplify",
        "-o",
        "c.mlir",
        check=True,
    )
    for name in "a.mlir", "b.mlir", "c.mlir":
        command("onnx-lower-run", name, "-i", "x.npy", "-o", "y.npy", check=True)
        assert_same(np.load("y.npy"), expected(), atol=1e-3)


def test_reports(proto):
    done = command("onnx-lower", "m.onnx", "--timing", "--print-ir-after-all", check=True)
    assert "IR after import" in done.stderr and " ms" in done.stderr
    assert "MatMul" in command("onnx-lower", "m.onnx", "--summary", check=True).stdout
    profile = command("onnx-lower-run", "m.onnx", "--profile", check=True).stdout
    assert all(word in profile for word in ("median", "product", "interpreter"))
    assert (
        json.loads(command("onnx-lower-check", "m.onnx", "--json", check=True).stdout)["verdict"]
        == "agree"
    )


@pytest.mark.parametrize("name", ["m.onnxtxt", "m.textproto", "m.json"])
def test_text_formats(proto, name):
    onnx.save(proto, name)
    assert_same(onnx_lower.compile(name, "interpreter").run({"x": X}), [expected()], atol=1e-3)


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"", "empty"),
    ],
)
@pytest.mark.parametrize(
    "tool, status", [("onnx-lower", 1), ("onnx-lower-run", 1), ("onnx-lower-check", 2)]
)
def test_other_files_are_named(tmp_path, content, cause, tool, status):
    (tmp_path / "m.onnx").write_bytes(content)
    assert_refused(command(tool, tmp_path / "m.onnx"), "m.onnx", cause, status=status)


def with_external_weights(proto, folder, location):
    folder.mkdir(parents=True)
    weight = proto.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("location", ["../private", "absolute", "link"])
def test_external_data_stays_in_its_folder(proto, tmp_path, location):
    W.tofile(private := tmp_path / "private")
    path = with_external_weights(
        proto, tmp_path / "unpacked", location.replace("absolute", str(private))
    )
    (path.parent / "link").symlink_to(private)
    with pytest.raises(onnx_lower.Error, match="folder"):
        onnx_lower.lower(path)


def test_a_hugging_face_cache(proto, tmp_path):
    real = with_external_weights(proto, tmp_path / "blobs", "weights.bin")
    W.tofile(real.parent / "0a1b")
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/m.onnx")
    (snapshot / "weights.bin").symlink_to("../../blobs/0a1b")
    assert_same(onnx_lower.compile(snapshot / "model.onnx").run({"x": X}), [expected()], atol=1e-3)


def test_a_failure_leaves_earlier_files_alone(proto, tmp_path):
    original = (tmp_path / "m.onnx").read_bytes()
    (tmp_path / "out.mlir").write_text("earlier")
    assert_refused(command("onnx-lower", "m.onnx", "-o", "m.onnx"), "m.onnx")
    assert_refused(command("onnx-lower", "m.onnx", "--dim", "Q=1", "-o", "out.mlir"), "Q", "N")
    assert_refused(command("sh", "-c", "ulimit -f 2; onnx-lower m.onnx -o out.mlir"), "out.mlir")
    assert sorted(os.listdir()) == ["m.onnx", "out.mlir"]
    assert (tmp_path / "out.mlir").read_text() == "earlier"
    assert (tmp_path / "m.onnx").read_bytes() == original


def test_a_closed_pipe_is_quiet(proto):
    with subprocess.Popen(
        ["onnx-lower", "m.onnx"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_functions_that_expand_without_end_are_refused():
    head = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    doubling = "".join(
        f"{head} F{n} (a) => (c) {{ b = local.F{n + 1}(a) c = local.F{n + 1}(b) }}"
        for n in range(30)
    )
    graph = (
        f"(float x) => (y) {{ y = local.F0(x) }} {doubling} {head} F30 (a) => (c) {{ c = Neg(a) }}"
    )
    with pytest.raises(onnx_lower.Error, match=r"1,?000,?000"):
        onnx_lower.lower(model(graph))
