"""Wald intervals, and the rows for which they will not do."""

import numpy as np

from bayesfit.density.estimands import Estimands
from bayesfit.density.objective import Objective
from bayesfit.intervals.row_estimates import RowEstimates
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.tolerances import TINY

AGREEMENT = 0.05  # of an interval's half-width; it moves a tail's 2.5% by about half a point
_ROWS_AT_A_TIME = 256  # bounds the memory, since each row's ends give every other row's values too
_PROBES = 2  # random directions; in one alone, cubic terms may cancel by chance


def _directions(at_mode: RowEstimates, rows: np.ndarray) -> np.ndarray:
    return at_mode.slopes[rows] / np.maximum(at_mode.errors[rows], TINY)[:, None]


def wald(
    rows: Estimands, mode: Mode, at_mode: RowEstimates, multiples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ends that are symmetric on the unconstrained scale, and so inside the support; and which
    rows turn, as a ratio or a maximum may, so that their extremes lie elsewhere.
    """
    assert mode.basis is not None
    ends = np.full(multiples.shape, np.nan)
    least, most = at_mode.estimates.copy(), at_mode.estimates.copy()
    usable = np.flatnonzero(at_mode.ordinary)
    for start in range(0, len(usable), _ROWS_AT_A_TIME):
        own = usable[start : start + _ROWS_AT_A_TIME]
        moves = _directions(at_mode, own) @ mode.basis.T
        for end, side in enumerate((-1, 1)):
            found = rows(mode.x + side * multiples[end, own, None] * moves, mode.choice)
            ends[end, own] = found[np.arange(len(own)), own]
            least, most = np.fmin(least, found.min(axis=0)), np.fmax(most, found.max(axis=0))
    slack = AGREEMENT * np.abs(ends - at_mode.estimates)
    holds = (ends[0] - slack[0] <= least) & (most <= ends[1] + slack[1])
    for row in np.flatnonzero(at_mode.errors == 0).tolist():  # at a saddle, unless nothing moves it
        holds[row] = not rows.coordinates_of(row).any()
    around = [*ends, at_mode.estimates]
    ends = np.array([np.min(around, axis=0), np.max(around, axis=0)])
    return ends, at_mode.ordinary & ~rows.is_coordinate & ~holds


def departs(
    objective: Objective, mode: Mode, at_mode: RowEstimates, wanted: np.ndarray, roots: np.ndarray
) -> np.ndarray:
    """Which of the `wanted` rows have a likelihood that is not the parabola out to their ends.

    A gradient a standard error away in all directions at once clears most rows of large data. The
    rest are looked at one by one.
    """
    assert mode.basis is not None
    basis, doubted = mode.basis, np.flatnonzero(wanted)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, basis.shape[1]))
    misses = []
    for u in signs:
        value, gradient = objective.gradient_along(mode.x, basis, u)
        misses.append(gradient + u if np.isfinite(value) else u * np.nan)
    # A cubic term that shifts the slope by e shifts the root at 2 by about e / 2.
    is_clear = np.abs(_directions(at_mode, doubted) @ np.transpose(misses)) < AGREEMENT / 2
    doubted, found = doubted[~is_clear.all(axis=1)], np.zeros(len(wanted), dtype=bool)
    moves = _directions(at_mode, doubted) @ basis.T
    for side, root in zip((-1, 1), roots[:, doubted], strict=True) if doubted.size else ():
        falls = mode.value - objective.values(mode.x + side * root[:, None] * moves)
        found[doubted] |= ~(np.abs(np.sqrt(2 * falls) / root - 1) < AGREEMENT)
    return found
