"""How time and memory grow from 10,000 nodes to 100,000, in each stage: scale.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from common import model_from

STAGES = {
    "onnx-lower": "import onnx_lower.tools.lower as t; sys.argv[1:] = model, '-o', text; t.main()",
    "load the text": "onnx_lower.load(text)",
    "compile, interpreter": "onnx_lower.compile(model, 'interpreter')",
    "compile, native": "onnx_lower.compile(model, 'native')",
}
TIMED = """
import re, sys, time, onnx_lower
model, text = sys.argv[1:]
start = time.perf_counter()
{}
seconds = time.perf_counter() - start
print(seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
STEPS = ["Tanh({0})", "Add({0}, {1})", "MatMul({0}, w)", "Relu({0})", "Mul({0}, {1})"]


def chain(count):
    lines = (
        f"v{i + 1} = " + STEPS[i % len(STEPS)].format(f"v{i}", f"v{max(i - 3, 0)}")
        for i in range(count)
    )
    return model_from(f"(float[N,8] v0, float[8,8] w) => (v{count}) {{ {' '.join(lines)} }}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for count in 10_000, 100_000:
            onnx.save(chain(count), Path(scratch) / f"{count}.onnx")
        for stage, code in STAGES.items():
            files = [
                [f"{scratch}/{count}.{suffix}" for suffix in ("onnx", "mlir")]
                for count in (10_000, 100_000)
            ]
            runs = [
                subprocess.check_output([sys.executable, "-c", TIMED.format(code), *pair]).split()
                for pair in files
            ]
            (small, _), (large, peak) = ([float(word) for word in run] for run in runs)
            print(
                f"{stage:22} {small:6.2f} s {large:6.2f} s {large / small:5.1f}x "
                f"{peak / 1024:6.0f} MiB",
                flush=True,
            )
