"""Writes a module to a file, with its weights inside or beside it."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from onnx_lower.data.files import output_stream
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.literals import WeightNames
from onnx_lower.dialects.names import text_attribute
from onnx_lower.text.printing import Printable, module_text, write_module


def default_weights(path: Path | None) -> str:
    """Nobody wants to read weights on a terminal."""
    return "elide" if (path is None or str(path) == "-") and sys.stdout.isatty() else "inline"


def save_module(module: Printable, path: Path | None, weights: str = "inline") -> None:
    """`weights` is `inline`, `elide`, or the path of a safetensors file to write."""
    with ExitStack() as outputs:
        stream = outputs.enter_context(output_stream(path))
        if weights in ("inline", "elide"):
            return write_module(module, stream, elide=weights == "elide")
        from onnx_lower.text.weight_files import CHECKSUM, WEIGHT_FILE, checksum, write_weights

        if not weights.endswith(".safetensors"):
            raise Error(f"weights must be inline, elide or FILE.safetensors, not {quoted(weights)}")
        if path is not None and os.path.realpath(path) == os.path.realpath(weights):
            raise Error("the IR and its weights cannot be one file")
        weight_stream = outputs.enter_context(output_stream(Path(weights)))
        found = WeightNames()
        module_text(module, found)
        relative = os.path.relpath(weights, path.parent if path else ".").replace(os.sep, "/")
        pointers = {WEIGHT_FILE: relative, CHECKSUM: checksum(found.arrays)}
        attributes = {name: text_attribute(text) for name, text in pointers.items()}
        stream.write(module_text(module, WeightNames(), **attributes))
        stream.flush()  # a full disk must show before the weights replace any earlier ones
        write_weights(found.arrays, weight_stream)
