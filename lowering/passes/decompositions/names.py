"""The ops that a user can ask to have taken apart, by the names that one would type."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.torch.record import AnyOp, TorchOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.passes.decompositions import DECOMPOSITIONS
from onnx_lower.lowering.passes.decompositions.quantization import TORCH_SPELLINGS

_SHORT_NAMES: dict[AnyOp, str] = {
    op: name for name, op in vars(aten).items() if isinstance(op, TorchOp)
}


def _spellings(op: AnyOp) -> set[str]:
    words = op.name.split(".")[:2]
    return {_SHORT_NAMES[op], op.name, f"torch.{op.name}", ".".join(words), words[-1]}


def decomposable() -> list[str]:
    hidden = {*TORCH_SPELLINGS, aten.view_as_real}  # these only undo another op
    return sorted(_SHORT_NAMES[op] for op in DECOMPOSITIONS.keys() - hidden)


def ops_named(names: Iterable[str]) -> set[AnyOp]:
    ops: set[AnyOp] = set()
    for name in names:
        found = {op for op in _SHORT_NAMES if name in _spellings(op)}
        if not found:
            nearest = difflib.get_close_matches(name.lower(), _SHORT_NAMES.values(), 1)
            hint = f" (the nearest is {nearest[0]})" if nearest else ""
            raise Error(f"no torch op is named {quoted(name)}{hint}; {_listing()}")
        if found.isdisjoint(DECOMPOSITIONS):
            raise Error(f"the op {quoted(name)} has no decomposition; {_listing()}")
        ops |= found & DECOMPOSITIONS.keys()
    return ops | {spelling for spelling, ours in TORCH_SPELLINGS.items() if ours in ops}


def _listing() -> str:
    return f"these can be decomposed: {', '.join(decomposable())}"
