"""`linear("...")` to parameters: coefficients, group effects and their priors."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesfit.binding.default_priors import (
    ONE_LINE_FROM,
    coefficient_priors,
    marked_columns,
    orthogonalizer,
    unmarked,
)
from bayesfit.binding.design import Design, build_design
from bayesfit.binding.expressions import Scope
from bayesfit.binding.groups import GroupBinder
from bayesfit.binding.laws import bind_law
from bayesfit.binding.parameters import Parameters
from bayesfit.binding.recentring import find_recentring
from bayesfit.binding.units import Units
from bayesfit.errors import listing, suggest
from bayesfit.language.parser import parse_expression
from bayesfit.language.spec import Linear, row_prior_line
from bayesfit.language.syntax import Node, Statement, whole
from bayesfit.model.bound import Law, Quantity
from bayesfit.model.laws import law_shape
from bayesfit.model.values import Known, Value, apply, known, reported_at, take

Part = tuple[list[int], Value]  # some of a design's columns, and their coefficients


def _plain(key: str) -> str:
    return (
        re.sub(r"[\s`]", "", key)
        .replace("'", '"')
        .replace("^", "**")
        .replace("as.factor(", "factor(")
    )


def fixed_design(scope: Scope, linear: Linear, length: int, statement: Statement) -> Design:
    design = build_design(scope, linear.formula.terms, length, statement.right.span)
    if linear.intercept:
        return design
    return design.select([j for j, term in enumerate(design.terms) if term != "Intercept"])


class LinearBinder:
    """Binds one `linear()`. `chosen` collects the lines for the priors that the user left out."""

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
        self._find_units = find_units
        self._spellings = {_plain(key): key for key in priors}
        self._offered: list[str] = []
        self._used: set[str] = set()
        self.quantities: list[Quantity] = []
        self.chosen: list[str] = []
        self.level: Value = known(0.0)  # the fixed part of the predictor, at the columns' means

    def row(self, name: str) -> str:
        return f"{self.statement.name}[{name}]" if self.linear.prefix else name

    @cached_property
    def offset(self) -> Value:
        offsets = [self.scope.data(node) for node in self.linear.formula.offsets]
        with reported_at(self.statement.right.span):
            return apply("+", known(0.0), *offsets)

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

    def bind(self) -> Value:
        design = fixed_design(self.scope, self.linear, self.length, self.statement)
        terms = [self.offset, *self._coefficients(design)]
        for group in self.linear.formula.groups:
            terms += GroupBinder(self, group).bind()
        for key, statement in self.priors.items():
            if key not in self._used:
                hint = suggest(
                    key, self._offered, f"it has {listing(dict.fromkeys(self._offered))}"
                )
                raise statement.span.error(f"the formula has no row or term `{key}`", hint)
        with reported_at(self.statement.right.span):
            total = apply("+", *terms)
            return (
                total if total.rows else apply("+", total, known(np.zeros(self.length), rows=True))
            )

    def _coefficients(self, design: Design) -> list[Value]:
        nodes = [self.given(*keys) for keys in zip(design.names, design.terms, strict=True)]
        wanted = [j for j, node in enumerate(nodes) if node is None]
        recentring = find_recentring(
            self.scope, self.linear.formula.terms, design, [*wanted, *marked_columns(nodes)]
        )
        design = recentring.applied(self.scope, design)
        defaults = coefficient_priors(design, self.units, wanted) if wanted else {}
        shared: dict[str, Node] = {}
        for j in wanted:
            term = design.terms[j]
            key = term if design.terms.count(term) >= ONE_LINE_FROM else design.names[j]
            nodes[j] = shared[key] = shared.get(key) or self.choose(key, defaults[j])
        laws: dict[int, Law] = {}
        members: dict[int, list[int]] = defaultdict(list)
        for j, node in enumerate(map(unmarked, nodes)):
            if id(node) not in laws:
                laws[id(node)] = self.scalar_law(node)
            members[id(node)].append(j)
        parts = []
        batches: dict[object, list[tuple[int, Law]]] = defaultdict(list)
        for identity, law in laws.items():
            positions = members[identity]
            if law.unknowns and len(positions) > 1:
                parts.append((positions, self._pooled(design.select(positions), law)))
            else:
                alike = not law.parts and not law.unknowns
                key_: object = (law.name, tuple(law.arguments)) if alike else identity
                batches[key_, positions[0] in defaults] += [(j, law) for j in positions]
        if batches:
            mixing = recentring.mixing(len(nodes))
            marked = marked_columns(nodes)
            parts.append(self._fixed(design, list(batches.values()), marked, set(defaults), mixing))
        self.scope.learned[self.statement.name, "parts"] = (recentring, parts)
        fixed = [(design.means[where], value) for where, value in parts[-1:] if batches]
        self.level = next((apply("@", known(means), value) for means, value in fixed), self.level)
        return fixed_terms(design, parts)

    def scalar_law(self, node: Node) -> Law:
        law = bind_law(self.scope, node)
        if any(law_shape(law)) or law.core.distribution.discrete:
            raise node.span.error("this prior must describe one continuous number", "Normal(0, 1)")
        return law

    def _pooled(self, design: Design, law: Law) -> Value:
        """A term whose coefficients share a prior with unknown parameters: a group effect."""
        name = self.row(design.terms[0])
        value = self.parameters.effect(self.parameters.fresh(name), (len(design.names),), law, ())
        self.quantities.append(Quantity(name, value, "effect", tuple(map(self.row, design.names))))
        return value

    def _fixed(
        self,
        design: Design,
        batches: list[list[tuple[int, Law]]],
        marked: list[int],
        defaults: set[int],
        mixing: sparse.csr_array,
    ) -> Part:
        """The coefficients, held as one PyMC variable for each kind of prior. `mixing` turns them
        into the reported ones.
        """
        name = self.statement.name
        parts = []
        for batch in batches:
            law = batch[0][1]
            if not law.parts and not law.unknowns:
                stacked = {
                    key: apply("list", *(w.arguments[key] for _, w in batch))
                    for key in law.arguments
                }
                law = replace(law, arguments=stacked)
            parts.append(
                self.parameters.add(
                    self.parameters.fresh(f"{name}_{law.name.lower()}"),
                    (len(batch),),
                    law,
                    rows=tuple("" if j in marked else self.row(design.names[j]) for j, _ in batch),
                    default=batch[0][0] in defaults,
                )
            )
        positions = [j for batch in batches for j, _ in batch]
        kept = sorted(positions)
        design = design.select(kept)
        coefficients = reported = held = take(apply("join", *parts), known(np.argsort(positions)))
        if marked:
            transform = orthogonalizer(design, [kept.index(j) for j in marked if j in kept])
            coefficients = reported = _product(transform, held)
            if mixing.nnz > mixing.shape[0]:
                reported = _product(mixing[kept][:, kept] @ transform, held)
        names = tuple(map(self.row, design.names))
        self.quantities.append(Quantity(f"{name}_coefficients", reported, "parameter", names))
        self.scope.learned[name, "coefficients"] = (design.names, reported)
        return kept, coefficients


def _product(matrix: sparse.csr_array, vector: Value) -> Value:
    is_dense = matrix.shape[0] <= 200 or matrix.nnz > matrix.shape[0] ** 2 / 20
    return apply("@", known(matrix.toarray() if is_dense else matrix), vector)


def fixed_terms(design: Design, parts: Sequence[Part]) -> list[Value]:
    return [apply("@", design.select(positions).value, value) for positions, value in parts]
