"""The objective with the group effects integrated out by Laplace's method.

That is exact when the effects' conditional density is Normal, as in a linear mixed model.
"""

from dataclasses import replace

import numpy as np

from bayesfit.density.latent import Conditional
from bayesfit.density.log_density import LogDensity
from bayesfit.density.objective import NO_CURVATURE, Curvature, Objective
from bayesfit.density.prior import Target

_HESSIAN_STEP = 1e-4  # in standard errors, for a forward difference: truncation against rounding
_STEEP = 1e4  # a curvature at which that step is a hundredth of a standard error
_REMEASUREMENTS = 2  # each takes a gradient for every parameter, and one is nearly always enough
_WEAKEST = 1e-5  # a lower curvature counts as this, so that a step along it stays short
_SCALE_CURVATURE = 10  # a guess at a logarithm's, as five groups would give it
# An evaluation's cost in Newton steps, for Normal effects and for others; and a step's overhead.
_GAUSSIAN_STEPS, _OTHER_STEPS, _STEP_MICROSECONDS = 3, 10, 150


def make_objective(density: LogDensity, target: Target, choice: int = 0) -> Objective:
    return (Marginal if density.effects else Objective)(density, target, choice)


def conditional_at(density: LogDensity, x: np.ndarray, choice: int) -> Conditional | None:
    """The latent variables given that point, if there are any and they have a mode."""
    if not density.effects:
        return None
    with np.errstate(all="ignore"):
        c = density.prior.forward(x, choice, "mle")[1]
        return density.latent.mode(c, np.zeros(density.effect_count))


class Marginal(Objective):
    def __init__(self, density: LogDensity, target: Target, choice: int = 0) -> None:
        super().__init__(density, target, choice)
        self.latent = density.latent
        steps = _GAUSSIAN_STEPS if self.latent.is_gaussian else _OTHER_STEPS
        self.cost = steps * (_STEP_MICROSECONDS + density.cost + self.latent.cost)
        self._z = np.zeros(density.effect_count)

    def conditional(self, c: np.ndarray) -> Conditional | None:
        found = self.latent.mode(c, self._z)
        if found is None and self._z.any():
            found = self.latent.mode(c, np.zeros_like(self._z))
        if found is not None and not self.latent.is_gaussian:
            self._z = found.z
        return found

    def likelihood(self, c: np.ndarray) -> float:
        found = self.conditional(c)
        return -np.inf if found is None else found.marginal

    def likelihood_gradient(self, c: np.ndarray) -> tuple[float, np.ndarray]:
        if (found := self.conditional(c)) is None:
            return -np.inf, np.zeros(0)
        return found.marginal, self.latent.marginal_gradient(c, found)

    def values(self, points: np.ndarray) -> np.ndarray:
        kept = self._z
        values = np.array([self.value(x) for x in points])
        self._z = kept
        return values

    def given_effects(self, x: np.ndarray) -> Curvature:
        """The curvature that there would be if the effects were known.

        Their scales would then have none, so those, and every logarithm, are given some.
        """
        found = self.conditional(self.forward(x)[1])
        along = self.hessian_along(x, np.zeros_like(self._z) if found is None else found.z)
        scales = self.bounded | self.prior.mask(self.density.effect_scales)

        def stiffened(axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            matrix, gross = along(axes)
            return matrix + _SCALE_CURVATURE * axes[scales].T @ axes[scales], gross

        return self.scaled_curvature(x, stiffened)

    def measure_curvature(self, x: np.ndarray) -> Curvature:
        """By differences of the gradient, in steps that suit each direction."""
        known = self.given_effects(x)
        eigenvalues, vectors = np.linalg.eigh(known.matrix)
        eigenvalues = np.abs(eigenvalues)
        # What moves no predictor and no scale is exactly flat; differences would only add noise.
        live = eigenvalues > NO_CURVATURE
        axes = known.axes @ vectors / np.sqrt(np.where(live, eigenvalues.clip(_WEAKEST), 1.0))
        centre, matrix = self.gradient(x)[1], np.zeros((self.size, self.size))
        for remeasured in range(_REMEASUREMENTS + 1):
            for i in np.flatnonzero(live):
                change = self.gradient(x + _HESSIAN_STEP * axes[:, i])[1] - centre
                matrix[i] = -(change @ axes) * live / _HESSIAN_STEP
            matrix = (matrix + matrix.T) / 2
            if remeasured == _REMEASUREMENTS or not np.abs(matrix).max() > _STEEP:
                break
            # The steps crossed a narrow ridge, as the scales of nearly equal effects make.
            eigenvalues, vectors = np.linalg.eigh(matrix[np.ix_(live, live)])
            axes[:, live] = axes[:, live] @ vectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1))
        return replace(known, axes=axes, matrix=matrix)
