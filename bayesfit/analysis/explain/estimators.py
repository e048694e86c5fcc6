"""The scikit-learn estimator that minimizes the same objective, where there is one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, isclose, prod
from typing import Any

import numpy as np

from bayesfit.analysis.explain import notation as m
from bayesfit.analysis.explain import terms as t
from bayesfit.analysis.explain.notation import Strength
from bayesfit.analysis.explain.roles import Roles
from bayesfit.analysis.explain.terms import Term
from bayesfit.binding.default_priors import unmarked
from bayesfit.errors import SpecError, listing
from bayesfit.language.distributions import REAL
from bayesfit.language.syntax import Name, Node, Operation, Statement
from bayesfit.language.vocabulary import distribution_of


@dataclass(frozen=True)
class Estimator:
    """A class in `sklearn.linear_model`, its settings, and the columns to give it."""

    name: str
    settings: tuple[tuple[str, Any], ...]
    columns: tuple[str, ...]

    def options(self, **values: float) -> dict[str, Any]:
        """The keyword arguments. `values` gives what a strength leaves open, such as `sigma`."""
        options = dict(self.settings)
        for key, setting in options.items():
            if isinstance(setting, Strength):
                if missing := [base.text for base, _ in setting.powers if base.text not in values]:
                    raise SpecError(f"`{key}` depends on {listing(missing)}; pass each by name")
                powers = (values[base.text] ** k for base, k in setting.powers)
                options[key] = setting.factor * prod(powers)
        return options

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={_spelt(value)}' for k, value in self.settings)})"


def _spelt(setting: Any) -> str:
    if isinstance(setting, Strength):
        return setting.of().text if setting.powers else f"{setting.factor:.10g}"
    return "np.inf" if setting == inf else repr(setting)


@dataclass(frozen=True)
class _Match:
    """The estimator's `option` is `factor * strength**exponent`, over n if it averages the loss."""

    name: str
    option: str = ""
    factor: float = 1.0
    exponent: int = 1
    averages: bool = False
    fixed: tuple[tuple[str, Any], ...] = ()


_LOGISTIC = {
    t.NO_PENALTY: _Match("LogisticRegression", fixed=(("C", inf),)),
    t.L2: _Match("LogisticRegression", "C", 0.5, -1),
    t.L1: _Match("LogisticRegression", "C", 1, -1, fixed=(("l1_ratio", 1), ("solver", "saga"))),
}
_MATCHES = {
    t.SQUARED_ERROR: {
        t.NO_PENALTY: _Match("LinearRegression"),
        t.L2: _Match("Ridge", "alpha"),
        t.L1: _Match("Lasso", "alpha", 0.5, averages=True),
    },
    t.ABSOLUTE_ERROR: {
        t.NO_PENALTY: _Match("QuantileRegressor", fixed=(("alpha", 0),)),
        t.L1: _Match("QuantileRegressor", "alpha", 0.5, averages=True),
    },
    t.POISSON_LOSS: {
        t.NO_PENALTY: _Match("PoissonRegressor", fixed=(("alpha", 0),)),
        t.L2: _Match("PoissonRegressor", "alpha", 2, averages=True),
    },
    t.CROSS_ENTROPY: _LOGISTIC,
    # Without a penalty, a softmax has no single best set of coefficients.
    t.SOFTMAX: {name: _LOGISTIC[name] for name in (t.L2, t.L1)},
}


class NoMatchError(Exception):
    """Holds the reason."""


_NOT_LINEAR = "its predictor is not a plain sum of columns times coefficients"
_ROUNDING = 1e-12  # between one strength written in two ways


@dataclass(frozen=True)
class _Coefficient:
    """`column` is None for an intercept."""

    prior: Statement
    column: str | None


def _flattened(roles: Roles, node: Node, operator: str) -> Iterator[Node]:
    inner = roles.inlined(node) if roles.unknowns(node) else node
    if isinstance(inner, Operation) and inner.symbol == operator:
        for operand in inner.operands:
            yield from _flattened(roles, operand, operator)
    else:
        yield inner


def _from_formula(roles: Roles, name: str) -> Iterator[_Coefficient]:
    formula = roles.linears[name].formula
    if roles.bound is None:
        raise NoMatchError("a formula's columns are known only from the data")
    if formula.offsets:
        raise NoMatchError("it has an offset")
    for row, prior in roles.spec.row_priors(name).items():
        yield _Coefficient(prior, None if row == "Intercept" else m.printable(row))


def _coefficients(roles: Roles, predictor: Node, axes: int) -> Iterator[_Coefficient]:
    """`axes` is 1 if each row's predictor has a value for each class, and otherwise 0."""
    priors = {prior.name: prior for prior in roles.priors if prior.row is None}
    for summand in _flattened(roles, predictor, "+"):
        if isinstance(summand, Name) and summand.name in roles.linears and not axes:
            yield from _from_formula(roles, summand.name)
            continue
        is_matrix = isinstance(summand, Operation) and summand.symbol == "@"
        factors = summand.children if is_matrix else list(_flattened(roles, summand, "*"))
        unknown = [factor for factor in factors if roles.unknowns(factor)]
        if len(unknown) != 1 or not isinstance(unknown[0], Name):
            raise NoMatchError(_NOT_LINEAR)
        prior, data = priors.get(unknown[0].name), [f for f in factors if f is not unknown[0]]
        if prior is None or len(prior.indices) != axes + is_matrix:
            raise NoMatchError(_NOT_LINEAR)
        if unknown[0] is not factors[-1] if is_matrix else data and axes:
            raise NoMatchError(_NOT_LINEAR)
        yield _Coefficient(prior, m.times(*map(m.written, data)).text if data else None)


def _check_classes(roles: Roles, coefficients: Sequence[_Coefficient]) -> None:
    """scikit-learn fits the classes that it sees, and gives two of them one set of coefficients."""
    values = [roles.value(each.prior.target) for each in coefficients]
    counts = {None if value is None else value.shape[-1] for value in values}
    if roles.bound is not None:
        counts.add(len(np.unique(roles.bound.observed[0].data)))
    if len(counts) > 1 or (counts.pop() or 0) < 3:
        raise NoMatchError("its softmax needs three or more classes, all seen in the data")


class Regression:
    """A loss of a linear predictor. `penalties` are scaled so that the loss has strength 1."""

    def __init__(self, roles: Roles, loss: Term, penalties: Sequence[Term]) -> None:
        self.roles, self.loss = roles, loss
        if loss.name not in _MATCHES or loss.predictor is None:
            raise NoMatchError("it has no linear model with this loss and link")
        found = list(_coefficients(roles, loss.predictor, loss.name == t.SOFTMAX))
        self.slopes = [each for each in found if each.column is not None]
        self.intercepts = [each for each in found if each.column is None]
        repeated = len({each.prior for each in found}) < len(found)
        wide = roles.bound is not None and roles.bound.observed[0].data.ndim > 1
        if repeated or wide or len(self.intercepts) > 1 or not self.slopes:
            raise NoMatchError(_NOT_LINEAR)
        if loss.name == t.SOFTMAX:
            _check_classes(roles, found)
        for each in found:
            law = distribution_of(unmarked(each.prior.right))
            if law.support is not REAL or law.declaration or "comp_dists" in law.arguments:
                raise NoMatchError(f"the prior of `{roles.label(each.prior)}` limits its range")
        if any(roles.unknowns(prior.right) for prior in roles.priors):
            raise NoMatchError("one prior depends on another parameter")
        self._penalties = {term.line: term for term in penalties}

    def mle(self) -> Estimator:
        return self._estimator(t.NO_PENALTY, Strength(), bool(self.intercepts))

    def map(self) -> Estimator:
        first = self._penalties[self.slopes[0].prior]
        if not all(_alike(self._penalties[each.prior], first) for each in self.slopes):
            raise NoMatchError("it gives all coefficients one L2 or L1 penalty, centred on 0")
        level = [self._penalties[each.prior] for each in self.intercepts]
        free = any(term.name == t.NO_PENALTY for term in level)
        if level and not free and not _alike(level[0], first):
            label = self.roles.label(level[0].line)
            raise NoMatchError(f"it leaves the intercept free; give `{label}` the prior Flat()")
        return self._estimator(first.name, first.strength, free)

    def _estimator(self, penalty: str, strength: Strength, free_intercept: bool) -> Estimator:
        if (match := _MATCHES[self.loss.name].get(penalty)) is None:
            raise NoMatchError("it does not pair this loss with this penalty")
        setting = Strength(match.factor) * strength**match.exponent
        if match.averages:
            setting *= self.roles.count(self.loss.line) ** -1
        settings = [(match.option, setting)] if match.option else []
        columns = [str(each.column) for each in self.slopes]
        if self.intercepts and not free_intercept:
            columns.append("a column of ones")
        intercept = [] if free_intercept else [("fit_intercept", False)]
        return Estimator(match.name, (*settings, *match.fixed, *intercept), tuple(columns))


def _alike(term: Term, other: Term) -> bool:
    """Whether both are the same plain penalty. An `Orthogonal` one is on other columns."""
    if term.name != other.name or term.name == t.NO_PENALTY:
        return term.name == other.name
    return (
        distribution_of(term.line.right).norm > 0
        and term.centred
        and term.uniform
        and term.strength.powers == other.strength.powers
        and isclose(term.strength.factor, other.strength.factor, rel_tol=_ROUNDING)
    )
