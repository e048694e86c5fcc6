"""Whether there is a posterior at all. Flat priors can leave one with infinite mass."""

import numpy as np

from bayesfit.compiler.density import Density
from bayesfit.inference.climb import newton, whiten
from bayesfit.inference.marginal import make_objective
from bayesfit.inference.mode import Mode


def improper_parameters(density: Density, mode: Mode) -> list[str]:
    """The parameters with flat priors along which the density does not fall away."""
    prior = density.prior
    flat = [p.name for p in prior.continuous if p.law.core.distribution.improper]
    if mode.status == "unbounded":
        edge = np.zeros(density.size) if mode.edge is None else mode.edge
        return [name for name, place in prior.slices.items() if edge[place].any()] or flat
    if not flat or mode.basis is None:
        return []
    escaping = np.zeros(density.size, dtype=bool)
    for part in (mode.edge, mode.runaway, mode.level):
        if part is not None:
            sizes = np.abs(part.reshape(density.size, -1))
            escaping |= (sizes > 1e-6 * sizes.max(axis=0)).any(axis=1)
    if not escaping.any() and not (density.traits.one_mode and not prior.bounded.any()):
        escaping = _level_far_out(density, mode, np.flatnonzero(prior.mask(flat))[:200])
    return [name for name in flat if escaping[prior.slices[name]].any()]


def _level_far_out(density: Density, mode: Mode, coordinates: np.ndarray) -> np.ndarray:
    """A peak may stand on a plain of infinite extent, where the data has stopped caring."""
    assert mode.basis is not None
    objective = make_objective(density, "posterior", mode.choice)
    found = np.zeros(density.size, dtype=bool)
    spreads = np.sqrt((mode.basis**2).sum(axis=1))
    for j in coordinates:
        moves = (
            np.array([[20.0, 25.0]])
            if objective.bounded[j]
            else spreads[j] * np.array([[1e5, 1e7], [-1e5, -1e7]])
        )
        if density.traits.one_mode and not objective.bounded[j]:
            continue
        points = np.tile(mode.x, (moves.size, 1))
        points[:, j] += moves.ravel()
        near, far = objective.values(points).reshape(-1, 2).T
        # A plain far enough below the peak holds no mass that a computer could reach.
        found[j] = ((far > near - 1e-3) & (far > mode.value - 30)).any()
    return found


def heaviest_slice(density: Density, mode: Mode) -> Mode:
    """A stand-in for the mode, where the density grows without limit down a funnel.

    The funnel's mass is finite if it narrows faster than it rises, as with more coefficients than
    rows. Slices across it are weighed by Laplace's method; if they only get heavier, the mode is
    returned as it was.
    """
    if mode.edge is None or not mode.edge.any() or mode.basis is None:
        return mode
    objective = make_objective(density, "posterior", mode.choice)
    logs = np.flatnonzero(mode.edge)
    pinned = np.eye(density.size)[:, logs]
    x, slices = density.prior.centre(mode.choice) - 2 * mode.edge, []
    for _ in range(14):
        top = newton(objective, x, pinned, [], 1e-6, steps=30)
        frame = whiten(objective, top.x, pinned)
        across = np.delete(frame.basis, logs, axis=0)
        if top.converged and not frame.null.size:
            found = Mode(top.x, top.value, mode.choice, frame.basis, rough=pinned)
            slices.append((top.value + np.linalg.slogdet(across)[1], found))
        x = top.x + mode.edge
    if len(slices) < 2 or slices[-1][0] > slices[-2][0] - 0.01:
        return mode
    return max(slices, key=lambda pair: pair[0])[1]
