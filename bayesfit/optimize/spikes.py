"""Spikes, at which a spread collapses onto a few rows. However high, a spike is no maximum."""

import numpy as np

from bayesfit.density.log_density import LogDensity
from bayesfit.optimize.mode import Mode

_SPIKE_HEIGHT = 8.0  # in log density over the median row: a spread 3,000 times as narrow
# A component needs this many rows, or a tenth of all, since fewer cluster by chance.
_FEWEST_IN_A_COMPONENT, _SMALL_DATA_PARTS = 5, 10


def without_spikes(density: LogDensity, modes: list[Mode]) -> list[Mode]:
    """The modes that count. Where all are spikes, they are the only account there is."""
    if len(modes) == 1:
        return modes
    usable = [mode for mode in modes if mode.value > -np.inf and not _is_spike(density, mode)]
    if density.traits.mixture:
        sound = [mode for mode in usable if mode.is_regular and _has_full_components(density, mode)]
        usable = sound or [mode for mode in usable if mode.status == "found"] or usable
    return usable or modes


def _is_spike(density: LogDensity, mode: Mode) -> bool:
    """Whether the ascent ran on as a few rows' densities soared. In an exact fit, all do."""
    if mode.status == "found":
        return False
    pairs = zip(density.likelihoods, density.pointwise(mode.x[None], mode.choice), strict=True)
    each = (rows for likelihood, rows in pairs if not likelihood.discrete)
    return any(rows.max() > np.median(rows) + _SPIKE_HEIGHT for rows in each)


def _has_full_components(density: LogDensity, mode: Mode) -> bool:
    """A few rows that happen to lie close together give a mixture a spike of finite height."""
    return all(
        w.reshape(-1, w.shape[-1]).mean(axis=0).min() * count
        >= min(_FEWEST_IN_A_COMPONENT, count / _SMALL_DATA_PARTS)
        for w, count in density.mixture_weights(mode.x, mode.choice)
    )
