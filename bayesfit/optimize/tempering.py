"""Tempering: a population is carried from a broad density to a narrow one, in small steps.

This is sequential Monte Carlo (Del Moral, Doucet and Jasra 2006). The likelihood's power rises from
0 to 1. At each stage the population is resampled and then moved by differential evolution (ter
Braak and Vrugt 2008), which needs no gradient, no scale and no knowledge of any mode.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfit.optimize.tolerances import TINY

# The log of the starting density, and the log-likelihood, at each of some points.
Parts = Callable[[np.ndarray], tuple[np.ndarray, ...]]

_KEPT_SHARE = 0.4  # of the population, as its effective size after each rise in the power
_MOST_STAGES = 60  # by which the population is a million times narrower in several directions
_RISES = np.geomspace(1.0, 1e-3, 25)  # those that are tried, as shares of the most that could be
_STEEPEST = 30  # in the median point's log weight; any greater rise leaves too few of the points
_NEAREST = 8  # points, in the narrowest window; fewer would often give a difference of zero
# About 2.38 / sqrt(2), the best multiple on a Normal (ter Braak 2006); and how many decades shorter
# a step may be, for peaks that are narrower than the population.
_STEP, _SHORTER = 1.7, 1.2
_JUMPS = 0.15  # of the moves go the whole way, which is wasted where there is only one peak


@dataclass(frozen=True, eq=False)
class Stage:
    """Points from the density `base + power * likelihood - log_mass`, all as logarithms."""

    points: np.ndarray
    base: np.ndarray
    likelihood: np.ndarray
    power: float
    log_mass: float


def resample(weights: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Systematic resampling, which keeps the copies of a point side by side."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(count) + generator.random()) / count * totals[-1])


def resample_roots(
    roots: np.ndarray, count: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` points and their new weights, given the square roots of the old. Light points
    are kept more often than their weights ask, to show where faint mass lies.
    """
    picks, copies = np.unique(resample(roots, count, generator), return_counts=True)
    return picks, roots[picks] * copies


def differences(
    archive: np.ndarray, homes: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """A symmetric random move for each of `homes`, which are places in `archive`.

    A move follows the difference between two points near its home. Neighbours there are relatives,
    so a small family on a narrow peak finds steps of its own size. Half of the moves change only
    some coordinates, as in DREAM (Vrugt et al. 2009), and some go the whole way, to change peaks.
    """
    count, size = len(homes), archive.shape[1]
    u = generator.random((6, count))
    window = _NEAREST * (len(archive) / _NEAREST) ** u[0]
    first, second = (homes + np.rint(window * (u[1:3] - 0.5)).astype(int)) % len(archive)
    moves = archive[first] - archive[second]
    changed = generator.random((count, size))
    changed = changed <= np.maximum(2 * u[3], changed.min(axis=1))[:, None]
    lengths = _STEP / np.sqrt(changed.sum(axis=1)) * 10 ** (-_SHORTER * u[4] ** 2)
    return moves * changed * np.where(u[5] < _JUMPS, 1.0, lengths)[:, None]


def _rise(likelihood: np.ndarray, most: float) -> float:
    """The greatest rise in the power, up to `most`, that keeps enough of the population."""
    falls = likelihood.max() - likelihood
    middle = np.partition(falls, len(falls) // 2)[len(falls) // 2]
    rises = min(most, _STEEPEST / max(middle, TINY)) * _RISES
    weights = np.exp(-rises[:, None] * falls)
    enough = weights.sum(axis=1) ** 2 >= _KEPT_SHARE * len(falls) * np.vecdot(weights, weights)
    return float(rises[enough.argmax() if enough.any() else -1])


def temper(
    parts: Parts, points: np.ndarray, moves: int, generator: np.random.Generator
) -> list[Stage]:
    """The stages, from `points` on, which are draws from the starting density. The last has the
    power 1 unless the stages ran out. There are none if the data is impossible at every point.
    """
    count, (base, likelihood) = len(points), parts(points)
    possible = np.isfinite(base + likelihood)
    if not possible.any():
        return []
    log_mass = np.log(possible.mean())
    stage = Stage(points[possible], base[possible], likelihood[possible], 0.0, log_mass)
    stages, homes = [stage], np.arange(count)
    while moves and stage.power < 1 and len(stages) <= _MOST_STAGES:
        rise = _rise(stage.likelihood, 1 - stage.power)
        power = 1.0 if rise == 1 - stage.power else stage.power + rise
        gain = special.logsumexp(rise * stage.likelihood)
        picks = resample(np.exp(rise * stage.likelihood - gain), count, generator)
        points, base, likelihood = stage.points[picks], stage.base[picks], stage.likelihood[picks]
        for _ in range(moves):
            tried = points + differences(points, homes, generator)
            new_base, new_likelihood = parts(tried)
            change = new_base - base + power * (new_likelihood - likelihood)
            moved = change > -generator.standard_exponential(count)
            points = np.where(moved[:, None], tried, points)
            base = np.where(moved, new_base, base)
            likelihood = np.where(moved, new_likelihood, likelihood)
        log_mass = stage.log_mass + gain - np.log(len(stage.points))
        stages.append(stage := Stage(points, base, likelihood, power, log_mass))
    return stages


def mixture_density(stages: list[Stage]) -> np.ndarray:
    """The log density of all the stages together, at each of their points. Dividing by it lets
    every stage count in an importance sample (Karamanis and Seljak 2025).
    """
    base = np.concatenate([stage.base for stage in stages])
    likelihood = np.concatenate([stage.likelihood for stage in stages])
    each = np.array([stage.power * likelihood - stage.log_mass for stage in stages])
    top = each.max(axis=0)
    return base + top + np.log(np.exp(each - top).mean(axis=0))
