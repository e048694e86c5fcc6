"""Where searches begin."""

import numpy as np

from bayesfit.density.log_density import LogDensity
from bayesfit.density.objective import Objective
from bayesfit.optimize.newton import best_of

# Coarse grids over every plausible unit, since a start needs only the right order of magnitude.
_LOG_MOVES = np.array([s * m for m in (0.5, 1, 2, 3, 4, 6, 8, 11, 16, 23, 32) for s in (1, -1)])
_MAGNITUDES = np.array([s * 10.0**e for e in np.arange(-9, 10, 0.5) for s in (1, -1)])
_USUAL_LOGS = np.linspace(-5, 5, 41)
_MOST_SCANNED = 40  # coordinates, each of which takes a batch of values
_QUANTILES, _SAMPLED = 61, 5000  # of a column, and of its values: an outline that is quick to sort
# Random points of any magnitude, their logarithms' sd, and points nearby: a last resort, so cheap.
_SCATTERED, _LOG_SD, _NEARBY = 500, 6, 100
_WORTH_A_MOVE, _EQUAL = 2, 1  # in log density; smaller gains are left to the ascent
_MOST_CHECKED = 10  # of a batch's best points, each of which takes a gradient


def landmarks(density: LogDensity) -> np.ndarray:
    """Values from the data, any of which a location or a threshold may lie near."""
    columns = density.columns() or [np.zeros(1)]
    shares = np.linspace(0, 1, _QUANTILES)
    found = [
        np.quantile(c.ravel()[:: 1 + c.size // _SAMPLED], shares, method="nearest") for c in columns
    ]
    values = np.unique(np.concatenate(found))
    return values[np.isfinite(values)]


def _alternatives(objective: Objective, x: np.ndarray, j: int, marks: np.ndarray) -> np.ndarray:
    """`x` with other values of one coordinate, in increasing order."""
    if objective.bounded[j]:
        tried = np.concatenate([x[j] + _LOG_MOVES, np.log(marks[marks > 0])])
        tried = np.concatenate([tried, _USUAL_LOGS]) if len(marks) else tried
    else:
        tried = np.concatenate([marks, _MAGNITUDES])
    points = np.tile(x, (len(tried), 1))
    points[:, j] = np.sort(tried)
    return points


def scan_logs(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Brings each scale to the right order of magnitude."""
    logs = np.flatnonzero(objective.bounded).tolist()
    if not 0 < len(logs) <= _MOST_SCANNED:
        return x
    value = objective.value(x)
    for j in logs:
        points = _alternatives(objective, x, j, np.zeros(0))
        values = objective.values(points)
        if values.max() > value + _WORTH_A_MOVE:
            # Of nearly equal points, the nearest: a far one may lie where the gradient is gone.
            distances = np.abs(points[:, j] - x[j])
            near = np.where(values >= values.max() - _EQUAL, distances, np.inf).argmin()
            x, value = points[near], values[near]
    return x


def possible(objective: Objective, x: np.ndarray) -> np.ndarray | None:
    """A point near `x` at which the data could have arisen."""
    if np.isfinite(objective.gradient(x)[0]):
        return x
    marks, generator = landmarks(objective.density), np.random.default_rng(0)
    batches = [_alternatives(objective, x, j, marks) for j in range(min(len(x), _MOST_SCANNED))]
    scattered = generator.choice(_MAGNITUDES, (_SCATTERED, len(x)))
    logs = generator.normal(x, _LOG_SD, scattered.shape)
    batches.append(np.where(objective.bounded, logs, scattered))
    batches.append(x + generator.normal(size=(_NEARBY, len(x))))
    for points in batches if len(x) else ():
        if (point := best_of(objective, points, -np.inf, _MOST_CHECKED)) is not None:
            return point
    return None
