"""What the terminal, the notebook and the report say about a fit, before any layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, isfinite, isnan

import numpy as np
import pandas as pd

from bayesfit.density.log_density import Likelihood
from bayesfit.findings import METHOD_NAMES
from bayesfit.model.bound import Observed
from bayesfit.results.choices import choice_tables
from bayesfit.results.overview import answer_rows, has_draws, leading_rows
from bayesfit.results.result import Result
from bayesfit.views.lettering import from_log, number, percent, plural

STATUS_WORDS = {
    "boundary": "on the edge",
    "infinite": "infinite",
    "unbounded": "no maximum",
    "not_identified": "not identified",
    "not_converged": "not converged",
    "no_marginal": "not available",
    "heavy_tails": "median, as it has no mean",
    "none": "no value",
}
_MOST_CANDIDATES = 12
_MOST_CHOICES = 4
_MOST_LINES = 5


@dataclass(frozen=True)
class Cell:
    """One answer for one row. `error` holds a word where there is no standard error to give."""

    estimate: str
    error: str = ""
    interval: str = ""
    is_alarm: bool = False

    @property
    def headline(self) -> str:
        return f"{self.estimate} {self.error}".strip()


@dataclass(frozen=True)
class Grid:
    """A plain table, whose first line is its header and whose first column names its rows."""

    lines: list[list[str]]
    note: str = ""


def column_titles(fit: Result) -> list[tuple[str, str]]:
    return [
        (METHOD_NAMES[method], "mean ± sd" if method == "posterior" else "estimate ± se")
        for method in fit.methods
    ]


def response_name(fit: Result, line: Observed | Likelihood) -> str:
    outline = fit.problem.outline
    return outline.responses[[each.name for each in outline.likelihoods].index(line.name)]


def _likelihood(fit: Result, line: Likelihood) -> str:
    name = response_name(fit, line)
    if not line.distribution:
        return f"{name}, a Potential" + f" of {plural(line.rows, 'term')}" * (line.rows > 1)
    text = f"{name} ~ {line.distribution}, {plural(line.rows, 'row')}"
    if line.count != line.rows:
        text += f" (weighted to {line.count:,.10g})"
    if len(line.labels) == 2 and line.is_binary:
        text += f"; the success is `{line.labels[1]}`, against `{line.labels[0]}`"
    return text


def heading(fit: Result) -> list[str]:
    outline = fit.problem.outline
    lines = [_likelihood(fit, line) for line in outline.likelihoods[:_MOST_LINES]]
    if more := len(outline.likelihoods) - len(lines):
        lines.append(f"and {plural(more, 'more observed line')}")
    return [*lines, *outline.notes]


def _cell(row: pd.Series, spread: float, is_choice: bool) -> Cell:
    estimate, error, lower, upper, status = row
    if isnan(estimate):
        return Cell(STATUS_WORDS[status], is_alarm=True)
    if status == "not_converged":
        return Cell(f"({number(estimate, spread)}?)", "", STATUS_WORDS[status], True)
    if is_choice and not error > 0:
        return Cell(f"{estimate:.10g}")
    if is_choice:
        return Cell(f"{float(number(estimate, error)):.8g}", f"± {error:.2g}")
    spread = error if 0 < error < spread / 3 or 10 * spread < error < inf else spread
    ends = (number(lower, spread), number(upper, spread))
    interval = "" if isnan(lower) and isnan(upper) else f"[{', '.join(ends)}]"
    if status == "infinite":
        return Cell(f"{estimate:+}", "", interval, True)
    if status == "boundary":
        return Cell(f"{estimate:.6g}", "(edge)", interval)
    if status == "heavy_tails":
        return Cell(number(estimate, spread), "(median)", interval)
    if not 0 < error < inf:
        text = "0" if estimate == 0 else number(estimate, spread)
        return Cell(text, "", interval if lower != upper else "")
    return Cell(number(estimate, spread), f"± {number(error, spread)}", interval)


def comparison(fit: Result, most: int) -> dict[str, list[Cell]]:
    """A cell for each method, for all the rows or, past `most`, for some of each quantity."""
    rows = fit.problem.listed
    names = leading_rows(fit, most if len(rows.names) <= most else most // 3)
    tables = [answer_rows(fit, method, names) for method in fit.methods]
    choices, cells = set(rows.named(rows.kinds == "choice")), {}
    for i, name in enumerate(names):
        answers = [table.iloc[i] for table in tables]
        spreads = [a["se"] for a in answers if 0 < a["se"] < inf]
        widths = [(a["upper"] - a["lower"]) / 4 for a in answers if a["upper"] > a["lower"]]
        spread = float(np.median(spreads)) if spreads else min(widths, default=inf)
        cells[name] = [_cell(answer, spread, name in choices) for answer in answers]
    return cells


def omissions(fit: Result, shown: int) -> Iterator[str]:
    """What the table leaves out, and where to find it."""
    rows, effects = fit.problem.listed, fit.problem.listed_effects
    if shown < len(rows.names):
        yield f"These are {shown} of {len(rows.names):,} rows; fit.compare() has them all."
        yield from _ranges(fit)
    if effects.names:
        names = ", ".join(f"`{q.name}`" for q in effects.quantities[:4])
        names += ", ..." * (len(effects.quantities) > 4)
        yield (
            f"Not shown: {plural(len(effects.names), 'group effect')} ({names}); "
            "see fit.compare(effects=True)."
        )


def _ranges(fit: Result) -> Iterator[str]:
    method = next((m for m in ("map", "mle") if m in fit.answers), None)
    if method is None:
        return
    estimates = getattr(fit, method).table["estimate"]
    for quantity in [q for q in fit.problem.listed.quantities if len(q.rows) > 8][:6]:
        values = estimates[list(quantity.rows)].dropna()
        if len(values):
            zeros = int((values == 0).sum())
            yield (
                f"The {METHOD_NAMES[method]} of `{quantity.name}` has {len(values):,} values from "
                f"{number(values.min())} to {number(values.max())}"
                + (f", {zeros:,} of them exactly 0." if zeros else ".")
            )


def facts(fit: Result) -> Iterator[str]:
    """The intervals' level and methods, and how well the MLE fits."""
    ways = {m: getattr(fit, m).interval_method for m in fit.methods if m != "posterior"}
    if has_draws(fit):
        ways["posterior"] = "equal tails"
    users: dict[str, list[str]] = {}
    for method, way in ways.items():
        if not way.startswith("none"):
            users.setdefault(way, []).append(
                "Posterior" if method == "posterior" else method.upper()
            )
    listed = [f"{' and '.join(names)}: {way}." for way, names in users.items()]
    if listed and fit.problem.outline.is_continuous:
        yield f"Brackets hold {percent(fit.level)} intervals. {' '.join(listed)}"
    if "mle" in fit.answers and isfinite((mle := fit.mle).loglik):
        doubt = " (not converged)" if mle.estimate.status == "not_converged" else ""
        bic = f", BIC {mle.bic:z.2f}" * isfinite(mle.bic)
        yield f"At the MLE{doubt}: log-likelihood {mle.loglik:z.2f}, AIC {mle.aic:z.2f}{bic}."


def choice_grids(fit: Result) -> Iterator[Grid]:
    tables = choice_tables(fit)
    alone = len(tables) == 1 and not fit.problem.outline.has_parameters
    for name, whole in list(tables.items())[:_MOST_CHOICES]:
        table = whole.dropna(axis="columns", how="all")
        notes = [] if alone else ["Likelihood and product are at the other parameters' best."]
        if len(table) > _MOST_CANDIDATES and len(table.columns):
            best = table.iloc[:, -1].nlargest(_MOST_CANDIDATES).index
            table = table[table.index.isin(best)]
            notes.append(f"These are the best {len(table)} of {len(whole):,} candidates.")
        header = [name, *(column.removeprefix("log_") for column in table.columns)]
        lines = [
            [f"{candidate:.10g}", *(_probability(str(c), value) for c, value in row.items())]
            for candidate, row in table.iterrows()
        ]
        yield Grid([header, *lines], " ".join(notes))


def _probability(column: str, value: float) -> str:
    return from_log(value) if column.startswith("log_") else f"{value:.3g}"
