"""Reads `scf` and assertions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl import ir
from xdsl.dialects import builtin

from onnx_lower.dialects.names import text_of
from onnx_lower.dialects.sizes import Size, Truth, ceil_div
from onnx_lower.dialects.torch.movement import SLICE_END
from onnx_lower.lowering.ir.context import require
from onnx_lower.lowering.ir.control import Values, if_else, loop
from onnx_lower.lowering.ir.functions import require_all
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.linalg_to_torch.reader import (
    LinalgReader,
    as_tensor,
    as_truth,
    dtype_of,
    reads,
)


def _passable(values: Sequence[Any], declared: Sequence[ir.SSAValue]) -> list[Any]:
    """So that every path gives the same kind of value."""
    return [
        value if isinstance(like.type, builtin.IndexType) else as_tensor(value, dtype_of(like))
        for value, like in zip(values, declared, strict=True)
    ]


@reads("cf.assert")
def _assertion(reader: LinalgReader, source: Any, holds: Tensor | Truth) -> list[Any]:
    if isinstance(holds, Tensor) and holds.rank:
        require_all(holds, text_of(source.msg))
    else:
        require(as_truth(holds), text_of(source.msg))
    if reader.on_entry:
        reader.builder.share_argument_sizes()
    return []


@reads("scf.if")
def _branch(reader: LinalgReader, source: Any, holds: Tensor | Truth) -> Values:
    def side(region: ir.Region) -> Values:
        return _passable(reader.block(region.block, ()), source.results) if region.blocks else []

    return if_else(
        as_truth(holds), lambda: side(source.regions[0]), lambda: side(source.regions[1])
    )


@reads("scf.for")
def _counted(reader: LinalgReader, source: Any, *operands: Any) -> Values:
    start, end, step = (x.item() if isinstance(x, Tensor) else x for x in operands[:3])
    require(step > 0, "the step of a loop must be positive")

    def body(number: Size, carried: Values) -> tuple[Truth, Values]:
        (counter,) = _passable([start + number * step], source.body.block.args[:1])
        return True, _passable(reader.block(source.body.block, [counter, *carried]), source.results)

    return loop(ceil_div(end - start, step), True, _passable(operands[3:], source.results), body)


@reads("scf.while")
def _while(reader: LinalgReader, source: Any, *initial: Any) -> Values:
    def tested(values: Values) -> tuple[Truth, Values]:
        holds, *passed = reader.block(source.before_region.block, values)
        return as_truth(holds), _passable(passed, source.results)

    def body(_: Size, carried: Values) -> tuple[Truth, Values]:
        return tested(reader.block(source.after_region.block, carried))

    return loop(SLICE_END, *tested(initial), body)
