"""A fit as plain text, within 80 columns."""

from collections.abc import Iterable, Sequence
from math import isnan

import pandas as pd
from rich.cells import cell_len, chop_cells

from bayesfit.errors import listing
from bayesfit.results.result import Result
from bayesfit.views import summary
from bayesfit.views.lettering import number, printable, shortened
from bayesfit.views.verdicts import verdicts

WIDTH = 80
_GAP = "  "
_MOST_ROWS = 36
_LEAST_NAME_WIDTH = 10
_MOST_NAME_WIDTH = 24


def fit_text(fit: Result) -> str:
    cells = summary.comparison(fit, _MOST_ROWS)
    titles = summary.column_titles(fit)
    blocks = [
        wrap([*filter(None, [fit.title]), *summary.heading(fit)]),
        _side_by_side(titles, cells) or _stacked(titles, cells),
        wrap([*summary.omissions(fit, len(cells)), *summary.facts(fit)]),
        *(_aligned(grid.lines) + wrap([grid.note]) for grid in summary.choice_grids(fit)),
        wrap(verdicts(fit)),
        *(wrap([f"! {finding}"], indent=_GAP) for finding in fit.findings),
    ]
    return _joined(blocks)


def frame_text(frame: pd.DataFrame) -> str:
    """The numbers, in as many tables as the width needs; then any words, by row."""
    numbers = frame.select_dtypes("number").dropna(axis="columns", how="all")
    names = [shortened(name, _MOST_NAME_WIDTH) for name in ["", *frame.index]]
    tables = [[names]]
    for title, column in numbers.items():
        cells = [str(title), *map(_plain_number, column)]
        if sum(max(map(cell_len, c)) + 3 for c in [*tables[-1], cells]) - 3 > WIDTH:
            tables.append([names])
        tables[-1].append(cells)
    blocks = [_aligned([list(line) for line in zip(*table, strict=True)]) for table in tables]
    for _, column in frame.select_dtypes(exclude="number").items():
        rows = column[column != ""].groupby(column, sort=False).groups.items()
        blocks.append(wrap([f"{listing(group, 12)}: {words}" for words, group in rows], _GAP))
    return _joined(blocks)


def _plain_number(value: float) -> str:
    return "" if isnan(value) else f"{value:.2f}" if 100 <= abs(value) < 1e12 else number(value)


def _joined(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks if block)


def wrap(paragraphs: Iterable[str], indent: str = "") -> list[str]:
    """As `textwrap` does, but counting wide characters as two columns."""
    lines: list[str] = []
    for paragraph in paragraphs:
        words = printable(paragraph).split()
        pieces = [piece for word in words for piece in chop_cells(word, WIDTH - len(indent))]
        lines += pieces[:1]
        for piece in pieces[1:]:
            if cell_len(lines[-1]) + 1 + cell_len(piece) <= WIDTH:
                lines[-1] += f" {piece}"
            else:
                lines.append(indent + piece)
    return lines


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _side_by_side(
    titles: Sequence[tuple[str, str]], cells: dict[str, list[summary.Cell]]
) -> list[str] | None:
    """Each estimate above its interval; None if the numbers are too long for that."""
    blocks = [("", [[title[0] for title in titles], [title[1] for title in titles]])]
    for name, row in cells.items():
        intervals = [cell.interval for cell in row]
        lines = [[cell.headline for cell in row], *([intervals] if any(intervals) else [])]
        blocks.append((printable(name), lines))
    every = [line for _, lines in blocks for line in lines]
    widths = [max(map(len, column)) for column in zip(*every, strict=True)]
    longest = max(cell_len(name) for name, _ in blocks)
    room = WIDTH - sum(widths) - len(_GAP) * len(widths)
    if room < min(longest, _LEAST_NAME_WIDTH):
        return None
    margin = min(longest, room)
    gap = _GAP + " " * min((room - margin) // len(widths), 2)
    text = []
    for name, lines in blocks:
        if cell_len(name) > margin:
            text += chop_cells(name, WIDTH)
            name = ""
        for label, line in zip([name, ""], lines, strict=False):
            text.append(gap.join([_pad(label, margin), *map(str.rjust, line, widths)]))
    return [*text[:2], "-" * len(text[0]), *text[2:]]


def _stacked(titles: Sequence[tuple[str, str]], cells: dict[str, list[summary.Cell]]) -> list[str]:
    text = ["estimate ± se (for the posterior, mean ± sd)", "-" * WIDTH]
    for name, row in cells.items():
        text += chop_cells(printable(name), WIDTH)
        width = max(len(cell.headline) for cell in row)
        for (title, _), cell in zip(titles, row, strict=True):
            line = f"  {title:<11}{cell.headline:<{width}}"
            fits = len(line + _GAP + cell.interval) <= WIDTH
            text += [line + _GAP + cell.interval] if fits else [line, " " * 13 + cell.interval]
    return text


def _aligned(lines: list[list[str]]) -> list[str]:
    (name, *header), *body = lines
    name = printable(name)
    above = chop_cells(name, WIDTH) if cell_len(name) > 20 else []
    lines = [["" if above else name, *header], *body]
    margin, *widths = (max(map(cell_len, column)) for column in zip(*lines, strict=True))
    text = [
        "   ".join([_pad(first, margin), *map(str.rjust, rest, widths)]) for first, *rest in lines
    ]
    return [*above, text[0], "-" * cell_len(text[0]), *text[1:]]
