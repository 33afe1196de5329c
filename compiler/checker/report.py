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
from onnx_lower.data.messages import write_messages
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

    @property
    def culprit(self) -> Origin:
        """Of several nodes, the first that does more than quantize or dequantize."""
        origins = [node.origin for node in self.nodes]
        return next((x for x in origins if not x.op_type.endswith("uantizeLinear")), origins[0])

    def lines(self) -> list[str]:
        found = self.difference
        outcome = found.text if found.is_failure else f"on the reference's inputs, {found.text}"
        return [*map(str, self.nodes), outcome, f"stage: {self.stage}"]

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
    faults: list[Fault] = field(default_factory=list)
    errors: list[tuple[Origin, float]] = field(default_factory=list)  # along the graph
    unchecked: list[Origin] = field(default_factory=list)
    tolerance: float | None = None

    @property
    def fault(self) -> Fault | None:
        """The first. A fault has none only if no reference reproduces the stored outputs."""
        return self.faults[0] if self.faults else None

    @property
    def faulty_origins(self) -> set[Origin]:
        return {node.origin for fault in self.faults for node in fault.nodes}

    def by_operator(self) -> dict[str, list[Fault]]:
        groups: dict[str, list[Fault]] = {}
        for fault in self.faults:
            groups.setdefault(fault.culprit.op_type, []).append(fault)
        return groups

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
        if self.faults[1:]:
            for op_type, (first, *others) in self.by_operator().items():
                lines += [
                    f"at fault ({quoted(op_type)[1:-1]}, {len(others) + 1} in all):",
                    *first.lines(),
                ]
                lines += [f"also {fault.culprit}: {fault.difference.text}" for fault in others]
        elif self.fault:
            count = len(self.fault.nodes)
            together = f"{count} nodes, only together" if count > 1 else "first"
            lines += [f"at fault ({together}):", *self.fault.lines()]
        elif not self.ok:
            lines.append("no node can be named, as nothing at hand reproduces the stored outputs")
        return "\n".join([*lines, *(f"not checked: {origin}" for origin in self.unchecked)])

    def as_json(self) -> dict[str, Any]:
        def difference(found: Difference) -> dict[str, Any]:
            error = found.error if math.isfinite(found.error) else None
            return {
                "differs": bool(found),
                "error": error,
                "failed": found.is_failure,
                "share": found.share,
                "text": found.text,
            }

        def node(origin: Origin) -> dict[str, Any]:
            return {"name": origin.name, "op_type": origin.op_type, "index": int(origin.path)}

        def fault(found: Fault) -> dict[str, Any]:
            nodes = [
                node(n.origin) | {"attributes": n.attributes, "inputs": n.inputs}
                for n in found.nodes
            ]
            return {
                "nodes": nodes,
                "stage": found.stage,
                "difference": difference(found.difference),
            }

        return {
            "verdict": self.verdict,
            "system": self.system,
            "reference": self.reference,
            "inputs": self.inputs,
            "outputs": {name: difference(found) for name, found in self.outputs.items()},
            "unchecked": list(map(node, self.unchecked)),
            "fault": self.fault and fault(self.fault),
            "faults": {name: list(map(fault, group)) for name, group in self.by_operator().items()},
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the faulty piece in the ONNX test layout, with its lowered IR.

        The first fault of each further operator goes in a subfolder.
        """
        if self.fault is None:
            raise Error("there is no faulty node to save")
        if (Path(folder) / "model.onnx").exists() and not (Path(folder) / "lowered.mlir").exists():
            raise Error(f"{quoted(str(folder))} holds another model; choose a new folder")
        with self.model_files.open(), output_folder(Path(folder), _SAVED_FILES) as scratch:
            for number, (fault, *_) in enumerate(self.by_operator().values()):
                self._write(fault, scratch / f"fault_{number}" if number else scratch)

    def _write(self, fault: Fault, folder: Path) -> None:
        piece = fault.piece
        (data := folder / "test_data_set_0").mkdir(parents=True)
        save_model(piece.model, folder)
        write_messages(data, "input", list(piece.feeds.items()))
        write_messages(data, "output", list(zip(piece.output_names, piece.expected)))
        (folder / "data.json").write_text(json.dumps(self._tolerances(piece.expected)))
        (folder / "lowered.mlir").write_text(fault.ir(elide=False))

    def _tolerances(self, expected: Sequence[Any]) -> dict[str, float]:
        arrays = [
            y
            for y in expected
            if isinstance(y, np.ndarray) and tolerance_of(y.dtype, self.tolerance)
        ]
        relative = max((tolerance_of(y.dtype, self.tolerance) for y in arrays), default=0)
        return {"rtol": relative, "atol": relative * max(map(typical_magnitude, arrays), default=0)}
