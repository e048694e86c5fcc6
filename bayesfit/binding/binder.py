"""Joins a spec to its data."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from bayesfit import limits
from bayesfit.binding.correlations import Covariance
from bayesfit.binding.latent import find_latent
from bayesfit.binding.laws import bind_law
from bayesfit.binding.linear import bind_linear
from bayesfit.binding.linear_context import LinearContext
from bayesfit.binding.noncentred import non_centred
from bayesfit.binding.observed import observe, stand_in
from bayesfit.binding.parameters import Axes, Parameters, too_many_parameters
from bayesfit.binding.units import infer_units, response_of
from bayesfit.binding.uses import is_defined, is_observed, reachable
from bayesfit.data.table import Table
from bayesfit.errors import BayesfitError, SpecError, listing, suggest
from bayesfit.language.distributions import BINARY, CATEGORY
from bayesfit.language.spec import Spec, as_linear, parse
from bayesfit.language.syntax import Call, Name, Statement
from bayesfit.language.vocabulary import distribution_of, inner_law, written_arguments
from bayesfit.model.bound import Bound, Law, Observed, Quantity
from bayesfit.model.laws import fixed_support, law_shape
from bayesfit.model.options import Options
from bayesfit.model.outcomes import with_arguments
from bayesfit.model.rows import DataRows, select_rows
from bayesfit.model.scope import Scope
from bayesfit.model.terms import Invertible, Term
from bayesfit.model.values import (
    Axis,
    Known,
    Shape,
    Unknown,
    Value,
    apply,
    describe,
    per_level,
    with_axes,
)

_MOST_AXES = 4  # of a parameter; more are likelier a slip than a model


def bind(spec: Spec, table: Table, options: Options) -> Bound:
    lines = [reachable(spec, s, table) for s in spec.statements if is_observed(spec, s, table)]
    used = {name for line in lines for name in line}
    rest = [reachable(spec, s, table) - used for s in spec.statements if s.name not in used]
    columns = [[name for name in table.names if name in names] for names in (*lines, *rest)]
    columns = [[n for n in names if not is_defined(spec, n)] for names in columns]
    rows = select_rows(table, columns, spec.factors, options)
    return Binder(spec, rows, options).bind()


def rebound(bound: Bound, **changes: Any) -> Bound:
    """The same model and rows, with other options."""
    return Binder(
        bound.written, bound.rows, replace(bound.options, **changes), bound.defaults
    ).bind()


class Binder(Scope):
    """It lives only until `bind` returns. `defaults` names the priors that a formula's family
    wrote, and `absent` the columns that merely stand in for a response.
    """

    def __init__(
        self,
        spec: Spec,
        rows: DataRows,
        options: Options | None = None,
        defaults: Collection[str] = (),
        absent: Collection[str] = (),
    ) -> None:
        super().__init__(rows, options, spec.declarations)
        self.spec, self.defaults, self.absent = spec, tuple(defaults), frozenset(absent)
        self.parameters = Parameters({*spec.declarations, *rows.tables}, self.options.format_1)
        self.quantities: dict[str, list[Quantity]] = {}
        self.chosen: dict[str, list[str]] = {}
        self.centres: dict[str, Value] = {}
        self.terms: dict[str, tuple[Term[Any], ...]] = {}
        self.inverses: list[Invertible] = []
        self.lines = [s for s in spec.statements if is_observed(spec, s, rows)]
        self.responses = {line.name for line in self.lines}

    def declare(self, statement: Statement) -> Value:
        if statement.random:
            self.quantities[statement.name] = [quantity := self._parameter(statement)]
            self.inverses += [] if quantity.symmetric else [quantity]
            return quantity.value
        if as_linear(statement):
            return self.linear(statement)
        value = self.evaluate(statement.right)
        if statement.indices:
            shape, axes = self.extent(statement)
            value = self._by_level(value, statement)
            if value.shape != shape:
                raise statement.span.error(f"the right side has {describe(value)}, not {shape}")
            value = with_axes(value, axes)
        if value.unknowns and not value.rows:
            self.quantities[statement.name] = [Quantity(statement.name, value, "named")]
        return value

    def linear(self, statement: Statement) -> Value:
        name, linear = statement.name, as_linear(statement)
        assert linear is not None
        line = response_of(self.spec, name, self.responses)
        if line is None:
            raise self._unused(statement)
        context = LinearContext(
            self,
            self.parameters,
            statement,
            linear,
            self.spec.row_priors(name),
            len(np.atleast_1d(self._response(line).array)),
            lambda: infer_units(self, self.spec, name, self.responses, self._response),
        )
        self.terms[name], value = bind_linear(context)
        self.quantities[name], self.chosen[name] = context.quantities, context.chosen
        self.centres[name] = context.at_means
        self.inverses += self.terms[name]
        return value

    def extent(self, statement: Statement) -> tuple[Shape, Axes]:
        """The shape in a declaration's brackets, and the levels along its axes."""
        shape: list[int] = []
        axes: list[Axis | None] = []
        for index in statement.indices:
            if isinstance(index, Name) and index.name in self.rows.kept and self.is_column(index):
                labels = self.factor(index).levels
                axes.append(Axis(index.name, labels))
                shape.append(len(labels))
                continue
            size = self.data(index).array
            if size.shape or size < 1 or size % 1:
                raise index.span.error(
                    "a size must be a column or a whole number, 1 or more",
                    f"declare {statement.name}[3] once, then use {statement.name}[0]",
                )
            axes.append(None)
            shape.append(int(size))
        if prod(shape) > limits.PARAMETERS or len(shape) > _MOST_AXES:
            raise too_many_parameters(statement.span)
        return tuple(shape), tuple(axes) if any(axes) else ()

    def _by_level(self, value: Value, statement: Statement) -> Value:
        index = statement.indices[0] if statement.indices else None
        if not value.rows or not isinstance(index, Name) or index.name not in self.rows.kept:
            return value
        return per_level(value, self.factor(index).values.astype(int), index.name)

    def _parameter(self, statement: Statement) -> Quantity:
        name, call, parameters = statement.name, statement.law, self.parameters
        (shape, axes), distribution = self.extent(statement), distribution_of(call)
        if call.function == "Covariance":
            return self._covariance(name, shape, call)
        if distribution.orthogonal:
            return self._centred_cutpoints(statement, shape)
        if call.function == "Choice":
            return parameters.listed(self, name, shape, axes, call)
        law = bind_law(self, call, may_declare=distribution.increasing)
        law = with_arguments(law, lambda value, _: self._by_level(value, statement))
        # `p[colour] ~ Dirichlet(...)` is one share for each level if `colour` is what p describes.
        each_level = len(axes) == 1 and axes[0] is not None and axes[0].name not in self.responses
        shape = _full_shape(statement, shape, each_level, law)
        axes = (*axes, None)[: len(shape)] if axes else ()
        if distribution.increasing:
            value = parameters.ordered(name, shape, law, axes)
        elif law.core.distribution.discrete:
            return parameters.discrete(name, shape, law, axes)
        elif self._is_effect(shape, axes, law) or self._is_named_latent(statement, law):
            return Quantity(name, parameters.effect(name, shape, law, axes), "effect")
        elif name in self.options.turns:
            return parameters.angle(name, shape, law, axes, self.options.turns[name])
        else:
            value = parameters.add(name, shape, law, axes)
        quantity = Quantity(name, value, "parameter")
        parameters.found[name] = replace(
            parameters.found[name], rows=quantity.rows, default=name in self.defaults
        )
        return quantity

    def _covariance(self, name: str, shape: Shape, call: Call) -> Quantity:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise call.span.error("a Covariance is a square matrix", f"write {name}[3, 3] ~ ...")
        law = bind_law(self, call, may_declare=True)
        self.inverses.append(matrix := Covariance.declare(self.parameters, name, shape[0], law))
        return Quantity(name, matrix.value, "parameter", symmetric=True)

    def _centred_cutpoints(self, statement: Statement, shape: Shape) -> Quantity:
        """Their prior is about their distances from the predictor at the columns' means."""
        name, inner = statement.name, inner_law(statement.law)
        calls = (written_arguments(line.right) for line in self.lines)
        users = (call.get("eta") for call in calls if call.get("cutpoints") == statement.target)
        if isinstance(eta := next(users, None), Name):
            self.resolve(eta)
        is_ordered = distribution_of(inner).increasing
        law = bind_law(self, inner, may_declare=is_ordered)
        if not isinstance(eta, Name) or eta.name not in self.centres or not is_ordered:
            raise statement.right.span.error(
                "`Orthogonal` is for the rows of a linear(), or for the Ordered cutpoints of one",
                "leave it out",
            )
        held = self.parameters.fresh(f"{name}_centred")
        centred = self.parameters.ordered(held, shape, law, (), default=name in self.defaults)
        return Quantity(name, apply("+", centred, self.centres[eta.name]), "parameter")

    @cached_property
    def _in_likelihood(self) -> set[str]:
        """The names that an observed line uses, not through a prior."""
        declared = self.spec.declarations  # taken as data, so that no prior is followed
        return {name for line in self.lines for name in reachable(self.spec, line, declared)}

    def _is_effect(self, shape: Shape, axes: Axes, law: Law) -> bool:
        """A plain vector is an effect only if its prior has a parameter of its own: one that
        merely scales with the noise, as a conjugate prior does, is an ordinary prior.
        """
        return bool(law.unknowns) and (
            any(axes) or (bool(shape) and bool(law.unknowns - self._in_likelihood))
        )

    def _is_named_latent(self, statement: Statement, law: Law) -> bool:
        is_named = statement.name in (self.options.latent or ())
        if is_named and law.distribution.improper:
            raise law.span.error("a latent variable needs a proper prior", "such as Normal(0, 1)")
        return is_named

    def _check_latent(self) -> None:
        """After binding: each name in `latent` has become a group effect."""
        kinds = {name: [q.kind for q in own] for name, own in self.quantities.items()}
        able = [n for n, s in self.spec.declarations.items() if s.random and n in kinds]
        for name in self.options.latent or ():
            if name not in able or kinds[name] != ["effect"]:
                hint = suggest(name, set(able) - {name}, f"the parameters are {listing(able)}")
                raise SpecError(
                    f"latent: `{name}` is not a continuous parameter with a line of its own; {hint}"
                )

    def _response(self, line: Statement) -> Known:
        if line.indices:
            raise self._mistaken_for_data(line)
        if self.has_labels(line.target):
            labels, law = self.factor(line.target).levels, distribution_of(line.right)
            in_order = self.rows.tables[line.name][line.name].ordered
            by_category = law.support is CATEGORY and (in_order or not law.ordinal)
            if by_category or (law.support is BINARY and len(labels) == 2):
                return self.codes(line.target, labels, "")
        value = self.finite(line.target)
        if not isinstance(value, Known):
            raise line.target.span.error(
                f"`{line.name}` is computed from parameters, so it can have no distribution",
                "remove one of its two lines",
            )
        return value

    def _mistaken_for_data(self, line: Statement) -> BayesfitError:
        if is_defined(self.spec, line.name):
            return line.span.error(f"the line for `{line.name}` has no unknown in it", "remove it")
        trouble = (
            "which is this parameter's name"
            if line.indices
            else "so this line is observed, yet has no unknown"
        )
        return line.target.span.error(
            f"the data has a column `{line.name}`, {trouble}",
            f"if `{line.name}` is a parameter, rename it or drop the column",
        )

    def _observed(self, line: Statement) -> Observed:
        if self.absent and not self.absent.isdisjoint((value := self._response(line)).columns):
            return stand_in(line, value, bind_law(self, line.right))
        if not any(
            name in self.spec.declarations
            for name in reachable(self.spec, line, self.rows) - self.responses
        ):
            raise self._mistaken_for_data(line)
        value, law = self._response(line), bind_law(self, line.right)
        if not law.unknowns:
            raise self._mistaken_for_data(line)
        if value.labels and self.has_labels(line.target):
            declared, last = self.factor(line.target).declared, fixed_support(law)[1]
            if last.size == 1 and last + 1 == len(declared):
                value = self.codes(line.target, declared, "")  # the law has the empty classes too
        return observe(self, line, value, law)

    def _unused(self, statement: Statement) -> BayesfitError:
        name, columns = statement.name, self.rows.source.names
        return statement.target.span.error(
            f"`{name}` is not in the data, so it is a parameter, but no observation depends on it",
            suggest(name, columns, f"use it or remove it; {self.rows.source.contents}"),
        )

    def _check_names(self) -> None:
        """Undefined names first: they are the cause when a parameter also looks unused."""
        statements = self.spec.statements
        mentioned = {node.name for s in statements for node in self.spec.mentions(s)}
        needed = {name for line in self.lines for name in reachable(self.spec, line, self.rows)}
        unused = [s for s in statements if s.random and s.name not in needed]
        defined = {*self.spec.declarations, *self.rows.tables, "None"}
        for statement in statements if self.lines else ():
            if not as_linear(statement) and statement.row is None:
                for node in self.spec.mentions(statement):
                    if node.name not in defined:
                        self.resolve(node)
        if unused:
            ends = [s for s in unused if s.name not in mentioned] or unused
            raise self._unused(max(ends, key=lambda s: len(self.spec.mentions(s))))

    def bind(self) -> Bound:
        self.spec.check_order(given=self.responses)
        self._check_names()
        observed = tuple(self._observed(line) for line in self.lines)
        for statement in self.spec.declarations.values():
            if statement.name not in self.responses:
                self.resolve(statement.target)
        found = self.parameters.found
        for name in non_centred(found, [value for line in observed for value in line.law.values]):
            found[name] = replace(found[name], role="effect")
        if self.options.latent is None:
            if latent := find_latent(found, observed, self.spec.declarations):
                options = replace(self.options, latent=latent)
                return Binder(self.spec, self.rows, options, self.defaults, self.absent).bind()
            self.options = replace(self.options, latent=())
        self._check_latent()
        effects = {name for name, p in found.items() if p.role.endswith("effect")}
        quantities = [
            replace(q, kind="effect") if _is_about_effects(q, effects) else q
            for name in self.spec.declarations
            for q in self.quantities.get(name, ())
        ]
        rows = [row for quantity in quantities for row in quantity.rows]
        if len(set(rows)) < len(rows):
            twice = next(row for i, row in enumerate(rows) if row in rows[:i])
            raise SpecError(f"two parameters would both be reported as `{twice}`; rename one")
        return Bound(
            spec=self._completed(),
            parameters=tuple(found.values()),
            observed=observed,
            quantities=tuple(quantities),
            log_jacobians=tuple(self.parameters.log_jacobians),
            written=self.spec,
            rows=self.rows,
            options=self.options,
            defaults=self.defaults,
            values={name: v for name, v in self.values.items() if name in self.declarations},
            summaries=self.summaries,
            terms=self.terms,
            inverses=tuple(self.inverses),
        )

    def _completed(self) -> Spec:
        """The spec, with the default priors written in below each linear()."""
        text = self.spec.text + "\n"
        for name, statement in reversed(list(self.spec.declarations.items())):
            if lines := self.chosen.get(name):
                end = text.index("\n", statement.span.end)
                text = "\n".join([text[:end], *lines]) + text[end:]
        return parse(text) if any(self.chosen.values()) else self.spec


def _is_about_effects(quantity: Quantity, effects: set[str]) -> bool:
    return not effects.isdisjoint(quantity.value.unknowns) and (
        quantity.kind == "named" or isinstance(quantity.value, Unknown)
    )


def _full_shape(statement: Statement, declared: Shape, each_level: bool, law: Law) -> Shape:
    batch, event = law_shape(law)
    if not declared:
        return batch + event
    if event and (declared[-1:] != event or each_level):
        declared += event
    with suppress(ValueError):
        if np.broadcast_shapes(declared, batch + event) == declared:
            return declared
    raise statement.span.error(
        f"`{statement.name}` is declared with the shape {declared}, but its prior has the shape "
        f"{batch + event}",
        "give the arguments as single numbers, or one for each element",
    )
