"""The function that a method climbs or samples: the one density, with more or less of the prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfit.backend.threads import in_batches
from bayesfit.density.cholesky import inverse_factor
from bayesfit.density.log_density import LogDensity
from bayesfit.density.prior import Target

HessianAlong = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
CHEAP = 150.0  # microseconds of arithmetic, below which a call's overhead is most of its cost
NO_CURVATURE = 1e-9  # an eigenvalue of `Curvature.matrix` below this is rounding error
_BATCH_CELLS = 2_000_000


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
    return max(_BATCH_CELLS // density.widest, 1)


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
        return self.cost < CHEAP and self.size < 100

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
        cotangent = (self._remembered(c) if z is None else self.density.likelihood_gradient(c, z))[
            1
        ]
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
        diagonal = np.maximum(np.abs(np.diag(matrix)), np.maximum(gross, 1e-6 * self.bounded))
        scales = np.where(diagonal > 1e-200, diagonal, 1.0) ** -0.5
        axes, matrix = np.diag(scales), matrix * np.outer(scales, scales)
        if inverse_factor(matrix, 1e-7) is None:
            eigenvalues, vectors = np.linalg.eigh(matrix)
            if np.abs(eigenvalues).min() < 1e-7:
                # The weakest directions drowned in rounding; measure each on its own scale.
                axes = axes @ vectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-13))
                matrix = along(axes)[0]
        return Curvature(x, axes, matrix, scales, gross > 1e-200)

    def curvature(self, x: np.ndarray) -> Curvature:
        """At `x`; or, where that is dear, at a point a thousandth of a standard error from it."""
        last = self._curvature
        if last is not None and not np.array_equal(last.x, x):
            if self.cheap or np.abs(x - last.x)[self.bounded].max(initial=0) > 0.01:
                last = None
            else:
                move = last.along_axes(x - last.x)
                last = last if abs(move @ last.matrix @ move) < 1e-6 else None
        self._curvature = last or self.measure_curvature(x)
        return self._curvature


def _finite(array: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(array), array, 0.0)
