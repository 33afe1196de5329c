"""onnx-lower-check: compare a system with a reference, and find the node at fault."""

from __future__ import annotations

import argparse

from onnx_lower.tools._command import (
    add_input_options,
    add_size_options,
    count,
    progress_line,
    run_command,
)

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
    system = parser.add_mutually_exclusive_group()
    system.add_argument(
        "--system",
        default="native",
        help="native (the default), interpreter, iree, iree-linalg, iree-onnx, tosa, stablehlo, "
        "or your own back end as MODULE:FUNCTION",
    )
    system.add_argument(
        "--command", metavar="PROGRAM", help="your own back end, run as PROGRAM FOLDER"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=60,
        metavar="SECONDS",
        help="for your back end on one piece (default 60)",
    )
    parser.add_argument(
        "--steps",
        type=count,
        default=0,
        metavar="N",
        help="allow quantized values to be N steps off",
    )
    parser.add_argument(
        "--all", action="store_true", help="find every faulty node, and group them by operator"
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


def _check(args: argparse.Namespace) -> int:
    import json
    from pathlib import Path

    from onnx_lower.checker import check
    from onnx_lower.checker.page import page
    from onnx_lower.data.files import output_stream, require_not_input
    from onnx_lower.dialects.errors import Error

    options = {
        name: getattr(args, name) for name in ("seed", "tolerance", "steps", "command", "timeout")
    }
    options |= {"dims": dict(args.dim), "shapes": dict(args.shape)}
    options |= {"all_faults": args.all, "trace": bool(args.report)}
    try:
        with progress_line() as progress:
            report = check(
                args.model, args.system, args.reference, args.input, progress=progress, **options
            )
    except Error as error:
        if args.json:
            print(json.dumps({"verdict": "error", "error": str(error)}))
        raise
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
