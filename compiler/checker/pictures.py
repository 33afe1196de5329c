"""The report's two pictures, as SVG."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from html import escape

import numpy as np

from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.names import Origin

_WIDTH, _HEIGHT, _LEFT, _TOP = 900, 240, 64, 24
_LOWEST, _HIGHEST = -9, 1  # powers of ten
_MAX_CELLS = 96  # along one side; beyond, a cell stands for several elements
_SIDE, _STRIP = 384, 14


def _svg(width: float, height: float, label: str, parts: Sequence[str]) -> str:
    size = f'viewBox="0 0 {width:g} {height:g}" style="max-width: {width:g}px"'
    return f'<svg {size} role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{text}</text>'


def _height(error: float) -> float:
    power = min(max(math.log10(error), _LOWEST), _HIGHEST) if error else _LOWEST
    return round(_TOP + (_HIGHEST - power) / (_HIGHEST - _LOWEST) * _HEIGHT, 1)


def _rule(error: float, look: str = "") -> str:
    y = _height(error)
    return f'<line {look} x1="{_LEFT}" x2="{_LEFT + _WIDTH}" y1="{y}" y2="{y}"/>'


def error_chart(
    errors: Sequence[tuple[Origin, float]], faulty: Container[Origin], tolerance: float
) -> str:
    parts, count = list[str](), len(errors)
    for power in range(_LOWEST, _HIGHEST + 1, 2):
        sign = {_LOWEST: "≤", _HIGHEST: "≥"}.get(power, "")
        parts += (
            _rule(10.0**power),
            _text(_LEFT - 8, _height(10.0**power) + 4, f"{sign}1e{power}", "end"),
        )
    for position, (origin, error) in sorted(enumerate(errors), key=lambda row: row[1][0] in faulty):
        look = 'class="fault" r="6"' if origin in faulty else f'r="{4 if count < 100 else 2}"'
        place = f'cx="{_LEFT + (position + 0.5) / count * _WIDTH:.1f}" cy="{_height(error)}"'
        parts.append(
            f"<circle {look} {place}><title>{escape(str(origin))}: {error:.2g}</title></circle>"
        )
    parts.append(_rule(tolerance, 'class="tolerance"'))
    parts.append(_text(_LEFT + 4, _height(tolerance) - 5, f"tolerance {tolerance:g}"))
    parts.append(
        _text(
            _LEFT + _WIDTH / 2,
            _TOP + _HEIGHT + 28,
            f"{count:,} nodes, in the order that they run",
            "middle",
        )
    )
    return _svg(_LEFT + _WIDTH + 8, _TOP + _HEIGHT + 36, "Error by node", parts)


def _shares(wrong: Array, axes: Sequence[int]) -> Array:
    """Of the wrong elements, by their place on those axes."""
    shares: Array = wrong.mean(tuple(at for at in range(wrong.ndim) if at not in axes))
    for axis, size in enumerate(shares.shape):
        starts = np.arange(0, size, -(-size // _MAX_CELLS))
        counts = np.diff(starts, append=size).reshape(-1, *[1] * (shares.ndim - axis - 1))
        shares = np.add.reduceat(shares, starts, axis) / counts
    return shares


def _cells(shares: Array, top: float, width: float, height: float) -> str:
    """Even one wrong element shows."""
    cells = (
        f'<rect x="{x}" y="{y}" width="1" height="1" opacity="{0.3 + 0.7 * shares[y, x]:.2f}"/>'
        for y, x in np.argwhere(shares)
    )
    rows, columns = shares.shape
    frame = f'<rect class="frame" x="1" y="{top:g}" width="{width:g}" height="{height:g}"/>'
    place = f"translate(1 {top:g}) scale({width / columns:g} {height / rows:g})"
    return f'{frame}<g class="wrong" transform="{place}">{"".join(cells)}</g>'


def wrong_places(wrong: Array) -> str:
    """The last two long axes as a picture, and each other one as a strip."""
    wrong = wrong.reshape(wrong.shape or (1,))
    axes = [axis for axis, size in enumerate(wrong.shape) if size > 1] or [0]
    plane, parts, top = axes[-2:] * (len(axes) > 1), [], 0.0

    def described(axis: int) -> str:
        return f"axis {axis} (0 to {wrong.shape[axis] - 1})"

    if plane:
        rows, columns = (wrong.shape[axis] for axis in plane)
        width, height = (
            max(_SIDE * size / max(rows, columns), 4 * _STRIP) for size in (columns, rows)
        )
        parts.append(_text(0, 14, f"{described(plane[0])} down, {described(plane[1])} across"))
        parts.append(_cells(_shares(wrong, plane), 22, width, height))
        top = 30 + height
    for axis in (axis for axis in axes if axis not in plane):
        parts.append(_text(0, top + 14, described(axis)))
        parts.append(_cells(_shares(wrong, [axis])[None], top + 22, _SIDE, _STRIP))
        top += 30 + _STRIP
    return _svg(_SIDE + 2, top, "Where the wrong elements lie", parts)
