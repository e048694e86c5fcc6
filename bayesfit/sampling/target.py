"""The posterior of the continuous parameters, with choices summed and Normal effects integrated."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesfit.backend.threads import in_batches
from bayesfit.density.conditional import Conditionals
from bayesfit.density.landscape import Landscape
from bayesfit.density.log_density import LogDensity
from bayesfit.optimize.mode import Mode
from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.symmetry import Symmetry

_DRAWS_AT_A_TIME = 1000  # bounds the memory, since each holds a factor of the effects' precision


class MarginalPosterior:
    """With effects that are not exactly Normal, its values are only approximate: they guide a
    sampler, which then corrects for the difference.
    """

    def __init__(self, density: LogDensity, mode: Mode, others: Sequence[Mode] = ()) -> None:
        self.density, self.mode = density, mode
        self.choices = range(len(density.prior.combinations))
        self.landscape = Landscape(density, mode.inside, mode.choice)
        self.is_exact, self.cost = self.landscape.is_exact, self.landscape.cost * len(self.choices)
        peaks = [mode, *others] if self.is_exact else [mode]
        self.symmetry = Symmetry(density.prior, peaks, self.values, np.random.default_rng(0))

    def coefficients(self, x: np.ndarray, choice: int) -> tuple[np.ndarray, np.ndarray]:
        return self.density.prior.forward(x, choice, "posterior")

    @property
    def conditionals(self) -> Conditionals:
        return self.landscape.conditionals

    def by_choice(self, points: np.ndarray) -> np.ndarray:
        """The log density of each point (rows) with each combination (columns)."""
        columns = [self.landscape.values(points, "posterior", k) for k in self.choices]
        return np.column_stack(columns)

    def values(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.by_choice(points), axis=1)

    def _effects(self, c: np.ndarray, noise: np.ndarray) -> np.ndarray:
        draw, split, both = self.conditionals.draw, [c.shape[1]], np.hstack([c, noise])
        return in_batches(lambda b: draw(*np.hsplit(b, split)), both, self.cost, _DRAWS_AT_A_TIME)

    def completed(
        self, x: np.ndarray, stats: dict[str, np.ndarray], generator: np.random.Generator
    ) -> Chains:
        """Chains of `x`, with the choices and the effects drawn exactly, given each point."""
        shape = x.shape
        points = self.symmetry.shuffled(x.reshape(shape[0] * shape[1], shape[2]), generator)
        x = points.reshape(shape)
        choice, stats = np.zeros(len(points), dtype=int), dict(stats)
        if len(self.choices) > 1:
            logs = self.by_choice(points if shape[2] else points[:1])
            choice, stats["choice_shares"] = draw_choices(logs, len(points), generator)
        z = generator.standard_normal((len(points), self.density.effect_count))
        for k in np.unique(choice) if self.density.effects else ():
            own = choice == k
            z[own] = self._effects(self.coefficients(points[own], k)[1], z[own])
        return Chains(x, z.reshape(*x.shape[:2], -1), choice.reshape(x.shape[:2]), stats)


def draw_choices(
    logs: np.ndarray, count: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A combination for each draw; and each chain's sum of their probabilities, which estimates
    the posterior's far better than counting does.
    """
    shares = np.broadcast_to(special.softmax(logs, axis=1), (count, logs.shape[1]))
    picks = (shares.cumsum(axis=1) < generator.random((count, 1))).sum(axis=1)
    sums = shares.reshape(CHAINS, -1, logs.shape[1]).sum(axis=1)
    return np.minimum(picks, logs.shape[1] - 1), sums[:, None]


class Exact:
    """For a model with no continuous parameter but Normal effects: independent draws."""

    name = "exact"

    def __init__(self, target: MarginalPosterior, generator: np.random.Generator) -> None:
        self.target, self.generator = target, generator

    def draws_needed(self, ess: float) -> tuple[int, int]:
        return int(ess), 1

    def run(self, draws: int, thinning: int = 1) -> Chains:
        return self.target.completed(np.zeros((CHAINS, draws, 0)), {}, self.generator)
