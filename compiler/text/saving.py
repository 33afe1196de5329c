"""Writes outputs whole or not at all."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp

from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.names import text_attribute
from onnx_lower.text.printing import ModulePrinter, write_module


@contextmanager
def output_stream(path: Path | None, inputs: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """Standard output, or a new file that replaces `path` only once it is complete."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        if path.exists() and not path.is_file():  # a device or a pipe
            with open(path, "wb") as stream:
                yield stream
            return
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise Error(f"the output {quoted(str(path))} is one of the inputs")
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{os.urandom(8).hex()}.part")
        try:
            with open(partial, "xb") as stream:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield stream
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write {quoted(str(path))}: {error.strerror}") from None


@contextmanager
def output_folder(path: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `path` once they are all complete."""
    import tempfile

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            dir=path if path.is_dir() else path.parent, prefix="."
        ) as scratch:
            yield Path(scratch)
            for file in [file for file in Path(scratch).rglob("*") if file.is_file()]:
                target = path / file.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
    except OSError as error:
        raise Error(f"cannot write {quoted(str(path))}: {error.strerror}") from None


def save_module(
    module: ModuleOp, path: Path | None, weights: str = "inline", inputs: Iterable[Path] = ()
) -> None:
    """`weights` is `inline`, `elide`, or the path of a safetensors file to write."""
    inputs = list(inputs)
    with ExitStack() as outputs:
        stream = outputs.enter_context(output_stream(path, inputs))
        if weights in ("inline", "elide"):
            return write_module(module, stream, elide=weights == "elide")
        from onnx_lower.text.weight_files import CHECKSUM, WEIGHT_FILE, checksum, write_weights

        if not weights.endswith(".safetensors"):
            raise Error(f"weights must be inline, elide or FILE.safetensors, not {quoted(weights)}")
        if path is not None and os.path.realpath(path) == os.path.realpath(weights):
            raise Error("the IR and its weights cannot be one file")
        found = ModulePrinter()
        found.text(module)
        relative = os.path.relpath(weights, path.parent if path else ".").replace(os.sep, "/")
        own = module.attributes
        module.attributes = own | {
            WEIGHT_FILE: text_attribute(relative),
            CHECKSUM: text_attribute(checksum(found.weights)),
        }
        try:
            stream.write(ModulePrinter().text(module))
        finally:
            module.attributes = own
        stream.flush()  # a full disk must show before the weights replace any earlier ones
        write_weights(found.weights, outputs.enter_context(output_stream(Path(weights), inputs)))
