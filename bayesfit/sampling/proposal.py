"""A mixture of multivariate t distributions, fitted to the posterior to propose draws from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

_WIDE_SHARE = 0.06


@dataclass(frozen=True, eq=False)
class Component:
    share: float
    centre: np.ndarray
    root: np.ndarray  # of the scale matrix
    freedom: float

    def log_density(self, u: np.ndarray) -> np.ndarray:
        size, nu = len(self.centre), self.freedom
        standard = (u - self.centre) @ np.linalg.inv(self.root).T
        constant = (
            special.gammaln((nu + size) / 2)
            - special.gammaln(nu / 2)
            - size / 2 * np.log(nu * np.pi)
        )
        constant += np.log(self.share) - np.linalg.slogdet(self.root)[1]
        return constant - (nu + size) / 2 * np.log1p(np.vecdot(standard, standard) / nu)


class Proposal:
    """Each peak gets a nearly Normal component, and a small one with heavy tails for safety."""

    def __init__(
        self, peaks: Sequence[tuple[float, np.ndarray, np.ndarray]], freedom: float
    ) -> None:
        total = sum(share for share, _, _ in peaks)
        self.peaks = [Component(s / total, centre, root, freedom) for s, centre, root in peaks]
        self.components = [
            Component(peak.share * share, peak.centre, peak.root * width, nu)
            for peak in self.peaks
            for share, width, nu in ((1 - _WIDE_SHARE, 1.0, freedom), (_WIDE_SHARE, 1.3, 3.0))
        ]

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        picks = generator.choice(len(self.components), count, p=[c.share for c in self.components])
        u = generator.standard_normal((count, len(self.peaks[0].centre)))
        for i, part in enumerate(self.components):
            own = picks == i
            stretch = np.sqrt(part.freedom / generator.chisquare(part.freedom, (own.sum(), 1)))
            u[own] = part.centre + (u[own] * stretch) @ part.root.T
        return u

    def log_density(self, u: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce([part.log_density(u) for part in self.components], axis=0)

    def refitted(
        self, u: np.ndarray, log_weights: np.ndarray, splits: int, freedom: float
    ) -> "Proposal":
        """Fitted to weighted draws by EM, with the largest peak first cut into `splits` pieces."""
        size = u.shape[1]
        # Clipping keeps a few huge weights from deciding the fit.
        ceiling = np.sort(log_weights)[-max(int(np.sqrt(len(u)) / 3), min(2 * size, len(u) // 10))]
        weights = special.softmax(
            np.minimum(log_weights, ceiling if np.isfinite(ceiling) else np.inf)
        )
        u, weights = u[weights > 1e-12], weights[weights > 1e-12]
        effective = 1 / (weights @ weights)
        peaks = sorted(self.peaks, key=lambda peak: -peak.share)
        if splits > 1:
            first = peaks[0]
            offsets = u - first.centre
            skew = weights * np.vecdot(offsets, offsets) @ offsets
            direction = (
                first.root @ first.root.T @ skew / max(np.linalg.norm(skew @ first.root), 1e-300)
            )
            peaks[:1] = [
                Component(
                    first.share / splits,
                    first.centre + shift * direction,
                    first.root * 0.8,
                    freedom,
                )
                for shift in np.linspace(-1, 1.5, splits)
            ]
        for _ in range(1 if len(peaks) == 1 else 10):
            memberships = special.softmax([peak.log_density(u) for peak in peaks], axis=0) * weights
            peaks = [
                _refit(peak, u, own, effective, freedom)
                for peak, own in zip(peaks, memberships, strict=True)
            ]
        return Proposal([(peak.share, peak.centre, peak.root) for peak in peaks], freedom)


def _refit(
    peak: Component, u: np.ndarray, weights: np.ndarray, effective: float, freedom: float
) -> Component:
    """The weighted moments, shrunk toward the old shape by as much as they are uncertain."""
    share, size = max(weights.sum(), 1e-300), len(peak.centre)
    count = effective * share
    standard = (u - peak.centre) @ np.linalg.inv(peak.root).T
    mean = weights @ standard / share * count / (count + 1)
    offsets = standard - mean
    covariance = (offsets.T * weights) @ offsets / share
    trust = count / (count + 2 + size * max(size / 8, 1))
    diagonal_trust = count / (count + 5)
    diagonal = diagonal_trust * np.diag(covariance) + 1 - diagonal_trust
    covariance = trust * covariance + (1 - trust) * np.diag(diagonal)
    root = peak.root @ np.linalg.cholesky(covariance + 1e-10 * np.eye(size))
    return Component(max(share, 0.01), peak.centre + peak.root @ mean, root, freedom)
