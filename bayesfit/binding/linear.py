"""`linear("...")` to parameters: coefficients, group effects and their priors."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np

from bayesfit.binding.bound import Law, Quantity
from bayesfit.binding.default_priors import (
    ONE_LINE_FROM,
    coefficient_priors,
    group_priors,
    orthogonalizer,
)
from bayesfit.binding.design import Design, build_design
from bayesfit.binding.expressions import Scope, reported_at
from bayesfit.binding.laws import bind_law, law_shape, support, written_arguments
from bayesfit.binding.parameters import Parameters, check_is_scale, triangular_factor
from bayesfit.binding.units import Units
from bayesfit.binding.values import Axis, Known, Value, apply, element, known, take, with_axes
from bayesfit.errors import DataError, listing, suggest
from bayesfit.language.formula import GroupTerm, term_name
from bayesfit.language.parser import parse_expression
from bayesfit.language.spec import Linear, row_prior_line
from bayesfit.language.syntax import Call, Node, Statement, whole

_MOST_CORRELATED = 12


def _plain(key: str) -> str:
    return re.sub(r"[\s`]", "", key).replace("'", '"')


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
            terms += self._group(group)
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
        defaults = coefficient_priors(design, self.units, wanted).priors if wanted else {}
        shared: dict[str, Node] = {}
        for j in wanted:
            term = design.terms[j]
            key = term if design.terms.count(term) >= ONE_LINE_FROM else design.names[j]
            nodes[j] = shared[key] = shared.get(key) or self.choose(key, defaults[j])
        laws: dict[int, Law] = {}
        members: dict[int, list[int]] = defaultdict(list)
        marked = []
        for j, node in enumerate(nodes):
            assert isinstance(node, Call)
            if node.function == "Orthogonal":
                marked.append(j)
                node = written_arguments(node)["dist"]
            if id(node) not in laws:
                laws[id(node)] = self._scalar_law(node)
            members[id(node)].append(j)
        terms = []
        batches: dict[object, list[tuple[int, Law]]] = defaultdict(list)
        for identity, law in laws.items():
            positions = members[identity]
            if law.unknowns and len(positions) > 1:
                terms.append(self._pooled(design.select(positions), law))
            else:
                alike = not law.parts and not law.unknowns
                key_: object = (law.name, tuple(law.arguments)) if alike else identity
                batches[key_, positions[0] in defaults] += [(j, law) for j in positions]
        if batches:
            terms.append(self._fixed(design, list(batches.values()), marked, set(defaults)))
        return terms

    def _scalar_law(self, node: Node) -> Law:
        law = bind_law(self.scope, node)
        if any(law_shape(law)) or law.core.distribution.discrete:
            raise node.span.error("this prior must describe one continuous number", "Normal(0, 1)")
        return law

    def _pooled(self, design: Design, law: Law) -> Value:
        """A term whose coefficients share a prior with unknown parameters: a group effect."""
        name = self.row(design.terms[0])
        value = self.parameters.effect(self.parameters.fresh(name), (len(design.names),), law, ())
        self.quantities.append(Quantity(name, value, "effect", tuple(map(self.row, design.names))))
        return apply("@", design.value, value)

    def _fixed(
        self,
        design: Design,
        batches: list[list[tuple[int, Law]]],
        marked: list[int],
        defaults: set[int],
    ) -> Value:
        """The coefficients, held as one PyMC variable for each kind of prior."""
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
        coefficients = take(apply("join", *parts), known(np.argsort(positions)))
        if marked:
            transform = orthogonalizer(design, [kept.index(j) for j in marked if j in kept])
            matrix = transform.toarray() if len(kept) <= 200 else transform
            coefficients = apply("@", known(matrix), coefficients)
        names = tuple(map(self.row, design.names))
        self.quantities.append(Quantity(f"{name}_coefficients", coefficients, "parameter", names))
        self.scope.learned[name, "coefficients"] = (design.names, coefficients)
        return apply("@", design.value, coefficients)

    def _group(self, group: GroupTerm) -> list[Value]:
        span = self.statement.right.span
        axis, codes = grouping(self.scope, group, self.length)
        if len(axis.labels) < 2:
            raise span.error(f"`{axis.name}` has one level only", "drop its group term", DataError)
        design = build_design(self.scope, group.terms, self.length, span)
        defaults = None
        sds = []
        for j, name in enumerate(design.names):
            key, written = (
                f"sd({name}|{axis.name})",
                "1" if name == "Intercept" else design.terms[j],
            )
            if any(self.row(key) in quantity.rows for quantity in self.quantities):
                raise span.error(
                    f"`{name}` varies by `{axis.name}` twice", f"write (0 + x | {axis.name})"
                )
            aliases = (f"{name}|{axis.name}", f"{written}|{axis.name}", f"({written}|{axis.name})")
            given = node = self.given(key, *aliases)
            if node is None:
                defaults = defaults or group_priors(design, self.units)
                node = self.choose(key, defaults[j])
            law = self._scalar_law(node)
            check_is_scale(law)
            row = self.row(key)
            sds.append(self.parameters.add(row, (), law, rows=(row,), default=given is None))
            self.quantities.append(Quantity(row, sds[-1], "parameter"))
        names = [self.row(f"{name}|{axis.name}") for name in design.names]
        count = len(axis.labels)
        if group.correlated and len(sds) > 1:
            factor = apply(
                "*", apply("columns", apply("list", *sds)), self._correlations(design, axis)
            )
            effects = self.parameters.correlated(names[0], factor, count, axis, span)
        else:
            draws = [self.parameters.standard_normal(f"{n}_z", count, axis, span) for n in names]
            effects = [apply("*", sd, draw) for sd, draw in zip(sds, draws, strict=True)]
        self.quantities += [
            Quantity(name, with_axes(effect, (axis,)), "effect")
            for name, effect in zip(names, effects, strict=True)
        ]
        self.scope.learned[self.statement.name, group] = (axis, effects)
        return group_terms(design, effects, codes)

    def _correlations(self, design: Design, axis: Axis) -> Value:
        size, span = len(design.names), self.statement.right.span
        if size > _MOST_CORRELATED:
            raise span.error(
                f"{size} correlated effects by `{axis.name}` are past the limit of "
                f"{_MOST_CORRELATED}",
                f"write (1 | {axis.name}:factor) for a factor's levels",
            )
        key = f"cor({','.join(design.names)}|{axis.name})"
        node = self.given(key) or self.choose(key, "LKJ(2)")
        assert isinstance(node, Call)
        if node.function == "LKJ":
            eta = bind_law(self.scope, node, outermost="LKJ").arguments.get("eta", known(1.0))
            factor = self.parameters.correlation_factor(self.row(key), size, eta, node.span)
        else:
            law = self._scalar_law(node)
            ends = [end.array if isinstance(end, Known) else np.inf for end in support(law)]
            if size > 2 or np.abs(ends).max() > 1:
                raise node.span.error("this prior does not describe correlations", "write LKJ(2)")
            partial = self.parameters.add(
                self.parameters.fresh(f"{self.row(key)}_partial"), (1,), law
            )
            log_rest = apply("log1p", apply("neg", apply("**", partial, 2.0)))
            factor = triangular_factor(partial, log_rest, size)
        matrix = apply("@", factor, apply("transpose", factor))
        for i, j in combinations(range(size), 2):
            row = self.row(f"cor({design.names[i]},{design.names[j]}|{axis.name})")
            self.quantities.append(Quantity(row, element(matrix, i, j), "parameter"))
        return factor


def grouping(scope: Scope, group: GroupTerm, length: int) -> tuple[Axis, Known]:
    """The groups that occur in the data, and each row's."""
    factors = [scope.factor(factor.operand) for factor in group.by]
    codes, labels = np.zeros(length, dtype=np.int64), [""]
    for written, factor in zip(group.by, factors, strict=True):
        if len(factor.values) != length:
            raise written.operand.span.error(
                f"`{written.name}` has {len(factor.values):,} values, not {length:,}",
                "give every column the same length",
                DataError,
            )
        count = len(factor.levels)
        seen, codes = np.unique(codes * count + factor.values.astype(np.int64), return_inverse=True)
        labels = [f"{labels[cell // count]}:{factor.levels[cell % count]}" for cell in seen]
    axis = Axis(term_name(group.by), tuple(label[1:] for label in labels))
    return axis, known(codes, rows=True, columns=tuple(factor.name for factor in factors))


def group_terms(design: Design, effects: list[Value], codes: Known) -> list[Value]:
    return [
        take(effect, codes)
        if design.terms[j] == "Intercept"
        else apply("*", design.dense_column(j), take(effect, codes))
        for j, effect in enumerate(effects)
    ]
