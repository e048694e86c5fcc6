"""The survey's weighted particles, as a check on the samplers.

They were found without the modes or the proposals, so they can show mass that those miss. Chains
start among them, far apart, so that R-hat compares regions and not just random numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesfit.optimize.basins import ranks
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.survey import Population
from bayesfit.optimize.tempering import resample
from bayesfit.sampling.reparameterization import full_basis

_CANDIDATES = 10  # for each start, so that a region with a few percent of the mass gets a chain
_MARGIN = 0.25  # of the draws' range, beyond which a particle counts as out of their reach


@dataclass(frozen=True, eq=False)
class Particles:
    points: np.ndarray
    weights: np.ndarray
    is_whole: bool

    def starts(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Typical points, each as far as may be from those before it."""
        points = self.points[resample(self.weights, _CANDIDATES * count, generator)]
        places, chosen = ranks(points), [int(generator.integers(len(points)))]
        distances = np.full(len(points), np.inf)
        while len(chosen) < count:
            distances = np.minimum(distances, ((places - places[chosen[-1]]) ** 2).sum(axis=1))
            chosen.append(int(distances.argmax()))
        return points[chosen]

    def beyond(self, draws: np.ndarray) -> np.ndarray:
        """For each coordinate, the weight of the particles that lie far outside these draws."""
        low, high = draws.min(axis=0), draws.max(axis=0)
        distances = np.abs(self.points - (low + high) / 2)
        return self.weights @ (distances > (0.5 + _MARGIN) * (high - low))


def gather(
    populations: Sequence[Population], mode: Mode, generator: np.random.Generator
) -> Particles | None:
    if not populations:
        return None
    points = np.vstack([_completed(population, mode, generator) for population in populations])
    weights = np.concatenate([population.weights for population in populations])
    is_whole = len(populations) == 1 and populations[0].is_whole
    return Particles(points, weights / weights.sum(), is_whole)


def _completed(population: Population, mode: Mode, generator: np.random.Generator) -> np.ndarray:
    """Coordinates that the survey held still are drawn from the mode's Normal, given the others."""
    points, free = population.points, population.free
    if free.all() or mode.basis is None:
        return points
    basis = full_basis(mode)
    u = generator.standard_normal((len(points), basis.shape[1]))
    u += ((points - mode.inside)[:, free] - u @ basis[free].T) @ np.linalg.pinv(basis[free]).T
    return mode.inside + u @ basis.T
