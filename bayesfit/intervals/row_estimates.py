"""What a mode says about each reported row: a value with an error, a limit, or nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesfit.density.estimands import Estimands
from bayesfit.density.marginal import make_objective
from bayesfit.density.prior import PAST_THE_EDGE
from bayesfit.optimize.first_order import row_headings
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.separation import examine
from bayesfit.optimize.tolerances import TIE

_FAR = 1e5  # steps; that far out, even a slow approach to a limit has ended
_SHARE_OF_A_RIDGE = 0.01  # of the largest move along it, in standard errors; rounding gives less
_SLOWING = 0.5  # each step toward a finite limit is under this share of the last; a line's is 1
_NO_CHANGE = 1e-9  # relative; a limit is far out, where values keep fewer digits
_NOISE, _RELATIVE_NOISE = 1e-4, 1e-11  # of a row's error, and of its value: what the search leaves
_SLOPE_PARTS, _MOVE_NOISES = 10, 30  # a slope is surer than that noise, and a long move less sure
# A row heads for a finite limit only if it moves by this many errors: to an edge, or in a runaway.
_EDGE_ERRORS, _RUNAWAY_ERRORS = 1e4, 100


@dataclass(frozen=True, eq=False)
class RowEstimates:
    """One entry for each row.

    `heading` is the sign of a row's approach to its limit, and 0 for the rest. Rows that are
    `unidentified` or `moot` have no value; a moot one lost its meaning when another reached a
    limit. `rough` rows have a value, but no curvature.
    """

    estimates: np.ndarray
    errors: np.ndarray
    slopes: np.ndarray
    heading: np.ndarray
    unidentified: np.ndarray
    moot: np.ndarray
    rough: np.ndarray

    @property
    def ordinary(self) -> np.ndarray:
        return np.isfinite(self.errors)


def limit_of(path: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Where each column is going, as `path` is given more and more steps."""
    near, far = (path(steps * np.array([[1.0], [2.0], [3.0]])) for steps in (1, _FAR))
    start = path(np.zeros((1, 1)))[0]
    near = np.where(np.isnan(near), start, near)
    values = np.where(np.isnan(far).any(axis=0), near, far)  # a ratio of two overflows is NaN
    first, second = np.abs(np.diff(values, axis=0))
    last = values[2]
    diverges = ~np.isfinite(last) | (second > _SLOWING * first + _NO_CHANGE * np.abs(last))
    finite = np.where(np.abs(last) < _NO_CHANGE * np.abs(start), 0.0, last)
    return np.where(diverges, np.copysign(np.inf, last - start), finite)


def row_estimates(rows: Estimands, mode: Mode) -> RowEstimates:
    x, choice = mode.x, mode.choice
    estimates = rows(x, choice)
    none = np.zeros(len(estimates), dtype=bool)
    heading, unidentified, moot = np.zeros(len(estimates)), none, none
    if mode.basis is None:
        heading = row_headings(rows, mode, mode.runaway)
        unidentified = (row_headings(rows, mode, mode.flat) != 0) & (heading == 0)
        shown = np.where(unidentified, np.nan, estimates)
        shown = np.where(heading != 0, np.copysign(np.inf, heading), shown)
        slopes = np.zeros((len(none), 0))
        return RowEstimates(shown, estimates * np.nan, slopes, heading, unidentified, none, none)
    slopes = rows.slopes(x, mode.basis, choice)
    errors = np.linalg.norm(slopes, axis=1)
    noise = _NOISE * errors + _RELATIVE_NOISE * np.abs(estimates)

    def depends(directions: np.ndarray | None) -> np.ndarray:
        if directions is None:
            return none
        steepest = np.abs(rows.slopes(x, directions, choice)).max(axis=1, initial=0)
        return steepest > noise / _SLOPE_PARTS

    if mode.edge is not None:
        limits = rows(x + PAST_THE_EDGE * mode.edge, choice)
        limits = np.where(np.isnan(limits), estimates, limits)
        change = limits - rows(mode.off_edges, choice)
        heading = np.where(np.abs(change) > _EDGE_ERRORS * errors, np.sign(change), 0.0)
        heading[np.isinf(limits)] = np.sign(limits[np.isinf(limits)])
        estimates = limits
    loose = depends(mode.flat) & (heading == 0)
    if mode.flat is not None and mode.edge is None and mode.runaway is None:
        # Beside errors that are themselves vast, a step along the ridge can look like no move.
        moves = np.nan_to_num(np.abs(rows.slopes(x, mode.flat, choice)).max(axis=1) / noise)
        loose |= moves > _SHARE_OF_A_RIDGE * moves.max(initial=0)
    if mode.runaway is not None:
        path = rows(x + np.outer([0, 1, 2], mode.runaway), choice)
        approach = path[1] - rows(x - mode.runaway, choice)
        moving = (np.abs(approach) > _MOVE_NOISES * noise) & (heading == 0)
        far = limit_of(lambda steps: rows(x + steps * mode.runaway, choice))
        limits = np.where(np.abs(path[1] - path[0]) > _NO_CHANGE * np.abs(approach), far, path[2])
        moving &= np.isinf(limits) | (np.abs(approach) > _RUNAWAY_ERRORS * errors)
        unforced, null = examine(rows, mode, moving & np.isinf(limits), np.sign(approach))
        moving &= ~unforced
        heading = np.where(moving, np.sign(approach), heading)
        estimates = np.where(moving, limits, estimates)
        loose = (loose | unforced) & ~moving
        moot = loose & ~depends(null)
    elif mode.flat is not None and mode.edge is not None:
        moot = loose & ~depends(_still_flat(rows, mode))
    unidentified = loose & ~moot
    zeros = np.eye(len(x))[:, list(mode.zeros)] if mode.zeros else None
    rough = depends(mode.rough) | depends(zeros) & (errors == 0)
    errors = np.where(loose | rough | (heading != 0) | (rows.kinds == "choice"), np.nan, errors)
    shown = np.where(loose, np.nan, estimates)
    return RowEstimates(shown, errors, slopes, heading, unidentified, moot, rough & ~loose)


def _still_flat(rows: Estimands, mode: Mode) -> np.ndarray:
    """The flat directions that remain flat just inside the edge."""
    assert mode.flat is not None
    objective = make_objective(rows.density, "mle", mode.choice)
    changes = objective.values(mode.inside + mode.flat.T) - objective.value(mode.inside)
    return mode.flat[:, np.abs(changes) < TIE]
