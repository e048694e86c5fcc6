"""A model joined to its data: what all of a fit's answers share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfit.binding.binder import rebound
from bayesfit.density.estimands import Estimands
from bayesfit.density.structured.density import StructuredDensity
from bayesfit.model.bound import Bound


@dataclass(frozen=True, eq=False)
class Problem:
    bound: Bound
    level: float = 0.95

    def __reduce__(self) -> tuple[type, tuple[Bound, float]]:
        """Linked programs do not pickle, and are quickly made again."""
        return Problem, (self.bound, self.level)

    @cached_property
    def as_declared(self) -> Bound:
        """Without the turns that the search gave to any angles."""
        if not self.bound.options.turns:
            return self.bound
        with np.errstate(all="ignore"):
            return rebound(self.bound, turns={})

    @cached_property
    def density(self) -> StructuredDensity:
        return StructuredDensity(self.bound)

    @cached_property
    def rows(self) -> Estimands:
        """The rows of the MLE's and the MAP's tables."""
        return Estimands(self.density, [q for q in self.bound.quantities if q.kind != "effect"])

    @cached_property
    def effect_rows(self) -> Estimands:
        return Estimands(self.density, [q for q in self.bound.quantities if q.kind == "effect"])

    @cached_property
    def all_rows(self) -> Estimands:
        """The rows of the posterior's table: `rows`, then `effect_rows`."""
        effects = [q for q in self.bound.quantities if q.kind == "effect"]
        return Estimands(self.density, [*self.rows.quantities, *effects]) if effects else self.rows

    @property
    def count(self) -> float:
        """The number of observations, with repeats."""
        return sum(line.count for line in self.bound.observed)
