"""Finishes an ascent where the likelihood has kinks, steps or walls, and so no usable Hessian."""

import numpy as np

from bayesfit.density.marginal import make_objective
from bayesfit.density.objective import Objective
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.newton import Trail, best_of, bfgs, newton, whiten
from bayesfit.optimize.probes import far_logs, is_regular, reaches, secant_basis, slack


def finish_nonsmooth(
    objective: Objective, x: np.ndarray, zeros: tuple[int, ...], origin: np.ndarray, trail: Trail
) -> Mode | None:
    """For a likelihood with kinks, steps or walls. None if the point is leaving for an edge."""
    size, value = len(x), objective.value(x)
    walls: list[int] = []
    gain = np.inf
    for _ in range(12):
        scales = reaches(objective, x, value, wide=True)
        before, steps = value, _stepping(objective, x, scales)
        for j in sorted(set(range(size)) - {*zeros, *walls}):
            if (
                wall := _against_wall(objective, x, value, scales[j] * np.eye(size)[j])
            ) is not None:
                x, value, walls = wall, objective.value(wall), [*walls, j]
        free = sorted(set(range(size)) - {*zeros, *walls, *steps})
        basis, null = secant_basis(objective, x, np.diag(scales)[:, free])

        def gradient(
            u: np.ndarray, x: np.ndarray = x, basis: np.ndarray = basis
        ) -> tuple[float, np.ndarray]:
            moved, slope = objective.gradient(x + basis @ u)
            return moved, slope @ basis

        count = basis.shape[1]
        u, moved, _ = bfgs(gradient, np.zeros(count), np.eye(count), 1e-13, 100 + 30 * count)
        if moved > value:
            x, value = x + basis @ u, moved
        # A kink in a location stalls BFGS, but leaves the spreads smooth.
        still = ~objective.bounded | ~np.isin(np.arange(size), free)
        if (
            not still.all()
            and (top := newton(objective, x, np.eye(size)[:, still], [], steps=8)).value > value
        ):
            x, value = top.x, top.value
        # BFGS stalls on a ridge or a step, where a move along the axes may still gain.
        tries = np.concatenate([basis.T, np.diag(scales)[[*free, *steps]]])
        tries = np.concatenate([tries, -tries])
        points = x + np.concatenate([tries * length for length in (1.0, 0.3, 0.03, 1e-3, 1e-5)])
        if (better := best_of(objective, points, value + 1e-12)) is not None:
            x, value = better, objective.value(better)
        if walls and (slid := _slide(objective, x, value, scales, zeros)) is not None:
            x, value, walls = slid, objective.value(slid), []
        trail.append((value, x))
        if (gain := value - before) < 1e-9:
            break
    if far_logs(objective, x, origin)[free].any() and (
        not np.isfinite(value)
        or gain > 1e-4
        or objective.value(x + far_logs(objective, x, origin)) > value - slack(value)
    ):
        return None
    stuck = sorted({*walls, *steps})
    frame = whiten(objective, x, np.eye(size)[:, [*zeros, *stuck]])
    smooth = not frame.null.size and is_regular(objective, x, value, frame.basis)
    if smooth:
        top = newton(objective, x, np.eye(size)[:, [*zeros, *stuck]], trail)
        x, value = top.x, top.value
    return Mode(
        x,
        value,
        objective.choice,
        frame.basis if smooth else basis,
        "found" if gain < 1e-4 else "not_converged",
        flat=null if null.size else None,
        rough=np.diag(scales)[:, stuck] if stuck else None,
        walls=tuple(walls),
        zeros=zeros,
        secant=not smooth,
    )


def _slide(
    objective: Objective, x: np.ndarray, value: float, scales: np.ndarray, zeros: tuple[int, ...]
) -> np.ndarray | None:
    """A better point, if there is one, along a wall that lies across the axes."""
    from scipy.optimize import differential_evolution

    axes = np.delete(np.diag(scales), list(zeros), axis=1)
    count, generator = axes.shape[1], np.random.default_rng(0)
    if count < 2:
        return None
    # A population, from the widest stretch that is possible, takes on the walls' own directions.
    tried = generator.normal(size=(3000, count)) * 10 ** np.linspace(0, -4, 3000)[:, None]
    tried = tried[np.isfinite(objective.values(x + tried @ axes.T))][: 15 * count]
    if len(tried) < 5:
        return None
    found = differential_evolution(
        lambda u: -objective.values(x + u.T @ axes.T),
        [(-100, 100)] * count,
        init=np.vstack([tried, np.zeros(count)]),
        strategy="randtobest1bin",
        recombination=1.0,
        tol=0,
        atol=1e-12,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=generator,
    )
    if not -found.fun > value + 1e-8:
        return None
    return _firmly_inside(objective, x + axes @ found.x, x + axes @ tried.mean(axis=0))


def _firmly_inside(objective: Objective, x: np.ndarray, inside: np.ndarray) -> np.ndarray | None:
    """One point and a batch round differently, and on a wall that decides what is possible."""
    points = (x + share * (inside - x) for share in (0, 1e-14, 1e-12, 1e-10))
    return next(
        (p for p in points if objective.gradient(p)[0] > -np.inf and objective.value(p) > -np.inf),
        None,
    )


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
        lengths = 4.0 ** np.arange(-20, 4)
        impossible = objective.values(x + np.outer(lengths, step)) == -np.inf
        if not impossible.any():
            continue
        low, high = 0.0, lengths[impossible.argmax()]
        for _ in range(12):
            grid = np.linspace(low, high, 34)
            first = max(int((objective.values(x + np.outer(grid, step)) == -np.inf).argmax()), 1)
            low, high = grid[first - 1], grid[first]
        wall = x + low * step
        at, near = objective.values(np.array([wall, wall - 1e-4 * step]))
        if at >= value - 1e-12 and at > near:
            return _firmly_inside(objective, wall, wall - step)
    return None
