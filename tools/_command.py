"""What the commands share: common options, and ending without a traceback."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onnx_lower.dialects.errors import Error


def _is_size(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 20


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not _is_size(size.strip()):
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, not {text!r}")
    return name, int(size)


def _shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, _, sizes = text.rpartition("=")
    words = sizes.strip("[]() ").replace(",", "x").replace(" ", "").lower().split("x")
    if not name or not all(word == "?" or _is_size(word) for word in words if words != [""]):
        raise argparse.ArgumentTypeError(f"expected INPUT=1x3x?x?, not {text!r}")
    return name, tuple(None if word == "?" else int(word) for word in words if word)


def count(text: str) -> int:
    if not _is_size(text):
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def add_size_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dim",
        type=_dim,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="pin a named dimension",
    )
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="INPUT=1x3x?x?",
        help="set an input's shape; ? frees a size",
    )


def _names(text: str) -> list[str]:
    return [name.replace("\0", ",") for name in text.replace("\\,", "\0").split(",")]


def add_names_option(parser: argparse.ArgumentParser, option: str, kind: str, purpose: str) -> None:
    help_text = f"{purpose}; write a comma in a name as \\,"
    parser.add_argument(
        option, type=_names, action="extend", default=[], metavar=f"{kind},...", help=help_text
    )


def add_outputs_option(parser: argparse.ArgumentParser) -> None:
    add_names_option(parser, "--outputs", "TENSOR", "cut the model at these tensors")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]PATH",
        help="a .npy or .pb file for one input, or a .npz file or a test-data folder for several",
    )
    parser.add_argument(
        "--seed", type=count, default=0, help="for the inputs that are generated (default 0)"
    )


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """On a terminal, one line that is written over, and wiped at the end."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")


def _interrupt(number: int, frame: object) -> None:
    raise SystemExit(128 + number)  # unwinds, so that no partial file is left


def run_command(name: str, command: Callable[[], int | None], failure: int = 1) -> int:
    signal.signal(signal.SIGTERM, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    from onnx_lower.data.files import Ledger

    try:
        with Ledger().open():
            status = command() or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (Error, MemoryError, OSError) as error:
        if isinstance(error, OSError):  # or Python would fail again, flushing as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141  # as if killed by SIGPIPE
        print(f"{name}: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return failure
