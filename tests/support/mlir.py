"""Runs linalg text with upstream MLIR's passes and its JIT, which the torch-mlir wheel holds."""

import ctypes

import numpy as np
from torch_mlir import ir, runtime
from torch_mlir.dialects import torch
from torch_mlir.execution_engine import ExecutionEngine
from torch_mlir.passmanager import PassManager

BUFFERS = (
    "copy-before-write bufferize-function-boundaries allow-return-allocs-from-loops "
    "function-boundary-type-conversion=identity-layout-map"
)
PASSES = [
    "inline",
    "func.func(refback-generalize-tensor-pad,refback-generalize-tensor-concat)",
    f"one-shot-bufferize{{{BUFFERS}}}",
    "func.func(refback-munge-memref-copy,convert-linalg-to-loops)",
    "expand-strided-metadata,lower-affine,convert-scf-to-cf",
    "func.func(refback-expand-ops-for-llvm,arith-expand{include-bf16},convert-math-to-llvm)",
    "convert-math-to-libm,convert-bufferization-to-memref,finalize-memref-to-llvm",
    *(f"convert-{dialect}-to-llvm" for dialect in ("arith", "func", "cf", "ub")),
    "reconcile-unrealized-casts",
]


def run_in_mlir(text, feeds, like):
    """`like` are arrays of the results' ranks and types."""
    with ir.Context() as context:
        context.enable_multithreading(False)
        torch.register_dialect(context)
        module = ir.Module.parse(text.decode())
        module.body.operations[0].attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
        PassManager.parse(f"builtin.module({','.join(PASSES)})").run(module.operation)
        engine = ExecutionEngine(module, opt_level=0)
    kinds = [type(runtime.get_ranked_memref_descriptor(np.array(y))) for y in like]
    fields = [(f"result{at}", kind) for at, kind in enumerate(kinds)]
    results = type("Results", (ctypes.Structure,), {"_fields_": fields})()
    arrays = [np.array(x, order="C") for x in feeds.values()]
    arguments = [results, *map(runtime.get_ranked_memref_descriptor, arrays)]
    engine.invoke("main", *(ctypes.pointer(ctypes.pointer(x)) for x in arguments))
    return [_array(getattr(results, name), y.dtype) for (name, _), y in zip(fields, like)]


def _array(memref, dtype):
    shape = tuple(getattr(memref, "shape", ()))
    size = int(np.prod(shape)) * dtype.itemsize
    start = (
        ctypes.cast(memref.aligned, ctypes.c_void_p).value or 0
    ) + memref.offset * dtype.itemsize
    return np.frombuffer(ctypes.string_at(start, size) if size else b"", dtype).reshape(shape)
