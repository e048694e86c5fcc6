"""The look that every plot shares. Nothing here changes a global setting, or opens a window."""

from contextlib import AbstractContextManager
from math import ceil
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import RcKeyType

from bayesfit.backend.building import quiet
from bayesfit.findings import METHOD_NAMES
from bayesfit.views.lettering import shortened
from bayesfit.views.pictures import png

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")
COLOURS = {
    "mle": "#E69F00",
    "map": "#009E73",
    "posterior": "#0072B2",
    "prior": "#8C8C8C",
    "data": "#333333",
    "alarm": "#D55E00",
}
MARKERS = {"mle": "^", "map": "D", "posterior": "o"}
DASHES = {"mle": "--", "map": ":", "posterior": "-"}
_ORDER = ("prior", "likelihood", "posterior", "MLE", "MAP", "posterior mean")

_SETTINGS: dict[RcKeyType, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#666666",
    "axes.titlesize": 10.5,
    "axes.labelsize": 9.5,
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.use_mathtext": False,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.1,
    "figure.dpi": 110,
    "figure.facecolor": "white",
    "figure.titlesize": 12,
    "font.size": 9.5,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "text.usetex": False,
}


class Picture(Figure):
    """A figure that pyplot does not know of, so a notebook shows it once: as a cell's value."""

    def draw(self, renderer: Any) -> None:
        # A name in a script that the font lacks is drawn as boxes, which says as much.
        with quiet():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return png(self)


def styled() -> AbstractContextManager[None]:
    """Make and fill figures inside this."""
    return mpl.rc_context(_SETTINGS)


def label(text: object, most: int = 40) -> str:
    """A user's text, shortened in the middle, and never read as mathematics or hidden by a `_`."""
    plain = shortened(text, most)
    return ("\u200b" if plain.startswith("_") else "") + plain.replace("$", r"\$")


def panels(
    count: int = 1, columns: int = 3, size: tuple[float, float] | None = None
) -> tuple[Picture, list[Axes]]:
    """A figure with `count` panels, each of `size` inches."""
    columns = 2 if count == 4 and columns == 3 else min(count, columns)
    rows = ceil(count / columns)
    width, height = size or {1: (6.8, 3.8), 2: (4.2, 2.7)}.get(columns, (3.2, 2.4))
    figure = Picture(figsize=(width * columns, height * rows + 0.6), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def legend(figure: Figure, columns: int) -> None:
    """One legend for all the panels, below them."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= {text: h for text, h in zip(labels, handles, strict=True) if text not in entries}
    if entries:
        names = sorted(entries, key=lambda name: (*_ORDER, name).index(name))
        handles = [entries[name] for name in names]
        if sum(0.55 + 0.065 * len(name) for name in names[:columns]) > figure.get_figwidth():
            columns = ceil(min(columns, len(names)) / 2)
        figure.legend(handles, names, loc="outside lower center", ncols=columns, columnspacing=1.4)


def few_ticks(most: int = 5) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10])


def mark_name(method: str) -> str:
    return "posterior mean" if method == "posterior" else METHOD_NAMES[method]


def dots(axes: Axes, x: np.ndarray, y: np.ndarray, name: str | None = None) -> Line2D:
    """Data, smaller and fainter the more there is of it."""
    counts, colour = [30, 400, 4000], COLOURS["data"]
    size = np.interp(len(x), counts, [5, 3.5, 2])
    alpha = np.interp(len(x), counts, [0.8, 0.35, 0.2])
    (line,) = axes.plot(x, y, "o", c=colour, ms=size, alpha=alpha, mew=0, label=name, zorder=1.5)
    return line
