"""Lowering a model and loading its text, as processes, beside torch-mlir: lowering.py MODEL..."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

TORCH_MLIR = """
import sys
from torch_mlir import ir, passmanager
from torch_mlir.dialects import torch
from torch_mlir.extras import onnx_importer
from torch_mlir.tools.import_onnx import __main__ as command

model = onnx_importer.ModelInfo(command.load_onnx_model(command.parse_arguments(sys.argv[2:])))
torch.register_dialect(context := ir.Context())
module = model.create_module(context=context).operation
onnx_importer.NodeImporter.define_function(model.main_graph, module).import_all()
pipeline = "builtin.module(torch-onnx-to-torch-backend-pipeline)"
passmanager.PassManager.parse(pipeline, context).run(module)
open(sys.argv[1], "w").write(module.get_asm())
"""
LOAD = "import sys, onnx_lower; onnx_lower.load(sys.argv[1])"
# It prints without the weights, so that the time is that of parsing.
PARSE = ["torch-mlir-opt", "--mlir-elide-resource-strings-if-larger=8", "-o", "/dev/null"]


def seconds(*command):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        if subprocess.run(command, capture_output=True).returncode:
            return float("nan")
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    print(
        f"{'seconds':20} {'onnx-lower':>11} {'torch-mlir':>11} {'load':>11} {'torch-mlir-opt':>15}"
    )
    for model in map(Path, sys.argv[1:]):
        opsets = onnx.load(model, load_external_data=False).opset_import
        upgrade = ["--opset-version", "17"] * any(not o.domain and o.version < 17 for o in opsets)
        with tempfile.TemporaryDirectory() as scratch:
            text, options = (
                Path(scratch) / "model.mlir",
                ["--data-dir", model.parent, "--temp-dir", scratch],
            )
            theirs = seconds(sys.executable, "-c", TORCH_MLIR, text, model, *options, *upgrade)
            ours = seconds("onnx-lower", model, "-o", text)
            load, parse = seconds(sys.executable, "-c", LOAD, text), seconds(*PARSE, text)
        print(
            f"{model.parent.name:20} {ours:11.2f} {theirs:11.2f} {load:11.2f} {parse:15.2f}",
            flush=True,
        )
