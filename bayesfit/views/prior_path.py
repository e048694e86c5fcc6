"""The plot of a prior path."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from bayesfit.views.style import COLOURS, MARKERS, PALETTE, label, legend, panels, styled

if TYPE_CHECKING:
    from bayesfit.results.prior_path import PriorPath

_NAMED = PALETTE[:7]  # the last is too pale for a line
_MOST_DRAWN = 300


def plot_prior_path(path: "PriorPath") -> Figure:
    """The coefficients that grow largest are named, and the rest are grey."""
    table = path.table
    order = table.abs().max().sort_values(ascending=False, kind="stable").index
    named, others = order[: len(_NAMED)], order[len(_NAMED) : _MOST_DRAWN]
    with styled():
        figure, (axes,) = panels()
        axes.axhline(0, color="#666666", linewidth=0.6)
        for row, colour in zip(named, _NAMED, strict=False):
            axes.plot(table.index, table[row], color=colour, label=label(row, 24))
        if len(others):
            lines = axes.plot(table.index, table[others], color="#BBBBBB", linewidth=0.7, zorder=1)
            lines[0].set_label(f"{len(others):,} more")
        mle = path.mle[order[:_MOST_DRAWN]]
        if np.isfinite(mle).all():
            edge = np.full(len(mle), table.index[-1] * 1.4)
            axes.plot(edge, mle, MARKERS["mle"], color=COLOURS["mle"], markersize=5, label="MLE")
        if table.index[0] <= path.written <= table.index[-1]:
            axes.axvline(path.written, color=COLOURS["prior"], ls="--", label="the model's prior")
        shared = table.index.name == "scale"
        axes.set(
            xscale="log",
            xlabel=("the prior's scale" if shared else "multiple of each prior's scale")
            + " (a stronger penalty to the left)",
            ylabel="MAP",
            title=f"{label(path.name)}, as its prior widens",
        )
        legend(figure, 5)
    return figure
