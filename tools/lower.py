"""onnx-lower: lower an ONNX model to torch, linalg, TOSA or StableHLO."""

from __future__ import annotations

import argparse
import gc
import itertools
import os
import sys
import time

from onnx_lower.tools._command import (
    add_names_option,
    add_outputs_option,
    add_size_options,
    run_command,
)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="onnx-lower", description="Lower an ONNX model to torch, linalg, TOSA or StableHLO."
    )
    parser.add_argument("model", help="an ONNX file, binary or text")
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="the file to write (default: standard output)"
    )
    parser.add_argument(
        "--emit",
        choices=["onnx", "torch", "linalg", "tosa", "stablehlo"],
        default="torch",
        help="the dialect (default: torch)",
    )
    parser.add_argument(
        "--weights",
        metavar="inline|elide|FILE.safetensors",
        help="default: inline, but elide when writing to a terminal",
    )
    parser.add_argument(
        "--whole-ops",
        action="store_true",
        help="keep layer norms and means whole, as GELU and attention are",
    )
    add_names_option(
        parser, "--keep", "ONNX_OP|NODE", "make each of these nodes a call, for a kernel of yours"
    )
    add_names_option(parser, "--decompose", "TORCH_OP", "take these ops apart")
    add_size_options(parser)
    add_outputs_option(parser)
    parser.add_argument(
        "--summary", action="store_true", help="describe the model; IR is written only with -o"
    )
    parser.add_argument(
        "--print-ir-after-all",
        action="store_true",
        help="show the IR after each pass, on standard error",
    )
    parser.add_argument(
        "--timing", action="store_true", help="show the time of each stage, on standard error"
    )
    return parser.parse_args()


def _lower(args: argparse.Namespace) -> int:
    clock = [("", time.perf_counter())]
    from pathlib import Path

    from xdsl.dialects.builtin import ModuleOp

    from onnx_lower.importer import import_model
    from onnx_lower.importer.files import LoadedModel
    from onnx_lower.importer.inputs import Surgery
    from onnx_lower.lowering.ir.graph import Graph
    from onnx_lower.pipeline import Choices, emitted
    from onnx_lower.running.locking import compiling
    from onnx_lower.text.printing import write_stage
    from onnx_lower.text.saving import default_weights, save_module

    def finished(stage: str, result: ModuleOp | Graph | None = None) -> None:
        clock.append((stage, time.perf_counter()))
        if args.print_ir_after_all and result is not None:
            sys.stderr.buffer.write(f"// ----- IR after {stage} -----\n".encode())
            write_stage(result, sys.stderr.buffer)

    finished("start-up")
    with compiling():
        loaded = LoadedModel(args.model, borrow=True)
        choices = Choices(args.emit, args.whole_ops, args.keep, args.decompose)
        module = import_model(
            loaded, Surgery(dict(args.dim), dict(args.shape), args.outputs), args.keep
        )
        finished("import", module)
        if args.summary:
            from onnx_lower.text.summary import summarize

            text, complete = summarize(module, choices)
            print(text, file=sys.stderr if args.output == "-" else sys.stdout)
            if not complete or not args.output:
                return 0 if complete else 1
        result = emitted(module, choices, finished)
        if args.emit == "torch":
            finished("write ops")
        output = Path(args.output) if args.output else None
        save_module(result, output, args.weights or default_weights(output))
        finished("print")
    for (_, start), (stage, end) in itertools.pairwise(clock) if args.timing else ():
        print(f"{stage:24}{(end - start) * 1e3:9.1f} ms", file=sys.stderr)
    return 0


def main() -> int:
    args = _arguments()
    gc.disable()
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # starting its threads would take longer than any fold
    status = run_command("onnx-lower", lambda: _lower(args))
    gc.freeze()  # spares the collection at exit
    return status
