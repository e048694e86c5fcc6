"""Laplace priors, whose kink holds a parameter at exactly its centre."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfit.density.axes import Axes
from bayesfit.density.objective import Curvature, Objective
from bayesfit.optimize.find_map import find_map
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.tolerances import NEGLIGIBLE_PART

# Nearly to rounding error, since L-BFGS alone decides which coordinates are exactly 0.
_OPTIONS = {"maxiter": 20_000, "maxfun": 40_000, "gtol": 1e-7, "ftol": 1e-15}


@dataclass(frozen=True, eq=False)
class Kinks:
    """The log prior has the term `-rates * abs(x[places] - centres)`."""

    places: np.ndarray
    centres: np.ndarray
    rates: np.ndarray

    def sides(self, x: np.ndarray) -> np.ndarray:
        """1 above a kink, -1 below it, and 0 in it."""
        return np.sign(x[self.places] - self.centres)

    def zeros(self, x: np.ndarray) -> tuple[int, ...]:
        return tuple(self.places[self.sides(x) == 0].tolist())


def find_kinks(objective: Objective, x: np.ndarray) -> Kinks | None:
    if objective.target == "mle" or not any(p.has_kink for p in objective.prior.continuous):
        return None
    places, centres, scales = objective.prior.kinks(x, objective.choice)
    return Kinks(places, centres, 1 / scales)


class Unkinked(Objective):
    """The objective with each kink replaced: by one side's straight line, given `sides`; otherwise
    by a curve with the Laplace prior's tails, which gives the posterior a usable curvature.
    """

    def __init__(self, inner: Objective, kinks: Kinks, sides: np.ndarray | None = None) -> None:
        super().__init__(inner.density, inner.target, inner.choice)
        self.inner, self.kinks, self.sides, self.cost = inner, kinks, sides, inner.cost

    def _change(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What is added to the objective, with its slopes and its curvatures."""
        rates = self.kinks.rates
        away = rates * (x[..., self.kinks.places] - self.kinks.centres)
        if self.sides is not None:
            line, slope, curvature = self.sides * away, self.sides, np.zeros_like(away)
        else:
            line = np.hypot(away, 1.0)
            slope, curvature = away / line, line**-3.0
        added = (np.abs(away) - line).sum(axis=-1)
        return added, rates * (np.sign(away) - slope), rates**2 * curvature

    def value(self, x: np.ndarray) -> float:
        return self.inner.value(x) + float(self._change(x)[0])

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.inner.values(points) + self._change(points)[0]

    def gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), (change, slope, _) = self.inner.gradient(x), self._change(x)
        gradient[self.kinks.places] += slope
        return value + float(change), gradient

    def measure_curvature(self, x: np.ndarray) -> Curvature:
        inner = self.inner.curvature(x)
        if self.sides is not None:
            return inner
        moved = inner.axes[self.kinks.places]
        matrix = inner.matrix + moved.T * self._change(x)[2] @ moved
        scales = np.maximum(np.abs(np.diag(matrix)), 1.0) ** -0.5
        return replace(inner, axes=inner.axes * scales, matrix=matrix * np.outer(scales, scales))


def climb_with_kinks(
    objective: Objective, x: np.ndarray, kinks: Kinks, axes: Axes, **options: float
) -> tuple[np.ndarray, int]:
    """Each kinked coordinate is split into its parts above and below the centre, neither of which
    may be negative (Schmidt, Fung and Rosales 2007). The objective is smooth in those, and a part
    that stops at its bound is exactly 0.
    """
    places, count, size = kinks.places, len(kinks.places), len(x)
    smooth = Unkinked(objective, kinks, np.zeros(count))
    start = x.copy()
    start[places] = np.maximum(x[places] - kinks.centres, 0)
    start = np.concatenate([start, np.maximum(kinks.centres - x[places], 0)])
    units = np.concatenate([axes.scales, axes.scales[places]])
    parts = np.concatenate([places, size + np.arange(count)])
    lower = np.full(size + count, -np.inf)
    lower[parts] = -start[parts] / units[parts]
    initial = objective.value(x)

    def unpack(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        split = np.where(u <= lower, 0.0, start + units * u)
        point = split[:size].copy()
        point[places] = kinks.centres + (split[places] - split[size:])
        point[axes.intercepts] += axes.shear @ (point - x)
        return point, split[places] + split[size:]

    def gradient(u: np.ndarray) -> tuple[float, np.ndarray]:
        point, lengths = unpack(u)
        value, slope = smooth.gradient(point)
        slope = axes.centred_slope(slope)
        slope = np.concatenate([slope, -slope[places]])
        slope[parts] -= np.tile(kinks.rates, 2)
        return value - initial - kinks.rates @ lengths, slope * units

    bounds = [(None if np.isinf(bound) else bound, None) for bound in lower]
    u, iterations = find_map(gradient, size + count, bounds=bounds, **_OPTIONS | options)
    return unpack(u)[0], iterations


def misplaced(objective: Objective, x: np.ndarray, kinks: Kinks, sides: np.ndarray) -> np.ndarray:
    """Which coordinates have crossed their kink, or sit in it against too steep a slope."""
    slope = objective.gradient(x)[1][kinks.places]
    is_steep = np.abs(slope) > kinks.rates * (1 + NEGLIGIBLE_PART)
    return (kinks.sides(x) != sides) | ((sides == 0) & is_steep)


def smooth_near(objective: Objective, mode: Mode) -> Objective:
    """The objective as it was finished at this mode: each kink replaced by the mode's own side."""
    kinks = find_kinks(objective, mode.x)
    return objective if kinks is None else Unkinked(objective, kinks, kinks.sides(mode.x))
