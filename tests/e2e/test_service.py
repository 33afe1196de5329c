"""Programs inside an application: sessions, pickles, forks, signals and containers."""

import os
import pickle
import subprocess
import sys

import onnx
import onnxruntime as runtime
import pytest

import onnx_lower
from onnx_lower.native.runtime.cores import usable_cores
from support import ENGINES, assert_same, command, model, values

W, X = values(30, 40), values(2, 30)
SIGNATURE = "(float[batch,30] x, float[30,40] w) => (float[batch,40] y, float[?,40] z)"
DENSE = model(f"{SIGNATURE} {{ y = MatMul(x, w) z = Relu(y) }}", w=W)


def test_a_session_answers_as_onnxruntimes_does():
    proto = onnx.ModelProto.FromString(DENSE.SerializeToString())
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    proto.producer_name, proto.doc_string = "maker", "about"
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    ours, theirs = (
        cls(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
        for cls in (onnx_lower.InferenceSession, runtime.InferenceSession)
    )
    for getter in "get_inputs", "get_overridable_initializers":
        found, wanted = (
            [(x.name, x.type, x.shape) for x in getattr(s, getter)()] for s in (ours, theirs)
        )
        assert found == wanted
    assert [(y.name, y.type) for y in ours.get_outputs()] == [
        (y.name, y.type) for y in theirs.get_outputs()
    ]
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)
    assert ours.get_providers() == theirs.get_providers()
    for names in None, [], ["z"], ["z", "y"]:
        assert_same(ours.run(names, {"x": X}), theirs.run(names, {"x": X}))
    with pytest.raises(onnx_lower.Error, match=r'"q".*"y", "z"'):
        ours.run(["q"], {"x": X})


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("source", [DENSE, onnx_lower.lower(DENSE)], ids=["model", "module"])
def test_a_program_pickles(engine, source):
    copy = pickle.loads(pickle.dumps(onnx_lower.compile(source, engine)))
    assert_same(copy.run({"x": X})[0], X @ W)


def test_a_large_model_is_read_again_only_if_it_is_unchanged(tmp_path):
    w, path = values(1500, 1500), tmp_path / "m.onnx"
    onnx.save(model("(float x) => (y) { y = Mul(x, w) }", w=w), path)
    program = onnx_lower.compile(path, "interpreter")
    assert_same(pickle.loads(pickle.dumps(program)).run({"x": 2.0}), [2 * w])
    path.write_bytes(b"")
    assert_same(program.run({"x": 3.0}), [3 * w])
    with pytest.raises(onnx_lower.Error, match=r"m\.onnx.* has changed"):
        pickle.dumps(program)


def test_errors_pickle():
    with pytest.raises(onnx_lower.Error) as raised:
        onnx_lower.lower(model("(float[2] x) => (y) { y = local.Unknown(x) }"))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.problems) == (
        raised.type,
        str(raised.value),
        raised.value.problems,
    )


def script(code):
    return [sys.executable, "-c", f"import sys; sys.path[:0] = {sys.path!r}\n{code}"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_compiles():
    code = """
import os, signal, threading, time, onnx_lower
from support import model, values
x = values(3, 999)  # imports numpy.random, which a fork must not find half done
def work(size):
    proto = model(f"(float[N,{size}] x) => (y) {{ t = Transpose(x) y = MatMul(x, t) }}")
    return onnx_lower.compile(proto).run({"x": x[:, :size]})
threading.Thread(target=lambda: [work(size) for size in range(1, 999)], daemon=True).start()
for _ in range(5):
    time.sleep(0.03)
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(work(7)[0].shape != (3, 3))
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""
    command(*script(code), check=True)


def test_an_interrupt_ends_a_long_run_and_leaves_the_program_usable():
    code = """
import signal, threading, os, numpy as np, onnx_lower
from support import model
nodes = " ".join(f"x{n + 1} = MatMul(x{n}, x{n})" for n in range(2000))
program = onnx_lower.compile(model(f"(float[N,N] x0) => (x2000) {{ {nodes} }}"), threads=2)
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    program.run({"x0": np.eye(3000, dtype="f4")})
except KeyboardInterrupt:
    print(program.run({"x0": np.eye(200, dtype="f4")})[0].sum())
"""
    done = subprocess.run(script(code), capture_output=True, text=True, timeout=60)
    assert done.stdout == "200.0\n", done.stderr


@pytest.mark.parametrize(
    "files, limited",
    [
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "50000 100000"}, True),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, False),
        (
            {
                "proc/self/cgroup": "3:memory:/x\n2:cpu,cpuacct:/docker/x",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            True,
        ),
        ({}, False),
    ],
)
def test_a_cpu_quota_limits_the_threads(tmp_path, monkeypatch, files, limited):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == (1 if limited else 64)
