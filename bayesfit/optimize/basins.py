"""Tells the basins of an objective apart by its values alone.

Two points share a basin if no valley lies between them: the hill-valley test (Ursem 1999), applied
between each point and its nearest better neighbours as in Maree et al. (2018).
"""

from collections.abc import Callable

import numpy as np

from bayesfit.optimize.tolerances import REAL_CHANGE, TINY

Values = Callable[[np.ndarray], np.ndarray]

_NEIGHBOURS = 4  # a straight line can leave a bent ridge, so each point gets several tries
# Shares of a line: few for hundreds of pairs, and more, crowded at the ends, to skip a climb.
_FEW_STEPS = np.array([0.0, 0.2, 0.5, 0.8])
_MANY_STEPS = np.array([0.0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1.0])


def ranks(points: np.ndarray) -> np.ndarray:
    """Coordinates in which nearness means the same on a narrow peak as on a wide plateau."""
    return np.argsort(np.argsort(points, axis=0), axis=0) * (np.ptp(points, axis=0) > 0) * 1.0


def _along(values: Values, starts: np.ndarray, ends: np.ndarray, steps: np.ndarray) -> np.ndarray:
    points = starts + steps[:, None, None] * (ends - starts)
    return values(points.reshape(-1, points.shape[-1])).reshape(len(steps), -1)


def rises_to(values: Values, start: np.ndarray, peaks: np.ndarray) -> bool:
    """Whether the objective rises all the way from `start` to one of the `peaks`."""
    rises = np.diff(_along(values, start, peaks, _MANY_STEPS), axis=0)
    return bool((rises > -REAL_CHANGE).all(axis=0).any())


def summits(points: np.ndarray, values: Values) -> np.ndarray:
    """Of `points`, which run from the highest down, those that a valley parts from better ones."""
    count = len(points)
    places = ranks(points)
    squares = np.vecdot(places, places)
    distances = squares[:, None] + squares - 2 * places @ places.T
    distances[np.triu_indices(count)] = np.inf
    alone = np.arange(1, count)
    for turn in range(_NEIGHBOURS):
        if not len(alone):
            break
        # The last try is the best point, to which most lead.
        better = distances[alone].argmin(axis=1) * (turn < _NEIGHBOURS - 1)
        distances[alone, better] = np.inf
        heights = _along(values, points[alone], points[better], _FEW_STEPS)
        alone = alone[~(heights[1:] > heights[0] - REAL_CHANGE).all(axis=0)]
    return points[np.append(0, alone)]


def local_maxima(heights: np.ndarray) -> np.ndarray:
    """The places along a line at which the objective turns down, with flat stretches left out."""
    steps = np.diff(np.maximum(heights, -1 / TINY))
    moving = np.flatnonzero(np.abs(steps) > REAL_CHANGE)
    rising = steps[moving] > 0
    return moving[1:][rising[:-1] & ~rising[1:]]
