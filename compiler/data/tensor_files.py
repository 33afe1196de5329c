"""Inputs and outputs as files: .npy, .npz, .pb and ONNX test-data folders."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_lower.data.files import input_stream, output_folder, output_stream, protect
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.errors import Error, quoted

if TYPE_CHECKING:
    from onnx_lower.dialects.signature import Input


def data_folder(path: Path) -> Path:
    """A test-data folder, given that or the case around it."""
    return path / "test_data_set_0" if (path / "test_data_set_0").is_dir() else path


def _as_declared(array: Array, declared: Input | None) -> Array:
    """NumPy's files keep only the width of the types that it does not know."""
    if declared is None or array.dtype.kind != "V":
        return array
    dtype = declared.type.tensor.dtype
    return array.view(dtype) if array.itemsize == dtype.itemsize else array


def _read_folder(path: Path, inputs: Mapping[str, Input]) -> dict[str, Any]:
    from onnx_lower.data.messages import read_message  # only these files need ONNX

    feeds = {}
    for index, declared in enumerate(inputs.values()):
        if (file := data_folder(path) / f"input_{index}.pb").exists():
            own, value = read_message(file, declared.type.container)
            feeds[own if own in inputs else declared.name] = value
    if inputs and not feeds:
        raise Error(f"cannot read {quoted(str(path))}: it has no input_0.pb")
    return feeds


def _read_arrays(path: Path) -> Array | dict[str, Array]:
    with input_stream(path) as stream:
        try:
            loaded = np.load(stream)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
            plain = "it is not a .npy, .npz or .pb file of plain tensors"
            reason = plain if "pickle" in str(error) else error
            raise Error(f"cannot read {quoted(str(path))}: {reason}") from None


def _read(path: Path, name: str | None, inputs: Mapping[str, Input], free: str) -> dict[str, Any]:
    """`free` is the first input that has no value yet, if there is one."""
    if path.is_dir():
        return _read_folder(path, inputs)
    if path.suffix.lower() == ".pb":
        from onnx_lower.data.messages import read_message

        declared = inputs.get(name or free)
        own, value = read_message(path, declared.type.container if declared else "")
        return {name or (own if own in inputs else free): value}
    arrays = _read_arrays(path)
    if isinstance(arrays, dict):
        by_place = {f"arr_{at}": key for at, key in enumerate(inputs) if f"arr_{at}" not in inputs}
        arrays = {by_place.get(own, own): array for own, array in arrays.items()}
    else:
        arrays = {name or (path.stem if path.stem in inputs or not free else free): arrays}
    return {key: _as_declared(array, inputs.get(key)) for key, array in arrays.items()}


def read_inputs(arguments: Sequence[str], declared: Sequence[Input]) -> dict[str, Any]:
    """Each argument is `PATH` or `NAME=PATH`. An unnamed tensor goes to the next free input."""
    inputs, feeds = {given.name: given for given in declared}, dict[str, Any]()
    for argument in arguments:
        named = [name for name in inputs if argument.startswith(f"{name}=")]
        name = max(named, key=len, default=None)
        if name is None and "=" in argument and not os.path.exists(argument):
            name = argument.partition("=")[0]
        path = Path(argument if name is None else argument[len(name) + 1 :])
        feeds |= _read(path, name, inputs, next((key for key in inputs if key not in feeds), ""))
    return feeds


def storable(x: Array) -> Array:
    """NumPy's format can hold neither objects without pickling them nor the narrow types."""
    if x.dtype == dtypes.STRING:
        return x.astype(str)
    return x if x.dtype.isbuiltin == 1 else dtypes.widened(x)


def write_outputs(path: Path, values: Sequence[tuple[str, Any]]) -> None:
    """As one .npy, a .npz by name, or else a folder of .pb files."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz"):
        from onnx_lower.data.messages import write_messages

        if any(path.glob("input_*.pb")):  # a test case, whose outputs are the expected ones
            for expected in path.glob("output_*.pb"):
                protect(expected)
        with output_folder(path, replaces=r"output_\d+\.pb") as folder:
            return write_messages(folder, "output", values)
    all_arrays = all(isinstance(value, np.ndarray) for _, value in values)
    if not all_arrays or (suffix == ".npy" and len(values) != 1):
        raise Error(f"these outputs do not fit a {suffix} file; give a folder")
    with output_stream(path) as stream:
        if suffix == ".npy":  # given a real file, NumPy writes by itself and loses any cause
            return np.save(SimpleNamespace(write=stream.write), storable(values[0][1]))
        with zipfile.ZipFile(stream, "w") as archive:  # `savez` takes some names for its options
            for name, array in dict(values).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, storable(array))
