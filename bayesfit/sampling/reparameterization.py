"""Coordinates in which the posterior is close to a standard Normal."""

import numpy as np
from scipy import special
from scipy.linalg import null_space

from bayesfit.density.objective import Objective
from bayesfit.optimize.mode import Mode
from bayesfit.sampling.target import MarginalPosterior

# Grids for sigma's mean and sd, each in the last one's sds: wide to find the mass, then to measure.
_HALF_WIDTHS, _INTERVALS = (12.0, 6.0, 6.0), 160


def full_basis(mode: Mode) -> np.ndarray:
    assert mode.basis is not None
    return np.hstack([part for part in (mode.basis, mode.rough, mode.flat) if part is not None])


class Reparameterization:
    """The mode's own whitening."""

    def __init__(self, mode: Mode) -> None:
        self.centre, self.basis = mode.inside, full_basis(mode)

    def points(self, u: np.ndarray) -> np.ndarray:
        return self.centre + u @ self.basis.T

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `points`."""
        return np.linalg.solve(self.basis, (x - self.centre).T).T

    def log_jacobian(self, u: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        return np.zeros(u.shape[:-1])


class SigmaScaled(Reparameterization):
    """For a Normal linear model, whose coefficients spread and shift with sigma.

    The likelihood's curvature and slope in the coefficients scale as 1 / sigma². In axes that
    diagonalize it together with the prior's, following them costs one matrix product. The last
    coordinate is sigma's.
    """

    def __init__(self, target: MarginalPosterior, mode: Mode) -> None:
        assert mode.basis is not None
        self.centre, self.choice, self.prior = mode.x, mode.choice, target.density.prior
        self.noise = self.prior.bounded * 1.0
        likelihood = Objective(target.density, "mle", mode.choice)
        axes = mode.basis
        if axes.shape[1] == len(mode.x):
            axes = axes @ null_space((self.noise @ axes)[None])
        axes = axes * (1 - self.noise)[:, None]
        shares, turn = np.linalg.eigh(likelihood.hessian_along(mode.x)(axes)[0])
        self.shares, self.basis = np.clip(shares, 0, 1), axes @ turn
        self.slope = likelihood.gradient(mode.x)[1] @ self.basis
        self.shift, self.spread = 0.0, 1.0
        for reach in _HALF_WIDTHS:
            u = np.zeros((_INTERVALS + 1, len(mode.x)))
            u[:, -1] = np.linspace(-reach, reach, len(u))
            masses = special.softmax(target.values(self.points(u)) + self.log_jacobian(u))
            mean = masses @ u[:, -1]
            sd = max(np.sqrt(masses @ (u[:, -1] - mean) ** 2), reach / _INTERVALS)
            self.shift, self.spread = self.shift + self.spread * mean, self.spread * sd

    def _given_noise(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point with only sigma moved, and the factor on the likelihood's curvature."""
        x = self.centre + (self.shift + self.spread * u[..., -1:]) * self.noise
        name = self.prior.owners(self.noise)[0]
        flat = np.vstack([self.centre, x.reshape(-1, len(self.centre))])
        sigmas = self.prior.declared(flat, self.choice)[name].ravel()
        return x, ((sigmas[0] / sigmas[1:]) ** 2).reshape(*u.shape[:-1], 1)

    def points(self, u: np.ndarray) -> np.ndarray:
        x, factor = self._given_noise(u)
        precisions = 1 + (factor - 1) * self.shares
        moves = (factor - 1) * self.slope / precisions + u[..., :-1] / np.sqrt(precisions)
        return x + moves @ self.basis.T

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        u = np.zeros(x.shape)
        u[:, -1] = ((x - self.centre) @ self.noise - self.shift) / self.spread
        in_mean = self.noise == 0
        moves = np.linalg.solve(self.basis[in_mean], (x - self.points(u)).T[in_mean])
        u[:, :-1] = moves.T * np.sqrt(1 + (self._given_noise(u)[1] - 1) * self.shares)
        return u

    def log_jacobian(self, u: np.ndarray) -> np.ndarray:
        return -np.log1p((self._given_noise(u)[1] - 1) * self.shares).sum(axis=-1) / 2


def choose_reparameterization(target: MarginalPosterior, modes: list[Mode]) -> Reparameterization:
    density, mode = target.density, modes[0]
    in_mean, bounded = density.traits.normal_mean, density.prior.bounded
    if in_mean is None or len(modes) > 1 or not mode.is_regular:
        return Reparameterization(mode)
    one_sigma = bounded.sum() == 1 < density.size and (density.prior.mask(in_mean) != bounded).all()
    return SigmaScaled(target, mode) if one_sigma else Reparameterization(mode)
