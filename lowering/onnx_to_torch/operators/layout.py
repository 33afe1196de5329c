"""Operators that permute elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from onnx_lower.lowering import Tensor, lowers, require


@lowers("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None) -> Tensor:
    return x.permute(*(reversed(range(x.rank)) if perm is None else perm))


@lowers("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    n, c, h, w = x.sizes(rank=4)
    require(blocksize > 0, "blocksize must be positive")
    require(c % blocksize**2 == 0, "channels must be a multiple of blocksize squared")
    b, depth = blocksize, c // blocksize**2
    if mode == "DCR":
        blocks = x.view(n, b, b, depth, h, w).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.view(n, depth, b, b, h, w).permute(0, 1, 4, 2, 5, 3)
    return blocks.view(n, depth, h * b, w * b)


@lowers("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    n, c, h, w = x.sizes(rank=4)
    require(blocksize > 0, "blocksize must be positive")
    b = blocksize
    require((h % b == 0) & (w % b == 0), "height and width must be multiples of blocksize")
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.view(n, c, h // b, b, w // b, b).permute(*order).view(n, c * b * b, h // b, w // b)
