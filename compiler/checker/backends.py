"""A user's own back end as a system: a Python function, or a program."""

from __future__ import annotations

import importlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnx_lower.checker.runners import Feeds, save_model
from onnx_lower.data.messages import read_declared, write_messages
from onnx_lower.dialects.errors import Error, quoted

Factory: TypeAlias = Callable[[onnx.ModelProto], Callable[[Feeds], Sequence[Any]]]

DEFAULT_TIMEOUT = 60.0
_NOT_FOUND = 97  # the exit status of a function that cannot be imported


class Failure(Error):
    """The back end refused a piece, crashed on it or hung. That is a finding."""


def _results(given: Any, model: onnx.ModelProto) -> list[Any]:
    count = len(model.graph.output)
    if not isinstance(given, list | tuple) or len(given) != count:
        raise Failure(f"it did not give a list of {count} outputs")
    return [y if y is None or isinstance(y, list) else np.asarray(y) for y in given]


def run_factory(factory: Factory, model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    """It gets copies, as it may change what it is given."""
    own = onnx.ModelProto()
    own.CopyFrom(model)
    copies = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in feeds.items()}
    try:
        given = factory(own)(copies)
    except Exception as error:
        raise Failure(f"it refused: {traceback.format_exception_only(error)[0].strip()}") from error
    return _results(given, model)


@dataclass
class Command:
    """Each piece gets a process of its own, so that a crash or a hang ends only that."""

    words: Sequence[str]
    timeout: float
    environment: dict[str, str] | None = None

    @staticmethod
    def of_program(text: str, timeout: float) -> Command:
        try:
            words = [text] if os.path.isfile(text) else shlex.split(text)
        except ValueError as error:
            raise Error(f"cannot read the command {quoted(text)}: {error}") from None
        path = words and (shutil.which(words[0]) or shutil.which(words[0], path=os.curdir))
        if not path:
            raise Error(f"cannot run {quoted(text)}: there is no such executable")
        return Command([os.path.abspath(path), *words[1:]], timeout)

    @staticmethod
    def of_function(name: str, timeout: float) -> Command:
        paths = os.pathsep.join([os.getcwd(), *filter(None, sys.path)])
        words = [sys.executable, "-c", f"from {__name__} import serve; serve()", name]
        return Command(words, timeout, {**os.environ, "PYTHONPATH": paths})

    def __call__(self, model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
            folder = Path(scratch)
            save_model(model, folder)
            for name in "inputs", "outputs":
                (folder / name).mkdir()
            write_messages(
                folder / "inputs", "input", [(x.name, feeds[x.name]) for x in model.graph.input]
            )
            status = self._status(folder, log)
            if status:
                log.seek(max(log.tell() - 400, 0))
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                if status == _NOT_FOUND and self.environment:
                    raise Error(said)
                ending = (
                    f"crashed ({signal.strsignal(-status)})"
                    if status < 0
                    else f"refused (exit status {status})"
                )
                raise Failure(f"it {ending}{': ' * bool(said)}{said}")
            try:
                return read_declared(folder / "outputs", "output", model.graph.output)
            except Error as error:
                raise Failure(
                    f"it left no usable output: {str(error).replace(scratch, '.')}"
                ) from None

    def _status(self, folder: Path, log: Any) -> int:
        streams: Any = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        try:
            process = subprocess.Popen(
                [*self.words, str(folder)], env=self.environment, start_new_session=True, **streams
            )
        except OSError as error:
            raise Error(f"cannot run {quoted(self.words[0])}: {error.strerror}") from None
        try:
            return process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            raise Failure(f"it hung: there was no result after {self.timeout:g} s") from None
        finally:
            with suppress(ProcessLookupError):  # whatever it has started goes with it
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _imported(name: str) -> Any:
    """From `module:function`, or `path/to/file.py:function`."""
    module, _, function = name.rpartition(":")
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).parent))
        module = Path(module).stem
    return getattr(importlib.import_module(module), function)


def serve() -> None:
    """Makes a Python function a program."""
    name, folder = sys.argv[1], Path(sys.argv[2])
    try:
        factory = _imported(name)
    except Exception as error:
        print(f"cannot import {quoted(name)}: {' '.join(str(error).split())}")
        sys.exit(_NOT_FOUND)
    model = onnx.load(folder / "model.onnx")
    values = read_declared(folder / "inputs", "input", model.graph.input)
    try:
        results = run_factory(
            factory, model, dict(zip((x.name for x in model.graph.input), values))
        )
    except Failure as failure:
        sys.exit(" ".join(str(failure).removeprefix("it refused: ").split()))
    write_messages(
        folder / "outputs", "output", list(zip((y.name for y in model.graph.output), results))
    )
