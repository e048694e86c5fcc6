"""What the terms of one `linear()` share while they are bound: names, units and priors."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesfit.binding.laws import bind_law
from bayesfit.binding.parameters import Parameters
from bayesfit.binding.units import Units
from bayesfit.errors import listing, suggest
from bayesfit.language.parser import parse_expression
from bayesfit.language.spec import Linear, row_prior_line
from bayesfit.language.syntax import Node, Statement, whole
from bayesfit.model.bound import Law, Quantity
from bayesfit.model.laws import law_shape
from bayesfit.model.scope import Scope
from bayesfit.model.values import Known, Value, known


def _plain(key: str) -> str:
    return (
        re.sub(r"[\s`]", "", key)
        .replace("'", '"')
        .replace("^", "**")
        .replace("as.factor(", "factor(")
    )


class LinearContext:
    """`chosen` collects the lines for the priors that the user left out."""

    def __init__(
        self,
        scope: Scope,
        parameters: Parameters,
        statement: Statement,
        linear: Linear,
        priors: dict[str, Statement],
        length: int,
        find_units: Callable[[], Units | None],
    ) -> None:
        self.scope, self.parameters, self.statement = scope, parameters, statement
        self.linear, self.priors, self.length = linear, priors, length
        self.span, self._find_units = statement.right.span, find_units
        self._spellings = {_plain(key): key for key in priors}
        self._offered: list[str] = []
        self._used: set[str] = set()
        self.quantities: list[Quantity] = []
        self.chosen: list[str] = []
        self.offset: Value = known(0.0)
        self.at_means: Value = known(0.0)  # the coefficients' part, at the columns' means

    def row(self, name: str) -> str:
        return f"{self.statement.name}[{name}]" if self.linear.prefix else name

    @cached_property
    def units(self) -> Units:
        units = self._find_units()
        if units is None:
            name = self.statement.name
            raise self.statement.span.error(
                f"the model does not show what units `{name}` has, so it has no default priors",
                f'give each row its own, as in {name}["Intercept"] ~ Normal(0, 1)',
            )
        assert isinstance(self.offset, Known)
        offset = self.offset.array
        weights = self.scope.rows.weights_for(self.offset.columns, offset.size)
        level = np.average(offset, weights=weights)
        if units.link == "log":
            level += np.log(np.average(np.exp(offset - level), weights=weights))
        return replace(units, centre=units.centre - float(level))

    def given(self, *keys: str) -> Node | None:
        """The user's prior under the first of `keys` that has one."""
        self._offered += keys
        found = [k if k in self.priors else self._spellings.get(_plain(k)) for k in keys]
        self._used.update(key for key in found if key is not None)
        return next((self.priors[key].right for key in found if key is not None), None)

    def choose(self, key: str, prior: str) -> Node:
        self.chosen.append(row_prior_line(self.statement.name, key, prior) + "  # default")
        return parse_expression(whole(prior, f"the default prior for `{key}`"))

    def scalar_law(self, node: Node) -> Law:
        law = bind_law(self.scope, node)
        if any(law_shape(law)) or law.core.distribution.discrete:
            raise node.span.error("this prior must describe one continuous number", "Normal(0, 1)")
        return law

    def check_priors_used(self) -> None:
        for key, statement in self.priors.items():
            if key not in self._used:
                offered = dict.fromkeys(self._offered)
                hint = suggest(key, self._offered, f"it has {listing(offered)}")
                raise statement.span.error(f"the formula has no row or term `{key}`", hint)
