"""ArviZ's plots of the draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from xarray import Dataset, DataTree

from bayesfit.errors import NotComputedError
from bayesfit.results.result import Result
from bayesfit.sampling.judging import arviz
from bayesfit.views.plots.arviz_bridge import SAMPLED, collection, tree
from bayesfit.views.plots.subjects import chosen_rows, note_omitted
from bayesfit.views.style import COLOURS, PALETTE, few_ticks, label, panels

_MOST_PANELS = 12
_MOST_PAIRED = 5


def _draws(fit: Result, names: Sequence[str], most: int) -> tuple[list[str], DataTree]:
    """The rows that vary, and their draws under neutral names, since ArviZ reads into names."""
    stats = fit.posterior.stats
    if not fit.problem.outline.is_continuous:
        raise NotComputedError("this posterior is exact, so it has no chains to check")
    draws = {row: fit.posterior.unwrapped_draws(row) for row in chosen_rows(fit, names, most)}
    draws = {row: values for row, values in draws.items() if 0 < np.ptp(values) < np.inf}
    if not draws:
        raise NotComputedError("the draws of these rows do not vary; name other rows")
    diverging = stats.get("diverging", np.zeros(fit.posterior.shape)).astype(bool)
    return list(draws), tree(
        posterior={f"v{i}": (SAMPLED, values) for i, values in enumerate(draws.values())},
        sample_stats={"diverging": (SAMPLED, diverging)},
    )


def _by_chain(
    fit: Result, names: Sequence[str], plot: str, visuals: dict[str, Any], thinned: bool = False
) -> Figure:
    """That plot of ArviZ's, with a panel for each row."""
    import arviz_plots

    rows, draws = _draws(fit, names, _MOST_PANELS)
    figure, every = panels(len(rows))
    data = draws["posterior"].to_dataset()
    if thinned:  # ArviZ's test of ranks takes the draws as independent, so they must nearly be
        ess = np.nanmin(fit.posterior.sample.ess)  # type: ignore[arg-type]
        step = int(np.clip(round(fit.posterior.size / ess), 1, 10))
        draws = draws.isel(draw=slice(None, None, step))
    getattr(arviz_plots, plot)(
        draws,
        sample_dims=SAMPLED,
        plot_collection=collection(data, every, color=["chain"], overlay=["chain"]),
        visuals=visuals | {"title": False},
    )
    for axes, row in zip(every, rows, strict=True):
        axes.set_title(label(row))
    for chain, colour in enumerate(PALETTE[: fit.posterior.shape[0]]):
        every[0].plot([], [], color=colour, label=f"chain {chain}")
    note_omitted(figure, fit, names, _MOST_PANELS)
    return figure


def trace(fit: Result, *names: str) -> Figure:
    return _by_chain(fit, names, "plot_trace", {"trace": {"width": 0.5, "alpha": 0.7}})


def rank(fit: Result, *names: str) -> Figure:
    return _by_chain(fit, names, "plot_rank", {"ecdf_lines": {"width": 1}}, thinned=True)


def pairs(fit: Result, *names: str) -> Figure:
    from arviz_plots import PlotMatrix, plot_pair

    rows, draws = _draws(fit, names, _MOST_PAIRED)
    if (count := len(rows)) < 2:
        raise NotComputedError("a pairs plot needs two rows that vary; use fit.plot() for one")
    figure, every = panels(count**2, count, (max(1.8, 5.6 / count), max(1.6, 5 / count)))
    grid = np.reshape(np.array(every, dtype=object), (count, count))
    data = draws["posterior"].to_dataset()
    matrix = PlotMatrix(data, ["__variable__"], aes={"overlay": ["chain"]}, backend="none")
    matrix.backend, matrix.viz["plot"].values = "matplotlib", grid
    colour = COLOURS["posterior"]
    plot_pair(
        draws,
        sample_dims=SAMPLED,
        plot_matrix=matrix,
        marginal_kind="hist",
        visuals={
            "scatter": {"color": colour, "size": 5, "alpha": 0.2, "rasterized": True},
            "dist": {"color": colour},
            "divergence": {"color": COLOURS["alarm"], "size": 16, "alpha": 0.9},
            "xlabel": False,
            "ylabel": False,
        },
    )
    for (i, j), axes in np.ndenumerate(grid):
        axes.set(visible=j <= i, xlabel=label(rows[j], 22) if i == count - 1 else "")
        axes.set_ylabel(label(rows[i], 22) if j == 0 < i else "")
        axes.sharex(grid[-1, j])
        axes.xaxis.set_major_locator(few_ticks(3))
        axes.tick_params(labelbottom=i == count - 1, labelleft=j == 0 < i)
    if divergences := fit.posterior.divergences:
        every[0].plot([], [], "o", color=COLOURS["alarm"], label=f"divergent ({divergences:,})")
    note_omitted(figure, fit, names, _MOST_PAIRED)
    return figure


def energy(fit: Result) -> Figure:
    energies = fit.posterior.stats.get("energy")
    if energies is None:
        raise NotComputedError(
            f"only NUTS has an energy, and this fit's sampler was {fit.posterior.sampler}; fit "
            'again with sampler="nuts", or --sampler nuts'
        )
    from arviz_plots import plot_energy

    figure, (axes,) = panels()
    parts = ["marginal", "transition"]
    layout = Dataset({"Energy": ("energy", [0, 0])}, {"energy": parts})
    plot_energy(
        tree(sample_stats={"energy": (SAMPLED, energies)}),
        sample_dims=SAMPLED,
        kind="kde",
        show_bfmi=False,
        backend="matplotlib",
        plot_collection=collection(layout, [axes], color=["energy"]),
        visuals={"legend": False, "title": False},
    )
    for part, colour in zip(parts, PALETTE, strict=False):
        axes.plot([], [], color=colour, label=part)
    bfmi = ", ".join(f"{value:.2f}" for value in arviz().bfmi(energies))
    axes.set(title=f"BFMI by chain: {bfmi}", xlabel="energy, centred")
    return figure
