"""onnx-lower-compile: compile a model to a library that runs without Python."""

from __future__ import annotations

import argparse
import sys

from onnx_lower.tools._command import add_outputs_option, add_size_options, run_command


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="onnx-lower-compile",
        description="Compile an ONNX model or a .mlir file to a library with a C header.",
    )
    parser.add_argument("model", metavar="MODEL|FILE.mlir")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="NAME.so|NAME.o",
        help="NAME.h is written beside it",
    )
    parser.add_argument(
        "--target",
        metavar="TRIPLE",
        help="x86_64-, aarch64- or riscv64-linux-gnu (default: the host)",
    )
    parser.add_argument("--cpu", metavar="NAME", help="such as x86-64-v3, neoverse-n1 or rv64gcv")
    add_size_options(parser)
    add_outputs_option(parser)
    parser.add_argument(
        "--print-ir-after-all",
        action="store_true",
        help="show the loop form, the schedule and the LLVM IR, on standard error",
    )
    return parser.parse_args()


def _show(stage: str, text: str) -> None:
    sys.stderr.write(f"// ----- IR after {stage} -----\n{text}")


def _compile(args: argparse.Namespace) -> None:
    from onnx_lower import api

    api.compile_library(
        args.model,
        args.output,
        target=args.target,
        cpu=args.cpu,
        dims=dict(args.dim),
        shapes=dict(args.shape),
        outputs=args.outputs,
        show=_show if args.print_ir_after_all else None,
    )


def main() -> int:
    args = _arguments()
    return run_command("onnx-lower-compile", lambda: _compile(args))
