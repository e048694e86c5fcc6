"""The latent variables, given all the other parameters: their mode, and the curvature there."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfit.density.precision import Factor, Layout

_MOST_STEPS, _MOST_HALVINGS = 100, 40  # a concave density needs about ten, and none
_NEGLIGIBLE_GAIN = 1e-15  # after such a step, the curvature is unchanged in the digits that count
_ROUNDING = 1e-11  # of a log density, as a share of its size


@dataclass(frozen=True, eq=False)
class Conditional:
    """The latent variables at their mode `z`. `value` is the joint log density there, without the
    constant that Laplace's method puts back. `state` and `curvature` are the `Latent`'s own.
    """

    z: np.ndarray
    value: float
    factor: Factor
    state: Any
    curvature: Any

    @property
    def marginal(self) -> float:
        """Laplace's approximation to the log-likelihood (Skaug and Fournier 2006)."""
        return float(self.value - self.factor.half_log_determinant)


@dataclass(frozen=True, eq=False)
class Normal:
    """An approximation to the latent variables, given the coefficients `c`."""

    c: np.ndarray
    base: Any
    mean: np.ndarray
    factor: Factor


class Latent(ABC):
    """The joint density of the data and the latent vector `z`, given the coefficients `c`.

    With `is_gaussian`, it is exactly Normal in `z`. `cost` is that of one factorization, in
    microseconds, and `cells` is about how many numbers one evaluation handles. `multipliers` has
    the coefficient that scales each element, where that is known, and otherwise -1.
    """

    layout: Layout
    is_gaussian: bool
    cost: float
    cells: int
    multipliers: np.ndarray

    @abstractmethod
    def base(self, c: np.ndarray) -> Any:
        """What depends on `c` alone."""

    @abstractmethod
    def joint(self, base: Any, c: np.ndarray, z: np.ndarray) -> Any:
        """For one point or a batch."""

    @abstractmethod
    def joint_gradient(self, c: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """`joint`, and its gradient in `c` and in `z`."""

    @abstractmethod
    def state(self, base: Any, c: np.ndarray, z: np.ndarray) -> tuple[float, Any]:
        """`joint`, and what its derivatives in `z` start from."""

    @abstractmethod
    def slope(self, state: Any, c: np.ndarray, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def curvature(self, state: Any) -> Any: ...

    @abstractmethod
    def factor(self, curvature: Any, c: np.ndarray, positive: bool = False) -> Factor:
        """Of minus the Hessian in `z`; if `positive`, of a positive definite matrix near it."""

    @abstractmethod
    def marginal_gradient(self, c: np.ndarray, found: Conditional) -> np.ndarray:
        """Of `found.marginal`, in `c`."""

    @abstractmethod
    def approximation(self, anchor: np.ndarray) -> Callable[[np.ndarray], Normal]:
        """A plain function of `c`, or of a batch, that is best near `anchor`. It must be cheap
        enough for every draw, and exact if `is_gaussian`.
        """

    def mode(self, c: np.ndarray, z: np.ndarray) -> Conditional | None:
        """By Newton's method from `z`. None if there is no regular mode."""
        base = self.base(c)
        value, state = self.state(base, c, z)
        for _ in range(_MOST_STEPS):
            if not np.isfinite(value):
                return None
            factor = self.factor(curvature := self.curvature(state), c)
            if not (regular := np.isfinite(factor.half_log_determinant)):
                factor = self.factor(curvature, c, positive=True)
            step = factor.solve(gradient := self.slope(state, c, z))
            if not np.isfinite(gain := step @ gradient):
                return None
            final = regular and (self.is_gaussian or gain < _NEGLIGIBLE_GAIN)
            for _ in range(_MOST_HALVINGS):
                moved = self.state(base, c, z + step)
                if final or moved[0] >= value - _ROUNDING * (1 + abs(value)):
                    break
                step = step / 2
            else:
                return None
            z, (value, state) = z + step, moved
            if final:
                return Conditional(z, value, factor, state, curvature)
        return None
