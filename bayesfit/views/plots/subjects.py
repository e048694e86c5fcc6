"""Which rows, line or answer a plot is about."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bayesfit.analysis.lines import choose_line
from bayesfit.errors import NotComputedError, SpecError, listing, suggest
from bayesfit.model.bound import Observed
from bayesfit.model.values import Known
from bayesfit.results.overview import leading_rows
from bayesfit.results.result import Result
from bayesfit.views.summary import response_name


def pick[T](name: str, known: dict[str, T], noun: str) -> T:
    if name not in known:
        hint = suggest(name, known, f"choose from {listing(known)}" if known else "there is none")
        raise SpecError(f"`{name}` is not {noun} of this fit; {hint}")
    return known[name]


def chosen_rows(fit: Result, names: Sequence[str], most: int, effects: bool = True) -> list[str]:
    """The rows that `names` stand for, a vector for all of its own; with no names, the leading."""
    if not names:
        return leading_rows(fit, most)
    rows = fit.problem.all_listed if effects else fit.problem.listed
    known = {q.name: q.rows for q in rows.quantities} | {row: (row,) for row in rows.names}
    found = dict.fromkeys(row for name in names for row in pick(name, known, "a row"))
    return list(found)[:most]


def note_omitted(figure: Figure, fit: Result, names: Sequence[str], shown: int) -> None:
    total = len(fit.problem.listed.names)
    total = len(chosen_rows(fit, names, len(fit.problem.all_listed.names))) if names else total
    if shown < total:
        figure.supylabel(f"{shown} of {total:,} rows; name others to see them", fontsize=9)


def chosen_line(fit: Result, response: str | None) -> Observed:
    bound = fit.problem.bound
    return bound.observed[0] if response is None else choose_line(bound, response)


def part_names(fit: Result, line: Observed) -> list[str]:
    """One name for each number in a row of the response."""
    name, width, columns = response_name(fit, line), line.data[0].size, line.value.columns
    if width == 1:
        return [name]
    return list(columns) if len(columns) == width else [f"{name}[{i}]" for i in range(width)]


def cut_short(line: Observed) -> np.ndarray:
    """Which rows are censored from above."""
    upper = line.law.arguments.get("upper") if line.law.distribution.censors else None
    at = upper.array if isinstance(upper, Known) else np.nan
    return (line.data == at).reshape(len(line.data), -1).any(axis=1)


def usable_methods(fit: Result) -> list[str]:
    """Those that have a point, or draws, to predict from."""
    return [method for method in fit.methods if fit.answer(method).exists]


def chosen_method(fit: Result, method: str | None) -> str:
    """The one asked for; otherwise the first that nothing is wrong with."""
    if method is not None:
        fit.answer(method)
        return method
    if not (usable := usable_methods(fit)):
        raise NotComputedError("this fit has no answer to draw; read its findings")
    return min(usable, key=lambda m: any(finding.method == m for finding in fit.findings))


def shown_rows(line: Observed, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` rows, each as often as its weight says; and which copy of its row each is."""
    weights = line.repeats
    ends, total = np.cumsum(weights), max(round(line.count), 1)
    places = np.sort(np.random.default_rng(0).choice(total, min(most, total), replace=False))
    rows = np.searchsorted(ends, (places + 0.5) * ends[-1] / total)
    return rows, np.arange(len(rows)) - np.searchsorted(rows, rows)
