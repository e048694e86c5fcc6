"""Many estimates with their intervals, on one axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfit.errors import NotComputedError
from bayesfit.findings import METHOD_NAMES
from bayesfit.results.overview import answer_rows
from bayesfit.results.result import Result
from bayesfit.views.lettering import percent
from bayesfit.views.plots.subjects import chosen_rows, note_omitted, pick, usable_methods
from bayesfit.views.style import COLOURS, MARKERS, label, mark_name, panels
from bayesfit.views.summary import STATUS_WORDS

_MOST_ROWS = 240
_IN_A_COLUMN = 60
_MOST_NAMED_GROUPS = 40
_MOST_GROUPS = 400


def forest(fit: Result, *names: str) -> Figure:
    rows = chosen_rows(fit, names, _MOST_ROWS)
    answers = {method: answer_rows(fit, method, rows) for method in fit.methods}
    parts = np.array_split(np.arange(len(rows)), -(-len(rows) // _IN_A_COLUMN))
    height = 0.7 + max(0.27 * len(parts[0]), min(0.5 * len(parts[0]), 3))
    figure, every = _panels(len(parts), height)
    for axes, part in zip(every, parts, strict=True):
        own = {method: table.iloc[part] for method, table in answers.items()}
        _named_rows(axes, own, [rows[i] for i in part])
        axes.set_xlabel(f"estimate and {percent(fit.level)} interval")
    note_omitted(figure, fit, names, len(rows))
    return figure


def _panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    return panels(count, 2, (7.0 if count == 1 else 4.6, height))


def _named_rows(axes: Axes, answers: dict[str, pd.DataFrame], names: Sequence[str]) -> None:
    places = np.arange(len(names))
    low, high = _limits(pd.concat(answers.values()))
    notes: dict[int, list[str]] = {}
    for i, (method, table) in enumerate(answers.items()):
        heights, colour = places + (i - (len(answers) - 1) / 2) * 0.24, COLOURS[method]
        ends = table["lower"].clip(low, high), table["upper"].clip(low, high)
        axes.hlines(heights, *ends, color=colour, linewidth=1.1)
        estimates, doubted = table["estimate"], (table["status"] == "not_converged").any()
        look: dict[str, Any] = {"color": colour, "ms": 4, "mfc": "white" if doubted else colour}
        axes.plot(estimates, heights, MARKERS[method], label=mark_name(method), **look)
        for edge, beyond, arrow in ((low, estimates < low, "<"), (high, estimates > high, ">")):
            unclipped: dict[str, Any] = {"clip_on": False, "in_layout": False}
            axes.plot(np.full(beyond.sum(), edge), heights[beyond], arrow, **look, **unclipped)
        for place in places[~np.isfinite(estimates)]:
            words = STATUS_WORDS[table["status"].iloc[place]]
            notes.setdefault(place, []).append(f"{METHOD_NAMES[method]} {words}")
    for place, texts in notes.items():
        text, colour, beside = "\n".join(texts), COLOURS["alarm"], axes.get_yaxis_transform()
        axes.annotate(text, (1.02, place), xycoords=beside, color=colour, va="center", fontsize=7)
    for place in places[::2]:
        axes.axhspan(place - 0.5, place + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    if low < 0 < high:
        axes.axvline(0, color=COLOURS["prior"], linewidth=0.7, zorder=1)
    axes.set_yticks(places, [label(name, 30) for name in names])
    axes.set(xlim=(low, high), ylim=(len(names) - 0.5, -0.5))


def _limits(table: pd.DataFrame) -> tuple[float, float]:
    """Leaves out the odd row, such as an intercept, that would squeeze the rest to a line."""
    values = table[["estimate", "lower", "upper"]].to_numpy().ravel()
    values = values[np.isfinite(values)]
    if not values.size:
        return -1.0, 1.0
    lower, upper = np.quantile(values, [0.1, 0.9])
    reach = 6 * (upper - lower) or np.inf
    values = values[(values >= lower - reach) & (values <= upper + reach)]
    margin = 0.04 * np.ptp(values) or 1.0
    return values.min() - margin, values.max() + margin


def effects(fit: Result, *names: str) -> Figure:
    known = {quantity.name: quantity for quantity in fit.problem.listed_effects.quantities}
    methods = usable_methods(fit)
    if not known or not methods:
        reason = "no answer" if known else "no group effects, such as (1 | site) would give it"
        raise NotComputedError(f"there are no effects to draw: this fit has {reason}")
    chosen = [pick(name, known, "a group effect") for name in names] or list(known.values())
    chosen = chosen[:6]
    named = [len(q.rows) for q in chosen if len(q.rows) <= _MOST_NAMED_GROUPS]
    height = max(3.4, 0.9 + 0.27 * max(named, default=0))
    figure, every = _panels(len(chosen), height)
    for axes, quantity in zip(every, chosen, strict=True):
        ranking = answer_rows(fit, methods[-1], quantity.rows).sort_values("estimate")
        axes.set_title(label(quantity.name))
        if len(ranking) > _MOST_NAMED_GROUPS:
            _caterpillar(axes, ranking, methods[-1])
            continue
        rows = list(ranking.index[::-1])
        groups = [row.removeprefix(f"{quantity.name}[").removesuffix("]") for row in rows]
        _named_rows(axes, {method: answer_rows(fit, method, rows) for method in methods}, groups)
        axes.set_xlabel(f"effect and {percent(fit.level)} interval")
    return figure


def _caterpillar(axes: Axes, ranking: pd.DataFrame, method: str) -> None:
    places = np.unique(np.linspace(0, len(ranking) - 1, _MOST_GROUPS).astype(int))
    shown, colour = ranking.iloc[places], COLOURS[method]
    axes.vlines(places + 1, shown["lower"], shown["upper"], color=colour, alpha=0.35, linewidth=1)
    axes.plot(places + 1, shown["estimate"], ".", color=colour, ms=3, label=mark_name(method))
    axes.set(xlabel=f"the {len(ranking):,} groups, in order", ylabel="effect and interval")
    axes.grid(axis="y", alpha=0.4)
