"""Compares a system with a reference on one model, and finds the first node at fault."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnx_lower import api
from onnx_lower.checker.backends import DEFAULT_TIMEOUT, Factory, Failure
from onnx_lower.checker.comparison import Difference, compare, worst
from onnx_lower.checker.pieces import Cutter, Piece
from onnx_lower.checker.report import Fault, FaultyNode, Report
from onnx_lower.checker.runners import REFERENCES, Runner
from onnx_lower.checker.search import Finding, Search, failed
from onnx_lower.checker.stages import blamed_stage
from onnx_lower.checker.systems import SYSTEMS, System, chosen_system
from onnx_lower.data.describe import shape_of
from onnx_lower.data.feeds import checked_feeds
from onnx_lower.data.files import Ledger
from onnx_lower.data.index_limits import index_limits
from onnx_lower.data.messages import read_declared
from onnx_lower.data.random_inputs import run_on_random_inputs
from onnx_lower.data.tensor_files import data_folder, read_inputs
from onnx_lower.dialects.errors import Error
from onnx_lower.dialects.onnx.ordering import origin_of
from onnx_lower.dialects.types import ListType, OptionalType, TensorType
from onnx_lower.importer import import_model
from onnx_lower.importer.files import LoadedModel, ModelSource
from onnx_lower.importer.inputs import Surgery, declared_inputs, defaulted_inputs, pinned
from onnx_lower.pipeline import lowered
from onnx_lower.running.locking import compiling

__all__ = ["ListType", "OptionalType", "Piece", "Report", "TensorType", "check"]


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


def _stand_in(
    cutter: Cutter, feeds: Mapping[str, Any], stored: list[Any], tolerance: float | None
) -> Runner | None:
    """Stored outputs say nothing of the inner values; whatever reproduces them can."""
    for runner in (*REFERENCES.values(), SYSTEMS["interpreter"].run):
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


def _findings(search: Search, suspects: list[int], whole: Difference) -> Iterator[Finding]:
    """The smallest pieces that are wrong. Larger ones are tried only if no smaller one is."""
    found = False
    for finding in search.faults_among([[index] for index in suspects]):
        found |= whole.is_failure or not finding[1].is_failure
        yield finding
    if found:
        return
    suspected = set(suspects)
    if search.units and not whole.is_failure:
        # Across a quantize node, one step of rounding rightly grows into many.
        yield from search.faults_among([unit for unit in search.units if unit[-1] in suspected])
        return
    for finding in () if whole.is_failure else search.inexact_sums():
        found = True
        yield finding
    if not found and (group := search.smallest_faulty_group(bool(whole))):
        yield group, search.fault_in(group) or whole


def _locate(search: Search, report: Report, system: System, whole: Difference, every: bool) -> None:
    cutter = search.cutter
    suspects = cutter.computing() if whole.is_failure else _errors_along(search, report)
    findings = []
    for finding in _findings(search, suspects, whole):
        findings.append(finding)
        # If the whole model ran, a piece that does not run alone cannot be why it is wrong.
        if not every and (whole.is_failure or not finding[1].is_failure):
            findings = [finding]
            break
    report.unchecked += [
        origin_of(cutter.nodes[index], index) for index in dict.fromkeys(search.unchecked)
    ]
    if whole.is_failure and not findings:
        raise Error(f"{system.name} runs each part of the model, but not the whole: {whole.text}")
    report.verdict = "fault" if findings else "rounding"
    for group, difference in findings if every else findings[:1]:
        search.progress("finding the stage")
        piece = search.piece(group)
        nodes = [
            FaultyNode.of(origin_of(cutter.nodes[at], at), cutter.nodes[at], cutter.values)
            for at in group
        ]
        report.faults.append(
            Fault(nodes, blamed_stage(search, piece, system.emit), difference, piece)
        )


def check(
    model: ModelSource,
    system: str | Factory = "native",
    reference: str | os.PathLike[str] = "onnxruntime",
    inputs: Mapping[str, Any] | Sequence[str] = (),
    *,
    dims: api.Dims = None,
    shapes: api.InputShapes = None,
    seed: int = 0,
    tolerance: float | None = None,
    steps: int = 0,
    command: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    all_faults: bool = False,
    trace: bool = False,
    progress: Callable[[str], None] = lambda text: None,
) -> Report:
    """`reference` is "onnxruntime", "onnx.reference" or a test-data folder.

    `system` is one of ours, a function that takes a ModelProto and gives `run(feeds)`, or such a
    function's "module:name". `command` is a program in its place. `timeout` is the seconds that
    either of those last two gets for one piece. A quantized value may be `steps` steps off.

    `inputs` are values by name, or files as `onnx-lower-run` takes them. Any that are missing are
    generated, with the sizes that `dims` and `shapes` give. `trace` records the error along the
    graph even where the outputs agree.
    """
    runner = REFERENCES.get("onnx.reference" if reference == "reference" else str(reference))
    if not (runner or Path(reference).is_dir()):
        raise Error(f"the references are {', '.join(REFERENCES)} and any test-data folder")
    if (tolerance is not None and not tolerance >= 0) or steps < 0 or not timeout > 0:
        raise Error(
            "the tolerance and the steps cannot be negative, and the timeout must be positive"
        )
    tested = chosen_system(system, command, timeout)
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
    stored = (
        None
        if runner
        else read_declared(data_folder(Path(reference)), "output", loaded.model.graph.output)
    )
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
    progress(f"running {tested.name}")
    search = Search(
        cutter, tested.run, runner or tested.run, tolerance, progress, steps, tested.fuses
    )
    whole = cutter.piece(list(cutter.nodes), cutter.outputs)
    try:
        results = tested.run(whole.model, whole.feeds)
        differences = search.differences(whole, results)
    except Failure as failure:
        results, differences = None, [failed(failure)] * len(cutter.outputs)
    described = {x.name: shape_of(cutter.values[x.name]) for x in declared}
    outputs = dict(zip(cutter.outputs, differences))
    report = Report(
        tested.name,
        str(reference),
        described,
        outputs,
        model_files,
        unchecked=unchecked,
        tolerance=tolerance,
    )
    if runner is None:
        report.verdict = "fault" if any(differences) else "agree"
    elif any(differences):
        unexplained = differences[0] if results is None else search.unexplained(whole, results)
        _locate(search, report, tested, unexplained, all_faults)
    elif trace:
        _errors_along(search, report)
    return report
