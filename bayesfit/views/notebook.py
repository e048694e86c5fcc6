"""A fit as HTML, for a notebook and for the report."""

import re
from collections.abc import Iterable
from html import escape

from bayesfit.findings import ALARMS
from bayesfit.results.result import Result
from bayesfit.views import summary
from bayesfit.views.lettering import printable
from bayesfit.views.verdicts import verdicts

STYLE = """
.bayesfit .scroll { overflow-x: auto; margin: .8em 0; }
.bayesfit .scroll table { border-collapse: collapse; font-variant-numeric: tabular-nums;
  table-layout: auto; }
.bayesfit .scroll :is(th, td) { padding: .3em .8em; text-align: right;
  vertical-align: top; white-space: nowrap; border-bottom: 1px solid #8884; }
.bayesfit .scroll tr > :first-child { text-align: left; white-space: normal;
  overflow-wrap: anywhere; min-width: 5em; }
.bayesfit small { display: block; font-weight: normal; font-size: .85em; opacity: .75; }
.bayesfit p { overflow-wrap: anywhere; }
.bayesfit td.alarm { color: #C2410C; font-weight: bold; }
.bayesfit .finding { border-left: 4px solid #E69F00; background: #E69F0018; padding: .5em .8em; }
.bayesfit .finding.alarm { border-color: #C2410C; background: #C2410C18; }
"""
_MOST_ROWS = 36
# These classes keep Jupyter from reading a pair of dollar signs as mathematics.
OPENING = '<div class="bayesfit tex2jax_ignore mathjax_ignore">'


def as_html(text: object) -> str:
    return escape(printable(text)).replace("$", "<span>$</span>")


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{_sentence(text)}</p>" for text in texts if text)


def _sentence(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", as_html(text))


def _table(header: Iterable[str], rows: Iterable[tuple[str, Iterable[str]]], kind: str = "") -> str:
    head = "".join(f'<th scope="col">{cell}</th>' for cell in header)
    body = "".join(
        f'<tr><th scope="row">{as_html(name)}</th>{"".join(cells)}</tr>' for name, cells in rows
    )
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="scroll {kind}">{table}</div>'


def _cell(cell: summary.Cell) -> str:
    kind = ' class="alarm"' if cell.is_alarm else ""
    return f"<td{kind}>{cell.headline}<small>{cell.interval}</small></td>"


def _grid(grid: summary.Grid) -> str:
    header, *lines = grid.lines
    rows = ((name, (f"<td>{cell}</td>" for cell in cells)) for name, *cells in lines)
    return _table(map(as_html, header), rows) + paragraphs([grid.note])


def comparison_html(fit: Result, most: int) -> str:
    cells = summary.comparison(fit, most)
    header = ["", *(f"{name}<small>{form}</small>" for name, form in summary.column_titles(fit))]
    return (
        _table(header, ((name, map(_cell, row)) for name, row in cells.items()), "wide")
        + paragraphs([*summary.omissions(fit, len(cells)), *summary.facts(fit)])
        + "".join(map(_grid, summary.choice_grids(fit)))
        + paragraphs(verdicts(fit))
    )


def findings_html(fit: Result) -> str:
    return "".join(
        f'<p class="finding{" alarm" * (finding.code in ALARMS)}">'
        f"<b>{as_html(finding.code)}</b>: {_sentence(finding.message)}</p>"
        for finding in fit.findings
    )


def fit_html(fit: Result) -> str:
    title = f"<p><b>{as_html(fit.title)}</b></p>" if fit.title else ""
    body = paragraphs(summary.heading(fit)) + comparison_html(fit, _MOST_ROWS) + findings_html(fit)
    return f"{OPENING}<style>{STYLE}</style>{title}{body}</div>"
