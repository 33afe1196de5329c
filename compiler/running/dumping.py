"""Writes every tensor of a model to a file of its own, each as soon as it has been computed."""

from __future__ import annotations

import binascii
import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, Literal, TypeAlias

import numpy as np

from onnx_lower.data.files import output_folder
from onnx_lower.data.tensor_files import storable
from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import U8, Array, decoded
from onnx_lower.dialects.literals import raw_bytes
from onnx_lower.dialects.onnx.ordering import given_names, in_order, needed_names, origin_of
from onnx_lower.dialects.torch.operands import Unary
from onnx_lower.dialects.torch.record import TorchOp
from onnx_lower.importer import import_model
from onnx_lower.importer.files import LoadedModel, ModelSource
from onnx_lower.importer.inputs import Surgery
from onnx_lower.lowering.ir.graph import Graph, Node
from onnx_lower.running.locking import compiling
from onnx_lower.running.program import Program
from onnx_lower.running.source import Source

Format: TypeAlias = Literal["npy", "raw", "hex"]

_SUFFIXES = {"npy": "npy", "raw": "bin", "hex": "hex"}
_OWN_FILES = r"tensor_\d+\.(npy|bin|hex)"
_LINES_AT_A_TIME = 1 << 18


def _write_hex(x: Array, stream: IO[bytes]) -> None:
    """Each element's bits as a line, with the highest digit first."""
    bits, elements = dtypes.bits(x.dtype), raw_bytes(x).reshape(-1, x.itemsize)
    for start in range(0, len(elements), _LINES_AT_A_TIME):
        part = elements[start : start + _LINES_AT_A_TIME, ::-1] & (2 ** min(bits, 8) - 1)
        digits = np.frombuffer(binascii.b2a_hex(part.tobytes()), U8).reshape(len(part), -1)
        lines = np.pad(digits[:, -bits // 4 :], [(0, 0), (0, 1)], constant_values=ord("\n"))
        stream.write(lines.tobytes())


class _Folder:
    def __init__(self, path: Path, form: Format) -> None:
        self.path, self.form = path, form
        self.index: dict[str, dict[str, Any]] = {}

    def write(self, name: str, node: str | None, value: Any) -> None:
        if isinstance(value, list):
            for at, item in enumerate(value):
                self.write(f"{name}[{at}]", node, item)
        if not isinstance(value, np.ndarray):
            return
        form = "npy" if value.dtype == dtypes.STRING else self.form
        file = f"tensor_{len(self.index):05}.{_SUFFIXES[form]}"
        with open(self.path / file, "wb") as stream:
            if form == "npy":  # given a real file, NumPy writes by itself and loses any cause
                np.save(SimpleNamespace(write=stream.write), storable(value))
            elif form == "raw":
                stream.write(raw_bytes(value).data)
            else:
                _write_hex(value, stream)
        of = dtypes.name_of(value.dtype)
        self.index[name] = {"file": file, "node": node, "shape": list(value.shape), "type": of}


def _makers(loaded: LoadedModel, outputs: Sequence[str]) -> dict[str, str | None]:
    """For each tensor that the outputs need, or else for all, the node that makes it."""
    graph = loaded.model.graph
    order = in_order(list(graph.node), outputs or None)
    needed = {*outputs, *(name for index in order for name in needed_names(graph.node[index]))}
    makers: dict[str, str | None] = {
        name: None for name in given_names(graph) if not outputs or name in needed
    }
    for index in order:
        origin = origin_of(graph.node[index], index)
        label = origin.name or f"{origin.op_type}#{index}"
        makers |= dict.fromkeys(filter(None, graph.node[index].output), label)
    return makers


def _tap(sinks: Sequence[Callable[[Any], None]], graph: Graph) -> None:
    """Each result goes to its sink right after its node, and so need not be kept."""
    taps = defaultdict(list)
    nodes = set(graph.body.nodes)
    for sink, value in zip(sinks, graph.body.results):
        tap = Node(TorchOp("tap", Unary, NotImplemented, sink), Unary(value), None)
        taps[value.node if value.node in nodes else None].append(tap)
    graph.body.nodes = taps[None] + [x for node in graph.body.nodes for x in (node, *taps[node])]
    graph.body.results, graph.outputs = (), []


def dump(
    model: ModelSource,
    feeds: Mapping[str, Any],
    folder: Path,
    form: Format,
    surgery: Surgery,
    progress: Callable[[str], None],
) -> None:
    """The interpreter computes them: it fuses nothing, and frees each tensor after its last use."""
    with compiling():
        loaded = LoadedModel(model)
        makers = _makers(loaded, surgery.outputs)
        source = Source(partial(import_model, loaded, replace(surgery, outputs=[*makers])), False)
    with output_folder(folder, replaces=_OWN_FILES) as scratch:
        files = _Folder(scratch, form)

        def sink(name: str, value: Any) -> None:
            progress(f"writing tensors: {len(files.index)} of {len(makers)}")
            files.write(decoded(name), makers[name], value)

        tap = partial(_tap, [partial(sink, name) for name in makers])
        Program(source, "interpreter", None, edit=tap).run(feeds)
        (scratch / "index.json").write_text(json.dumps(files.index, indent=1))
