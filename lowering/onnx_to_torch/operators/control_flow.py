"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from onnx_lower.dialects.dtypes import BOOL, I64
from onnx_lower.dialects.sizes import Truth
from onnx_lower.dialects.torch.movement import SLICE_END
from onnx_lower.dialects.types import TensorType
from onnx_lower.lowering import (
    Size,
    Subgraph,
    Tensor,
    cat,
    constant,
    decide,
    if_else,
    lowers,
    require,
    scan,
    zeros,
)
from onnx_lower.lowering.ir.context import current
from onnx_lower.lowering.ir.control import RankChange, Values
from onnx_lower.lowering.ir.graph import Block, Opaque
from onnx_lower.lowering.onnx_to_torch.registry import as_tensor

_MAX_PEELED = 2


@lowers("If")
def if_node(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Any]:
    holds = condition.truth()
    results = if_else(holds, then_branch, else_branch)
    if any(isinstance(y, Opaque) and isinstance(y.type, TensorType) for y in results):
        decide(holds)  # the ranks differ, so what follows must move into the branches
    return results


@lowers("Loop")
def loop_node(
    limit: Size | None, condition: Tensor | None, *initial: Any, body: Subgraph
) -> list[Any]:
    def step(number: Size, carried: Sequence[Any]) -> tuple[Truth, list[Any], list[Any]]:
        again, *results = body(constant(number, I64), constant(True, BOOL), *carried)
        return as_tensor(again).truth(), results[: len(initial)], results[len(initial) :]

    def run_from(first: int, start: Truth, carried: Sequence[Any]) -> tuple[Values, list[Tensor]]:
        """Iterations that change a rank, as from a scalar 0 to a sum, go before the loop."""
        count = SLICE_END if limit is None else limit - first
        rest = partial(scan, count, start, carried, lambda n, values: step(n + first, values))
        with suppress(RankChange):
            return rest(keeps_ranks=first < _MAX_PEELED)
        if not decide(start & (count > 0)):
            with current().region(Block()):  # only for the shapes of the scan outputs
                rows = step(first, carried)[2]
            return carried, [zeros([0, *(n or 0 for n in y.static_shape)], y.dtype) for y in rows]
        again, results, rows = step(first, carried)
        finals, stacks = run_from(first + 1, again, results)
        return finals, [_prepended(row, stack) for row, stack in zip(rows, stacks)]

    finals, stacks = run_from(0, True if condition is None else condition.truth(), initial)
    return [*finals, *stacks]


def _prepended(row: Tensor, stack: Tensor) -> Tensor:
    """An empty stack may have any row shape."""
    length = stack.shape[0]
    require(stack.numel == length * row.numel, "a scan output changes its shape")
    return cat([row.unsqueeze(0), stack.view(length, *row.shape)], 0)


def _listed(values: Sequence[int] | None, count: int, name: str) -> Sequence[int]:
    require(values is None or len(values) == count, f"{name} must have {count} values")
    return values or [0] * count


@lowers("Scan", since=9)
def scan_node(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Tensor]:
    require(0 < num_scan_inputs <= len(inputs), "num_scan_inputs is out of range")
    initial, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = _listed(scan_input_axes, num_scan_inputs, "scan_input_axes")
    reverse = _listed(scan_input_directions, num_scan_inputs, "scan_input_directions")
    length = scanned[0].shape[scanned[0].axis(axes[0])]
    for x, axis in zip(scanned, axes):
        require(x.shape[x.axis(axis)] == length, "the scanned inputs differ in length")

    def step(number: Size, carried: Sequence[Any]) -> tuple[Truth, list[Any], list[Any]]:
        rows = [
            x.at(axis, length - 1 - number if back else number)
            for x, axis, back in zip(scanned, axes, reverse)
        ]
        results = body(*carried, *rows)
        return True, results[: len(initial)], results[len(initial) :]

    finals, stacks = scan(length, True, initial, step)
    targets = _listed(scan_output_axes, len(stacks), "scan_output_axes")
    prepends = _listed(scan_output_directions, len(stacks), "scan_output_directions")
    return [
        *finals,
        *(
            (y.flip(0) if back else y).move_axis(0, axis)
            for y, axis, back in zip(stacks, targets, prepends)
        ),
    ]


@lowers("Scan", until=8)
def batched_scan(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None,
) -> list[Tensor]:
    kept, longest = len(inputs) - num_scan_inputs, inputs[-1].shape[1]

    def one_entry(index: Size, _: Any) -> tuple[Truth, list[Any], list[Tensor]]:
        length = longest if lengths is None else lengths.at(0, index).item()
        rows = [x.at(0, index) for x in inputs]
        rows[kept:] = [x.narrow(0, 0, length) for x in rows[kept:]]
        results = scan_node(
            *rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        padded = [y.pad([(0, longest - length)] + [(0, 0)] * (y.rank - 1)) for y in results[kept:]]
        return True, [], [*results[:kept], *(y.narrow(0, 0, longest) for y in padded)]

    return scan(inputs[0].shape[0], True, [], one_entry)[1]
