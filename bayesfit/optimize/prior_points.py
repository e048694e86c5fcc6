"""Points spread over the prior, or over the whole support, in unconstrained coordinates."""

import numpy as np
from scipy import special

from bayesfit.density.log_density import LogDensity
from bayesfit.errors import SpecError
from bayesfit.optimize.starts import landmarks
from bayesfit.optimize.tolerances import FAR_LOG

_KNOTS = np.linspace(-3.5, 3.5, 57)  # Normal scores, at which a stand-in's quantiles are kept
_MAGNITUDE = 4.0  # the sd of a logarithm that could be anything: 2 sd span 1/3,000 to 3,000
_LOG_SHIFT = (-1, 2)  # the mean and sd of a scale's logarithm less a datum's; most are smaller
_JITTER = 1e-3  # relative; keeps a location off the data's own values, where spikes and kinks lie


def whole_support(
    density: LogDensity, anchor: np.ndarray, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Points that ignore the prior. A coordinate lies among the data's values, or has any order of
    magnitude.
    """
    shape, bounded = (count, density.size), density.prior.bounded
    marks = generator.choice(landmarks(density), shape)
    signs, logs = generator.choice([-1, 1, 1], shape), generator.normal(0, _MAGNITUDE, shape)
    log_marks = signs * np.log(np.abs(marks) + (marks == 0)) + generator.normal(*_LOG_SHIFT, shape)
    near_data = np.where(bounded, log_marks, marks * generator.normal(1, _JITTER, shape))
    anywhere = np.where(bounded, logs, signs * np.exp(logs))
    points = np.where(generator.random(shape) < 0.5, near_data, anywhere)
    return np.where(bounded, np.clip(points, anchor - FAR_LOG, anchor + FAR_LOG), points)


def from_prior(
    density: LogDensity,
    choice: int,
    points: np.ndarray,
    free: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    """`points`, with their `free` coordinates drawn from the prior, where that can be done."""
    prior = density.prior
    drawn = {name for name, place in prior.slices.items() if (free & ~prior.flat)[place].all()}
    given = {n: value for n, value in prior.declared(points, choice).items() if n not in drawn}
    try:
        values = density.prior_draws(len(points), generator, given)
    except SpecError:  # tempering corrects for any start, given a few more stages
        return points
    moved = prior.start(values, choice, len(points))
    return np.where(np.isfinite(moved), moved, points)


class StandIn:
    """A proper density in place of a flat one: that of `samples`, in the columns that are `flat`.

    Each of those is held as a Normal score, so that all orders of magnitude are a step apart.
    """

    def __init__(self, samples: np.ndarray, flat: np.ndarray) -> None:
        self.size, self.places = len(flat), np.flatnonzero(flat)
        self.quantiles = [np.quantile(samples[:, j], special.ndtr(_KNOTS)) for j in self.places]

    def draw(self, others: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        scores = others.copy()
        scores[:, self.places] = generator.standard_normal((len(scores), len(self.places)))
        return scores

    def values(self, scores: np.ndarray) -> np.ndarray:
        values = scores.copy()
        for j, quantiles in zip(self.places, self.quantiles, strict=True):
            values[:, j] = np.interp(scores[:, j], _KNOTS, quantiles)
        return values

    def log_density(self, scores: np.ndarray) -> np.ndarray:
        own = scores[:, self.places]
        return np.where((np.abs(own) < _KNOTS[-1]).all(axis=1), -np.vecdot(own, own) / 2, -np.inf)

    def log_slope(self, scores: np.ndarray) -> np.ndarray:
        """Of `values`, up to a constant."""
        total = np.zeros(len(scores))
        for j, quantiles in zip(self.places, self.quantiles, strict=True):
            total += np.log(np.diff(quantiles))[np.searchsorted(_KNOTS[1:-1], scores[:, j])]
        return total
