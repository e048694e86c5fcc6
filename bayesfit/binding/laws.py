"""Distributions with their arguments bound, and the checks on what they are given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesfit.errors import DataError, listing
from bayesfit.language.distributions import BINARY, BOUND, NESTING_ARGUMENTS, Domain
from bayesfit.language.syntax import Call, Name, Node, Span
from bayesfit.language.vocabulary import components, distribution_of, written_arguments
from bayesfit.model.bound import Law
from bayesfit.model.laws import domain_end, support
from bayesfit.model.scope import Scope
from bayesfit.model.values import Known, Value, apply, known, reported_at

_SUM_TOLERANCE = 1e-6  # for shares that were stored in single precision


def bind_law(scope: Scope, call: Node, may_declare: bool = False) -> Law:
    """`may_declare` if `call` is a declaration that the caller handles, such as `Ordered`."""
    assert isinstance(call, Call)
    distribution = distribution_of(call)
    if distribution.declaration and not may_declare:
        raise call.name_span.error(
            f"`{call.function}` cannot stand here", "docs/language.md shows where it belongs"
        )
    arguments: dict[str, Value] = {}
    parts: list[Law] = []
    for name, node in written_arguments(call).items():
        if name in NESTING_ARGUMENTS:
            parts += [bind_law(scope, part) for part in components(node)]
            continue
        domain = BINARY if name == "event" else distribution.domain(name)
        if domain is BOUND and isinstance(node, Name) and scope.is_column(node):
            value = scope.read(node, allow_infinite=True)
        else:
            value = scope.evaluate(node)
        scope.check_finite(value, node, allow_infinite=domain is BOUND)
        if isinstance(value, Known):
            check_values(scope, value, domain, {}, node.span, f"`{name}` of {call.function}")
        elif name == "event":
            raise node.span.error("`event` must come from the data", "1 if seen, 0 if censored")
        axes = distribution.axes(name)
        if value.ndim < axes and not (name in ("mu", "sigma", "tau") and axes == 1):
            wanted = ("a vector", "a matrix")[axes - 1]
            raise node.span.error(f"`{name}` of {call.function} must be {wanted}", "write [a, b]")
        if isinstance(value, Known) and name in ("p", "w") and axes:
            _check_shares(value.array.sum(axis=-1), node.span)
        if domain is not BOUND or not _is_no_bound(value, name):
            arguments[name] = value
    law = Law(distribution, arguments, call.span, tuple(parts))
    _check_parts(law)
    return parts[0] if parts and not arguments and not distribution.declaration else law


def _is_no_bound(value: Value, name: str) -> bool:
    beyond = -np.inf if name == "lower" else np.inf
    return isinstance(value, Known) and value.ndim == 0 and value.array == beyond


def _check_shares(totals: np.ndarray, span: Span) -> None:
    if (wrong := np.abs(totals - 1) > _SUM_TOLERANCE).any():
        raise span.error(
            f"these probabilities sum to {totals[wrong].flat[0]:.7g}, not 1",
            "write thirds and the like as 1/3",
        )


def _check_parts(law: Law) -> None:
    lower, upper = law.arguments.get("lower"), law.arguments.get("upper")
    if isinstance(lower, Known) and isinstance(upper, Known):
        with reported_at(law.span):
            apart = apply("<=" if law.core.distribution.discrete else "<", lower, upper)
        if isinstance(apart, Known) and not apart.array.all():
            raise law.span.error("`lower` must be below `upper`", "swap them")
    if law.distribution.mixture and law.parts and "w" in law.arguments:
        if law.arguments["w"].shape[-1] != len(law.parts) > 1:
            raise law.span.error("a Mixture needs one weight for each component", "[w, 1 - w]")
        if len({part.core.distribution.discrete for part in law.parts}) > 1:
            raise law.span.error("a Mixture cannot mix counts with continuous values")
    if (
        law.distribution.truncates or law.distribution.censors
    ) and law.core.distribution.event_axes:
        raise law.span.error(f"`{law.name}` takes a distribution of single numbers")


def check_values(
    scope: Scope,
    value: Known,
    domain: Domain,
    arguments: Mapping[str, Value],
    span: Span,
    what: str,
    exempt: Any = False,
) -> None:
    """Refuses the first number outside `domain`, by column and row."""
    array = value.array
    bad = array != np.round(array) if domain.whole else np.zeros((), dtype=bool)
    ends = ((domain.lower, -np.inf, np.less), (domain.upper, np.inf, np.greater))
    for end, beyond, outside in ends:
        limit = domain_end(end, arguments, beyond)
        if isinstance(limit, Known) and np.isfinite(limit.array).any():
            edge = limit.array[:, None] if limit.rows and array.ndim == 2 else limit.array
            bad = bad | outside(array, edge)
            if not domain.closed:
                bad = bad | (array == edge)
    if (bad := bad & ~np.asarray(exempt)).any():
        number, where = scope.first_fault(value, bad)
        subject = f"{listing(value.columns)} gives" if value.columns else "this is"
        raise span.error(
            f"{subject} {number:.10g}{where}, but {what} must be {domain.words}",
            "correct the value, or choose a distribution that allows it",
            DataError,
        )


def check_observed(scope: Scope, value: Known, law: Law, span: Span, exempt: Any = False) -> None:
    """Refuses observations that the law could not give, whatever its parameters."""
    distribution, arguments = law.distribution, law.arguments
    what = f"a value of {law.name}"
    check_values(scope, value, distribution.support, arguments, span, what, exempt)
    if distribution.mixture and law.parts:
        ends = {k: v for k, v in zip(("lower", "upper"), support(law), strict=True) if not v.ndim}
        whole = law.core.distribution.discrete
        words = "a whole number that a component can give" if whole else "in a component's range"
        check_values(scope, value, Domain(words, "lower", "upper", whole=whole), ends, span, what)
    elif law.parts:
        for name in ("lower", "upper") if distribution.censors else ():
            if isinstance(edge := arguments.get(name), Known):
                exempt = exempt | ((value.array == edge.array) & (value.array % 1 == 0))
        check_observed(scope, value, law.parts[0], span, exempt)
    total = known(1.0) if distribution.simplex else arguments.get("n")
    if distribution.event_axes and isinstance(total, Known):
        totals = value.array.sum(axis=-1)
        if (wrong := np.abs(totals - total.array) > _SUM_TOLERANCE).any():
            number, where = scope.first_fault(replace(value, array=totals), wrong)
            raise span.error(
                f"{listing(value.columns)} sums to {number:.10g}{where}, but for {law.name} "
                f"it must sum to {np.broadcast_to(total.array, totals.shape)[wrong][0]:.10g}",
                "correct the values",
                DataError,
            )
