"""Inputs and outputs as files: .npy, .npz, .pb and ONNX test-data folders."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.onnx.protos import tensor_literal
from onnx_lower.dialects.signature import Input
from onnx_lower.dialects.types import ListType, OptionalType, TorchType, innermost
from onnx_lower.text.saving import output_folder, output_stream


def read_message(path: Path, of: TorchType | None = None) -> tuple[str, Any]:
    """The name and the value in a .pb file."""
    data = path.read_bytes()
    if isinstance(of, OptionalType):
        optional = onnx.OptionalProto.FromString(data)
        return optional.name, numpy_helper.to_optional(optional)
    if isinstance(of, ListType):
        sequence = onnx.SequenceProto.FromString(data)
        return sequence.name, [tensor_literal(tensor).array for tensor in sequence.tensor_values]
    literal = tensor_literal(onnx.TensorProto.FromString(data))
    return literal.name, literal.array


def data_folder(path: Path) -> Path:
    """A test-data folder, given that or the case around it."""
    return path / "test_data_set_0" if (path / "test_data_set_0").is_dir() else path


def _as_declared(array: Any, declared: Input | None) -> Any:
    """NumPy's files keep only the width of the types that it does not know."""
    dtype = declared and innermost(declared.type).dtype
    return (
        array.view(dtype)
        if dtype is not None and array.dtype.kind == "V" and array.itemsize == dtype.itemsize
        else array
    )


def _read(
    path: Path, name: str | None, inputs: Mapping[str, Input], unfilled: Sequence[str]
) -> dict[str, Any]:
    order = list(inputs)
    if path.is_dir():
        files = [
            file
            for index in range(len(order))
            if (file := data_folder(path) / f"input_{index}.pb").exists()
        ]
        if order and not files:
            raise Error("it has no input_0.pb")
        read = [
            (order[at := int(file.stem[6:])], *read_message(file, inputs[order[at]].type))
            for file in files
        ]
        return {own if own in inputs else place: value for place, own, value in read}
    if path.suffix.lower() == ".pb":
        first = name or next(iter(unfilled), "")
        own, value = read_message(path, inputs[first].type if first in inputs else None)
        return {name or (own if own in inputs else first): value}
    with open(path, "rb") as stream:
        loaded = np.load(stream)
        if not isinstance(loaded, np.ndarray):
            unnamed = {
                f"arr_{index}": key
                for index, key in enumerate(order)
                if f"arr_{index}" not in inputs
            }
            return {
                (key := unnamed.get(own, own)): _as_declared(loaded[own], inputs.get(key))
                for own in loaded.files
            }
    name = name or (path.stem if path.stem in inputs else next(iter(unfilled), path.stem))
    return {name: _as_declared(loaded, inputs.get(name))}


def read_inputs(arguments: Sequence[str], declared: Sequence[Input]) -> dict[str, Any]:
    """Each argument is `PATH` or `NAME=PATH`. An unnamed tensor goes to the next free input."""
    inputs, feeds = {given.name: given for given in declared}, dict[str, Any]()
    for argument in arguments:
        name = max(
            (name for name in inputs if argument.startswith(f"{name}=")), key=len, default=None
        )
        if name is None and "=" in argument and not os.path.exists(argument):
            name = argument.partition("=")[0]
        path = Path(argument if name is None else argument[len(name) + 1 :])
        try:
            feeds |= _read(path, name, inputs, [key for key in inputs if key not in feeds])
        except (
            OSError,
            ValueError,
            EOFError,
            TypeError,
            DecodeError,
            zipfile.BadZipFile,
            Error,
        ) as error:
            reason = (
                "it is not a .npy, .npz or .pb file of plain tensors"
                if "pickle" in str(error)
                else error
            )
            raise Error(
                f"cannot read {quoted(str(path))}: {getattr(error, 'strerror', None) or reason}"
            ) from None
    return feeds


def write_messages(folder: Path, kind: str, values: Sequence[tuple[str, Any]]) -> None:
    for index, (name, value) in enumerate(values):
        encode: Any = numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_array
        message = onnx.OptionalProto(name=name) if value is None else encode(value, name)
        (folder / f"{kind}_{index}.pb").write_bytes(message.SerializeToString())


def write_outputs(path: Path, values: Sequence[tuple[str, Any]], inputs: Sequence[Path]) -> None:
    """As one .npy, a .npz by name, or else a folder of .pb files."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz"):
        with output_folder(path) as folder:
            return write_messages(folder, "output", values)
    if not all(isinstance(value, np.ndarray) for _, value in values) or (
        suffix == ".npy" and len(values) != 1
    ):
        raise Error(f"these outputs do not fit a {suffix} file; give a folder")
    # NumPy's format can hold neither objects without pickling them nor the narrow types.
    arrays = {
        name: x.astype(str)
        if x.dtype == dtypes.STRING
        else x
        if x.dtype.isbuiltin == 1
        else dtypes.widened(x)
        for name, x in values
    }
    with output_stream(path, inputs) as stream:
        if suffix == ".npy":
            return np.save(stream, next(iter(arrays.values())))
        with zipfile.ZipFile(
            stream, "w"
        ) as archive:  # `savez` would take some names for its options
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)
