"""The fitted mean against one predictor, over the data."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from bayesfit.data.table import Column
from bayesfit.errors import NotComputedError, SpecError
from bayesfit.inference.findings import METHOD_NAMES
from bayesfit.results.lines import class_labels
from bayesfit.results.slices import Slices
from bayesfit.views.lettering import percent
from bayesfit.views.plots.subjects import (
    chosen_line,
    cut_short,
    part_names,
    pick,
    shown_rows,
    usable_methods,
)
from bayesfit.views.style import COLOURS, DASHES, MARKERS, dots, label, legend, mark_name, panels

if TYPE_CHECKING:
    from bayesfit.results.fit import Fit

_MOST_PANELS = 12
_MOST_LEVELS = 30
_MOST_DOTS = 4000
_BINS = 12


def curve(
    fit: "Fit", predictor: str | None = None, *, by: str | None = None, response: str | None = None
) -> Figure:
    slices, methods = Slices(fit, chosen_line(fit, response)), usable_methods(fit)
    if not slices.predictors or not methods:
        reason = "no predictor column" if methods else "no answer"
        raise NotComputedError(f"there is no curve to draw: this fit has {reason}")
    x = pick(predictor or next(iter(slices.predictors)), slices.predictors, "a predictor")
    if len(x.levels) > _MOST_LEVELS:
        raise NotComputedError(
            f"`{x.name}` has {len(x.levels):,} levels, too many for a curve; use the forest or "
            "the effects plot"
        )
    responses, parts = slices.responses, _parts(slices)
    split = _split(slices, x, by, len(parts))
    subsets = {"": np.arange(len(responses))}
    if split is not None:
        levels = enumerate(split.levels[:_MOST_PANELS])
        subsets = {
            f"{split.name} = {name}": np.flatnonzero(split.values == i) for i, name in levels
        }
    wanted = list(product(subsets, range(len(parts))))[:_MOST_PANELS]
    figure, every = panels(len(wanted))
    predictions = {
        title: {method: slices.predict(method, x.name, subsets[title]) for method in methods}
        for title in dict(wanted)
    }
    shown = shown_rows(slices.line, 50 * _MOST_DOTS if slices.is_share else _MOST_DOTS)[0]
    for axes, (title, part) in zip(every, wanted, strict=True):
        rows = shown[np.isin(shown, subsets[title])]
        if len(censored := rows[cut_short(slices.line)[rows]]):
            bounds = dots(axes, x.values[censored], responses[censored, part], "censored")
            bounds.set(marker="2", markeredgewidth=1, markersize=7)
            rows = np.setdiff1d(rows, censored)
        _data(axes, x, x.values[rows], responses[rows, part], slices.is_share)
        own = {method: values[:, part] for method, values in predictions[title].items()}
        _fits(axes, x, slices.grid(x.name, subsets[title]), own, fit.level)
        axes.set(title=label(title), xlabel=label(x.name), ylabel=label(parts[part]))
        if len(parts) == 1:
            axes.sharey(every[0])
    if len(parts) == 1:
        every[0].autoscale(axis="y")
    _note_held(figure, slices, {x.name, split.name if split else ""})
    legend(figure)
    return figure


def _parts(slices: Slices) -> list[str]:
    line, names = slices.line, part_names(slices.fit, slices.line)
    if classes := class_labels(line) or line.labels[1:]:
        return [f"P({names[0]} = {name})" for name in classes]
    return [f"share of {name}" for name in names] if slices.is_share else names


def _split(slices: Slices, x: Column, by: str | None, parts: int) -> Column | None:
    """The factor with a panel for each level: the user's, or else one with few levels."""
    factors = {name: c for name, c in slices.predictors.items() if c.levels and name != x.name}
    if by is not None:
        if by == x.name:
            raise SpecError(f"by: `{by}` is already along the axis; name another factor")
        return pick(str(by), factors, "a factor")
    few = (c for c in factors.values() if len(c.levels) <= 4 and c.name not in slices.groups)
    return next(few, None) if parts == 1 and not x.levels else None


def _data(axes: Axes, column: Column, x: np.ndarray, y: np.ndarray, is_share: bool) -> None:
    if is_share and len(y) > 4 * _BINS and np.isin(y, (0, 1)).all():
        edges = np.quantile(x, np.linspace(0, 1, _BINS + 1)[1:-1])
        bins = np.unique(x if column.levels else np.searchsorted(edges, x), return_inverse=True)[1]
        x, y = (np.bincount(bins, values) / np.bincount(bins) for values in (x, y))
        dots(axes, x, y, "observed share")
    else:
        jitter = np.random.default_rng(0).uniform(-0.3, 0.05, len(x)) * bool(column.levels)
        dots(axes, x + jitter, y, "data")
    if column.levels:
        names = [label(name, 16) for name in column.levels]
        axes.set_xticks(range(len(names)), names, rotation=90 * (len("".join(names)) > 36))
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif column.kind == "datetime":
        locator = AutoDateLocator(maxticks=7, minticks=3)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))


def _fits(
    axes: Axes, column: Column, grid: np.ndarray, fits: dict[str, np.ndarray], level: float
) -> None:
    """The band is the last method's, and the broken lines go over its line."""
    for place, (method, values) in enumerate(reversed(fits.items())):
        mean, lower, upper = values.T
        colour, name = COLOURS[method], mark_name(method)
        if column.levels or len(grid) == 1:
            places = grid + 0.32 - 0.1 * place if column.levels else grid
            axes.vlines(places, lower, upper, color=colour)
            axes.plot(places, mean, MARKERS[method], color=colour, ms=5, label=name)
            continue
        axes.plot(grid, mean, DASHES[method], color=colour, linewidth=2, label=name)
        if not place:
            band = f"{METHOD_NAMES[method]} {percent(level)} interval"
            axes.fill_between(grid, lower, upper, color=colour, alpha=0.2, lw=0, label=band)


def _note_held(figure: Figure, slices: Slices, varying: set[str]) -> None:
    others = [name for name in slices.predictors if name not in varying]
    notes = []
    if fixed := [name for name in others if name not in slices.groups]:
        notes.append(f"typical {label(', '.join(fixed), 30)}")
    if groups := [name for name in others if name in slices.groups]:
        notes.append(f"a new {label(', '.join(groups), 20)}")
    if notes:
        figure.supylabel(f"for {' and '.join(notes)}", fontsize=9, color="#555555")
