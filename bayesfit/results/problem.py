"""A model joined to its data: what all of a fit's answers share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesfit.binding.binder import rebound
from bayesfit.density.estimands import Estimands, RowNames
from bayesfit.density.general.density import GeneralDensity
from bayesfit.density.log_density import LogDensity
from bayesfit.density.structured.density import StructuredDensity
from bayesfit.errors import NotComputedError
from bayesfit.model.bound import Bound, Quantity
from bayesfit.results.outline import Outline, outline_of
from bayesfit.wrapping.wrapped import Wrapped, wrap


@dataclass(frozen=True, eq=False)
class Absent:
    """Stands for the model of a loaded fit that lacks it. `remedy` says how to get it back, and
    `record` is what the file said of it.
    """

    outline: Outline
    remedy: str
    record: dict[str, Any]
    title: str | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    source: Bound | Wrapped | Absent
    level: float = 0.95

    def __reduce__(self) -> tuple[type, tuple[Bound | Wrapped | Absent, float]]:
        """Linked programs do not pickle, and are quickly made again."""
        return Problem, (self.source, self.level)

    @property
    def model(self) -> Bound | Wrapped:
        if isinstance(self.source, Absent):
            raise NotComputedError(self.source.remedy)
        return self.source

    @property
    def bound(self) -> Bound:
        """For what only a spec can give."""
        if not isinstance(self.source, Bound) and self.outline.is_pymc:
            raise NotComputedError(
                "this needs a spec or a formula, whose columns and rows bayesfit knows. For a PyMC "
                "model, give fit.to_pymc() and fit.posterior.idata to PyMC's own functions, such "
                "as pm.sample_posterior_predictive"
            )
        model = self.model
        assert isinstance(model, Bound)
        return model

    def turned(self, turns: Mapping[str, np.ndarray]) -> "Problem":
        """With each of those angles' supports moved round."""
        model = self.model
        if isinstance(model, Wrapped):
            return replace(self, source=wrap(model.source, model.named_latent, turns))
        with np.errstate(all="ignore"):
            return replace(self, source=rebound(model, turns=turns))

    @cached_property
    def as_declared(self) -> Bound:
        """Without the turns that the search gave to any angles."""
        return self.turned({}).bound if self.bound.options.turns else self.bound

    @cached_property
    def density(self) -> LogDensity:
        model = self.model
        return StructuredDensity(model) if isinstance(model, Bound) else GeneralDensity(model)

    @cached_property
    def outline(self) -> Outline:
        source = self.source
        return source.outline if isinstance(source, Absent) else outline_of(source, self.rows)

    def _quantities(self, *, effects: bool) -> list[Quantity]:
        owner = self.source.outline if isinstance(self.source, Absent) else self.source
        return [q for q in owner.quantities if (q.kind == "effect") == effects]

    @cached_property
    def listed(self) -> RowNames:
        """The rows of the MLE's and the MAP's tables."""
        return RowNames(self._quantities(effects=False))

    @cached_property
    def listed_effects(self) -> RowNames:
        return RowNames(self._quantities(effects=True))

    @cached_property
    def all_listed(self) -> RowNames:
        """The rows of the posterior's table: the `listed`, and then the effects."""
        return RowNames([*self.listed.quantities, *self.listed_effects.quantities])

    # The same three, as functions of a point.

    @cached_property
    def rows(self) -> Estimands:
        return Estimands(self.density, self.listed.quantities)

    @cached_property
    def effect_rows(self) -> Estimands:
        return Estimands(self.density, self.listed_effects.quantities)

    @cached_property
    def all_rows(self) -> Estimands:
        has_effects = self.listed_effects.quantities
        return Estimands(self.density, self.all_listed.quantities) if has_effects else self.rows

    @property
    def count(self) -> float:
        """The number of observations, with repeats; NaN if a `Potential` hides them all."""
        return sum(each.count for each in self.outline.likelihoods) or np.nan
