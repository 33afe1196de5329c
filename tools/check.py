"""onnx-lower-check: compare a system with a reference, and find the node at fault."""

from __future__ import annotations

import argparse
import sys

from onnx_lower.tools._command import add_input_options, add_size_options, run_command

COULD_NOT_RUN = 2


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="onnx-lower-check",
        description="Compare a system with a reference, and find the first node at fault.",
        epilog=(
            "The exit status is 0 when no node is at fault, 1 when one is, and 2 when it could "
            "not run."
        ),
    )
    parser.add_argument("model")
    parser.add_argument(
        "--system",
        choices=["native", "interpreter", "iree", "iree-linalg", "iree-onnx"],
        default="native",
    )
    parser.add_argument(
        "--reference",
        default="onnxruntime",
        metavar="onnxruntime|onnx.reference|FOLDER",
        help="a folder holds stored inputs and outputs",
    )
    add_input_options(parser)
    add_size_options(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        help="relative error allowed in floats (default: by element type)",
    )
    parser.add_argument(
        "--save",
        metavar="FOLDER",
        help="write the smallest model that shows the fault, as a test case",
    )
    parser.add_argument(
        "--report", metavar="FILE.html", help="write a page with the error along the graph"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser.parse_args()


def _show_progress(text: str) -> None:
    print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _check(args: argparse.Namespace) -> int:
    import json
    from pathlib import Path

    from onnx_lower.checker import check
    from onnx_lower.checker.page import page
    from onnx_lower.data.files import output_stream, require_not_input
    from onnx_lower.dialects.errors import Error

    progress = _show_progress if sys.stderr.isatty() else lambda text: None
    options = {
        "dims": dict(args.dim),
        "shapes": dict(args.shape),
        "seed": args.seed,
        "tolerance": args.tolerance,
    }
    try:
        report = check(
            args.model,
            args.system,
            args.reference,
            args.input,
            trace=bool(args.report),
            progress=progress,
            **options,
        )
    except Error as error:
        if args.json:
            print(json.dumps({"verdict": "error", "error": str(error)}))
        raise
    finally:
        progress("")
    print(json.dumps(report.as_json(), indent=2) if args.json else report)
    if args.report:
        require_not_input(Path(args.report))
    if args.save and report.fault:
        report.save(args.save)
    if args.report:
        with output_stream(Path(args.report)) as stream:
            stream.write(page(report).encode(errors="replace"))
    return int(not report.ok)


def main() -> int:
    args = _arguments()
    return run_command("onnx-lower-check", lambda: _check(args), failure=COULD_NOT_RUN)
