"""onnx-lower-run: run a model, lowered IR or a compiled library."""

from __future__ import annotations

import argparse
import time

from onnx_lower.tools._command import (
    add_input_options,
    add_outputs_option,
    add_size_options,
    count,
    progress_line,
    run_command,
)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="onnx-lower-run",
        description=(
            "Run a model, a .mlir file or a library. With no inputs, seeded random ones are used."
        ),
    )
    parser.add_argument("model", metavar="MODEL|FILE.mlir|FILE.so")
    parser.add_argument("--engine", choices=["native", "interpreter"], default="native")
    parser.add_argument(
        "--threads", type=count, help="for the native engine (default: all usable cores)"
    )
    add_input_options(parser)
    parser.add_argument(
        "--random", action="store_true", help="generate the inputs that are not given"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="save the outputs: a .npz, a .npy, or a folder of .pb files",
    )
    add_size_options(parser)
    add_outputs_option(parser)
    parser.add_argument("--dump", metavar="FOLDER", help="write every tensor, and index.json")
    parser.add_argument("--dump-format", choices=["npy", "raw", "hex"], default="npy")
    parser.add_argument("--benchmark", action="store_true", help="time repeated runs")
    parser.add_argument(
        "--profile",
        action="store_true",
        help="show the time by ONNX node, and what the interpreter ran",
    )
    return parser.parse_args()


def _run(args: argparse.Namespace) -> None:
    from pathlib import Path

    from onnx_lower import api
    from onnx_lower.data.describe import describe, describe_times, time_calls
    from onnx_lower.data.random_inputs import run_on_random_inputs
    from onnx_lower.data.tensor_files import read_inputs, write_outputs
    from onnx_lower.dialects.errors import Error, quoted
    from onnx_lower.interpreter.profile import Profile

    if args.dump and (api.is_ir_path(args.model) or api.is_library_path(args.model)):
        raise Error("--dump needs an ONNX model, as only that has its tensors' names")
    start, profile = time.perf_counter(), Profile()
    surgery = {"dims": dict(args.dim), "shapes": dict(args.shape), "outputs": args.outputs}
    program = api.compile(
        args.model,
        args.engine,
        threads=args.threads,
        profile=profile if args.profile else None,
        **surgery,
    )
    compiled, feeds = time.perf_counter(), read_inputs(args.input, program.inputs)
    if args.random or not args.input:
        limits = program.index_limits()
        feeds, results = run_on_random_inputs(program.inputs, limits, program.run, feeds, args.seed)
    else:
        results = program.run(feeds)
    outputs = list(zip(program.output_names, results))
    if args.output:
        write_outputs(Path(args.output), outputs)
    else:
        print("\n".join(f"{quoted(name)}: {describe(value)}" for name, value in outputs))
    if args.dump:
        from onnx_lower.importer.inputs import Surgery
        from onnx_lower.running.dumping import dump

        place = Path(args.dump), args.dump_format
        with progress_line() as progress:
            dump(args.model, feeds, *place, Surgery(**surgery), progress)
    if args.benchmark or args.profile:
        profile.nodes.clear()
        times = time_calls(lambda: program.run(feeds), seconds=2)
        print(f"compiled in {compiled - start:.2f} s; {describe_times(times)}")
        if args.profile:
            print(profile.table(len(times)))


def main() -> int:
    args = _arguments()
    return run_command("onnx-lower-run", lambda: _run(args))
