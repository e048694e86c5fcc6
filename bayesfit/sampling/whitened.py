"""The posterior and its gradient, in coordinates whitened by the curvature at the mode."""

from typing import Literal

import numpy as np
from scipy import special
from scipy.linalg import blas

from bayesfit.density.marginal import make_objective
from bayesfit.optimize.mode import Mode
from bayesfit.sampling.chains import Chains
from bayesfit.sampling.reparameterization import full_basis
from bayesfit.sampling.target import MarginalPosterior, draw_choices

_DIFFERENCE = 0.01  # standard errors; the slope only shapes the coordinates, so it may be rough


class Whitened:
    """A position holds the parameters and then, unless they are integrated out, the effects.

    Standardized effects have no funnel. Centred ones are in the predictor's units, where those
    that the data pins down stay put as their scale changes.
    """

    def __init__(
        self,
        target: MarginalPosterior,
        mode: Mode,
        effects: Literal["integrated", "standardized", "centred"],
    ) -> None:
        self.target, density = target, target.density
        self.size, self.centre = density.size, mode.inside
        self.basis = None if mode.basis is None else full_basis(mode)
        if self.basis is not None and self.basis.shape[1] != self.size:
            self.basis = None
        # An inverse Cholesky factor, as most bases are, multiplies in half the time.
        self._triangle = None
        if self.basis is not None and self.size and not np.tril(self.basis, -1).any():
            self._triangle = np.asfortranarray(self.basis)
        self.objectives = [make_objective(density, "posterior", k) for k in target.choices]
        self.effect_count = 0 if effects == "integrated" else density.effect_count
        self.count = self.size + self.effect_count
        if not self.effect_count:
            return
        steps = _DIFFERENCE * (np.eye(self.size) if self.basis is None else self.basis).T
        given = target.conditionals.given
        self.normal = given(target.coefficients(self.centre, mode.choice)[1])
        scale_of = np.where(effects == "centred", density.latent.multipliers, -1)
        self._centred = np.flatnonzero(scale_of >= 0)
        self._scales = scale_of[self._centred]
        # The effects follow the other parameters, to first order.
        moved = (target.coefficients(self.centre + step, mode.choice)[1] for step in steps)
        changes = [given(c).mean / self._stretch(c) - self.normal.mean for c in moved]
        self.drift = np.reshape(changes, (self.size, self.effect_count)).T / _DIFFERENCE

    def _x(self, u: np.ndarray) -> np.ndarray:
        u = u[..., : self.size]
        if self._triangle is not None and u.ndim == 1:
            return self.centre + blas.dtrmv(self._triangle, u)
        return self.centre + (u if self.basis is None else u @ self.basis.T)

    def _stretch(self, c: np.ndarray) -> np.ndarray:
        """From each effect as it is held to its standardized value."""
        stretch = np.ones(self.effect_count)
        stretch[self._centred] = np.abs(self.normal.c[self._scales] / c[self._scales])
        return stretch

    def _effects(self, u: np.ndarray, stretch: np.ndarray) -> tuple[np.ndarray, float]:
        """The standardized effects, and the log of their Jacobian."""
        noise = self.normal.factor.colour(u[self.size :])
        z = (self.normal.mean + self.drift @ u[: self.size] + noise) * stretch
        return z, float(np.log(stretch).sum())

    def _along_basis(self, gradient: np.ndarray) -> np.ndarray:
        if self._triangle is not None:
            return blas.dtrmv(self._triangle, gradient, trans=1)
        return gradient if self.basis is None else gradient @ self.basis

    def value(self, u: np.ndarray, choice: int = 0) -> float:
        x, objective = self._x(u), self.objectives[choice]
        if not self.effect_count:
            return objective.value(x)
        rest, c = objective.forward(x)
        z, own = self._effects(u, self._stretch(c))
        latent = self.target.density.latent
        value = float(rest + own + latent.joint(latent.base(c), c, z))
        return value if value < np.inf else -np.inf

    def _given_choice(self, u: np.ndarray, choice: int) -> tuple[float, np.ndarray]:
        x, objective = self._x(u), self.objectives[choice]
        if not self.effect_count:
            value, gradient = objective.gradient(x)
            return value, self._along_basis(gradient)
        rest, c = objective.forward(x)
        stretch = self._stretch(c)
        z, own = self._effects(u, stretch)
        value, cotangent, in_effects = self.target.density.latent.joint_gradient(c, z)
        through = (1 + (in_effects * z)[self._centred]) / c[self._scales]
        cotangent = cotangent - np.bincount(self._scales, through, len(c))
        value, gradient = objective.checked(float(value + rest + own), x, cotangent)
        in_effects *= stretch
        in_parameters = self._along_basis(gradient) + in_effects @ self.drift
        return value, np.concatenate([in_parameters, self.normal.factor.whiten(in_effects)])

    def log_density(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient, and summed over the choices."""
        with np.errstate(all="ignore"):
            if len(self.objectives) == 1:
                return self._given_choice(u, 0)
            each = [self._given_choice(u, k) for k in self.target.choices]
            values, gradients = zip(*each, strict=True)
            gradient = np.nan_to_num(special.softmax(values) @ np.nan_to_num(gradients))
            return float(np.logaddexp.reduce(values)), gradient

    def chains(
        self, u: np.ndarray, stats: dict[str, np.ndarray], generator: np.random.Generator
    ) -> Chains:
        if not self.effect_count:
            return self.target.completed(self._x(u), stats, generator)
        points = u.reshape(-1, u.shape[2])
        choice = np.zeros(len(points), dtype=int)
        if len(self.objectives) > 1:
            logs = np.array([[self.value(p, k) for k in self.target.choices] for p in points])
            choice, stats["choice_shares"] = draw_choices(logs, len(points), generator)
        z = np.empty((len(points), self.effect_count))
        for k in np.unique(choice):
            own = np.flatnonzero(choice == k)
            coefficients = self.target.coefficients(self._x(points[own]), k)[1]
            z[own] = [
                self._effects(point, self._stretch(c))[0]
                for point, c in zip(points[own], coefficients, strict=True)
            ]
        return Chains(self._x(u), z.reshape(*u.shape[:2], -1), choice.reshape(u.shape[:2]), stats)
