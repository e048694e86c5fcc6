"""Plots with a panel for each parameter."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from scipy import special

from bayesfit.analysis.curves import Curves, signed_roots
from bayesfit.analysis.growth import growth
from bayesfit.errors import NotComputedError
from bayesfit.findings import METHOD_NAMES
from bayesfit.results.choices import choice_tables
from bayesfit.results.overview import answer_rows, has_draws
from bayesfit.results.result import Result
from bayesfit.views.lettering import percent
from bayesfit.views.plots.forest import forest
from bayesfit.views.plots.subjects import chosen_rows, note_omitted
from bayesfit.views.style import COLOURS, DASHES, MARKERS, few_ticks, label, mark_name, panels
from bayesfit.views.summary import STATUS_WORDS

_MOST_PANELS = 12
_MOST_BARS = 30


def compare(fit: Result, *names: str) -> Figure:
    rows = chosen_rows(fit, names, _MOST_PANELS + 1)
    if len(rows) > _MOST_PANELS or not set(rows) <= set(fit.problem.listed.names):
        return forest(fit, *names)
    figure, every = panels(len(rows))
    choices, curves = choice_tables(fit), Curves(fit)
    answers = {method: answer_rows(fit, method, rows) for method in fit.methods}
    for axes, row in zip(every, rows, strict=True):
        own = {method: table.loc[row] for method, table in answers.items()}
        axes.set_title(label(row))
        if row in choices:
            _bars(axes, choices[row], own)
        else:
            _densities(axes, curves, row, own)
            _marks(axes, own)
        _explain_gaps(axes, own)
    return figure


def _window(curves: list[pd.Series], answers: dict[str, pd.Series], prior: pd.Series) -> np.ndarray:
    """Wide enough for the curves and estimates, and for the prior unless that would dwarf them."""
    points = [end for curve in curves for end in curve.index[curve > 0.01][[0, -1]]]
    if len(curves) == 2:  # a likelihood may never fall
        low, high = points[2:]
        points = list(np.clip(points, low - (high - low), high + (high - low)))
    columns = ["estimate"] if curves else ["estimate", "lower", "upper"]
    points += [value for answer in answers.values() for value in answer[columns]]
    bulk = list(prior.quantile([0.03, 0.97]))
    finite = [p for p in points if np.isfinite(p)] or [p for p in bulk if np.isfinite(p)] or [0.0]
    if np.ptp(finite + bulk) < 3 * np.ptp(finite) or (not np.ptp(finite) and np.ptp(bulk) > 0):
        finite += bulk
    margin = 0.06 * np.ptp(finite) or abs(finite[0]) or 1.0
    return np.linspace(min(finite) - margin, max(finite) + margin, 400)


def _densities(axes: Axes, curves: Curves, row: str, answers: dict[str, pd.Series]) -> None:
    likelihood, posterior = curves.profile(row, "mle"), curves.posterior(row)
    if is_profiled := "posterior" not in answers:
        posterior = curves.profile(row, "map")
    drawn = [curve for curve in (likelihood, posterior) if curve is not None and curve.max() > 0.01]
    grid = _window(drawn, answers, curves.prior_draws[row])
    if (prior := curves.prior(row, grid)) is not None:
        if drawn:  # a wide prior lies low, as it would with an area of 1
            area = np.interp(grid, drawn[-1].index, drawn[-1], left=0, right=0).sum()
            prior *= np.clip(area / (prior[np.isfinite(prior)].sum() or 1), 0.2, 1)
        axes.plot(prior.index, prior, color=COLOURS["prior"], linewidth=1.3, label="prior")
    if likelihood is not None:
        axes.plot(
            likelihood.index, likelihood, "--", color=COLOURS["mle"], label="likelihood", zorder=3
        )
    colour = COLOURS["posterior"]
    if posterior is not None and is_profiled:
        axes.plot(posterior.index, posterior, color=COLOURS["map"], label="posterior, profiled")
    elif posterior is not None:
        axes.plot(posterior.index, posterior, color=colour, label="posterior")
        axes.fill_between(posterior.index, posterior, color=colour, alpha=0.14, linewidth=0)
    elif has_draws(curves.fit):  # a function of discrete parameters has a few values
        values, counts = np.unique(curves.fit.posterior.draws(row), return_counts=True)
        axes.vlines(values, 0, counts / counts.max(), color=colour, linewidth=3)
    axes.set(xlim=grid[[0, -1]], ylim=(-0.09 * len(answers) - 0.07, 1.06), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(few_ticks())


def _marks(axes: Axes, answers: dict[str, pd.Series]) -> None:
    """Each estimate on its interval, under the curves."""
    limits = axes.get_xlim()
    for place, (method, answer) in enumerate(answers.items(), start=1):
        height, colour = -0.09 * place, COLOURS[method]
        ends = np.clip(answer[["lower", "upper"]].to_numpy(float), *limits)
        axes.plot(ends, [height] * 2, color=colour, linewidth=1.2)
        if not np.isnan(estimate := answer["estimate"]):
            runaway = {np.inf: ">", -np.inf: "<"}.get(estimate)
            axes.plot(
                np.clip(estimate, *limits),
                height,
                runaway or MARKERS[method],
                color=colour,
                markersize=5.5,
                markerfacecolor="white" if answer["status"] == "not_converged" else colour,
                label=None if runaway else mark_name(method),
                clip_on=False,
                in_layout=False,
            )


def _explain_gaps(axes: Axes, answers: dict[str, pd.Series]) -> None:
    notes = [
        f"{METHOD_NAMES[method]}: {STATUS_WORDS[answer['status']]}"
        for method, answer in answers.items()
        if answer["status"] != "ok"
    ]
    if notes:
        axes.set_xlabel("\n".join(notes), color=COLOURS["alarm"])


def _bars(axes: Axes, table: pd.DataFrame, answers: dict[str, pd.Series]) -> None:
    table = table.sort_index()
    shares = {
        "prior": ("prior", table["prior"]),
        "mle": ("likelihood", pd.Series(special.softmax(table["log_likelihood"]))),
        "posterior": ("posterior", table["posterior"]),
    }
    shown = {key: pair for key, pair in shares.items() if pair[1].notna().any()}
    places, width = np.arange(len(table)), 0.8 / max(len(shown), 1)
    for i, (key, (name, heights)) in enumerate(shown.items()):
        if len(table) > _MOST_BARS:
            axes.step(places, heights, where="mid", color=COLOURS[key], label=name)
            continue
        offset = (i - (len(shown) - 1) / 2) * width
        bars = axes.bar(places + offset, heights, width, color=COLOURS[key], label=name)
        if len(table) <= 3:
            axes.bar_label(bars, fmt="%.2f", fontsize=8)
    top = axes.get_ylim()[1]
    for place, (method, answer) in enumerate(answers.items(), start=1):
        where = np.interp(answer["estimate"], table.index, places)
        colour, name = COLOURS[method], mark_name(method)
        axes.plot(where, -0.06 * top * place, MARKERS[method], color=colour, label=name)
    ticks = places[:: -(-len(table) // 8)]
    axes.set_xticks(ticks, [f"{table.index[tick]:.6g}" for tick in ticks])
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= top])
    axes.set(ylabel="probability", ylim=(-0.06 * top * (len(answers) + 1), 1.04 * top))


def profile(fit: Result, *names: str) -> Figure:
    fit.answer("mle")
    kinds = dict(zip(fit.problem.listed.names, fit.problem.listed.kinds, strict=True))
    rows = [row for row in chosen_rows(fit, names, _MOST_PANELS, False) if kinds[row] != "choice"]
    roots = {row: signed_roots(fit, row) for row in rows}
    if all(curve is None for curve in roots.values()):
        raise NotComputedError(
            "there is no profile to draw: that needs a continuous parameter whose MLE was found "
            "with its curvature. Use fit.plot(), and read the findings"
        )
    figure, every = panels(len(rows))
    cutoff = -(special.ndtri((1 + fit.level) / 2) ** 2) / 2
    for axes, (row, answer) in zip(every, answer_rows(fit, "mle", rows).iterrows(), strict=True):
        axes.set(title=label(row), ylim=(2.6 * cutoff, 0.3))
        _explain_gaps(axes, {"mle": answer})
        if (curve := roots[str(row)]) is None:
            axes.set_xticks([])
            continue
        axes.plot(curve.index, -(curve**2) / 2, color=COLOURS["mle"], label="log-likelihood")
        parabola = -(((curve.index - answer["estimate"]) / answer["se"]) ** 2) / 2
        axes.plot(curve.index, parabola, "--", color=COLOURS["prior"], lw=1, label="from the se")
        axes.axhline(cutoff, color=COLOURS["data"], ls=":", label=f"{percent(fit.level)} cutoff")
        axes.xaxis.set_major_locator(few_ticks())
    note_omitted(figure, fit, names, _MOST_PANELS)
    return figure


def convergence(fit: Result, *names: str) -> Figure:
    rows = chosen_rows(fit, names, 6, effects=False)
    table = growth(fit, rows)
    absent = ~table["status"].isin(["ok", "boundary"])
    if absent.all():
        raise NotComputedError("there are no estimates to follow; read the fit's findings")
    table.loc[absent, ["estimate", "lower", "upper"]] = np.nan
    figure, every = panels(len(rows))
    for axes, row in zip(every, rows, strict=True):
        for method in fit.methods:
            path = table[(table["name"] == row) & (table["method"] == method)]
            style, colour = MARKERS[method] + DASHES[method], COLOURS[method]
            name = mark_name(method)
            axes.plot(path["rows"], path["estimate"], style, color=colour, ms=4, label=name)
        # The band is the last method's.
        name = f"{METHOD_NAMES[method]} {percent(fit.level)} interval"
        ends = path["rows"], path["lower"], path["upper"]
        axes.fill_between(*ends, color=colour, alpha=0.14, linewidth=0, label=name)
        counts = np.unique(table["rows"])
        axes.set(xlim=(counts[0] / 1.15, counts[-1] * 1.15), xscale="log")
        axes.set(title=label(row), xlabel="rows used")
        axes.set_xticks(counts[:: -1 if len(counts) < 5 else -2])
        axes.xaxis.set(
            major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter()
        )
    note_omitted(figure, fit, names, len(rows))
    return figure
