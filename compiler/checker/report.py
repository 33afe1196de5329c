"""What a check found."""

from __future__ import annotations

import io
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from onnx_lower import api
from onnx_lower.checker.comparison import Difference, tolerance_of, typical_magnitude
from onnx_lower.checker.pieces import Piece
from onnx_lower.checker.runners import save_model
from onnx_lower.data.describe import shape_of
from onnx_lower.data.files import Ledger, output_folder
from onnx_lower.data.tensor_files import write_messages
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.names import Origin
from onnx_lower.text.printing import write_module

_SAVED_FILES = r"(input|output)_\d+\.pb|weights\.bin"


@dataclass
class FaultyNode:
    origin: Origin
    attributes: dict[str, str]
    inputs: dict[str, str]

    @staticmethod
    def of(origin: Origin, node: onnx.NodeProto, values: dict[str, Any]) -> FaultyNode:
        printed = {
            a.name: str(onnx.helper.printable_attribute(a)).partition(" = ")[2]
            for a in node.attribute
        }
        return FaultyNode(
            origin, printed, {name: shape_of(values[name]) for name in node.input if name}
        )

    def __str__(self) -> str:
        details = [f"attribute {name} = {text}" for name, text in self.attributes.items()]
        details += [f"input {name}: {text}" for name, text in self.inputs.items()]
        return "\n  ".join([str(self.origin), *(quoted(line)[1:-1] for line in details)])


@dataclass
class Fault:
    nodes: list[FaultyNode]  # several, where the fault shows only when they are fused or folded
    stage: str
    difference: Difference
    piece: Piece

    def ir(self, elide: bool = True) -> str:
        stream = io.BytesIO()
        try:
            write_module(api.lower(self.piece.model), stream, elide)
        except Error as error:
            return "".join(f"// {line}\n" for line in str(error).splitlines())
        return stream.getvalue().decode()


@dataclass
class Report:
    system: str
    reference: str
    inputs: dict[str, str]
    outputs: dict[str, Difference]
    model_files: Ledger = field(default_factory=Ledger, repr=False)
    verdict: Literal["agree", "rounding", "fault"] = "agree"
    fault: Fault | None = None  # it can be None only if no reference reproduces stored outputs
    errors: list[tuple[Origin, float]] = field(default_factory=list)  # along the graph
    unchecked: list[Origin] = field(default_factory=list)
    tolerance: float | None = None

    @property
    def ok(self) -> bool:
        return self.verdict != "fault"

    @property
    def headline(self) -> str:
        return {
            "agree": f"{self.system} agrees with {self.reference}",
            "rounding": (
                f"{self.system} differs from {self.reference} only through built-up rounding; no "
                "node is at fault"
            ),
            "fault": f"{self.system} differs from {self.reference}",
        }[self.verdict]

    def __str__(self) -> str:
        lines = [
            self.headline,
            *(f"input {quoted(name)}: {text}" for name, text in self.inputs.items()),
        ]
        lines += [
            f"output {quoted(name)}: {d.text if d else f'error {d.error:.1e}'}"
            for name, d in self.outputs.items()
        ]
        if self.fault:
            together = (
                f"{len(self.fault.nodes)} nodes, only together" if self.fault.nodes[1:] else "first"
            )
            lines += [f"at fault ({together}):", *map(str, self.fault.nodes)]
            lines += [
                f"on the reference's inputs, {self.fault.difference.text}",
                f"stage: {self.fault.stage}",
            ]
        elif not self.ok:
            lines.append("no node can be named, as nothing at hand reproduces the stored outputs")
        return "\n".join([*lines, *(f"not checked: {origin}" for origin in self.unchecked)])

    def as_json(self) -> dict[str, Any]:
        def difference(found: Difference) -> dict[str, Any]:
            error = found.error if math.isfinite(found.error) else None
            return {
                "differs": bool(found),
                "error": error,
                "share": found.share,
                "text": found.text,
            }

        def node(origin: Origin) -> dict[str, Any]:
            return {"name": origin.name, "op_type": origin.op_type, "index": int(origin.path)}

        return {
            "verdict": self.verdict,
            "system": self.system,
            "reference": self.reference,
            "inputs": self.inputs,
            "outputs": {name: difference(found) for name, found in self.outputs.items()},
            "unchecked": list(map(node, self.unchecked)),
            "fault": self.fault
            and {
                "nodes": [
                    node(n.origin) | {"attributes": n.attributes, "inputs": n.inputs}
                    for n in self.fault.nodes
                ],
                "stage": self.fault.stage,
                "difference": difference(self.fault.difference),
            },
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the faulty piece in the ONNX test layout, with its lowered IR."""
        if self.fault is None:
            raise Error("there is no faulty node to save")
        if (Path(folder) / "model.onnx").exists() and not (Path(folder) / "lowered.mlir").exists():
            raise Error(f"{quoted(str(folder))} holds another model; choose a new folder")
        piece = self.fault.piece
        with self.model_files.open(), output_folder(Path(folder), _SAVED_FILES) as scratch:
            save_model(piece.model, scratch)
            (data := scratch / "test_data_set_0").mkdir()
            write_messages(data, "input", list(piece.feeds.items()))
            write_messages(data, "output", list(zip(piece.output_names, piece.expected)))
            (scratch / "data.json").write_text(json.dumps(self._tolerances(piece.expected)))
            (scratch / "lowered.mlir").write_text(self.fault.ir(elide=False))

    def _tolerances(self, expected: Sequence[Any]) -> dict[str, float]:
        arrays = [
            y
            for y in expected
            if isinstance(y, np.ndarray) and tolerance_of(y.dtype, self.tolerance)
        ]
        relative = max((tolerance_of(y.dtype, self.tolerance) for y in arrays), default=0)
        return {"rtol": relative, "atol": relative * max(map(typical_magnitude, arrays), default=0)}
