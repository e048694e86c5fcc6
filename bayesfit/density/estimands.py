"""The reported rows, as functions of a point."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from bayesfit.density.log_density import LogDensity
from bayesfit.model.bound import Circle, Quantity

_STEP = 0.004  # at which a fourth-order difference's rounding and truncation errors are least


class RowNames:
    def __init__(self, quantities: Sequence[Quantity]) -> None:
        self.quantities = tuple(quantities)
        self.names = tuple(row for quantity in quantities for row in quantity.rows)
        self.owners = [quantity for quantity in quantities for _ in quantity.rows]
        self.kinds = np.array([quantity.kind for quantity in self.owners], dtype=str)

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.names, dtype="str")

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

    def unwrapped(self, values: np.ndarray) -> np.ndarray:
        """Each angle in the period over which it is fitted. The last axis is that of the rows."""
        return values - self.circle.excess(values - self.circle.turn)

    def named(self, mask: np.ndarray) -> tuple[str, ...]:
        return tuple(name for name, wanted in zip(self.names, mask, strict=True) if wanted)


class Estimands(RowNames):
    def __init__(self, density: LogDensity, quantities: Sequence[Quantity]) -> None:
        super().__init__(quantities)
        self.density, prior = density, density.prior
        plain = {row for p in prior.continuous if not (p.is_coupled or p.limits) for row in p.rows}
        for quantity in quantities:
            if quantity.names and not prior.bounded[prior.mask(quantity.value.unknowns)].any():
                plain.update(quantity.rows)
        # Whether the row is a monotone function of one linear combination of the coordinates.
        self.is_coordinate = np.array([row in plain for row in self.names])
        self._evaluator = density.evaluator(quantities)

    def coordinates_of(self, row: int) -> np.ndarray:
        """Which coordinates the row may depend on."""
        prior, names = self.density.prior, set(self.owners[row].value.unknowns)
        for parameter in reversed(prior.continuous):
            names |= parameter.limits if parameter.name in names else set()
        return prior.mask(names)

    def __call__(
        self, x: np.ndarray, choice: int | np.ndarray = 0, z: np.ndarray | None = None
    ) -> np.ndarray:
        """One column for each row, for one point or a batch."""
        if x.ndim == 1:
            return self(x[None], choice, z)[0]
        columns = [
            array.reshape(len(x), quantity.value.size)[:, quantity.positions]
            for quantity, array in zip(self.quantities, self._evaluator(x, choice, z), strict=True)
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
