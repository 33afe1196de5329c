"""Reads a model and its external data, from wherever it is given."""

from __future__ import annotations

import mmap
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnx_lower.data.files import UTF_16_ADVICE, file_contents, is_utf_16, protect
from onnx_lower.dialects.dtypes import decoded
from onnx_lower.dialects.errors import Error, Invalid, quoted
from onnx_lower.dialects.onnx.ordering import all_tensors
from onnx_lower.dialects.onnx.protos import no_external_data
from onnx_lower.importer.mapping import IN_MODEL_FILE, without_payloads

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto

_MAX_TEXT_NESTING = 200  # of brackets; ONNX's text parser has no limit of its own
_LOOKALIKES = [
    (b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (b"<!doctype html", "an HTML page; download the raw file"),
    (b"<html", "an HTML page; download the raw file"),
    (b"pk\x03\x04", "a zip archive, such as a PyTorch checkpoint; unpack it or export it to ONNX"),
    (b"\x80\x02", "a pickle, such as an old PyTorch checkpoint; export it to ONNX"),
    (b"\x1f\x8b", "a gzip archive; unpack it"),
    (b"gguf", "a GGUF file"),
    (b"builtin.module", "MLIR text"),
]


def _why_unreadable(data: memoryview, cause: object) -> str:
    start = bytes(data[:256]).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if is_utf_16(data):
        return UTF_16_ADVICE
    for magic, description in _LOOKALIKES:
        if start.startswith(magic):
            return f"is not an ONNX model but {description}"
    if start[8:10] == b'{"':
        return "is not an ONNX model but a safetensors file, which holds only weights"
    detail = (
        " ".join(decoded(cause.args[0]).split())[:300]
        if isinstance(cause, Exception) and cause.args and isinstance(cause.args[0], str | bytes)
        else cause
    )
    return f"is truncated, damaged or not an ONNX model: {detail}" if len(data) else "is empty"


def _parse_text(data: memoryview, form: str) -> ModelProto:
    text = str(data, "utf-8-sig")
    codes = np.frombuffer(data, np.uint8)
    brackets = codes[np.isin(codes, list(b"{}()"))]
    if (
        np.cumsum(np.where(np.isin(brackets, list(b"{(")), 1, -1)).max(initial=0)
        > _MAX_TEXT_NESTING
    ):
        raise ValueError("brackets nest too deeply")
    with warnings.catch_warnings(action="ignore"):
        return onnx.load_model_from_string(text, form)


class LoadedModel:
    """A model whose large tensors are still in their files.

    With `borrow`, tensors are views of the mapped files, which must not change while they are
    used. Otherwise each is read into memory of its own.
    """

    def __init__(self, source: ModelSource, borrow: bool = False) -> None:
        self.borrow, self.path = borrow, None
        self.files: dict[str, tuple[Path | None, memoryview]] = {}
        if isinstance(source, ModelProto):
            self.model = source
        elif isinstance(source, bytes | bytearray | memoryview):
            self.model = self._parse(memoryview(source).cast("B"), "the model", "protobuf")
        elif isinstance(source, str | os.PathLike):
            self.path = Path(source)
            form = onnx.serialization.registry.get_format_from_file_extension(
                self.path.suffix.lower()
            )
            self.model = self._parse(
                file_contents(self.path), quoted(str(source)), form or "protobuf"
            )
        else:
            raise Error(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")

    def _parse(self, data: memoryview, name: str, form: str) -> ModelProto:
        self.files[IN_MODEL_FILE] = self.path if isinstance(data.obj, mmap.mmap) else None, data
        try:
            model = (
                ModelProto.FromString(without_payloads(data))
                if form == "protobuf"
                else _parse_text(data, form)
            )
        except (DecodeError, ValueError) as error:
            raise Error(f"{name} {_why_unreadable(data, error)}") from None
        except Exception as error:  # each text format has an error class of its own
            if form == "protobuf":
                raise
            raise Error(f"{name} {_why_unreadable(data, error)}") from None
        if not model.HasField("graph"):
            raise Error(f"{name} {_why_unreadable(data, 'it has no graph')}")
        return model

    def protect_data_files(self) -> None:
        """Also the data of tensors that are never read is the user's, and must not be replaced."""
        locations = {
            decoded(entry.value)
            for tensor in all_tensors(self.model)
            for entry in tensor.external_data
            if entry.key == "location"
        }
        for location in locations - {IN_MODEL_FILE} if self.path else ():
            with suppress(Invalid):
                protect(self._locate(location))

    def _locate(self, location: str) -> Path:
        """Links may lead anywhere below the model's folder, or beside the real model file.

        The second is how a Hugging Face cache is laid out. No link can reach any other file.
        """
        assert self.path is not None
        relative = Path(location.replace("\\", "/"))
        if (
            "\0" in location
            or relative.anchor
            or Path(os.path.normpath(relative)).parts[:1] == ("..",)
        ):
            raise Invalid(f"its data file {quoted(location)} is outside the model's folder")
        target = Path(os.path.realpath(self.path.parent / relative))
        folder, real_model = (
            Path(os.path.realpath(path)) for path in (self.path.parent, self.path)
        )
        if not target.is_relative_to(folder) and target.parent != real_model.parent:
            raise Invalid(
                f"its data file {quoted(location)} is a link that leaves the model's folder"
            )
        if not target.is_file():
            raise Invalid(f"its data file {quoted(location)} is missing")
        return target

    def read(self, tensor: TensorProto, size: int) -> Any:
        entries = {entry.key: decoded(entry.value) for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset") or 0)
        if location not in self.files:
            if self.path is None:
                no_external_data(tensor, size)
            target = self._locate(location)
            self.files[location] = target, file_contents(target)
        path, data = self.files[location]
        length = int(entries.get("length") or 0) or size
        if length != size:
            raise Invalid(f"{length} bytes of data, where the type and shape need {size}")
        if not 0 <= offset <= len(data) - size:
            raise Invalid(f"its data file {quoted(location)} is too short: {len(data)} bytes")
        if self.borrow or path is None:
            return (
                data[offset : offset + size]
                if self.borrow
                else np.array(data[offset : offset + size])
            )
        return np.fromfile(
            path, np.uint8, size, offset=offset
        )  # copying from the map would count twice
