"""Runs a library that `onnx-lower-compile` wrote. This imports none of xDSL, ONNX and LLVM."""

from __future__ import annotations

import ctypes
import json
import os
import platform
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from onnx_lower.data.arrays import copied_from, keyed_rows
from onnx_lower.data.feeds import checked_feeds
from onnx_lower.data.files import file_contents, protect
from onnx_lower.dialects.dtypes import DType, from_onnx
from onnx_lower.dialects.errors import Error, RunError, quoted

VERSION = 1  # of the C interface, and of the description
MARK = b"onnx-lower library: "  # its description follows, in JSON


class _TensorType(NamedTuple):
    """As much of the torch dialect's type as the data of a call needs."""

    shape: tuple[int | None, ...]
    dtype: DType
    container: str = ""

    @property
    def tensor(self) -> Self:
        return self


class Port(NamedTuple):
    name: str
    onnx_type: int
    shape: tuple[int | None, ...]
    dims: tuple[str, ...] = ()
    keys: tuple[int | str, ...] = ()  # with these, each row of an output is a dictionary
    limit: int | None = None  # of an input's elements, where they are indices

    @property
    def type(self) -> _TensorType:
        return _TensorType(self.shape, from_onnx(self.onnx_type))


class Description(NamedTuple):
    version: int
    prefix: str
    processor: str
    weights: str  # the name of their file, if they have one
    inputs: Sequence[Port]
    outputs: Sequence[Port]


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("type", ctypes.c_int32),
    )


def _description(path: Path) -> Description:
    """It is read as data, so that no other library's code is ever run."""
    contents: Any = file_contents(path).obj
    try:
        if (start := contents.find(MARK)) < 0:
            raise ValueError
        version, *fields = json.loads(contents[start + len(MARK) : contents.find(b"\0", start)])
        if version > VERSION:
            raise Error(
                f"{quoted(str(path))} has interface {version}, and needs a later onnx-lower"
            )
        *names, inputs, outputs = fields
        ports = (
            [Port._make(tuple(x) if isinstance(x, list) else x for x in port) for port in side]
            for side in (inputs, outputs)
        )
        about = Description._make([version, *names, *ports])
    except (ValueError, TypeError):
        raise Error(f"{quoted(str(path))} is not a library of onnx-lower-compile's") from None
    if about.processor != platform.machine():
        raise Error(f"{quoted(str(path))} is for {about.processor}, not for {platform.machine()}")
    sections_start = int.from_bytes(contents[40:48], "little")  # ELF has their table last
    if sections_start >= len(contents):
        raise Error(f"{quoted(str(path))} is cut short")
    return about


_files_seen: dict[Path, list[int]] = defaultdict(list)


def _loaded(path: Path) -> ctypes.CDLL:
    """The system goes by a path's spelling, so a file that has been replaced gets a new one."""
    seen, inode = _files_seen[path], path.stat().st_ino
    seen += [inode] * (inode not in seen)
    try:
        return ctypes.CDLL(f"{path.parent}{'/.' * seen.index(inode)}/{path.name}")
    except OSError as error:
        raise Error(f"cannot load {quoted(str(path))}: {str(error).rpartition(': ')[2]}") from None


class LibraryProgram:
    """It is used as a `Program` is. Each run that is under way has a session of its own."""

    defaulted_inputs: Sequence[Any] = ()

    def __init__(self, path: Path, threads: int | None) -> None:
        self._path, self._threads = path.resolve(), threads or 0
        about = self._about = _description(path)
        self.inputs: Sequence[Any] = about.inputs
        self.output_names = [port.name for port in about.outputs]
        self._weights = self._path.with_name(Path(about.weights).name or self._path.name)
        protect(self._weights)
        library, pointer = _loaded(self._path), ctypes.c_void_p

        def function(name: str, *types: Any) -> Any:
            return ctypes.CFUNCTYPE(*types)((f"{about.prefix}_{name}", library))

        self._create = function("create_with_weights", pointer, ctypes.c_int32, ctypes.c_char_p)
        self._run = function("run", ctypes.c_int32, pointer, pointer, pointer)
        self._error = function("error", ctypes.c_char_p, pointer)
        # By process, as the threads of a session do not survive a fork.
        self._idle: dict[int, list[int]] = defaultdict(list)
        destroy, idle = function("destroy", None, pointer), self._idle
        weakref.finalize(self, lambda: list(map(destroy, idle[os.getpid()]))).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return LibraryProgram, (self._path, self._threads)

    def index_limits(self) -> dict[str, int]:
        return {port.name: port.limit for port in self.inputs if port.limit is not None}

    def _session(self) -> int:
        with suppress(IndexError):
            return self._idle[os.getpid()].pop()
        session: int = self._create(self._threads, os.fsencode(self._weights))
        return session

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        values = checked_feeds(inputs, self.inputs)
        arrays = [np.asarray(values[port.name], order="C") for port in self.inputs]
        given, results = (_Tensor * len(arrays))(), (_Tensor * len(self.output_names))()
        for at, (x, port) in enumerate(zip(arrays, self.inputs)):
            shape = (ctypes.c_int64 * len(port.shape))(*x.shape[: len(port.shape)])
            given[at] = _Tensor(x.ctypes.data, shape, len(shape), port.onnx_type)
        session = self._session()
        try:
            if self._run(session, given, results):
                raise RunError(self._error(session).decode(errors="replace"))
            outputs = [
                copied_from(y.data, tuple(y.shape[: y.rank]), from_onnx(y.type)) for y in results
            ]
        finally:
            self._idle[os.getpid()].append(session)
        return [
            keyed_rows(y, port.keys) if port.keys else y
            for y, port in zip(outputs, self._about.outputs)
        ]
