"""A mixture of multivariate t distributions, fitted to the posterior to propose draws from.

It grows where it is too thin (Raftery and Bao 2010), and is refitted to weighted draws by EM (Cappé
et al. 2008).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesfit.optimize.basins import ranks
from bayesfit.optimize.tolerances import TINY

# Each component has a small companion, wider and with heavy tails, for safety.
_WIDE_SHARE, _WIDE_SCALE, _WIDE_FREEDOM = 0.06, 1.3, 3.0
_SPARE_SHARE = 0.1  # is divided among all the components, so that none is ever starved of proposals
_EM_STEPS = 6  # more would fit the noise in the weights
# A new component's neighbours: enough for a covariance, or a quarter of its share of the draws.
_NEIGHBOURS_EACH, _PARTS = 8, 4
_RIDGE = 1e-10  # keeps a covariance positive definite where draws repeat
# Draws that the old shape counts for: size² over the first for correlations, and the second for a
# variance. Correlations are many, and so need more evidence.
_CORRELATION_PRIOR, _VARIANCE_PRIOR = 8, 5


@dataclass(frozen=True, eq=False)
class Component:
    share: float
    centre: np.ndarray
    root: np.ndarray  # of the scale matrix

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    @cached_property
    def _log_height(self) -> float:
        return float(np.log(self.share) - np.linalg.slogdet(self.root)[1])

    def standardized(self, u: np.ndarray) -> np.ndarray:
        return (u - self.centre) @ self._inverse.T

    def log_density(self, u: np.ndarray, freedom: float) -> np.ndarray:
        standard, size = self.standardized(u), len(self.centre)
        squares = np.einsum("...i,...i->...", standard, standard)
        main = _log_t(squares, size, freedom) + np.log1p(-_WIDE_SHARE)
        wide = _log_t(squares / _WIDE_SCALE**2, size, _WIDE_FREEDOM)
        wide += np.log(_WIDE_SHARE) - size * np.log(_WIDE_SCALE)
        # The wide part never lies so far below the other that this overflows.
        return self._log_height + wide + np.log1p(np.exp(main - wide))


def _log_t(squares: np.ndarray, size: int, nu: float) -> np.ndarray:
    constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
    return constant - size / 2 * np.log(nu * np.pi) - (nu + size) / 2 * np.log1p(squares / nu)


class Proposal:
    def __init__(self, components: Sequence[Component], freedom: float) -> None:
        shares = np.array([component.share for component in components])
        self.shares = (1 - _SPARE_SHARE) * shares / shares.sum() + _SPARE_SHARE / len(components)
        self.components = [
            replace(p, share=s) for p, s in zip(components, self.shares, strict=True)
        ]
        self.freedom = freedom

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        picks = generator.choice(len(self.components), count, p=self.shares)
        is_wide = generator.random((count, 1)) < _WIDE_SHARE
        nu = np.where(is_wide, _WIDE_FREEDOM, self.freedom)
        u = generator.standard_normal((count, len(self.components[0].centre)))
        u *= np.sqrt(nu / generator.chisquare(nu)) * np.where(is_wide, _WIDE_SCALE, 1.0)
        for i, component in enumerate(self.components):
            own = picks == i
            u[own] = component.centre + u[own] @ component.root.T
        return u

    def _parts(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's density over the greatest of them, and the logarithm of that."""
        logs = np.array([component.log_density(u, self.freedom) for component in self.components])
        top = logs.max(axis=0)
        return np.exp(logs - top), top

    def log_density(self, u: np.ndarray) -> np.ndarray:
        parts, top = self._parts(u)
        return top + np.log(parts.sum(axis=0))

    def nearest(self, u: np.ndarray) -> np.ndarray:
        """The component that is likeliest to propose each point."""
        return self._parts(u)[0].argmax(axis=0)

    def grown(
        self, u: np.ndarray, weights: np.ndarray, needs: np.ndarray, count: int
    ) -> "Proposal":
        """With up to `count` more components, each around the point that `needs` one most, and
        shaped like its neighbours. `u` and `weights` describe the posterior.
        """
        places, needs, added = ranks(u), needs.copy(), []
        size = u.shape[1]
        part = len(u) // (_PARTS * (len(self.components) + count))
        near = min(max(_NEIGHBOURS_EACH * size, part), len(u) - 1)
        for _ in range(count if near > 2 * size else 0):
            offsets = places - places[needs.argmax()]
            own = np.argpartition(np.vecdot(offsets, offsets), near)[:near]
            covariance = np.atleast_2d(np.cov(u[own].T))
            ridge = np.diag(_RIDGE * np.diag(covariance) + _RIDGE**2)
            root = np.linalg.cholesky(2 * covariance + ridge)
            added.append(Component(weights[own].sum(), u[own].mean(axis=0), root))
            needs[own] = 0
        return Proposal([*self.components, *added], self.freedom)

    def refitted(self, u: np.ndarray, weights: np.ndarray, freedom: float) -> "Proposal":
        effective, fitted = 1 / (weights @ weights), Proposal(self.components, freedom)
        for _ in range(1 if len(self.components) == 1 else _EM_STEPS):
            parts = fitted._parts(u)[0]
            memberships = zip(fitted.components, parts * (weights / parts.sum(axis=0)), strict=True)
            fitted = Proposal(
                [_refit(component, u, own, effective) for component, own in memberships], freedom
            )
        return fitted


def _refit(component: Component, u: np.ndarray, weights: np.ndarray, effective: float) -> Component:
    """The weighted moments, shrunk toward the old shape by as much as they are uncertain."""
    share, size = max(weights.sum(), TINY), len(component.centre)
    count = effective * share
    standard = component.standardized(u)
    mean = weights @ standard / share * count / (count + 1)
    offsets = standard - mean
    covariance = (offsets.T * weights) @ offsets / share
    trust = count / (count + 2 + size * max(size / _CORRELATION_PRIOR, 1))
    diagonal_trust = count / (count + _VARIANCE_PRIOR)
    diagonal = diagonal_trust * np.diag(covariance) + 1 - diagonal_trust
    covariance = trust * covariance + (1 - trust) * np.diag(diagonal)
    root = component.root @ np.linalg.cholesky(covariance + _RIDGE * np.eye(size))
    return Component(share, component.centre + component.root @ mean, root)
