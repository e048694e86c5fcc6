"""Starts from fitting each line's location to its response, which from afar is surer than the
likelihood.
"""

import numpy as np

from bayesfit.density.objective import Objective
from bayesfit.optimize.newton import newton
from bayesfit.optimize.tolerances import NEGLIGIBLE_PART

_MOST_TRIMMED = 30  # parameters, past which hardly any random set of rows is free of outliers
_SUBSETS, _CONCENTRATED = 500, 10  # as Rousseeuw and Van Driessen advise
_RIDGE = 1e-10  # makes a subset's normal equations solvable where it lacks a level
_CONCENTRATION_STEPS = 6  # the first few gain nearly all, and the result is only a start
_ROWS, _MOST_PARAMETERS = 2_000, 100  # so that a Jacobian by differences costs less than it saves
_DIFFERENCE, _NO_CHANGE = 1e-6, 1e-14  # relative: the step, and a change that is only rounding
_TOLERANCE = 1e-11  # tight, since slow progress along a curved valley looks like convergence
_FEW_EVALUATIONS, _MANY_EVALUATIONS = 25, 1500  # only such a valley repays many
_LONGEST_LOG_MOVE = 15  # any farther, and the likelihood has no slope to come back by


class Residuals:
    """Each row's location less its response, on a subset of the rows if there are many."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.parts = objective, objective.density.thinned(_ROWS).residuals()

    def __call__(self, points: np.ndarray) -> np.ndarray:
        c, found = self.objective.forward(points)[1], []
        for location, response, weights in self.parts:
            fitted = location(c)
            fitted = np.expand_dims(fitted, tuple(range(1, response.ndim + 2 - fitted.ndim)))
            roots = np.sqrt(np.abs(weights)).reshape(-1, *[1] * (response.ndim - 1))
            found.append(((fitted - response) * roots).reshape(len(points), -1))
        return np.hstack(found)

    def are_usable(self, x: np.ndarray) -> bool:
        return bool(self.parts) and bool(np.isfinite(np.square(self(x[None])).sum()))

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        rounding = _NO_CHANGE * max(np.abs(response).max() for _, response, _ in self.parts)
        steps = _DIFFERENCE * np.where(self.objective.bounded | (x == 0), 1.0, np.abs(x))
        ahead, behind = np.split(self(x + np.concatenate([np.diag(steps), -np.diag(steps)])), 2)
        changes = np.nan_to_num(ahead - behind, posinf=0.0, neginf=0.0)
        changes[np.abs(changes).max(axis=1) < rounding] = 0.0
        return changes.T / (2 * steps)


def least_squares(objective: Objective, x: np.ndarray) -> np.ndarray:
    traits = objective.density.traits
    if traits.normal_mean is not None:
        return newton(objective, x, np.eye(len(x))[:, objective.bounded], [], steps=1).x
    if len(x) > _MOST_PARAMETERS or not (residuals := Residuals(objective)).are_usable(x):
        return x
    from scipy.optimize import least_squares as solve

    best, least = x, np.inf
    most = _FEW_EVALUATIONS if traits.nonsmooth or traits.regression else _MANY_EVALUATIONS
    # Each scaling of the trust region reaches answers that the other misses.
    for scale in ("jac",) if traits.regression else (1.0, "jac"):
        try:
            found = solve(
                lambda point: residuals(point[None])[0],
                x,
                residuals.jacobian,
                x_scale=scale,
                ftol=_TOLERANCE,
                xtol=_TOLERANCE,
                gtol=None,
                max_nfev=most,
            )
        except (ValueError, np.linalg.LinAlgError):
            continue
        if found.cost < least * (1 - NEGLIGIBLE_PART):
            best, least = found.x, found.cost
    near = np.clip(best, x - _LONGEST_LOG_MOVE, x + _LONGEST_LOG_MOVE)
    return np.where(objective.bounded, near, best)


def trimmed_squares(objective: Objective, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The point near `x` that fits half of the rows best, and which coordinates that decides.

    Under heavy tails the highest peak may treat the other rows as outliers. It is then too narrow
    for tempering to find in more than a few dimensions. This is least trimmed squares (Rousseeuw
    and Van Driessen 2006), on the locations' linear approximation.
    """
    if not objective.density.traits.heavy_tailed:
        return None
    if not (residuals := Residuals(objective)).are_usable(x):
        return None
    matrix, target = residuals.jacobian(x), -residuals(x[None])[0]
    lengths = np.linalg.norm(matrix, axis=0)
    used, generator = lengths > 0, np.random.default_rng(0)
    matrix = matrix[:, used] / lengths[used]
    count, size = matrix.shape
    if not 0 < size <= min(_MOST_TRIMMED, count // 2):
        return None
    half = (count + size + 1) // 2
    kept = generator.integers(count, size=(_SUBSETS, size + 1))
    for _ in range(_CONCENTRATION_STEPS):
        part = matrix[kept]
        right = part.mT @ target[kept][..., None]
        moves = np.linalg.solve(part.mT @ part + _RIDGE * np.eye(size), right)[..., 0]
        squares = (moves @ matrix.T - target) ** 2
        kept = np.argpartition(squares, half - 1)[:, :half]
        best = np.argsort(np.take_along_axis(squares, kept, 1).sum(axis=1))[:_CONCENTRATED]
        kept, move = kept[best], moves[best[0]]
    point = x.copy()
    point[used] += move / lengths[used]
    return point, used
