"""The data against data simulated from the model, in the ArviZ plot that suits the response."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesfit.analysis.lines import class_labels, generating_law
from bayesfit.analysis.predictive import replicate
from bayesfit.errors import NotComputedError
from bayesfit.language.distributions import BINARY, INTEGER, REAL, Distribution
from bayesfit.language.syntax import whole
from bayesfit.model.bound import Law, Observed
from bayesfit.model.values import known
from bayesfit.results.result import Result
from bayesfit.views.plots.arviz_bridge import SAMPLED, collection, tree
from bayesfit.views.plots.subjects import chosen_line, cut_short, part_names, pick, shown_rows
from bayesfit.views.style import COLOURS, label, panels
from bayesfit.wrapping.forward import forward_draws
from bayesfit.wrapping.wrapped import Wrapped

Source = Literal["prior", "posterior"]
_MOST_CELLS = 20_000_000  # simulated numbers, which bounds the time and the memory
_MOST_ROWS = 4000  # more would not change a curve
_MOST_COUNTS = 60  # distinct counts that a rootogram has room for
_CURVES = 30  # more only hide each other
_FEW_ROWS = 3  # which are marked on a histogram, as they have no distribution of their own
_SMOOTH_FROM = 20  # rows, below which a kernel density shows only its kernel
_MOST_PANELS = 6  # more would be too small to read
_FEWEST_FINITE = 5  # simulations, for their spread to show
_SHORT_DATA = 8  # rows, up to which it takes more simulations to fill a histogram
_FEWEST_DRAWS, _DRAWS, _DRAWS_FOR_SHORT_DATA = 10, 200, 2000
_COUNT_RANGE = (0.001, 0.98)  # the quantiles shown, since counts have a long right tail


@dataclass(frozen=True, eq=False)
class _Check:
    """One number for each row, as observed and, with a first axis of draws, as simulated."""

    axes: Axes
    source: Source
    observed: np.ndarray
    simulated: np.ndarray
    level: float

    @property
    def colour(self) -> str:
        return COLOURS[self.source]

    def run(self, plot: str, overlay: bool = False, events: Any = None, **options: Any) -> None:
        import arviz_plots

        simulated = self.simulated[:_CURVES] if overlay else self.simulated
        groups: dict[str, Any] = {
            "posterior_predictive": {"y": ((*SAMPLED, "row"), simulated[None])},
            "observed_data": {"y": (("row",), self.observed)},
        }
        if events is not None:
            groups["constant_data"] = {"y": (("row",), events)}
        data = tree(**groups)
        layout = data["posterior_predictive"].to_dataset().stack(sample=SAMPLED)
        if events is not None:
            layout = layout.isel(row=0).drop_vars(["sample", *SAMPLED])
            layout = layout.assign_coords(sample=np.arange(len(simulated)))
        aesthetics = {"overlay_ppc": ["sample"]} if overlay else {}
        if overlay:
            options["num_samples"] = len(simulated)
        getattr(arviz_plots, plot)(
            data,
            backend="matplotlib",
            plot_collection=collection(layout, [self.axes], **aesthetics),
            **options,
        )


def posterior_predictive(fit: Result, response: str | None = None) -> Figure:
    fit.answer("posterior")
    return _checks(fit, _chosen(fit, response), "posterior")


def prior_predictive(fit: Result, response: str | None = None) -> Figure:
    return _checks(fit, _chosen(fit, response), "prior")


def _chosen(fit: Result, response: str | None) -> Observed:
    """Of a PyMC model's variable, only the data and the kind of its values are known."""
    if not isinstance(model := fit.problem.model, Wrapped):
        return chosen_line(fit, response)
    if not (terms := {term.name: term for term in model.declared.observed}):
        raise NotComputedError("a Potential has no data to simulate; observe a variable")
    term = pick(next(iter(terms)) if response is None else response, terms, "an observed variable")
    kind = term.record or Distribution(term.distribution, "")
    kind = replace(kind, support=INTEGER if term.is_discrete else REAL)
    return Observed(term.name, known(np.atleast_1d(term.example)), Law(kind, {}, whole("")))


def _checks(fit: Result, line: Observed, source: Source) -> Figure:
    most = _DRAWS if len(line.data) > _SHORT_DATA else _DRAWS_FOR_SHORT_DATA
    count = int(np.clip(_MOST_CELLS // line.data.size, _FEWEST_DRAWS, most))
    simulated = _simulated(fit, line, source, count).reshape(count, len(line.data), -1)
    rows, copies = shown_rows(line, _MOST_ROWS)
    # A row that stands for several takes each of its copies from another draw.
    simulated = simulated[(np.arange(count)[:, None] + copies) % count, rows]
    simulated = simulated[np.isfinite(simulated).all(axis=(1, 2))]
    if len(simulated) < _FEWEST_FINITE:
        raise NotComputedError(
            f"the {source} gives no finite values of `{line.name}`; use narrower, proper priors"
        )
    observed = line.data.reshape(len(line.data), -1)[rows]
    names = part_names(fit, line)
    is_single = len(names) == 1 and len(rows) > _FEW_ROWS
    classes = _calibrated_classes(line) if source == "posterior" and is_single else ()
    if classes:
        codes = np.arange(len(classes))[:_MOST_PANELS] + (len(classes) == 1)
        observed, simulated = (observed == codes) * 1, (simulated == codes) * 1
        names = [f"predicted P({names[0]} = {name})" for name in classes]
    figure, every = panels(min(len(names), _MOST_PANELS))
    for i, axes in enumerate(every):
        check = _Check(axes, source, observed[:, i], simulated[..., i], fit.level)
        axes.set_xlabel(label(names[i]))
        if classes:
            _calibration(check)
        else:
            _draw(check, fit, line, rows)
    every[0].plot([], [], color=COLOURS["data"], label="observed")
    every[0].plot([], [], color=COLOURS[source], label=f"simulated from the {source}")
    if len(rows) < round(line.count):
        every[0].set_title(f"{len(rows):,} of {line.count:,.0f} rows, at random")
    return figure


def _simulated(fit: Result, line: Observed, source: Source, count: int) -> np.ndarray:
    if not isinstance(model := fit.problem.model, Wrapped):
        return replicate(fit, source, count)[line.name]
    given = fit.posterior.parameters(count) if source == "posterior" else {}
    generator = np.random.default_rng(fit.seed)
    return forward_draws(model.declared, [line.name], given, count, generator)[line.name]


def _calibrated_classes(line: Observed) -> tuple[str, ...]:
    """Those whose probability differs by row; of two, only the success."""
    if not any(value.rows for value in line.law.values):
        return ()
    is_binary = line.law.distribution.support is BINARY
    return (line.labels[1:] or ("1",)) if is_binary else class_labels(line)


def _draw(check: _Check, fit: Result, line: Observed, rows: np.ndarray) -> None:
    law = line.law
    is_discrete = law.core.distribution.discrete
    span = np.ptp(np.append(np.quantile(check.simulated, _COUNT_RANGE), check.observed))
    if law.arguments and generating_law(fit.problem.bound, line) is not law:  # censored by `event=`
        _survival(check, 1 * ~cut_short(line)[rows])
    elif len(rows) <= _FEW_ROWS:
        _single(check, is_discrete)
    elif is_discrete and span <= _MOST_COUNTS:
        _rootogram(check, line)
    else:
        has_atoms = is_discrete or law.distribution.censors or law.distribution.atom_at_zero
        is_smooth = check.source == "posterior" and len(rows) >= _SMOOTH_FROM and not has_atoms
        _distribution(check, "kde" if is_smooth and np.ptp(check.observed) else "ecdf")


def _limits(check: _Check) -> tuple[float, float]:
    """The data's range, and the simulations' short of their wildest values."""
    tail = 0.001 if check.source == "posterior" else 0.05
    ends = np.append(np.quantile(check.simulated, [tail, 1 - tail]), check.observed)
    if np.ptp(check.observed):
        beyond = np.ptp(check.observed) * (1 if check.source == "posterior" else 10)
        ends = np.clip(ends, check.observed.min() - beyond, check.observed.max() + beyond)
    margin = 0.03 * np.ptp(ends) or 0.5
    return ends.min() - margin, ends.max() + margin


def _single(check: _Check, is_discrete: bool) -> None:
    low, high = _limits(check)
    by_value = is_discrete and high - low <= 2 * _MOST_COUNTS
    bins = np.arange(np.floor(low) - 0.5, high + 1) if by_value else np.linspace(low, high, 40)
    check.axes.hist(
        check.simulated.ravel(), list(bins), density=True, color=check.colour, alpha=0.6
    )
    for value in check.observed:
        check.axes.axvline(value, color=COLOURS["data"])
    check.axes.xaxis.set_major_locator(MaxNLocator(6, integer=is_discrete))
    check.axes.set_ylabel("probability" if by_value else "density")


def _distribution(check: _Check, kind: str) -> None:
    low, high = _limits(check)
    if kind == "kde":
        beyond = (check.simulated < low) | (check.simulated > high)
        simulated = np.where(beyond, np.nan, check.simulated)
    else:
        simulated = np.clip(check.simulated, low - 0.05 * (high - low), high + 0.05 * (high - low))
    smoothing = {"bw": "silverman", "bw_fct": 1.2} if kind == "kde" else {}
    replace(check, simulated=simulated).run(
        "plot_ppc_dist",
        overlay=True,
        sample_dims=SAMPLED,
        kind=kind,
        # One rule of thumb for both; ArviZ's default takes rounded data for a comb.
        stats=dict.fromkeys(("predictive_dist", "observed_dist"), smoothing),
        visuals={
            "predictive_dist": {"color": check.colour, "width": 0.8, "alpha": 0.5},
            "observed_dist": {"color": COLOURS["data"], "width": 2},
            "title": False,
            "remove_axis": False,
        },
    )
    check.axes.set(xlim=(low, high), ylabel="density" if kind == "kde" else "share at or below")


def _rootogram(check: _Check, line: Observed) -> None:
    low, high = np.quantile(check.simulated, _COUNT_RANGE)
    low = min(low, check.observed.min())
    high = max(high, check.observed.max(), len(line.labels) - 1)
    simulated = np.clip(check.simulated, low - 2, high + 2).astype(int)
    replace(check, observed=check.observed.astype(int), simulated=simulated).run(
        "plot_ppc_rootogram",
        sample_dims=SAMPLED,
        ci_prob=check.level,
        point_estimate="mean",
        visuals={
            "predictive_markers": {"color": check.colour, "marker": "_", "size": 90},
            "credible_interval": {"color": check.colour, "width": 5},
            "observed_markers": {"color": COLOURS["data"], "marker": "o", "size": 22, "zorder": 4},
            "title": False,
            "xlabel": False,
            "grid": False,
            "ylabel": {"text": "rows (square-root scale)"},
        },
    )
    unseen = np.setdiff1d(np.arange(np.ceil(low), high + 0.5), check.observed)
    zeros, colour = np.zeros(len(unseen)), COLOURS["data"]
    check.axes.plot(unseen, zeros, "o", color=colour, ms=4.7, clip_on=False, in_layout=False)
    check.axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if line.labels:
        names = [label(name, 14) for name in line.labels]
        check.axes.set_xticks(range(len(names)), names, rotation=90 * (len(names) > 6))
    check.axes.set_xlim(low - 0.6, high + 0.6)


def _calibration(check: _Check) -> None:
    check.run(
        "plot_ppc_pava",
        ci_prob=check.level,
        visuals={
            "lines": {"color": COLOURS["data"]},
            "credible_interval": {"color": check.colour},
            "title": False,
            "xlabel": False,
            "ylabel": {"text": "observed share"},
        },
    )


def _survival(check: _Check, events: np.ndarray) -> None:
    check.run(
        "plot_ppc_censored",
        overlay=True,
        events=events,
        sample_dims=SAMPLED,
        # ArviZ would drop the later times, and so bring every curve down to zero too soon.
        extrapolation_factor=None,
        visuals={
            "predictive": {"color": check.colour, "width": 0.8, "alpha": 0.5},
            "observed_km": {"color": COLOURS["data"], "width": 2, "linestyle": "-"},
            "xlabel": False,
            "ylabel": {"text": "share surviving (Kaplan-Meier)"},
        },
    )
    check.axes.set_xlim(min(check.observed.min(), 0), check.observed.max())
