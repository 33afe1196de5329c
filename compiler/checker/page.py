"""A report as one self-contained HTML page. Everything from the model is escaped."""

from __future__ import annotations

import base64
import hashlib
from html import escape

from onnx_lower.checker.comparison import tolerance_of
from onnx_lower.checker.pictures import error_chart, wrong_places
from onnx_lower.checker.report import Fault, Report
from onnx_lower.dialects.dtypes import F32

_SHOWN_ROWS = 300  # a browser takes seconds to lay out ten thousand
_STYLE = f"""
:root {{ color-scheme: light dark; --fault: #d6332c; --point: #3b7dd8; --rule: #8884 }}
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: auto; padding: 1rem }}
h1 {{ font-size: 1.4rem }} h2 {{ font-size: 1.1rem; margin-top: 2rem; overflow-wrap: anywhere }}
h1.fault, tr.fault {{ color: var(--fault) }}
pre {{ background: #8881; padding: 1rem; overflow: auto; max-height: 30rem; font-size: 13px }}
svg {{ width: 100%; display: block }} svg text {{ fill: currentColor; font-size: 12px }}
line {{ stroke: var(--rule) }} line.tolerance {{ stroke: currentColor; stroke-dasharray: 6 4 }}
circle {{ fill: var(--point) }} circle.fault, .wrong {{ fill: var(--fault) }}
.wrong {{ shape-rendering: crispEdges }} .frame {{ fill: #8881; stroke: #888 }}
table {{ width: 100%; table-layout: fixed; border-collapse: collapse; font-size: 13px }}
th, td {{ text-align: left; padding: 2px 8px; border-bottom: 1px solid var(--rule) }}
td {{ overflow-wrap: anywhere }} th:first-child {{ width: 4rem }} th:nth-child(2) {{ width: 40% }}
th button {{ all: unset; cursor: pointer }} th button:focus-visible {{ outline: auto }}
th[aria-sort=ascending]::after {{ content: " ▲" }}
th[aria-sort=descending]::after {{ content: " ▼" }}
#all:not(:checked) ~ table tbody tr:nth-child(n + {_SHOWN_ROWS + 1}) {{ display: none }}
"""
_SCRIPT = """
const body = document.querySelector("tbody"), heads = [...document.querySelectorAll("th")];
const rows = [...body.rows], collator = new Intl.Collator(undefined, {numeric: true});
heads.forEach((head, column) => head.addEventListener("click", () => {
  const isNumber = "number" in head.dataset, first = column > 2 ? "descending" : "ascending";
  const order = head.ariaSort ? (head.ariaSort == "ascending" ? "descending" : "ascending") : first;
  const sign = order == "ascending" ? 1 : -1;
  const compare = isNumber ? (a, b) => (a > b) - (a < b) : collator.compare;
  const key = text => isNumber ? Number(text.replace("inf", "Infinity")) : text;
  const keyed = rows.map(row => [key(row.cells[column].textContent), row]);
  keyed.sort((a, b) => sign * compare(a[0], b[0]));
  body.replaceChildren();
  for (const [, row] of keyed) body.append(row);
  heads.forEach(other => other.ariaSort = other == head ? order : null);
}));
"""
_COLUMNS = {"Index": True, "Node": False, "Operator": False, "Error": True, "At fault": False}


def _table(report: Report) -> str:
    faulty = report.faulty_origins
    heads = (
        f"<th{' data-number' * is_number}><button>{name}</button></th>"
        for name, is_number in _COLUMNS.items()
    )
    rows = []
    for origin, error in report.errors:
        cells = origin.path, origin.name, origin.op_type, f"{error:.2g}", "yes" * (origin in faulty)
        look = ' class="fault"' * (origin in faulty)
        rows.append(f"<tr{look}>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>")
    label = f"Show all {len(rows):,} rows, not only the first {_SHOWN_ROWS}"
    switch = f'<input type="checkbox" id="all"> <label for="all">{label}</label>'
    table = f"<table><thead><tr>{''.join(heads)}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return f"{switch * (len(rows) > _SHOWN_ROWS)}{table}<script>{_SCRIPT}</script>"


def _fault(fault: Fault) -> list[str]:
    sections = []
    if fault.difference.wrong is not None:
        sections += [
            f"<h2>The wrong elements of {escape(str(fault.culprit))}</h2>",
            wrong_places(fault.difference.wrong),
            "<p>The redder a cell, the larger the share of its elements that are wrong.</p>",
        ]
    return [
        *sections,
        f"<h2>{escape(str(fault.culprit))}, as onnx-lower lowers it</h2>",
        f"<pre>{escape(fault.ir())}</pre>",
    ]


def page(report: Report) -> str:
    details = str(report).partition("\n")[2]
    sections = [
        f'<h1 class="{report.verdict}">{escape(report.headline)}</h1>',
        f"<pre>{escape(details)}</pre>",
    ]
    if report.errors:
        sections += [
            "<h2>Error along the graph</h2>",
            error_chart(report.errors, report.faulty_origins, tolerance_of(F32, report.tolerance)),
            "<p>Each point is one node's worst relative error, with every node's result kept as an "
            "output. Point at one for its name. The dashed line is the tolerance for float32.</p>",
        ]
    for first, *_ in report.by_operator().values():
        sections += _fault(first)
    if report.errors:
        sections += ["<h2>Nodes</h2>", _table(report)]
    script = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script}'"
    head = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        f"<title>onnx-lower-check</title><style>{_STYLE}</style>",
    ]
    return "\n".join([*head, *sections, "</html>\n"])
