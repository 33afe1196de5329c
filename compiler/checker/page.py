"""A report as one self-contained HTML page. Everything from the model is escaped; nothing runs."""

from __future__ import annotations

import math
from html import escape

from onnx_lower.checker.report import Report

_WIDTH, _HEIGHT, _LEFT, _TOP = 900, 240, 64, 24
_LOWEST, _HIGHEST = -9, 1  # powers of ten
_STYLE = """
:root { color-scheme: light dark; --fault: #d6332c; --point: #3b7dd8; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem } h1.fault { color: var(--fault) } h2 { font-size: 1.1rem; margin-top: 2rem }
pre { background: #8881; padding: 1rem; overflow-x: auto; font-size: 13px; border-radius: 4px }
svg { width: 100% } svg text { fill: currentColor; font-size: 12px }
svg line { stroke: var(--rule) }
circle { fill: var(--point) } circle.fault { fill: var(--fault) }
"""


def _height(error: float) -> float:
    power = min(max(math.log10(error), _LOWEST), _HIGHEST) if error else _LOWEST
    return _TOP + (_HIGHEST - power) / (_HIGHEST - _LOWEST) * _HEIGHT


def _plot(report: Report) -> str:
    faulty = {node.origin for node in report.fault.nodes} if report.fault else set()
    parts = []
    for power in range(_LOWEST, _HIGHEST + 1, 2):
        y, label = (
            _height(10.0**power),
            f"{'≤' if power == _LOWEST else '≥' if power == _HIGHEST else ''}1e{power}",
        )
        parts.append(f'<line x1="{_LEFT}" x2="{_LEFT + _WIDTH}" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{label}</text>')
    count = len(report.errors)
    for position, (origin, error) in sorted(
        enumerate(report.errors), key=lambda entry: entry[1][0] in faulty
    ):
        look = 'class="fault" r="6"' if origin in faulty else f'r="{4 if count < 100 else 2}"'
        place = f'cx="{_LEFT + (position + 0.5) / count * _WIDTH:.1f}" cy="{_height(error):.1f}"'
        parts.append(
            f"<circle {look} {place}><title>{escape(str(origin))}: {error:.2g}</title></circle>"
        )
    parts.append(
        f'<text x="{_LEFT + _WIDTH / 2}" y="{_TOP + _HEIGHT + 28}" '
        f'text-anchor="middle">{count} nodes, in the order that they run</text>'
    )
    return (
        f'<svg viewBox="0 0 {_LEFT + _WIDTH + 8} {_TOP + _HEIGHT + 36}" role="img" '
        f'aria-label="Error by node">{"".join(parts)}</svg>'
    )


def page(report: Report) -> str:
    details = str(report).partition("\n")[2]
    sections = [
        f'<h1 class="{report.verdict}">{escape(report.headline)}</h1>',
        f"<pre>{escape(details)}</pre>",
    ]
    if report.errors:
        legend = (
            "Each point is one node's worst relative error, with every node's result kept as an "
            "output."
        )
        sections += [
            "<h2>Error along the graph</h2>",
            _plot(report),
            f"<p>{legend} Point at one for its name.</p>",
        ]
    if report.fault:
        sections += [
            "<h2>The faulty part, as onnx-lower lowers it</h2>",
            f"<pre>{escape(report.fault.ir())}</pre>",
        ]
    head = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">",
        f"<title>onnx-lower-check</title><style>{_STYLE}</style>",
    ]
    return "\n".join([*head, *sections, "</html>\n"])
