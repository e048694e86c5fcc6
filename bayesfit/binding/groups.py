"""A formula's group term to parameters: its effects, their standard deviations and correlations."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from bayesfit.binding.default_priors import group_priors, marked_columns, orthogonalizer, unmarked
from bayesfit.binding.design import Design, build_design
from bayesfit.binding.expressions import Scope
from bayesfit.binding.laws import bind_law
from bayesfit.binding.parameters import as_scale, triangular_factor
from bayesfit.binding.recentring import Recentring, find_recentring
from bayesfit.errors import DataError
from bayesfit.language.formula import GroupTerm, term_name
from bayesfit.language.syntax import Call, Node
from bayesfit.model.bound import Quantity
from bayesfit.model.laws import support
from bayesfit.model.values import Axis, Known, Value, apply, known, take, with_axes

if TYPE_CHECKING:
    from bayesfit.binding.linear import LinearBinder

_MOST_CORRELATED = 12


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


class GroupBinder:
    def __init__(self, owner: "LinearBinder", group: GroupTerm) -> None:
        self.owner, self.group, self.scope = owner, group, owner.scope
        self.parameters, self.span = owner.parameters, owner.statement.right.span
        self.axis, self.codes = grouping(self.scope, group, owner.length)
        if len(self.axis.labels) < 2:
            raise self.span.error(
                f"`{self.axis.name}` has one level only", "drop its group term", DataError
            )
        self.design = build_design(self.scope, group.terms, owner.length, self.span)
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

    def bind(self) -> list[Value]:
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
        count = len(axis.labels)
        if self.is_correlated:
            correlations = self._correlations()
            factor = apply("*", apply("columns", apply("list", *sds)), correlations)
            effects = self.parameters.correlated(names[0], factor, count, axis, self.span)
            self._report(sds, correlations, apply("@", known(mixing), factor), is_plain)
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
        self.scope.learned[owner.statement.name, self.group] = (axis, basis, effects)
        return group_terms(design, effects, self.codes)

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
        recentring = find_recentring(self.scope, self.group.terms, self.design, marked)
        centred = recentring.applied(self.scope, self.design)
        return Basis(orthogonalizer(centred, marked).toarray(), recentring)

    def _correlations(self) -> Value:
        """Their Cholesky factor."""
        owner, row = self.owner, self.owner.row(self.cor_key)
        node = owner.given(self.cor_key) or owner.choose(self.cor_key, "LKJ(2)")
        assert isinstance(node, Call)
        if node.function == "LKJ":
            eta = bind_law(self.scope, node, outermost="LKJ").arguments.get("eta", known(1.0))
            return self.parameters.correlation_factor(row, self.size, eta, node.span)
        law = owner.scalar_law(node)
        ends = [end.array if isinstance(end, Known) else np.inf for end in support(law)]
        if self.size > 2 or np.abs(ends).max() > 1:
            raise node.span.error("this prior does not describe correlations", "write LKJ(2)")
        partial = self.parameters.add(self.parameters.fresh(f"{row}_partial"), (1,), law)
        log_rest = apply("log1p", apply("neg", apply("**", partial, 2.0)))
        return triangular_factor(partial, log_rest, self.size)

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
