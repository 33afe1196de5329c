"""Parts of operators that an engine may take whole, as torch has no op for them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from collections.abc import Sequence

    from onnx_lower.dialects.dtypes import Array
    from onnx_lower.dialects.sizes import Size, Truth
    from onnx_lower.lowering.ir.tensor import Tensor

# With their default activations. A linear GRU resets after its product with the weights.
Cell: TypeAlias = Literal["RNN", "LSTM", "GRU", "linear GRU"]


class BlockWeights(NamedTuple):
    """`(fields - zeros) * scales`, where each byte holds its first field in its lowest bits."""

    codes: Tensor  # [columns, blocks, bytes in a block]
    zeros: Tensor  # one number, or [columns, blocks, 1]
    scales: Tensor  # [columns, blocks, 1]
    bits: int


class Recurrence(NamedTuple):
    """One direction of a recurrent layer, once its input has been multiplied."""

    projected: Tensor  # [steps, batch, gates * hidden]
    matrix: Tensor  # [hidden, gates * hidden]
    bias: Tensor
    states: Sequence[Tensor]
    lengths: Tensor | None


class Slots(NamedTuple):
    """A forest. A row goes from slot `s` to `first_child[s] + (row[column[s]] <= threshold[s])`.

    The roots come first. A leaf leads to itself, as nothing passes its threshold.
    """

    column: Array
    threshold: Array
    first_child: Array
    trees: int


class Shortcuts:
    """Each gives None where the engine has no quicker way, and the lowering then writes pieces."""

    def block_product(self, a: Tensor, weights: BlockWeights, may_round: bool) -> Tensor | None:
        """`a @ weights`. With `may_round`, each block of `a` may be rounded to 8 bits."""
        return None

    def appended(
        self, past: Tensor, new: Tensor, kept: Tensor, slots: Size, ends: Tensor, is_padded: Truth
    ) -> tuple[Tensor, Tensor] | None:
        """Two caches of `slots` entries: `kept` of the past ones, the new ones, and then zeros.

        The second has zeros from `ends` on, which cuts new entries off only if `is_padded`.
        """
        return None

    def recurred(self, cell: Cell, layer: Recurrence) -> list[Tensor] | None:
        """The outputs, which are 0 beyond a row's length, and then the last states."""
        return None

    def leaves(self, rows: Tensor, forest: Slots) -> Tensor | None:
        """The slot where each row ends in each tree, as int32."""
        return None

    def survivors(
        self, boxes: Tensor, scores: Tensor, least: Tensor | None, limit: Size, threshold: Tensor
    ) -> Tensor | None:
        """The result of NonMaxSuppression, for scores above `least`.

        `boxes` is [images, 4, count]: the two low corners, and then the two high ones.
        """
        return None

    def resampled(self, x: Tensor, axis: int, indices: Tensor, weights: Tensor) -> Tensor | None:
        """`sum(x.take(indices[tap], axis) * weights[tap])`, for indices that are in range."""
        return None

    def bordered(self, x: Tensor, margins: Sequence[tuple[int, Size, Tensor]]) -> Tensor | None:
        """For each axis, its first margin's width and its `indices`: `x.take(indices, axis)`."""
        return None


NO_SHORTCUTS = Shortcuts()
