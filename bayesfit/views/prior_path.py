"""A prior path, as a table and as a plot."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesfit.views.pictures import png
from bayesfit.views.style import COLOURS, MARKERS, PALETTE, label, legend, panels, styled

_NAMED = PALETTE[:7]  # the last is too pale for a line
_MOST_DRAWN = 300


@dataclass(frozen=True, eq=False, repr=False)
class PriorPath:
    """`table` has a row for each scale and a column for each coefficient, NaN without a MAP.

    Its index is `scale` or, where the priors' scales differ, `multiple` of each one's own.
    `written` is the model's own place on it. `mle` is NaN where the fit has none.
    """

    name: str
    table: pd.DataFrame
    written: float
    mle: pd.Series

    def plot(self) -> Figure:
        """The coefficients that grow largest are named, and the rest are grey."""
        table = self.table
        order = table.abs().max().sort_values(ascending=False, kind="stable").index
        named, others = order[: len(_NAMED)], order[len(_NAMED) : _MOST_DRAWN]
        with styled():
            figure, (axes,) = panels()
            axes.axhline(0, color="#666666", linewidth=0.6)
            for row, colour in zip(named, _NAMED, strict=False):
                axes.plot(table.index, table[row], color=colour, label=label(row, 24))
            if len(others):
                lines = axes.plot(
                    table.index, table[others], color="#BBBBBB", linewidth=0.7, zorder=1
                )
                lines[0].set_label(f"{len(others):,} more")
            mle = self.mle[order[:_MOST_DRAWN]]
            if np.isfinite(mle).all():
                edge = np.full(len(mle), table.index[-1] * 1.4)
                axes.plot(
                    edge, mle, MARKERS["mle"], color=COLOURS["mle"], markersize=5, label="MLE"
                )
            if table.index[0] <= self.written <= table.index[-1]:
                axes.axvline(
                    self.written, color=COLOURS["prior"], ls="--", label="the model's prior"
                )
            shared = table.index.name == "scale"
            axes.set(
                xscale="log",
                xlabel=("the prior's scale" if shared else "multiple of each prior's scale")
                + " (a stronger penalty to the left)",
                ylabel="MAP",
                title=f"{label(self.name)}, as its prior widens",
            )
            legend(figure, 5)
        return figure

    def __repr__(self) -> str:
        return f"The MAP of {self.name}, from a narrow prior to a wide one\n{self.table!r}"

    def _repr_png_(self) -> bytes:
        return png(self.plot())
