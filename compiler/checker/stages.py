"""Says which stage of onnx-lower first gets a piece wrong."""

from __future__ import annotations

from contextlib import suppress

from xdsl.dialects.builtin import ModuleOp

from onnx_lower import api
from onnx_lower.checker.pieces import Piece
from onnx_lower.checker.search import Search
from onnx_lower.dialects.errors import Error
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.writing import write_graph
from onnx_lower.lowering.onnx_to_torch.walk import lower_module
from onnx_lower.pipeline import CONVERT, FOR_HARDWARE, FOR_TORCH_TEXT, SIMPLIFY, Emit, lowered
from onnx_lower.running.program import Engine


def _stages(piece: Piece, emit: Emit) -> list[tuple[str, ModuleOp]]:
    imported, stages = api.lower(piece.model, emit="onnx"), []
    with suppress(Error):  # some models need their floats folded to be lowered at all
        stages.append(("lowering", write_graph(lower_module(imported, None))))

    def observe(name: str, graph: Graph) -> None:
        first = SIMPLIFY if stages else "lowering"
        stages.append((first if name == CONVERT else name, write_graph(graph)))

    lowered(imported, FOR_TORCH_TEXT if emit == "torch" else FOR_HARDWARE, observe)
    if emit == "linalg":
        stages.append(("convert-torch-to-linalg", api.lower(piece.model, emit=emit)))
    return stages


def _is_wrong(search: Search, piece: Piece, module: ModuleOp, engine: Engine) -> bool:
    try:
        return bool(search.unexplained(piece, api.compile(module, engine).run(piece.feeds)))
    except Error:
        return True


def blamed_stage(search: Search, piece: Piece, emit: Emit | None) -> str:
    """`lowering`, the name of a pass, or `engine`. IR is wrong if both engines run it wrongly."""
    if emit is None or emit == "onnx":  # none of our text went in
        return "IREE" if emit else "back end"
    engines: tuple[Engine, ...] = "interpreter", "native"
    for name, module in _stages(piece, emit):
        if all(_is_wrong(search, piece, module, engine) for engine in engines):
            return name
    return "engine"
