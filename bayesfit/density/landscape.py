"""The log density at many points at once, with any effects integrated out."""

from functools import cached_property

import numpy as np

from bayesfit.backend.threads import in_batches
from bayesfit.density.conditional import Conditionals
from bayesfit.density.log_density import LogDensity
from bayesfit.density.objective import points_at_a_time
from bayesfit.density.prior import Target

_OVERHEAD = 0.3  # microseconds for each point, whatever the model
_PASSES = 5  # over the rows, about, to expand the likelihood in the effects and then weigh them


class Landscape:
    """Exact, unless the effects are not Normal given the rest. Then it is an approximation that is
    best near `anchor`, a point at the combination `choice`.
    """

    def __init__(self, density: LogDensity, anchor: np.ndarray, choice: int) -> None:
        self.density, self.anchor, self.choice = density, anchor, choice
        self.is_exact = not density.effects or density.latent.is_gaussian
        cost = _PASSES * density.cost + density.latent.cost if density.effects else density.cost
        self.cost = _OVERHEAD + cost

    @cached_property
    def conditionals(self) -> Conditionals:
        c = self.density.prior.forward(self.anchor, self.choice, "posterior")[1]
        return Conditionals(self.density.latent, c)

    def parts(self, points: np.ndarray, target: Target, choice: int) -> tuple[np.ndarray, ...]:
        """The target's terms besides the likelihood, and the log-likelihood."""
        density = self.density
        likelihood = self.conditionals.log_marginals if density.effects else density.log_likelihood

        def batch(x: np.ndarray) -> np.ndarray:
            rest, c = density.prior.forward(x, choice, target)
            both = np.empty((len(x), 2))
            both[:, 0], both[:, 1] = rest, likelihood(c)
            return both

        both = in_batches(batch, points, self.cost, points_at_a_time(density))
        return tuple(np.where(both < np.inf, both, -np.inf).T)

    def values(self, points: np.ndarray, target: Target, choice: int) -> np.ndarray:
        return np.add(*self.parts(points, target, choice))
