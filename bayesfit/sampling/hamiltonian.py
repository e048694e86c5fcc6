"""Hamiltonian Monte Carlo for a posterior that is close to a standard Normal.

A Normal's dynamics are a rotation, which is exact in any number of dimensions. Only the small
remainder needs gradients, so a draw takes a few of them where NUTS takes fifteen or more. This is
split HMC (Shahbaba, Lan, Johnson and Neal 2014).
"""

from collections.abc import Callable

import numpy as np

from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.progress import Progress
from bayesfit.sampling.whitened import Whitened

_ANGLE = 0.58 * np.pi  # past a right angle, so that successive draws lean apart
_STAGE = 12  # draws in each chain between changes to the tuning
_MOST_STAGES, _ADDED_PARTS = 10, 3  # each may add a third more gradients, and so reach any limit
_JITTER = (0.85, 1.1)  # of the angle, so that no direction resonates with the path (Neal 2011)
# Acceptance rates: Stan's target; the least at which chains show the scales; and the least, overall
# and in any one chain, at which this beats NUTS and no chain is stuck.
_TARGET, _MOVING, _SAFE, _SAFE_IN_EACH = 0.8, 0.3, 0.6, 0.4
# A stage is short, so it may change a variance only so far, and widen for skew by at most 1 / 0.6.
_VARIANCES, _LEAST_CORRELATION = (0.25, 4), 0.6
# Draws for each effective one are about a / acceptance - b, with a margin that spares a second run.
_DRAWS_A, _DRAWS_B, _MARGIN = 1.5, 0.6, 1.7


def travel(
    u: np.ndarray,
    gradient: Callable[[np.ndarray], np.ndarray],
    gradient_steps: int,
    generator: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """The end of a path from `u` with a fresh momentum, and the kinetic energy that it lost."""
    momentum = generator.standard_normal(len(u))
    energy, step = momentum @ momentum / 2, _ANGLE * generator.uniform(*_JITTER) / gradient_steps
    for leap in range(gradient_steps + 1):
        angle = step / 2 if leap in (0, gradient_steps) else step
        cosine, sine = np.cos(angle), np.sin(angle)
        u, momentum = cosine * u + sine * momentum, cosine * momentum - sine * u
        if leap < gradient_steps:
            momentum = momentum + step * (gradient(u) + u)
    return u, float(energy - momentum @ momentum / 2)


def chance_of(log_ratio: float) -> float:
    """Metropolis's chance of accepting a move."""
    return float(np.exp(min(log_ratio, 0.0))) if np.isfinite(log_ratio) else 0.0


class Hamiltonian:
    """For a regression with too many coefficients for any proposal to fit them all at once, or
    with effects that are too expensive to integrate out at every draw.
    """

    name = "Hamiltonian Monte Carlo"

    def __init__(
        self,
        space: Whitened,
        most_gradient_steps: int,
        generator: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.space, self.generator, self.progress = space, generator, progress
        self.shift, self.scales = np.zeros(space.count), np.ones(space.count)
        self.gradient_steps = 1
        self.u = generator.standard_normal((CHAINS, space.count)) / 2
        self._seen: list[tuple[np.ndarray, np.ndarray]] | None = []
        for stage in range(_MOST_STAGES):
            self.chances = self._advance(_STAGE)[2]
            if self.chances.mean() < _TARGET and self.gradient_steps < most_gradient_steps:
                added = 1 + self.gradient_steps // _ADDED_PARTS
                self.gradient_steps = min(self.gradient_steps + added, most_gradient_steps)
            elif stage > 1:
                break
            if self.chances.mean() > _MOVING and stage < _MOST_STAGES - 1:
                self._rescale()
            self._seen = []
        self._seen = None

    def _position(self, u: np.ndarray) -> np.ndarray:
        return self.shift + u * self.scales

    def _gradient(self, u: np.ndarray) -> np.ndarray:
        gradient = self.space.log_density(self._position(u))[1] * self.scales
        if self._seen is not None:
            self._seen.append((u, gradient))
        return gradient

    def _rescale(self) -> None:
        """Moves to the Normal whose gradients best match those that were seen, and widens it along
        a skewed direction, where the gradient is not in line with the position.
        """
        u, gradients = np.swapaxes(np.array(self._seen), 0, 1)
        spreads, steepness = u.std(axis=0), gradients.std(axis=0)
        variances = np.clip(np.nan_to_num(spreads / steepness, nan=1), *_VARIANCES)
        in_line = -((u - u.mean(axis=0)) * gradients).mean(axis=0) / (spreads * steepness)
        shift = u.mean(axis=0) + variances * gradients.mean(axis=0)
        scales = np.sqrt(variances) / np.clip(np.nan_to_num(in_line, nan=1), _LEAST_CORRELATION, 1)
        self.shift, self.scales = self._position(shift), self.scales * scales
        self.u = (self.u - shift) / scales

    @property
    def is_safe(self) -> bool:
        return bool(self.chances.mean(axis=1).min() > _SAFE_IN_EACH and self.chances.mean() > _SAFE)

    def _advance(self, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        path = np.empty((CHAINS, draws, self.space.count))
        values, chances = np.empty((2, CHAINS, draws))
        for chain, u in enumerate(self.u):
            value = self.space.value(self._position(u))
            for draw in range(draws):
                self.progress.update("Sampling", chain * draws + draw, CHAINS * draws)
                moved, lost = travel(u, self._gradient, self.gradient_steps, self.generator)
                reached = self.space.value(self._position(moved))
                chances[chain, draw] = chance_of(reached - value + lost)
                if self.generator.random() < chances[chain, draw]:
                    u, value = moved, reached
                path[chain, draw], values[chain, draw] = u, value
        self.u = path[:, -1].copy()
        return path, values, chances

    def draws_needed(self, ess: float) -> tuple[int, int]:
        gradients = 2 * ess * self.gradient_steps
        self.progress.announce(gradients * 2 * self.space.target.density.cost / 1e6)
        return int(_MARGIN * ess * (_DRAWS_A / self.chances.mean() - _DRAWS_B) / CHAINS), 1

    def run(self, draws: int, thinning: int = 1) -> Chains:
        path, values, chances = (part[:, ::thinning] for part in self._advance(draws * thinning))
        stats = {"lp": values, "acceptance_rate": chances}
        return self.space.chains(self._position(path), stats, self.generator)
