"""Compares a system with a reference on one model, and finds the first node at fault."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from onnx_lower import api
from onnx_lower.checker.comparison import compare, worst
from onnx_lower.checker.pieces import Cutter, Piece
from onnx_lower.checker.report import Fault, FaultyNode, Report
from onnx_lower.checker.runners import INPUT_DIALECTS, REFERENCES, SYSTEMS, Runner
from onnx_lower.checker.search import Search
from onnx_lower.checker.stages import blamed_stage
from onnx_lower.data.describe import shape_of
from onnx_lower.data.feeds import checked_feeds
from onnx_lower.data.files import Ledger
from onnx_lower.data.random_inputs import index_limits, run_on_random_inputs
from onnx_lower.data.tensor_files import data_folder, read_inputs, read_message
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.onnx.ordering import origin_of
from onnx_lower.dialects.types import ListType, OptionalType, TensorType
from onnx_lower.importer import import_model
from onnx_lower.importer.files import LoadedModel, ModelSource
from onnx_lower.importer.inputs import Surgery, declared_inputs, defaulted_inputs, pinned
from onnx_lower.pipeline import compiling, lowered

__all__ = ["Report", "check"]


def _trace(cutter: Cutter, reference: Runner, feeds: Mapping[str, Any]) -> list[Any]:
    """Records every value that the reference computes, and gives the model's outputs."""
    made = [name for node in cutter.nodes.values() for name in node.output if name]
    for name in made:
        cutter.values.pop(name, None)
    cutter.values |= feeds
    piece = cutter.piece(list(cutter.nodes), made)
    for value in piece.model.graph.output:
        value.ClearField("type")
    cutter.values |= dict(zip(made, reference(piece.model, piece.feeds))) if made else {}
    return [cutter.values[name] for name in cutter.outputs]


def _stored_outputs(folder: Path, model: onnx.ModelProto) -> list[Any]:
    kinds = {"sequence_type": ListType, "optional_type": OptionalType}
    outputs = []
    for index, value in enumerate(model.graph.output):
        kind = kinds.get(value.type.WhichOneof("value") or "", TensorType)
        outputs.append(read_message(folder / f"output_{index}.pb", kind)[1])
    return outputs


def _stand_in(
    cutter: Cutter, feeds: Mapping[str, Any], stored: list[Any], tolerance: float | None
) -> Runner | None:
    """Stored outputs say nothing of the inner values; whatever reproduces them can."""
    for runner in (*REFERENCES.values(), SYSTEMS["interpreter"]):
        with suppress(Error):
            if not any(
                compare(*pair, tolerance) for pair in zip(_trace(cutter, runner, feeds), stored)
            ):
                return runner
    return None


def _errors_along(search: Search, report: Report) -> list[int]:
    """Fills in the report's curve, and gives the nodes whose results differ."""
    cutter = search.cutter
    search.progress("running the system with every value as an output")
    order = cutter.computing()
    piece = cutter.piece(
        order, [name for index in order for name in cutter.nodes[index].output if name]
    )
    try:
        found = dict(
            zip(
                piece.output_names,
                search.differences(piece, search.system(piece.model, piece.feeds)),
            )
        )
    except Error:
        return order
    by_node = {
        index: worst(found[name] for name in cutter.nodes[index].output if name) for index in order
    }
    report.errors = [
        (origin_of(cutter.nodes[index], index), by_node[index].error) for index in order
    ]
    return [index for index in order if by_node[index]]


def _locate(search: Search, report: Report, whole: Piece, results: list[Any]) -> None:
    cutter, suspects = search.cutter, _errors_along(search, report)
    group: Sequence[int] | None
    if (index := search.first_faulty_node(suspects)) is not None or (
        index := search.first_inexact_sum()
    ) is not None:
        group = [index]
    else:
        group = search.smallest_faulty_group(bool(search.unexplained(whole, results)))
    report.unchecked += [
        origin_of(cutter.nodes[index], index) for index in dict.fromkeys(search.unchecked)
    ]
    report.verdict = "fault" if group else "rounding"
    if group:
        search.progress("finding the stage")
        piece = cutter.piece(group)
        nodes = [
            FaultyNode.of(origin_of(cutter.nodes[at], at), cutter.nodes[at], cutter.values)
            for at in group
        ]
        emit = INPUT_DIALECTS.get(report.system, "torch")
        stage = "IREE" if emit == "onnx" else blamed_stage(search, piece, emit)
        report.fault = Fault(
            nodes, stage, search.fault_in(group) or search.unexplained(whole, results), piece
        )


def check(
    model: ModelSource,
    system: str = "native",
    reference: str | os.PathLike[str] = "onnxruntime",
    inputs: Mapping[str, Any] | Sequence[str] = (),
    *,
    dims: api.Dims = None,
    shapes: api.InputShapes = None,
    seed: int = 0,
    tolerance: float | None = None,
    trace: bool = False,
    progress: Callable[[str], None] = lambda text: None,
) -> Report:
    """`reference` is "onnxruntime", "onnx.reference" or a test-data folder.

    `inputs` are values by name, or files as `onnx-lower-run` takes them. Any that are missing are
    generated, with the sizes that `dims` and `shapes` give. `trace` records the error along the
    graph even where the outputs agree.
    """
    runner = REFERENCES.get("onnx.reference" if reference == "reference" else str(reference))
    if system not in SYSTEMS or not (runner or Path(reference).is_dir()):
        raise Error(
            f"the systems are {', '.join(SYSTEMS)}; the references are "
            f"{', '.join(REFERENCES)} and any test-data folder"
        )
    if tolerance is not None and not tolerance >= 0:
        raise Error("the tolerance cannot be negative")
    progress("reading the model")
    surgery = Surgery(dims or {}, shapes or {})
    with compiling(), Ledger().open() as model_files:
        loaded = LoadedModel(model, borrow=True)
        imported, cutter = import_model(loaded, surgery), Cutter(loaded)
    declared = pinned(declared_inputs(loaded.model.graph), surgery)
    given = (
        inputs
        if isinstance(inputs, Mapping)
        else read_inputs(inputs if runner else inputs or [str(reference)], declared)
    )

    def checked(feeds: Mapping[str, Any]) -> dict[str, Any]:
        return checked_feeds(feeds, declared, defaulted_inputs(loaded.model.graph))

    progress("running the reference")
    stored = None if runner else _stored_outputs(data_folder(Path(reference)), loaded.model)
    if stored is not None:
        runner = _stand_in(cutter, feeds := checked(given), stored, tolerance)
        cutter.values |= feeds | dict(zip(cutter.outputs, stored))
    elif runner:
        missing = [x for x in declared if x.name not in given]
        with compiling():
            limits = index_limits(missing, lambda: lowered(imported, []))
        feeds, _ = run_on_random_inputs(
            declared, limits, lambda feeds: _trace(cutter, runner, checked(feeds)), given, seed
        )
    # Both sides get the reference's draws, as the nodes that make them become inputs.
    drawing = [index for index, node in cutter.nodes.items() if runner and cutter.draws(node)]
    unchecked = [origin_of(cutter.nodes.pop(index), index) for index in drawing]
    progress(f"running {system}")
    whole = cutter.piece(list(cutter.nodes), cutter.outputs)
    results = SYSTEMS[system](whole.model, whole.feeds)
    outputs = {
        name: compare(y, cutter.values[name], tolerance) for name, y in zip(cutter.outputs, results)
    }
    described = {x.name: shape_of(cutter.values[x.name]) for x in declared}
    report = Report(
        system,
        str(reference),
        described,
        outputs,
        model_files,
        unchecked=unchecked,
        tolerance=tolerance,
    )
    if runner is None:
        report.verdict = "fault" if any(outputs.values()) else "agree"
        return report
    search = Search(cutter, SYSTEMS[system], runner, tolerance, progress)
    if any(outputs.values()):
        _locate(search, report, whole, results)
    elif trace:
        _errors_along(search, report)
    return report
