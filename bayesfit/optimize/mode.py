"""The end of a search: a point, and what kind of optimum it is."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesfit.optimize.tolerances import REAL_CHANGE

Status = Literal["found", "unbounded", "not_converged"]
# Two modes are one within this many standard errors, or this share of a value with next to none.
_SAME_PLACE, _SAME_DIGITS = 0.2, 1e-9


@dataclass(frozen=True, eq=False)
class Mode:
    """Directions are columns.

    `basis @ basis.T` is the covariance among the regular directions; `basis` is None for a model
    too large to have one. `edge` leads out to the edge of the support, and `reopened` is a point
    just inside it. Along `runaway` the objective keeps rising for ever. `flat` spans the
    directions in which it does not fall, `runaway` included, and `rough` those in which it falls
    but has no curvature. `walls` are coordinates that the data stops, and `zeros` those that sit
    in a prior's kink. With `secant`, the basis describes the fall over a standard error or two.
    """

    x: np.ndarray
    value: float
    choice: int
    basis: np.ndarray | None
    status: Status = "found"
    edge: np.ndarray | None = None
    reopened: np.ndarray | None = None
    runaway: np.ndarray | None = None
    flat: np.ndarray | None = None
    rough: np.ndarray | None = None
    walls: tuple[int, ...] = ()
    zeros: tuple[int, ...] = ()
    secant: bool = False

    @property
    def is_regular(self) -> bool:
        """An ordinary peak in the interior."""
        return self.status == "found" and all(
            part is None for part in (self.edge, self.runaway, self.flat)
        )

    @property
    def inside(self) -> np.ndarray:
        """A start for another search: near the mode, but off any edge."""
        return self.x if self.reopened is None else self.reopened

    @property
    def off_edges(self) -> np.ndarray:
        """The mode, with only the coordinates that are on an edge moved inside."""
        return self.x if self.edge is None else np.where(self.edge != 0, self.inside, self.x)

    def same_as(self, other: "Mode") -> bool:
        if self.choice != other.choice or abs(self.value - other.value) > REAL_CHANGE:
            return False
        if self.basis is None or not self.is_regular or not self.basis.size:
            return True
        spread = np.linalg.norm(self.basis, axis=1)
        near = np.abs(self.x - other.x) <= _SAME_PLACE * spread + _SAME_DIGITS * np.abs(self.x)
        return bool(near[spread > 0].all())
