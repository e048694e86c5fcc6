"""The fitted mean against one predictor, over the data."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from bayesfit.analysis.lines import class_labels
from bayesfit.analysis.slices import Slices
from bayesfit.data.table import Column
from bayesfit.errors import NotComputedError, SpecError
from bayesfit.findings import METHOD_NAMES
from bayesfit.results.result import Result
from bayesfit.views.lettering import percent
from bayesfit.views.plots.subjects import (
    chosen_line,
    cut_short,
    part_names,
    pick,
    shown_rows,
    usable_methods,
)
from bayesfit.views.style import COLOURS, DASHES, MARKERS, dots, label, mark_name, panels

_MOST_PANELS = 12  # more would be too small to read
_MOST_LEVELS = 30  # along an axis, before their labels collide
_MOST_DOTS = 4000  # more only hide each other
_BINS = 12  # of a binary response, whose dots would all lie at 0 and 1
_FEWEST_IN_A_BIN = 4  # rows, for its share to mean anything
_MOST_BINNED = 40_000  # rows, which can be more than dots since only the bins are drawn
_MOST_UNASKED_PANELS = 4  # a factor with more levels gets panels only on request


def curve(
    fit: Result, predictor: str | None = None, *, by: str | None = None, response: str | None = None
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
    varying = {x.name, split.name if split else ""}
    typical = slices.is_for_typical_group(varying)
    predictions = {
        title: {m: slices.predict(m, x.name, subsets[title], typical) for m in methods}
        for title in dict(wanted)
    }
    shown = shown_rows(slices.line, _MOST_BINNED if slices.is_share else _MOST_DOTS)[0]
    is_adjusted = typical or not varying.issuperset(slices.inputs)
    fitted = slices.fitted(methods[0], shown) if is_adjusted else None
    factors = [
        n for n, c in slices.predictors.items() if c.levels and n not in varying | slices.groups
    ]
    for axes, (title, part) in zip(every, wanted, strict=True):
        inside = np.isin(shown, subsets[title])
        rows, grid = shown[inside], slices.grid(x.name, subsets[title])
        points = [x.values[rows], responses[rows, part]]
        if fitted is not None:
            on_curve = np.interp(points[0], grid, predictions[title][methods[0]][:, part, 0])
            points += [fitted[inside, part], on_curve]
        _data(axes, slices, x, np.array(points), cut_short(slices.line)[rows])
        own = {method: values[:, part] for method, values in predictions[title].items()}
        _fits(axes, x, grid, own, fit.level)
        titles = [title, *(f"{n} = {slices.typical_level(n, subsets[title])}" for n in factors[:2])]
        title = "\n".join(map(label, filter(None, titles)))
        axes.set(title=title, xlabel=label(x.name), ylabel=label(parts[part]))
        if len(parts) == 1:
            axes.sharey(every[0])
    if len(parts) == 1:
        every[0].autoscale(axis="y")
    _note_held(figure, slices, varying, typical)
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
    plain = (c for c in factors.values() if c.name not in slices.groups)
    few = (c for c in plain if len(c.levels) <= _MOST_UNASKED_PANELS)
    return next(few, None) if parts == 1 and not x.levels else None


def _data(
    axes: Axes, slices: Slices, column: Column, points: np.ndarray, censored: np.ndarray
) -> None:
    """`points` holds the predictor and the response; and, if the curve holds something fixed that
    differs between rows, each row's fitted mean and the curve's.
    """
    x, y = points[:2]
    is_binned = slices.is_share and len(y) > _FEWEST_IN_A_BIN * _BINS and np.isin(y, (0, 1)).all()
    if is_binned:
        edges = np.quantile(x, np.linspace(0, 1, _BINS + 1)[1:-1])
        bins = np.unique(x if column.levels else np.searchsorted(edges, x), return_inverse=True)[1]
        points = np.array([np.bincount(bins, values) / np.bincount(bins) for values in points])
        censored = np.zeros(points.shape[1], dtype=bool)
    x, y, *means = points
    y, note = (slices.partial_residuals(y, *means), ", adjusted") if means else (y, "")
    if column.levels and not is_binned:
        x = x + np.random.default_rng(0).uniform(-0.3, 0.05, len(x))
    if censored.any():
        bounds = dots(axes, x[censored], y[censored], "censored" + note)
        bounds.set(marker="2", markeredgewidth=1, markersize=7)
    dots(axes, x[~censored], y[~censored], ("observed share" if is_binned else "data") + note)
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


def _note_held(figure: Figure, slices: Slices, varying: set[str], typical_group: bool) -> None:
    held = [name for name in slices.inputs if name not in varying]
    if held := held or ["group"] * typical_group:
        note = f"line and points at typical {label(', '.join(held), 30)}"
        figure.supylabel(note, fontsize=9, color="#555555")
