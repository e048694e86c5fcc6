"""What it costs each row that the model's spreads are estimated, and not known.

A row's variance depends on the spreads, so it is uncertain too, by as much as a chi-square with
Satterthwaite's (1946) degrees of freedom. It is also biased low, since the coefficients use some of
those up. The bias is one scoring step on the restricted likelihood (REML; Cox and Reid 1987 for
other families). In linear models and balanced designs the result is the exact t of the ANOVA table.
"""

from dataclasses import dataclass

import numpy as np

from bayesfit.density.estimands import Estimands
from bayesfit.density.objective import Objective
from bayesfit.intervals.interior import MANY, interior_peak, is_singular
from bayesfit.optimize.mode import Mode

_RANK_TOLERANCE = 1e-8  # the root of a float's precision, among unit vectors
_ENDLESS = 1e9  # degrees of freedom, at which t is the Normal but formulas stay finite


@dataclass(frozen=True, eq=False)
class DegreesOfFreedom:
    """For each row: how many independent residuals its variance rests on, how many of those the
    coefficients leave, and by how many standard errors the spreads' bias holds the row down; and,
    if it is a spread, how many residuals the row itself rests on.
    """

    counts: np.ndarray
    left: np.ndarray
    shifts: np.ndarray
    own_counts: np.ndarray


def find_freedom(
    objective: Objective, rows: Estimands, mode: Mode, slopes: np.ndarray
) -> DegreesOfFreedom | None:
    """None if no spread is estimated beside a coefficient. `slopes` are along the mode's basis."""
    if not objective.density.spreads.any():
        return None
    at = interior_peak(objective, mode) if is_singular(objective, mode) else mode
    assert at.basis is not None
    x, basis, spreads = at.x, at.basis, objective.density.spreads
    slopes = slopes if at is mode else rows.slopes(x, basis, mode.choice)
    errors = np.linalg.norm(basis[spreads], axis=1)
    _, sizes, turn = np.linalg.svd(basis[spreads][errors > 0] / errors[errors > 0, None])
    # Unit directions: those that move the spreads, with the rest following; and those that do not.
    moving, still = np.split(turn, [int((sizes > _RANK_TOLERANCE).sum())])
    if not moving.size or not still.size:
        return None
    top, slope = objective.gradient(x)

    def log_curvature_slope(direction: np.ndarray) -> np.ndarray:
        """How the logarithm of the curvature along it changes with the spreads."""
        (ahead, one), (behind, other) = (
            objective.gradient(x + side * basis @ direction) for side in (1, -1)
        )
        change = ahead + behind - 2 * top
        return moving @ ((one + other - 2 * slope) @ basis) / change * (-np.inf < change < 0)

    units = np.nan_to_num(slopes / np.linalg.norm(slopes, axis=1, keepdims=True))
    given = units @ still.T @ still  # its squared length is the share that known spreads leave
    shares = (given**2).sum(axis=1)
    if 2 * MANY * errors.max() ** 2 < 1:  # one direction then stands for all
        own = log_curvature_slope(still.sum(axis=0) / np.sqrt(len(still)))
        total = len(still) * own
    else:
        total = np.nan_to_num([log_curvature_slope(direction) for direction in still]).sum(axis=0)
        own = np.zeros((len(units), len(moving)))
        for row in np.flatnonzero(shares > _RANK_TOLERANCE):
            own[row] = log_curvature_slope(given[row] / np.sqrt(shares[row]))
    growth, bias = -shares[:, None] * np.nan_to_num(own), -np.nan_to_num(total) / 2
    counts = np.clip(2 / (growth**2).sum(axis=1), 2.0, _ENDLESS)
    spent = counts * np.maximum(growth @ bias, 0)
    if at is not mode:  # the penalty blurs a count, which is never less than its smallest stratum's
        counts = np.maximum(counts, objective.density.fewest_groups)
    left = np.maximum(counts - spent, 1.0)
    has_spread = [spreads[rows.coordinates_of(row)].any() for row in range(len(units))]
    as_spreads = units @ moving.T
    steepest = np.abs(as_spreads @ np.nan_to_num(np.atleast_2d(own)).T).max(axis=1, initial=0)
    own_counts = np.clip(2 / steepest**2, 2.0, _ENDLESS)
    return DegreesOfFreedom(counts, left, as_spreads @ bias * has_spread, own_counts)
