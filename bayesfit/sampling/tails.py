"""Whether draws have a mean and a standard deviation to speak of.

A ratio whose denominator may be 0 has neither, yet its draws always give numbers, which change
from seed to seed. That shows in two ways: a few draws hold most of the variance (Embrechts,
Klüppelberg and Mikosch 1997, section 6.2.6), and the tail falls as a low power (Hill 1975).
"""

import numpy as np

_FAR = 8.0  # interquartile ranges from the median; with no draw that far, both moments are sound
# How many draws the variance rests on: too few in any case, and too few for a tail that is a power.
_HANDFUL, _FEW = 2.5, 15.0
_HEAVY = 0.6  # Hill's index. From 0.5 there is no variance, and from 1 no mean
_TAIL_PARTS, _TAIL_ROOTS = 5, 3  # a tail is n / 5 or 3 sqrt(n) draws, as in Vehtari et al. (2024)


def has_no_mean(ordered: np.ndarray) -> np.ndarray:
    """For draws sorted along the last axis."""
    count = ordered.shape[-1]
    first, low, median, high, last = (ordered[..., (count - 1) * k // 4] for k in range(5))
    doubtful = np.asarray(np.maximum(last - median, median - first) > _FAR * (high - low))
    doubtful &= high > low
    distances = np.sort(np.abs(ordered[doubtful] - median[doubtful, None]))
    squares = (distances / distances[:, -1:]) ** 2
    resting = squares.sum(axis=1) ** 2 / np.vecdot(squares, squares)
    tail = np.log(distances[:, -int(min(count / _TAIL_PARTS, _TAIL_ROOTS * np.sqrt(count))) :])
    index = (tail - tail[:, :1]).mean(axis=1)
    doubtful[doubtful] = ~(resting >= np.where(index > _HEAVY, _FEW, _HANDFUL))
    return doubtful
