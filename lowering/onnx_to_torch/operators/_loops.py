"""A counted loop that is written out when it is short, so that its steps can fuse."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_lower.lowering import Size, Tensor, loop


def repeat(
    count: Size,
    state: Sequence[Tensor],
    step: Callable[[Size, Sequence[Tensor]], Sequence[Tensor]],
    max_unrolled: int,
) -> Sequence[Tensor]:
    """Applies `step`, which also takes its number, `count` times."""
    if not isinstance(count, int) or count > max_unrolled:
        return loop(count, True, state, lambda number, carried: (True, step(number, carried)))
    for number in range(count):
        state = step(number, state)
    return state
