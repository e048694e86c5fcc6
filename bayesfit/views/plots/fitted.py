"""Residuals, and the densities of classes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayesfit.analysis.curves import smoothed
from bayesfit.analysis.predictive import fitted, quantile_residuals, repeats
from bayesfit.analysis.slices import Slices
from bayesfit.analysis.uncertainty import typical_draws
from bayesfit.errors import NotComputedError
from bayesfit.findings import METHOD_NAMES
from bayesfit.results.result import Result
from bayesfit.views.plots.subjects import chosen_line, chosen_method, part_names, pick, shown_rows
from bayesfit.views.style import COLOURS, PALETTE, dots, few_ticks, label, panels

_MOST_DOTS = 4000  # more only hide each other
_MOST_ROWS = 200_000  # more would not change a histogram
_BINS = 10  # of the residuals' trend
_FEWEST_ROWS = 5  # for a plot or a bin to show a pattern
_OUTLIERS = 50  # which are shown however many rows there are
_MOST_REPEATS = 2000  # of short data, which are enough for a smooth histogram
_MOST_PANELS = 6  # more would be too small to read


def residuals(fit: Result, response: str | None = None, *, method: str | None = None) -> Figure:
    line, method = chosen_line(fit, response), chosen_method(fit, method)
    rows = shown_rows(line, len(line.data) if line.weights is None else _MOST_ROWS)[0]
    means = fitted(fit, line, method)[rows].ravel()
    errors = quantile_residuals(fit, method)[line.name][rows].ravel()
    known = np.isfinite(means) & np.isfinite(errors)
    means, errors = means[known], errors[known]
    if len(errors) < _FEWEST_ROWS:
        raise NotComputedError("residuals need five rows or more, with finite fitted values")
    figure, (scatter, quantiles) = panels(2, size=(4.2, 3.2))
    worst = np.argsort(np.abs(errors))[-_OUTLIERS:]
    shown = np.union1d(worst, np.random.default_rng(0).permutation(len(errors))[:_MOST_DOTS])
    dots(scatter, means[shown], errors[shown])
    scatter.axhline(0, color=COLOURS["prior"], linewidth=1)
    if len(errors) >= _FEWEST_ROWS * _BINS and len(np.unique(means)) >= _BINS:
        bins = np.array_split(np.argsort(means), _BINS)
        trend = ([values[each].mean() for each in bins] for values in (means, errors))
        scatter.plot(*trend, color=COLOURS[method], linewidth=2, label="mean in each tenth")
    name = label(", ".join(part_names(fit, line)), 28)
    scatter.set(xlabel=f"fitted {name} ({METHOD_NAMES[method]})", ylabel="quantile residual")
    _normal_plot(quantiles, np.sort(errors))
    return figure


def _normal_plot(axes: Axes, ordered: np.ndarray) -> None:
    count = len(ordered)
    ranks = np.arange(1, count + 1)
    if count > _MOST_DOTS:  # evenly along the axis, which keeps both tails whole
        even = special.ndtr(np.linspace(-6, 6, _MOST_DOTS))
        ranks = np.unique(np.clip(np.round(even * count), 1, count).astype(int))
    expected = special.ndtri((ranks - 0.5) / count)
    ends = (special.ndtri(special.betaincinv(ranks, count + 1 - ranks, p)) for p in (0.025, 0.975))
    axes.fill_between(
        expected, *ends, color=COLOURS["prior"], alpha=0.3, lw=0, label="95% of Normal points"
    )
    dots(axes, expected, ordered[ranks - 1]).set_alpha(0.7)
    axes.set(xlabel="standard Normal quantile", ylabel="quantile residual")


def classes(
    fit: Result,
    column: str | None = None,
    *,
    method: str | None = None,
    response: str | None = None,
) -> Figure:
    line, method = chosen_line(fit, response), chosen_method(fit, method)
    predictors = Slices(fit, line).predictors
    factors = {name: c for name, c in predictors.items() if 2 <= len(c.levels) <= len(PALETTE)}
    if not factors or line.law.core.distribution.discrete or line.law.distribution.censors:
        raise NotComputedError(
            "class densities need a continuous, uncensored response whose distribution depends on "
            f"a column of 2 to {len(PALETTE)} labels"
        )
    factor = pick(column or next(iter(factors)), factors, "a column of classes")
    wanted = int(np.clip(_MOST_ROWS // len(line.data), 1, _MOST_REPEATS))
    draws, count = typical_draws(fit.answer(method), wanted)
    draws = {name: np.repeat(values, wanted // count, axis=0) for name, values in draws.items()}
    rows = shown_rows(line, _MOST_ROWS)[0]
    simulated = repeats(line, draws, wanted, np.random.default_rng(fit.seed))
    simulated = simulated.reshape(wanted, len(line.data), -1)
    observed, names = line.data.reshape(len(line.data), -1), part_names(fit, line)[:_MOST_PANELS]
    figure, every = panels(len(names))
    for part, axes in enumerate(every):
        # Round edges, or rounded data would fill some bins twice as often as others.
        ticks = few_ticks(int(np.clip(len(rows) ** 0.5, 6, 60)))
        edges = np.asarray(ticks.tick_values(observed[:, part].min(), observed[:, part].max()))
        for code, (name, colour) in enumerate(zip(factor.levels, PALETTE, strict=False)):
            own = rows[factor.values[rows] == code]
            heights = np.histogram(observed[own, part], edges)[0] / len(rows) / np.diff(edges)
            axes.stairs(heights, edges, fill=True, color=colour, alpha=0.25)
            curve = smoothed(simulated[:, own[: _MOST_ROWS // wanted], part].ravel())
            if curve is not None:
                area = np.trapezoid(curve, curve.index) * len(rows) / len(own)
                text = label(f"{factor.name} = {name}", 28)
                axes.plot(curve.index, curve / area, color=colour, linewidth=2, label=text)
        axes.set(xlabel=label(names[part]), ylabel=f"share × density ({METHOD_NAMES[method]})")
    return figure
