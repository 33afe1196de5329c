"""The geometry of sliding windows over [N, C, *spatial] tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from onnx_lower.dialects.sizes import ceil_div, maximum, product, same, select
from onnx_lower.dialects.torch.windows import extent
from onnx_lower.lowering import Size, Sizes, Tensor, arange, require

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]
Ints: TypeAlias = Sequence[int]
Pads: TypeAlias = list[tuple[Size, Size]]


def per_side(values: Ints | None, count: int, default: int, name: str) -> tuple[int, ...]:
    if not values:
        return (default,) * count
    require(len(values) == count, f"{name} must have {count} values, not {len(values)}")
    require(min(values) >= default, f"{name} must be at least {default}")
    return tuple(values)


def halves(total: Size, auto_pad: AutoPad) -> tuple[Size, Size]:
    """SAME_UPPER puts the odd one at the end."""
    small = total // 2
    return (small, total - small) if auto_pad == "SAME_UPPER" else (total - small, small)


@dataclass
class Window:
    kernel: Sequence[Size]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads
    overhang: Sizes  # what ceil_mode reads beyond the padding
    counts: Sizes

    @staticmethod
    def over(
        sizes: Sequence[Size],
        kernel: Sequence[Size],
        strides: Ints | None = None,
        dilations: Ints | None = None,
        pads: Ints | None = None,
        auto_pad: AutoPad = "NOTSET",
        ceil_mode: bool = False,
    ) -> Window:
        require(auto_pad in get_args(AutoPad), "auto_pad is invalid")
        rank = len(kernel)
        require(0 < rank == len(sizes), f"the kernel has {rank} axes and the input {len(sizes)}")
        strides, dilations = (
            per_side(strides, rank, 1, "strides"),
            per_side(dilations, rank, 1, "dilations"),
        )
        explicit = per_side(None if auto_pad == "VALID" else pads, 2 * rank, 0, "pads")
        window = Window(kernel, strides, dilations, [], [], [])
        for axis, (size, width, stride) in enumerate(zip(sizes, kernel, strides)):
            require(width > 0, "the kernel is empty")
            span = extent(width, dilations[axis])
            pair: tuple[Size, Size] = explicit[axis], explicit[axis + rank]
            if auto_pad.startswith("SAME"):
                pair = halves(
                    maximum(extent(ceil_div(size, stride), stride) - 1 + span - size, 0), auto_pad
                )
            room = size + sum(pair) - span
            count = room // stride + 1
            if auto_pad.startswith("SAME"):
                count = ceil_div(size, stride)
            elif ceil_mode and stride > 1:
                count = ceil_div(room, stride) + 1
                count = count - select((count - 1) * stride >= size + pair[0], 1, 0)
            require(count > 0, "the kernel is larger than the padded input")
            window.pads.append(pair)
            window.overhang.append(maximum((count - 1) * stride - room, 0) if ceil_mode else 0)
            window.counts.append(count)
        return window

    @property
    def margins(self) -> Pads:
        return [(before, after + more) for (before, after), more in zip(self.pads, self.overhang)]

    @property
    def even_pads(self) -> tuple[int, ...] | None:
        """The padding as torch's ops take it: constant, and the same on both sides."""
        even = [
            before
            for before, after in self.margins
            if isinstance(before, int) and same(before, after)
        ]
        return tuple(even) if len(even) == len(self.pads) else None

    def coordinates(self, axis: int) -> Tensor:
        """[count, kernel] positions in the padded input."""
        starts = arange(self.counts[axis]) * self.strides[axis]
        return starts.unsqueeze(1) + arange(self.kernel[axis]) * self.dilations[axis]

    def unfold(self, padded: Tensor) -> Tensor:
        """[N, C, *counts, kernel elements]"""
        rank = len(self.kernel)
        for axis in reversed(range(rank)):
            padded = padded.take(self.coordinates(axis), 2 + axis)
        moved = padded.permute(0, 1, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2))
        return moved.view(*moved.shape[: 2 + rank], product(self.kernel))
