"""A formula's group term to parameters: its effects, their standard deviations and correlations."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from bayesfit.binding.correlations import Correlations, lkj, standard_deviations
from bayesfit.binding.default_priors import group_priors, marked_columns, orthogonalizer, unmarked
from bayesfit.binding.design import Coding, Design, build_design
from bayesfit.binding.laws import bind_law
from bayesfit.binding.linear_context import LinearContext
from bayesfit.binding.parameters import as_scale
from bayesfit.binding.recentring import Recentring, find_recentring
from bayesfit.errors import DataError
from bayesfit.language.formula import Factor, GroupTerm
from bayesfit.language.syntax import Call, Node
from bayesfit.model.bound import Quantity
from bayesfit.model.laws import fixed_support
from bayesfit.model.scope import Scope
from bayesfit.model.terms import Declared, Encoding, Equations, Term
from bayesfit.model.values import Axis, Known, Value, apply, known, take, with_axes

_MOST_CORRELATED = 12  # which already have 66 correlations to estimate


@dataclass(frozen=True, eq=False)
class Basis:
    """The columns whose effects have the priors: the user's own, or centred and uncorrelated."""

    transform: np.ndarray | None = None
    recentring: Recentring = field(default_factory=Recentring)

    def applied(self, scope: Scope, design: Design) -> Design:
        if self.transform is None:
            return design
        return replace(design, matrix=self.recentring.applied(scope, design).dense @ self.transform)

    def mixing(self, width: int) -> np.ndarray:
        """The matrix that turns those effects into the reported ones."""
        return (
            np.eye(width)
            if self.transform is None
            else self.recentring.mixing(width) @ self.transform
        )


GroupDesign = tuple[Design, Axis, Known]  # the columns, the groups that occur, and each row's


@dataclass(frozen=True, eq=False)
class GroupEffects(Term[GroupDesign]):
    """`effects` has a vector along `axis` for each column of the `basis`, with those `sds`.

    `reported` names the user's standard deviations, correlations and effects, in that order.
    """

    by: tuple[Factor, ...]
    axis: Axis
    coding: Coding
    basis: Basis
    effects: tuple[Value, ...]
    sds: tuple[Value, ...]
    correlations: Correlations | None
    reported: tuple[str, ...]

    def design(self, scope: Scope, length: int) -> GroupDesign:
        own, codes = scope.groups(self.by, length)
        return self.basis.applied(scope, build_design(scope, self.coding, length)), own, codes

    def summands(self, scope: Scope, design: GroupDesign) -> list[Value]:
        columns, own, codes = design
        return [
            effect
            if columns.terms[j] == "Intercept"
            else apply("*", columns.dense_column(j), effect)
            for j, effect in enumerate(scope.effects_by_row(self.effects, self.axis, own, codes))
        ]

    def equations(self, declared: Declared) -> Equations:
        size, arrays = len(self.effects), [declared[name] for name in self.reported]
        sds, effects = np.stack(arrays[:size], axis=-1), np.stack(arrays[-size:])
        if self.correlations:
            matrix = np.tile(np.eye(size), (len(sds), 1, 1))
            for (i, j), array in zip(combinations(range(size), 2), arrays[size:-size], strict=True):
                matrix[:, i, j] = matrix[:, j, i] = array
            if self.basis.transform is not None:
                unmixing = np.linalg.inv(self.basis.mixing(size))
                matrix = unmixing @ (sds[:, :, None] * matrix * sds[:, None]) @ unmixing.T
                # Far from the origin, rounding could leave it singular, and the effects lost.
                rounding = size * np.finfo(float).eps * (sds @ np.abs(unmixing.T)) ** 2
                matrix += rounding[:, None] * np.eye(size)
                sds, effects = standard_deviations(matrix), np.tensordot(unmixing, effects, 1)
            yield from self.correlations.matching(matrix)
        yield from zip((*self.sds, *self.effects), (*sds.T, *effects), strict=True)

    def encodings(self) -> Iterator[Encoding]:
        return self.coding.encodings()


def bind_groups(context: LinearContext) -> Iterator[tuple[GroupEffects, GroupDesign]]:
    return (_GroupBuilder(context, group).bind() for group in context.linear.formula.groups)


class _GroupBuilder:
    def __init__(self, owner: LinearContext, group: GroupTerm) -> None:
        self.owner, self.group, self.scope = owner, group, owner.scope
        self.parameters, self.span = owner.parameters, owner.span
        self.axis, self.codes = self.scope.groups(group.by, owner.length)
        if len(self.axis.labels) < 2:
            raise self.span.error(
                f"`{self.axis.name}` has one level only", "drop its group term", DataError
            )
        self.design = build_design(self.scope, Coding(group.terms, self.span), owner.length)
        self.size = len(self.design.names)
        self.is_correlated = group.correlated and self.size > 1
        if self.is_correlated and self.size > _MOST_CORRELATED:
            raise self.span.error(
                f"{self.size} correlated effects by `{self.axis.name}` are past the limit of "
                f"{_MOST_CORRELATED}",
                f"write (1 | {self.axis.name}:factor) for a factor's levels",
            )
        self.keys = [f"sd({name}|{self.axis.name})" for name in self.design.names]
        self.cor_key = f"cor({','.join(self.design.names)}|{self.axis.name})"

    def bind(self) -> tuple[GroupEffects, GroupDesign]:
        owner, axis = self.owner, self.axis
        given = [self._given_sd(j) for j in range(self.size)]
        marked = self._marked(given)
        basis = self._basis(marked)
        design, mixing = basis.applied(self.scope, self.design), basis.mixing(self.size)
        is_plain = (mixing == np.eye(self.size)).all(axis=1)
        defaults = group_priors(design, owner.units) if None in given else []
        sds = []
        for j, (key, node) in enumerate(zip(self.keys, given, strict=True)):
            prior = node or owner.choose(
                key, f"Orthogonal({defaults[j]})" if j in marked else defaults[j]
            )
            law = as_scale(owner.scalar_law(unmarked(prior)))
            row = owner.row(key)
            name, rows = (
                (row, (row,)) if is_plain[j] else (self.parameters.fresh(f"{row}_centred"), ())
            )
            sds.append(self.parameters.add(name, (), law, rows=rows, default=node is None))
        names = [owner.row(f"{name}|{axis.name}") for name in design.names]
        count, first, correlations = len(axis.labels), len(owner.quantities), None
        if self.is_correlated:
            correlations = self._correlations()
            factor = apply("*", apply("columns", apply("list", *sds)), correlations.factor)
            effects = self.parameters.correlated(names[0], factor, count, axis, self.span)
            self._report(sds, correlations.factor, apply("@", known(mixing), factor), is_plain)
        else:
            draws = [
                self.parameters.standard_normal(f"{n}_z", count, axis, self.span) for n in names
            ]
            effects = [apply("*", sd, draw) for sd, draw in zip(sds, draws, strict=True)]
            self._report_sds(sds)
        for name, weights in zip(names, mixing, strict=True):
            parts = (apply("*", w, effect) for w, effect in zip(weights, effects, strict=True) if w)
            owner.quantities.append(
                Quantity(name, with_axes(apply("+", *parts), (axis,)), "effect")
            )
        reported = tuple(quantity.name for quantity in owner.quantities[first:])
        held = (tuple(effects), tuple(sds), correlations)
        term = GroupEffects(self.group.by, axis, design.coding, basis, *held, reported)
        return term, (design, axis, self.codes)

    def _given_sd(self, j: int) -> Node | None:
        name, by = self.design.names[j], self.axis.name
        if any(self.owner.row(self.keys[j]) in q.rows for q in self.owner.quantities):
            raise self.span.error(f"`{name}` varies by `{by}` twice", f"write (0 + x | {by})")
        written = "1" if name == "Intercept" else self.design.terms[j]
        return self.owner.given(
            self.keys[j], f"{name}|{by}", f"{written}|{by}", f"({written}|{by})"
        )

    def _marked(self, given: list[Node | None]) -> list[int]:
        """The columns whose priors are about the effects at the columns' means. Defaults are,
        unless the user's priors describe the intercept at zero.
        """
        design, marked = self.design, marked_columns(given)
        if marked and not self.is_correlated:
            raise self.span.error("`Orthogonal` needs correlated effects", "write (x | g)")
        if not (self.is_correlated and design.numeric and "Intercept" in design.terms):
            return marked
        if given[design.terms.index("Intercept")] is None and not self.owner.given(self.cor_key):
            movable = design.linked | {"Intercept"}
            marked += [j for j, t in enumerate(design.terms) if t in movable and given[j] is None]
        return sorted(marked)

    def _basis(self, marked: list[int]) -> Basis:
        if not marked:
            return Basis()
        recentring = find_recentring(self.scope, self.design, marked)
        centred = recentring.applied(self.scope, self.design)
        return Basis(orthogonalizer(centred, marked).toarray(), recentring)

    def _correlations(self) -> Correlations:
        owner, row = self.owner, self.owner.row(self.cor_key)
        node = owner.given(self.cor_key) or owner.choose(self.cor_key, "LKJ(2)")
        assert isinstance(node, Call)
        if node.function == "LKJ":
            return lkj(
                self.parameters, row, self.size, bind_law(self.scope, node, may_declare=True)
            )
        law = owner.scalar_law(node)
        if self.size > 2 or not (np.abs(fixed_support(law)) <= 1).all():
            raise node.span.error("this prior does not describe correlations", "write LKJ(2)")
        partial = self.parameters.add(self.parameters.fresh(f"{row}_partial"), (1,), law)
        log_rest = apply("log1p", apply("neg", apply("**", partial, 2.0)))
        return Correlations(self.size, partial, log_rest)

    def _report_sds(self, sds: list[Value]) -> None:
        rows = map(self.owner.row, self.keys)
        self.owner.quantities += [
            Quantity(r, sd, "parameter") for r, sd in zip(rows, sds, strict=True)
        ]

    def _report(
        self, sds: list[Value], correlations: Value, factor: Value, is_plain: np.ndarray
    ) -> None:
        """`factor @ factor.T` is the covariance of the reported effects."""
        sds, units = list(sds), []
        for j in range(self.size):
            row = take(correlations if is_plain[j] else factor, known(j))
            if not is_plain[j]:
                sds[j] = apply("sqrt", apply("@", row, row))
                row = apply("/", row, sds[j])
            units.append(row)
        self._report_sds(sds)
        names = self.design.names
        for i, j in combinations(range(self.size), 2):
            name = self.owner.row(f"cor({names[i]},{names[j]}|{self.axis.name})")
            self.owner.quantities.append(
                Quantity(name, apply("@", units[i], units[j]), "parameter")
            )
