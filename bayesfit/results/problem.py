"""A model joined to its data: what all of a fit's answers share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfit.binding.binder import rebound
from bayesfit.binding.bound import Bound
from bayesfit.compiler.density import Density
from bayesfit.compiler.rows import Rows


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
        if not self.bound.scope.options.turns:
            return self.bound
        with np.errstate(all="ignore"):
            return rebound(self.bound.scope, turns={})

    @cached_property
    def density(self) -> Density:
        return Density(self.bound)

    @cached_property
    def rows(self) -> Rows:
        """The rows of the MLE's and the MAP's tables."""
        return Rows(self.density, [q for q in self.bound.quantities if q.kind != "effect"])

    @cached_property
    def effect_rows(self) -> Rows:
        return Rows(self.density, [q for q in self.bound.quantities if q.kind == "effect"])

    @cached_property
    def all_rows(self) -> Rows:
        """The rows of the posterior's table: `rows`, then `effect_rows`."""
        effects = [q for q in self.bound.quantities if q.kind == "effect"]
        return Rows(self.density, [*self.rows.quantities, *effects]) if effects else self.rows

    @property
    def count(self) -> float:
        """The number of observations, with repeats."""
        return sum(line.count for line in self.bound.observed)
