"""Finishes an ascent where the likelihood has kinks, steps or walls, and so no usable Hessian."""

from functools import partial

import numpy as np

from bayesfit.density.marginal import make_objective
from bayesfit.density.objective import Objective
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.newton import History, best_of, bfgs, newton, whiten
from bayesfit.optimize.probes import conditional_scales, far_logs, is_regular, secant_basis, slack
from bayesfit.optimize.tolerances import ROUNDING

# Rounds end once they gain next to nothing. If the last gained more than `_SETTLED`, it is no peak.
_ROUNDS, _NO_GAIN, _SETTLED = 12, 1e-9, 1e-4
# BFGS converges only linearly at a kink, so it gets many steps; the smooth spreads need few.
_TOLERANCE, _STEPS, _STEPS_EACH, _SPREAD_STEPS = 1e-13, 100, 30, 8
_LENGTHS = (1.0, 0.3, 0.03, 1e-3, 1e-5)  # standard errors, since a step may have any width
# Few points between slanted walls are possible, so many are tried, of widths over four decades.
_WIDTHS = 10 ** np.linspace(0, -4, 3000)
_POPULATION_EACH, _LEAST_POPULATION = 15, 5  # SciPy's default for each dimension, and its minimum
_BOX, _SLIDE_GAIN = (-100, 100), 1e-8  # wider than any slide, in standard errors; above `_NO_GAIN`
_INWARD = (0, 1e-14, 1e-12, 1e-10)  # shares of the way in, from none to far more than rounding
# A wall is sought from 1e-12 to 64 standard errors away. The zooms then place it to the last digit.
_WALL_DISTANCES, _ZOOMS, _ZOOM_POINTS = 4.0 ** np.arange(-20, 4), 12, 34
_BESIDE_THE_WALL = 1e-4  # standard errors: near enough to show the slope at it


def finish_nonsmooth(
    objective: Objective,
    x: np.ndarray,
    zeros: tuple[int, ...],
    origin: np.ndarray,
    history: History,
) -> Mode | None:
    """For a likelihood with kinks, steps or walls. None if the point is leaving for an edge."""
    size, value = len(x), objective.value(x)
    walls: list[int] = []
    gain = np.inf
    for _ in range(_ROUNDS):
        scales = conditional_scales(objective, x, value, wide=True)
        before, steps = value, _stepping(objective, x, scales)
        for j in sorted(set(range(size)) - {*zeros, *walls}):
            wall = _against_wall(objective, x, value, scales[j] * np.eye(size)[j])
            if wall is not None:
                x, value, walls = wall, objective.value(wall), [*walls, j]
        free = sorted(set(range(size)) - {*zeros, *walls, *steps})
        basis, null = secant_basis(objective, x, np.diag(scales)[:, free])
        gradient, count = partial(objective.gradient_along, x, basis), basis.shape[1]
        most = _STEPS + _STEPS_EACH * count
        u, moved, _ = bfgs(gradient, np.zeros(count), np.eye(count), _TOLERANCE, most)
        if moved > value:
            x, value = x + basis @ u, moved
        # A kink in a location stalls BFGS, but leaves the spreads smooth.
        still = ~objective.bounded | ~np.isin(np.arange(size), free)
        if not still.all():
            end = newton(objective, x, np.eye(size)[:, still], [], steps=_SPREAD_STEPS)
            x, value = (end.x, end.value) if end.value > value else (x, value)
        # BFGS stalls on a ridge or a step, where a move along the axes may still gain.
        tries = np.concatenate([basis.T, np.diag(scales)[[*free, *steps]]])
        tries = np.concatenate([tries, -tries])
        points = x + np.concatenate([tries * length for length in _LENGTHS])
        if (better := best_of(objective, points, value + ROUNDING)) is not None:
            x, value = better, objective.value(better)
        if walls and (slid := _slide(objective, x, value, scales, zeros)) is not None:
            x, value, walls = slid, objective.value(slid), []
        history.append((value, x))
        if (gain := value - before) < _NO_GAIN:
            break
    far = far_logs(objective, x, origin)
    if far[free].any() and (
        not np.isfinite(value) or gain > _SETTLED or objective.value(x + far) > value - slack(value)
    ):
        return None
    stuck = sorted({*walls, *steps})
    pinned = np.eye(size)[:, [*zeros, *stuck]]
    whitening = whiten(objective, x, pinned)
    if smooth := is_regular(objective, x, value, whitening):
        end = newton(objective, x, pinned, history)
        x, value = end.x, end.value
    return Mode(
        x,
        value,
        objective.choice,
        whitening.basis if smooth else basis,
        "found" if gain < _SETTLED else "not_converged",
        flat=null if null.size else None,
        rough=np.diag(scales)[:, stuck] if stuck else None,
        walls=tuple(walls),
        zeros=zeros,
        secant=not smooth,
    )


def _slide(
    objective: Objective, x: np.ndarray, value: float, scales: np.ndarray, zeros: tuple[int, ...]
) -> np.ndarray | None:
    """A better point, if there is one, along a wall that lies across the axes, by differential
    evolution (Storn and Price 1997).
    """
    from scipy.optimize import differential_evolution

    axes = np.delete(np.diag(scales), list(zeros), axis=1)
    count, generator = axes.shape[1], np.random.default_rng(0)
    if count < 2:
        return None
    # A population, from the widest stretch that is possible, takes on the walls' own directions.
    tried = generator.normal(size=(len(_WIDTHS), count)) * _WIDTHS[:, None]
    tried = tried[np.isfinite(objective.values(x + tried @ axes.T))][: _POPULATION_EACH * count]
    if len(tried) < _LEAST_POPULATION:
        return None
    found = differential_evolution(
        lambda u: -objective.values(x + u.T @ axes.T),
        [_BOX] * count,
        init=np.vstack([tried, np.zeros(count)]),
        strategy="randtobest1bin",
        recombination=1.0,
        tol=0,
        atol=ROUNDING,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=generator,
    )
    if not -found.fun > value + _SLIDE_GAIN:
        return None
    return _firmly_inside(objective, x + axes @ found.x, x + axes @ tried.mean(axis=0))


def _firmly_inside(objective: Objective, x: np.ndarray, inside: np.ndarray) -> np.ndarray | None:
    """One point and a batch round differently, and on a wall that decides what is possible."""
    for point in (x + share * (inside - x) for share in _INWARD):
        if objective.gradient(point)[0] > -np.inf and objective.value(point) > -np.inf:
            return point
    return None


def _stepping(objective: Objective, x: np.ndarray, scales: np.ndarray) -> list[int]:
    """The coordinates in which the likelihood changes only by jumps, as at a threshold."""
    likelihood = make_objective(objective.density, "mle", objective.choice)
    value, gradient = likelihood.gradient(x)
    found = []
    for j in np.flatnonzero(gradient == 0):
        move = 2 * scales[j] * np.eye(len(x))[j]
        ends = [likelihood.gradient(x + side * move) for side in (1, -1)]
        if all(slope[j] == 0 for _, slope in ends) and any(end != value for end, _ in ends):
            found.append(int(j))
    return found


def _against_wall(
    objective: Objective, x: np.ndarray, value: float, move: np.ndarray
) -> np.ndarray | None:
    """The last possible point along `move` or against it, if the objective rises right up to it."""
    for step in (move, -move):
        impossible = objective.values(x + np.outer(_WALL_DISTANCES, step)) == -np.inf
        if not impossible.any():
            continue
        low, high = 0.0, _WALL_DISTANCES[impossible.argmax()]
        for _ in range(_ZOOMS):
            grid = np.linspace(low, high, _ZOOM_POINTS)
            first = max(int((objective.values(x + np.outer(grid, step)) == -np.inf).argmax()), 1)
            low, high = grid[first - 1], grid[first]
        wall = x + low * step
        at, near = objective.values(np.array([wall, wall - _BESIDE_THE_WALL * step]))
        if at >= value - ROUNDING and at > near:
            return _firmly_inside(objective, wall, wall - step)
    return None
