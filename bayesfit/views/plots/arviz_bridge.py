"""Lets ArviZ draw on our own panels, which keeps pyplot, and so any window, out of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from xarray import Dataset, DataTree

from bayesfit.views.style import PALETTE

SAMPLED = ("chain", "draw")


def tree(**groups: Mapping[str, tuple[Sequence[str], np.ndarray]]) -> DataTree:
    """Each group's variables, as their dimensions and values."""
    datasets = {name: Dataset(variables) for name, variables in groups.items()}
    numbered = {
        name: data.assign_coords({dim: np.arange(size) for dim, size in data.sizes.items()})
        for name, data in datasets.items()
    }
    return DataTree.from_dict(numbered)


def collection(data: Dataset, every: Sequence[Axes], **aesthetics: list[str]) -> Any:
    """A panel for each variable of `data`. `aesthetics` name the dimensions that they run over."""
    from arviz_plots import PlotCollection

    targets = {name: np.array(axes, dtype=object) for name, axes in zip(data, every, strict=True)}
    figure = np.array(every[0].figure, dtype=object)
    layout = DataTree.from_dict({"/": Dataset({"figure": figure}), "plot": Dataset(targets)})
    colours = {"color": list(PALETTE[:4])} if "color" in aesthetics else {}
    return PlotCollection(data, layout, aes=aesthetics, backend="matplotlib", **colours)
