"""How far out an interval must reach to cover in small samples.

In a Normal linear model, the t interval is the profile interval at which twice the fall is
n log(1 + t² / df) (Bates and Watts 1988). Other models with unknown spreads take that cutoff, with
each row's own n and df. tests/benchmarks/calibration.py measures the result.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfit.density.estimands import Estimands
from bayesfit.density.log_density import LogDensity
from bayesfit.density.objective import Objective
from bayesfit.intervals.row_estimates import RowEstimates
from bayesfit.intervals.satterthwaite import DegreesOfFreedom, find_freedom
from bayesfit.optimize.mode import Mode


@dataclass(frozen=True, eq=False)
class Cutoffs:
    """For the lower and the upper end of each row: the profile's root there, and the multiple of
    `se` that matches it.
    """

    roots: np.ndarray
    multiples: np.ndarray
    freedom: DegreesOfFreedom | None = None


def residual_freedom(density: LogDensity, mode: Mode) -> tuple[float, float]:
    """The number of observations, and how many the coefficients leave to a Normal noise."""
    assert mode.basis is not None
    count = density.observations
    spreads = mode.basis[density.spreads].any(axis=1).sum()
    return count, max(count - mode.basis.shape[1] + spreads, 1)


def normal_multiple(level: float) -> float:
    """Half a Normal interval, in standard errors."""
    return float(special.ndtri((1 + level) / 2))


def t_multiple(count: np.ndarray | float, left: np.ndarray | float, level: float) -> np.ndarray:
    """Half a t interval, in standard errors whose variance was divided by `count`."""
    return special.stdtrit(left, (1 + level) / 2) * np.sqrt(count / left)


def find_cutoffs(
    objective: Objective, rows: Estimands, mode: Mode, at_mode: RowEstimates, level: float
) -> Cutoffs:
    tail, size = (1 + level) / 2, len(rows.names)
    roots = multiples = np.full((2, size), normal_multiple(level))
    if objective.target != "mle":  # a prior is information that a count of rows knows nothing of
        return Cutoffs(roots, multiples)
    freedom = find_freedom(objective, rows, mode, at_mode.slopes)
    if freedom is not None:
        t = t_multiple(freedom.counts, freedom.left, level)
        shifts = _against_bias(freedom, tail)
        roots = np.sqrt(freedom.counts * np.log1p(t**2 / freedom.counts)) + shifts
        multiples = t + shifts
    if mode.runaway is not None:  # as an exact test would: while the data keeps a tail's chance
        exact = np.sqrt(-2 * np.log1p(-tail))
        roots = np.where(at_mode.heading != 0, np.maximum(roots, exact), roots)
    if mode.walls:  # twice the fall at a wall has two degrees of freedom (Smith 1985)
        roots = np.where(at_mode.rough, np.sqrt(-2 * np.log1p(-level)), roots)
    return Cutoffs(roots, multiples, freedom)


def _against_bias(freedom: DegreesOfFreedom, tail: float) -> np.ndarray:
    """What to add to the root to reach the upper end of a variance's chi-square interval. The
    other end stays, so that the interval keeps its estimate.
    """
    n = freedom.own_counts
    least = special.chdtri(np.maximum(n - np.abs(freedom.shifts) * np.sqrt(2 * n), 1), tail)
    gap = np.sqrt(least - n - n * np.log1p((least - n) / n)) - special.ndtri(tail)
    return np.maximum(gap, 0) * (np.outer([-1, 1], freedom.shifts) > 0)
