"""Whether there is a posterior at all. Flat priors can leave one with infinite mass."""

import numpy as np

from bayesfit.density.log_density import LogDensity
from bayesfit.density.marginal import make_objective
from bayesfit.density.objective import Objective
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.newton import NewtonResult, Whitening, newton, whiten
from bayesfit.optimize.tolerances import NEGLIGIBLE_PART

_MOST_FOLLOWED = 30  # coordinates, each of which takes up to twenty climbs
_SLICES, _GROWTH = 10, 4.0  # so the last slice is a million times as far out as the first
_LEAST_FALL = 0.02  # in log mass from slice to slice; less would leave a sum of dozens of them
_ROUGHLY = (1e-6, 30)  # Newton's tolerance and steps; each slice starts from the one before
_LAST_SLICES = 3  # that must all keep their mass, since two may by chance
_FUNNEL_SLICES, _LIGHTER = 14, 0.01  # unit steps in a logarithm, to 1e-6 of a scale; a real fall


def improper_parameters(density: LogDensity, mode: Mode) -> list[str]:
    """The parameters with flat priors along which the density does not fall away."""
    prior = density.prior
    flat = [p.name for p in prior.continuous if p.improper]
    if mode.status == "unbounded":
        return (mode.edge is not None and prior.owners(mode.edge)) or flat
    if not flat or mode.basis is None:
        return []
    escaping = np.zeros(density.size, dtype=bool)
    for part in (mode.edge, mode.runaway, mode.flat):
        if part is not None:
            sizes = np.abs(part.reshape(density.size, -1))
            escaping |= (sizes > NEGLIGIBLE_PART * sizes.max(axis=0)).any(axis=1)
    if not escaping.any():
        # A log-concave density with a peak is integrable.
        doubtful = prior.flat & ~prior.mask(density.traits.concave or ())
        objective = make_objective(density, "posterior", mode.choice)
        for j in np.flatnonzero(doubtful)[:_MOST_FOLLOWED].tolist():
            sides = (1,) if prior.bounded[j] else (1, -1)
            escaping[j] = any(_has_infinite_mass(objective, mode, j, side) for side in sides)
    return prior.owners(escaping & prior.flat)


def _slice(
    objective: Objective, x: np.ndarray, held: np.ndarray
) -> tuple[NewtonResult, Whitening, float]:
    """The peak with the coordinates `held`, its curvature, and Laplace's estimate of its mass."""
    pinned = np.eye(len(x))[:, held]
    end = newton(objective, x, pinned, [], *_ROUGHLY)
    whitening = whiten(objective, end.x, pinned)
    across = np.linalg.qr(whitening.basis).R.diagonal()
    return end, whitening, end.value + float(np.log(np.abs(across)).sum())


def _has_infinite_mass(objective: Objective, mode: Mode, j: int, side: int) -> bool:
    """Follows the ridge out along one coordinate, and weighs ever wider slices across it. However
    far below the peak they lie, their sum is infinite unless they get lighter.
    """
    assert mode.basis is not None
    x, masses = mode.x.copy(), []
    unit = max(float(np.linalg.norm(mode.basis[j])), abs(x[j]) / _GROWTH) or 1.0
    for step in range(1, _SLICES + 1):
        log_width = step * np.log(_GROWTH)
        x[j] = mode.x[j] + side * (log_width if objective.bounded[j] else unit * _GROWTH**step)
        end, _, mass = _slice(objective, x, np.array([j]))
        if end.value == -np.inf:
            break
        x = end.x.copy()
        masses.append(mass + log_width * (not objective.bounded[j]) if end.converged else np.nan)
    # The farthest slices may be lost in rounding error.
    known = np.array(masses[_SLICES // 2 - 2 :])
    last = known[np.isfinite(known)][-_LAST_SLICES:]
    return len(last) == _LAST_SLICES and bool((np.diff(last) > -_LEAST_FALL).all())


def heaviest_slice(density: LogDensity, mode: Mode) -> Mode:
    """A stand-in for the mode, where the density grows without limit down a funnel.

    The funnel's mass is finite if it narrows faster than it rises, as with more coefficients than
    rows. Slices across it are weighed by Laplace's method; if they only get heavier, the mode is
    returned as it was.
    """
    if mode.edge is None or not mode.edge.any() or mode.basis is None:
        return mode
    objective = make_objective(density, "posterior", mode.choice)
    logs = np.flatnonzero(mode.edge)
    x, slices = density.prior.centre(mode.choice) - 2 * mode.edge, []
    for _ in range(_FUNNEL_SLICES):
        end, whitening, mass = _slice(objective, x, logs)
        if end.converged and not whitening.null.size:
            rough = np.eye(density.size)[:, logs]
            slices.append((mass, Mode(end.x, end.value, mode.choice, whitening.basis, rough=rough)))
        x = end.x + mode.edge
    if len(slices) < 2 or slices[-1][0] > slices[-2][0] - _LIGHTER:
        return mode
    return max(slices, key=lambda pair: pair[0])[1]
