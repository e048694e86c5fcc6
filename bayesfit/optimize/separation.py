"""Which coefficients a separation really forces to infinity (Albert and Anderson 1984).

The rows that are fitted perfectly leave a whole cone of directions along which the likelihood
rises. Where the predictor is linear, a linear program tells whether a coefficient keeps its sign
throughout that cone; if not, the data says nothing about it.
"""

import numpy as np

from bayesfit.density.estimands import Estimands
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.tolerances import NEGLIGIBLE_PART, ROUNDING

_MOST_PROGRAMS, _ROWS_AT_A_TIME = 60, 2_000  # bound the time; only broken constraints are added
_FREE_PART = 1e-5  # of a row's slope, along directions that move no predictor: more than its error
_BOUNDS = (-1e6, 1e6)  # margins are 1, so a longer direction would separate only by rounding


def examine(
    rows: Estimands, mode: Mode, infinite: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The `infinite` rows whose sign is not forced, and the directions that move no predictor."""
    density, flat = rows.density, mode.flat
    assert flat is not None
    assert mode.runaway is not None
    unforced = np.zeros_like(infinite)
    if flat.shape[1] == 1:
        return unforced, None
    directions = np.column_stack([flat, mode.runaway])
    ahead, behind = (
        density.prior.forward(mode.x + s * directions.T, mode.choice, "mle")[1] for s in (1, -1)
    )
    found = density.predictor_changes((ahead + behind)[0] / 2, (ahead - behind).T / 2)
    if found is None:
        return unforced, None
    changes, is_single = found
    matrix, margins = changes[:, :-1], changes[:, -1]
    eigenvalues, vectors = np.linalg.eigh(matrix.T @ matrix)
    idle = eigenvalues <= ROUNDING * eigenvalues[-1]
    null = flat @ vectors[:, idle]
    if is_single and density.traits.regression:
        moved = np.abs(margins) > NEGLIGIBLE_PART * np.abs(margins).max()
        order = np.argsort(np.abs(margins[moved]))
        constraints = (matrix * np.sign(margins)[:, None])[moved][order] @ vectors[:, ~idle]
        slopes = rows.slopes(mode.x, flat, mode.choice)
        for row in np.flatnonzero(infinite)[:_MOST_PROGRAMS]:
            slope = signs[row] * slopes[row] @ vectors
            is_free = np.abs(slope[idle]).sum() > _FREE_PART * np.abs(slope).max()
            unforced[row] = is_free or _can_separate_without(constraints, slope[~idle])
    return unforced, null


def _can_separate_without(constraints: np.ndarray, slope: np.ndarray) -> bool:
    """Whether some direction moves every separated row its way, while `slope` does not rise."""
    from scipy.optimize import linprog

    active = np.arange(len(constraints)) < _ROWS_AT_A_TIME
    while True:
        result = linprog(
            np.zeros(len(slope)),
            A_ub=np.vstack([-constraints[active], slope / np.abs(slope).max()]),
            b_ub=np.append(-np.ones(active.sum()), 0.0),
            bounds=_BOUNDS,
        )
        if not result.success:
            return False
        broken = np.flatnonzero(~active & (constraints @ result.x < 0.5))
        if not len(broken):
            return True
        active[broken[:_ROWS_AT_A_TIME]] = True
