"""Compiled libraries: from C, from Python, and on other processors under qemu."""

import ctypes
import pickle
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_lower
from onnx_lower.native.library import weights
from onnx_lower.running.library import _Tensor
from support import ROOT, assert_same, command, feeds_for, model, onnxruntime, read_case, values

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

UPSCALE = ROOT / "examples/upscale.onnxtxt"
PRINTED = "4 3 8 6\n2 1 4 2\n"
DENSE = model("(float[N,131] x) => (y) { a = MatMul(x, w) y = Softmax(a) }", w=values(131, 77) / 11)


def library(proto, folder, **options):
    onnx_lower.compile_library(proto, folder / "model.so", **options)
    return onnx_lower.compile(folder / "model.so")


def run_c(folder, source, *objects, compiler="cc", runner=(), flags=()):
    arguments = "-I", folder, *flags, source, *objects, "-lm", "-lpthread", "-o", folder / "program"
    built = command(compiler, "-Wall", "-Werror", *arguments)
    assert built.returncode == 0, built.stderr
    return command(*runner, folder / "program", cwd=folder)


@pytest.mark.parametrize("suffix", [".o", ".so"])
def test_the_c_example(suffix, tmp_path):
    path = tmp_path / f"upscale{suffix}"
    command("onnx-lower-compile", UPSCALE, "-o", path, check=True)
    assert run_c(tmp_path, ROOT / "examples/upscale.c", path).stdout == PRINTED


@pytest.mark.parametrize(
    "family, cpu, emulated",
    [
        ("aarch64", "generic", "max"),
        ("riscv64", "rv64gc", "rv64"),
        ("riscv64", "rv64gcv", "rv64,v=true"),
    ],
)
def test_other_processors(family, cpu, emulated, tmp_path):
    compiler, qemu = f"{family}-linux-gnu-gcc", f"qemu-{family}"
    if not shutil.which(compiler) or not shutil.which(qemu):
        pytest.skip(f"needs {compiler} and {qemu}")
    onnx_lower.compile_library(UPSCALE, tmp_path / "upscale.o", target=family, cpu=cpu)
    how = {"compiler": compiler, "runner": [qemu, "-cpu", emulated], "flags": ["-static"]}
    assert (
        run_c(tmp_path, ROOT / "examples/upscale.c", tmp_path / "upscale.o", **how).stdout
        == PRINTED
    )


@pytest.mark.skipif(
    not shutil.which("aarch64-linux-gnu-gcc") or not shutil.which("qemu-aarch64"),
    reason="needs qemu and a cross compiler",
)
def test_arms_dot_product_of_bytes(tmp_path):
    w, x = values(64, 5, dtype=np.int8), np.arange(0, 256, 4)
    graph = "(uint8[1,64] x) => (y) <uint8 z={9}> { y = MatMulInteger(x, w, z) }"
    path = tmp_path / "m.o"
    onnx_lower.compile_library(model(graph, w=w), path, target="aarch64", cpu="neoverse-n1")
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "m.h"
        int main(void) {
          uint8_t data[64];
          for (int at = 0; at < 64; at++) data[at] = 4 * at;
          onnx_lower_tensor x = {data, m_inputs[0].shape, 2, 2};
          if (m_run(m_create(1), &x, &x)) return 4;
          for (int at = 0; at < 5; at++) printf("%d ", ((int32_t *)x.data)[at]);
        }""")
    how = {"compiler": "aarch64-linux-gnu-gcc", "flags": ["-static"]}
    done = run_c(tmp_path, tmp_path / "main.c", path, runner=["qemu-aarch64", "-cpu", "max"], **how)
    assert list(map(int, done.stdout.split())) == ((x - 9) @ w).tolist()
    assert command("qemu-aarch64", "-cpu", "cortex-a53", tmp_path / "program").returncode == 4


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu"
)
def test_an_older_processor_gets_a_message(tmp_path):
    onnx_lower.compile_library(UPSCALE, tmp_path / "upscale.o", cpu="x86-64-v3")
    runner = "qemu-x86_64", "-cpu", "Nehalem"
    done = run_c(tmp_path, ROOT / "examples/upscale.c", tmp_path / "upscale.o", runner=runner)
    assert done.returncode == 4 and "this processor lacks a feature" in done.stderr


def test_two_models_in_one_program_and_an_output_that_is_fed_back(tmp_path):
    reverse = "<int64[3] i={2,1,0}> { y = Gather(x, i) }"
    onnx_lower.compile_library(model(f"(float[3] x) => (y) {reverse}"), tmp_path / "a.o")
    onnx_lower.compile_library(model("(float[3] x) => (y) { y = Neg(x) }"), tmp_path / "2-b.o")
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "a.h"
        #include "2-b.h"
        int main(void) {
          float data[] = {1, 2, 3};
          onnx_lower_tensor x = {data, a_inputs[0].shape, 1, 1};
          a_session *a = a_create(1);
          _2_b_session *b = _2_b_create(0);
          for (int turn = 0; turn < 3; turn++) if (a_run(a, &x, &x)) return 1;
          if (_2_b_run(b, &x, &x)) return 1;
          for (int at = 0; at < 3; at++) printf("%g ", ((float *)x.data)[at]);
          a_destroy(a), _2_b_destroy(b);
        }""")
    assert (
        run_c(tmp_path, tmp_path / "main.c", tmp_path / "a.o", tmp_path / "2-b.o").stdout
        == "-3 -2 -1 "
    )


@pytest.mark.parametrize("name", ["decoder_dynamo", "unet_dynamo", "four_bits_script"])
def test_exported_models(name, tmp_path):
    case = Path(__file__).parent / "exported" / name
    (tolerances, sets), program = read_case(case), library(case / "model.onnx", tmp_path)
    for feeds, expected in sets:
        assert_same(program.run(feeds), expected, **tolerances)


@pytest.mark.parametrize("emit", ["onnx", "torch", "linalg"])
def test_our_text_compiles(emit, tmp_path):
    onnx_lower.save(onnx_lower.lower(DENSE, emit=emit), tmp_path / "m.mlir")
    feeds = feeds_for(DENSE)
    assert_same(library(tmp_path / "m.mlir", tmp_path).run(feeds), onnxruntime(DENSE, feeds))


def test_errors_name_their_cause_and_leave_the_session_usable(tmp_path):
    proto = model("""(float[3] x, int64[N] i, int64[1] n) => (y, z) {
        ["100%s */"] y = Gather(x, i) [huge] z = ConstantOfShape(n) }""")
    onnx_lower.compile_library(proto, tmp_path / "model.so")
    code = ctypes.CDLL(tmp_path / "model.so")
    code.model_create.restype, code.model_error.restype = ctypes.c_void_p, ctypes.c_char_p
    session, outputs = ctypes.c_void_p(code.model_create(1)), (_Tensor * 2)()

    def run(x=np.float32([5, 6, 7]), i=np.int64([-1]), n=np.int64([2])):  # noqa: B008
        kinds = [onnx.helper.np_dtype_to_tensor_dtype(a.dtype) for a in (x, i, n)]
        given = [
            (a.ctypes.data, a.ctypes.shape_as(ctypes.c_int64), a.ndim, kind)
            for a, kind in zip((x, i, n), kinds)
        ]
        return code.model_run(session, (_Tensor * 3)(*given), outputs), code.model_error(
            session
        ).decode()

    assert run(x=np.ones(3)) == (1, 'input "x" must have the type 1 (float32), not 11')
    assert run(x=np.ones((3, 1), "f")) == (1, 'input "x" must have the rank 1, not 2')
    assert run(x=np.ones(4, "f")) == (1, 'input "x" must have the size 3 on axis 0, not 4')
    assert run(i=np.int64([0, -4])) == (
        2,
        'node "100%s */" (Gather #0): index -4 is out of range for size 3',
    )
    status, message = run(n=np.int64([2**62]))
    assert status == 3 and "huge" in message and "not enough memory" in message
    assert run() == (0, "") and ctypes.c_float.from_address(outputs[0].data).value == 7
    code.model_destroy(session)


def test_names_stay_inside_the_header_s_comment(tmp_path):
    proto = model('(float["*/ b\\\\"] "*/ #error") => (y) { y = Neg("*/ #error") }')
    onnx_lower.compile_library(proto, tmp_path / "m.o")
    assert command("cc", "-fsyntax-only", "-Wall", "-Werror", tmp_path / "m.h").returncode == 0


def test_weights_in_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MAX_EMBEDDED", 0)
    onnx_lower.compile_library(UPSCALE, tmp_path / "upscale.so")
    example = tmp_path, ROOT / "examples/upscale.c", tmp_path / "upscale.so"
    assert run_c(*example).stdout == PRINTED
    feeds = feeds_for(DENSE)
    assert_same(library(DENSE, tmp_path).run(feeds), onnxruntime(DENSE, feeds))
    (tmp_path / "model.weights").replace(tmp_path / "upscale.weights")
    assert "of another model" in run_c(*example).stderr


def test_loading_imports_no_compiler(tmp_path):
    library(DENSE, tmp_path)
    code = """import sys; from onnx_lower.tools import run
sys.argv[1:] = ["model.so", "-o", "y.npy"]
assert run.main() == 0 and not {"xdsl", "onnx", "llvmlite"} & set(sys.modules)"""
    done = command(sys.executable, "-c", code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert np.allclose(np.load(tmp_path / "y.npy").sum(1), 1)


def test_a_library_that_was_replaced_is_loaded_anew(tmp_path):
    programs = [
        library(model(f"(float[1] x) => (y) {{ y = {op}(x) }}"), tmp_path) for op in ("Neg", "Sqrt")
    ]
    assert [program.run({"x": [4.0]})[0][0] for program in programs] == [-4, 2]


def test_threads_and_pickles(tmp_path):
    program = pickle.loads(pickle.dumps(library(DENSE, tmp_path)))
    inputs = [{"x": values(rows, 131)} for rows in (0, 1, 300, 999)] * 4
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(program.run, inputs)), [onnxruntime(DENSE, x) for x in inputs])


def test_only_our_libraries_are_loaded(tmp_path):
    library(DENSE, tmp_path)
    data = (tmp_path / "model.so").read_bytes()
    cases = {"model.onnx": data, "other.so": b"\x7fELF", "short.so": data[: len(data) - 9000]}
    for name, contents in cases.items():
        (tmp_path / name).write_bytes(contents)
        with pytest.raises(onnx_lower.Error, match=name):
            onnx_lower.compile(tmp_path / name)


@pytest.mark.parametrize(
    "graph, options, said",
    [
        ("(float[2] x) => (y) { [words] y = Cast<to=8>(x) }", {}, '"words".*strings'),
        ("(float[2] x) => (y) { y = Neg(x) }", {"cpu": "z80"}, "cpu must be one of"),
        ("(float[2] x) => (y) { y = Neg(x) }", {"target": "wasm32"}, "target must be one of"),
    ],
)
def test_refusals_write_nothing(graph, options, said, tmp_path):
    with pytest.raises(onnx_lower.Error, match=said):
        library(model(graph), tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_missing_linker_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(onnx_lower.Error, match=r"needs a linker.*no-such-cc"):
        library(DENSE, tmp_path)


def test_the_stages_can_be_printed(tmp_path):
    done = command("onnx-lower-compile", UPSCALE, "-o", tmp_path / "m.o", "--print-ir-after-all")
    assert all(
        word in done.stderr for word in ("for ", "epilogue: row_function", "define ptr @m_create")
    )
