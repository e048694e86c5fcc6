"""The function that a method climbs or samples: the one density, with more or less of the prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfit.backend.program import CELLS_AT_A_TIME
from bayesfit.backend.threads import in_batches
from bayesfit.density.axes import LEAST_CURVATURE, inverse_root
from bayesfit.density.cholesky import inverse_factor
from bayesfit.density.log_density import LogDensity
from bayesfit.density.prior import Target

HessianAlong = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
CHEAP = 150.0  # microseconds of arithmetic, below which a call's overhead is most of its cost
NO_CURVATURE = 1e-9  # an eigenvalue of `Curvature.matrix` below this is rounding error
HESSIAN_IS_EXPENSIVE = 100  # parameters, with which a Hessian costs far more than a few values
_LEAST_LOG_CURVATURE = 1e-6  # keeps a logarithm's scale finite at an edge, where it has none
# A scaled eigenvalue under the first has lost half its digits, and one under the second nearly all.
_HALF_LOST, _ALL_LOST = 1e-7, 1e-13
# An expensive curvature serves again within this move of a logarithm, and squared standard errors.
_SAME_LOG, _SAME_PLACE = 0.01, 1e-6


@dataclass(frozen=True, eq=False)
class Curvature:
    """Minus the Hessian at `x` along the columns of `axes`, scaled to keep its digits."""

    x: np.ndarray
    axes: np.ndarray
    matrix: np.ndarray
    scales: np.ndarray  # about each coordinate's standard error if the others were known
    felt: np.ndarray  # whether a coordinate moves any predictor

    def along_axes(self, move: np.ndarray) -> np.ndarray:
        diagonal = np.diag(self.axes)
        if np.count_nonzero(self.axes) == np.count_nonzero(diagonal):
            return move / diagonal
        return np.linalg.solve(self.axes, move)


def points_at_a_time(density: LogDensity) -> int:
    return max(CELLS_AT_A_TIME // density.widest, 1)


class Objective:
    """The log density at one `choice` of the discrete parameters, with any effects at zero.

    NaN counts as impossible, and so does +inf, which comes only from an underflow.
    """

    def __init__(self, density: LogDensity, target: Target, choice: int = 0) -> None:
        self.density, self.target, self.choice = density, target, choice
        self.prior, self.size, self.bounded = density.prior, density.size, density.prior.bounded
        self.cost = density.cost
        self.evaluations = 0  # of the gradient
        self._curvature: Curvature | None = None
        self._last: tuple[bytes | None, float, np.ndarray] = None, 0.0, np.zeros(0)

    @property
    def cheap(self) -> bool:
        return self.cost < CHEAP and self.size < HESSIAN_IS_EXPENSIVE

    def forward(self, x: np.ndarray) -> tuple[Any, np.ndarray]:
        return self.prior.forward(x, self.choice, self.target)

    def likelihood(self, c: np.ndarray) -> float:
        return float(self.density.log_likelihood(c))

    def likelihood_gradient(self, c: np.ndarray) -> tuple[float, np.ndarray]:
        return self.density.likelihood_gradient(c)

    def _remembered(self, c: np.ndarray) -> tuple[float, np.ndarray]:
        """Keeps the last gradient, since each stage of a search starts where another has ended."""
        if (key := c.tobytes()) != (last := self._last)[0]:
            self.evaluations += 1
            self._last = last = key, *self.likelihood_gradient(c)
        return last[1:]

    def value(self, x: np.ndarray) -> float:
        rest, c = self.forward(x)
        if not np.isfinite(rest):
            return -np.inf
        key, likelihood, _ = self._last
        total = float(rest + (likelihood if key == c.tobytes() else self.likelihood(c)))
        return total if total < np.inf else -np.inf

    def values(self, points: np.ndarray) -> np.ndarray:
        def batch(x: np.ndarray) -> np.ndarray:
            rest, c = self.forward(x)
            return rest + self.density.log_likelihood(c)

        values = in_batches(batch, points, self.cost, points_at_a_time(self.density))
        return np.where(values < np.inf, values, -np.inf)

    def gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        rest, c = self.forward(x)
        if not np.isfinite(rest):
            return -np.inf, np.zeros(self.size)
        value, cotangent = self._remembered(c)
        return self.checked(float(rest + value), x, cotangent)

    def gradient_along(
        self, x: np.ndarray, basis: np.ndarray, u: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The value at `x + basis @ u`, and the gradient in `u`."""
        value, gradient = self.gradient(x + basis @ u)
        return value, gradient @ basis

    def checked(
        self, value: float, x: np.ndarray, cotangent: np.ndarray
    ) -> tuple[float, np.ndarray]:
        if np.isfinite(value):
            gradient = self.prior.gradient(x, self.choice, self.target, cotangent)
            if np.isfinite(gradient).all():
                return value, gradient
        return -np.inf, np.zeros(self.size)

    def hessian_along(self, x: np.ndarray, z: np.ndarray | None = None) -> HessianAlong:
        """A function of axes: minus the Hessian at `x` along them, and its gross diagonal."""
        c = self.forward(x)[1]
        _, cotangent = self._remembered(c) if z is None else self.density.likelihood_gradient(c, z)
        step = points_at_a_time(self.density)

        def along(axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            parts = [
                self.prior.hessian_vector_product(
                    x, self.choice, self.target, cotangent, axes[:, start : start + step]
                )
                for start in range(0, axes.shape[1], step)
            ]
            products, moves = np.vstack([p[0] for p in parts]), np.hstack([p[1] for p in parts])
            likelihood, gross = self.density.likelihood_hessian(c, moves, z)
            matrix = -(products @ axes + likelihood)
            return _finite((matrix + matrix.T) / 2), _finite(gross)

        return along

    def measure_curvature(self, x: np.ndarray) -> Curvature:
        return self.scaled_curvature(x, self.hessian_along(x))

    def scaled_curvature(self, x: np.ndarray, along: HessianAlong) -> Curvature:
        matrix, gross = along(np.eye(self.size))
        least = np.maximum(gross, _LEAST_LOG_CURVATURE * self.bounded)
        scales = inverse_root(np.maximum(np.abs(np.diag(matrix)), least))
        axes, matrix = np.diag(scales), matrix * np.outer(scales, scales)
        if inverse_factor(matrix, _HALF_LOST) is None:
            eigenvalues, vectors = np.linalg.eigh(matrix)
            if np.abs(eigenvalues).min() < _HALF_LOST:
                # The weakest directions drowned in rounding; measure each on its own scale.
                axes = axes @ vectors / np.sqrt(np.maximum(np.abs(eigenvalues), _ALL_LOST))
                matrix = along(axes)[0]
        return Curvature(x, axes, matrix, scales, gross > LEAST_CURVATURE)

    def _still_holds(self, last: Curvature, x: np.ndarray) -> bool:
        if np.array_equal(last.x, x):
            return True
        if self.cheap or np.abs(x - last.x)[self.bounded].max(initial=0) > _SAME_LOG:
            return False
        move = last.along_axes(x - last.x)
        return abs(move @ last.matrix @ move) < _SAME_PLACE

    def curvature(self, x: np.ndarray) -> Curvature:
        """At `x`; or, if that is expensive, at a point a thousandth of a standard error from it."""
        if self._curvature is None or not self._still_holds(self._curvature, x):
            self._curvature = self.measure_curvature(x)
        return self._curvature


def _finite(array: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(array), array, 0.0)
