"""Every file is read and written through here, so that no output can replace an input."""

from __future__ import annotations

import codecs
import mmap
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from onnx_lower.dialects.errors import Error, quoted

UTF_16_ADVICE = "has the encoding UTF-16; save it as UTF-8"


class Ledger:
    """The files that were read or written while it was open. None of them may be written."""

    def __init__(self) -> None:
        # By device and inode, which sees through links and other spellings of a path.
        self.inputs: dict[tuple[int, int], tuple[Path, os.stat_result]] = {}
        self.outputs: set[str] = set()

    @contextmanager
    def open(self) -> Iterator[Ledger]:
        token = _OPEN.set((*_OPEN.get(), self))
        try:
            yield self
        finally:
            _OPEN.reset(token)
            self.outputs.clear()

    def require_unchanged(self) -> None:
        """For whoever is about to read the same files again."""
        for path, before in self.inputs.values():
            with _failures("read", path):
                now = path.stat()
            if _version(now) != _version(before):
                raise Error(f"{quoted(str(path))} has changed since it was compiled")


_OPEN: ContextVar[tuple[Ledger, ...]] = ContextVar("ledgers", default=())


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _failures(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot {action} {quoted(str(path))}: {error.strerror or error}") from None


def _record(path: Path, status: os.stat_result) -> None:
    for ledger in _OPEN.get():
        ledger.inputs[status.st_dev, status.st_ino] = path.absolute(), status


def protect(path: Path) -> None:
    """Counts a file as an input, if it exists, though it is not read."""
    with suppress(OSError, ValueError):
        _record(path, path.stat())


@contextmanager
def input_stream(path: Path) -> Iterator[IO[bytes]]:
    if "\0" in str(path):
        raise Error(f"cannot read {quoted(str(path))}: no path can hold a null character")
    with _failures("read", path), open(path, "rb") as stream:
        _record(path, os.fstat(stream.fileno()))
        yield stream


def file_contents(path: Path) -> memoryview:
    """Mapped where that is possible; a pipe is read."""
    with input_stream(path) as stream:
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size:
            return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        return memoryview(stream.read())


def is_utf_16(data: bytes | memoryview) -> bool:
    """PowerShell's `>` and Notepad's "Unicode" write it."""
    return bytes(data[:2]) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def standard_input() -> bytes:
    _record(Path("stdin"), os.fstat(sys.stdin.fileno()))  # the shell may have opened a file
    return sys.stdin.buffer.read()


def require_not_input(path: Path) -> None:
    """Writing checks this by itself; call it to fail before other outputs are written."""
    if os.path.isfile(path):
        status = path.stat()
        if any((status.st_dev, status.st_ino) in ledger.inputs for ledger in _OPEN.get()):
            raise Error(f"the output {quoted(str(path))} is one of the inputs")


def _claim(path: Path) -> Path:
    """The file that a write to `path` replaces."""
    require_not_input(path)
    target = os.path.realpath(path)
    for ledger in _OPEN.get()[:1]:
        if target in ledger.outputs:
            raise Error(f"two outputs cannot both be {quoted(str(path))}")
        ledger.outputs.add(target)
    return Path(target)


@contextmanager
def output_stream(path: Path | None) -> Iterator[IO[bytes]]:
    """Standard output, or a new file that replaces `path` only once it is complete."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with _failures("write", path):
        if path.exists() and not path.is_file():  # a device or a pipe
            with open(path, "wb") as stream:
                yield stream
            return
        target = _claim(path)
        partial = target.with_name(f".{os.urandom(8).hex()}.part")
        try:
            with open(partial, "xb") as stream:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield stream
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def output_folder(path: Path, replaces: str) -> Iterator[Path]:
    """A scratch folder whose files move into `path` once they are all complete.

    `replaces` is a pattern for the names that an earlier run may have left beside the new files.
    Those go, so that the folder never mixes two runs.
    """
    import tempfile

    with _failures("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        home = path if path.is_dir() else path.parent
        with tempfile.TemporaryDirectory(dir=home, prefix=".") as name:
            yield (scratch := Path(name))
            new = {path / f.relative_to(scratch): f for f in scratch.rglob("*") if f.is_file()}
            stale = [
                file
                for folder in {target.parent for target in new}
                for file in folder.glob("*")
                if re.fullmatch(replaces, file.name) and file not in new
            ]
            for target in (*new, *stale):
                _claim(target)
            for target, file in new.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
            for file in stale:
                file.unlink()
