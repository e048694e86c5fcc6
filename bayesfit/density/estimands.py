"""The reported rows, as functions of a point."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesfit.density.log_density import LogDensity
from bayesfit.model.bound import Circle, Quantity

_STEP = 0.004  # at which a fourth-order difference's rounding and truncation errors are least


class RowNames:
    def __init__(self, quantities: Sequence[Quantity]) -> None:
        self.quantities = tuple(quantities)
        self.names = tuple(row for quantity in quantities for row in quantity.rows)
        self.kinds = np.array([q.kind for q in quantities for _ in q.rows], dtype=str)

    @cached_property
    def circle(self) -> Circle:
        """With an entry for each row, which is NaN unless the row is an angle."""
        parts = np.full((3, len(self.names)), np.nan)
        for quantity in self.quantities:
            if circle := quantity.circle:
                first = self.names.index(quantity.rows[0])
                own = circle.lower, circle.period, circle.turn
                parts[:, first : first + circle.turn.size] = np.reshape(own, (3, -1))
        return Circle(*parts)

    def named(self, mask: np.ndarray) -> tuple[str, ...]:
        return tuple(name for name, wanted in zip(self.names, mask, strict=True) if wanted)


class Estimands(RowNames):
    def __init__(self, density: LogDensity, quantities: Sequence[Quantity]) -> None:
        super().__init__(quantities)
        self.density = density
        plain = {
            row
            for p in density.prior.continuous
            if not (p.is_coupled or p.limits)
            for row in p.rows
        }
        # Whether the row is a monotone function of one linear combination of the coordinates.
        self._owners = [quantity for quantity in quantities for _ in quantity.rows]
        prior = density.prior
        linear = {
            q
            for q in quantities
            if q.names and not prior.bounded[prior.mask(q.value.unknowns)].any()
        }
        self.is_coordinate = np.array(
            [q in linear or row in plain for q, row in zip(self._owners, self.names, strict=True)]
        )
        self._evaluator = density.evaluator(quantities)

    def coordinates_of(self, row: int) -> np.ndarray:
        """Which coordinates the row may depend on."""
        prior, names = self.density.prior, set(self._owners[row].value.unknowns)
        for parameter in reversed(prior.continuous):
            names |= parameter.limits if parameter.name in names else set()
        return prior.mask(names)

    def arrays(
        self, x: np.ndarray, choice: int | np.ndarray = 0, z: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Each quantity in its own shape, for a batch of points."""
        return self._evaluator(x, choice, z)

    def __call__(
        self, x: np.ndarray, choice: int | np.ndarray = 0, z: np.ndarray | None = None
    ) -> np.ndarray:
        """One column for each row, for one point or a batch."""
        if x.ndim == 1:
            return self(x[None], choice, z)[0]
        columns = [
            array.reshape(len(x), quantity.value.size)[:, quantity.positions]
            for quantity, array in zip(self.quantities, self.arrays(x, choice, z), strict=True)
        ]
        return np.hstack([np.empty((len(x), 0)), *columns])

    def slopes(
        self, x: np.ndarray, basis: np.ndarray, choice: int = 0, z: np.ndarray | None = None
    ) -> np.ndarray:
        """Each row's derivative along each column of `basis`, by fourth-order differences."""
        reach = np.abs(basis[self.density.prior.bounded]).max(axis=0, initial=1.0)
        steps = _STEP / reach
        moves = (basis * steps).T
        near, far = (
            self(x + k * moves, choice, z) - self(x - k * moves, choice, z) for k in (1, 2)
        )
        return (8 * near - far).T / (12 * steps)
