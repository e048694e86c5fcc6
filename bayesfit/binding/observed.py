"""An observed line: its data held against the shape and the support of its law."""

from dataclasses import replace

import numpy as np

from bayesfit.binding.laws import check_observed
from bayesfit.errors import DataError
from bayesfit.language.syntax import Statement
from bayesfit.model.bound import Law, Observed
from bayesfit.model.laws import law_shape
from bayesfit.model.scope import Scope
from bayesfit.model.values import Known, Value, apply, common_shape, describe, known, reported_at


def observe(scope: Scope, line: Statement, value: Known, law: Law) -> Observed:
    for part in law.walk():
        if part.distribution.improper:
            raise part.span.error(f"`{part.name}` is a prior, and cannot describe data")
    batch, event = law_shape(law)
    if value.shape[value.ndim - len(event) :] != event:
        raise line.span.error(
            f"`{line.name}` has {describe(value)}, but each draw of {law.name} has {event[0]}",
            "gather the columns with columns(a, b)",
            DataError,
        )
    draws = value.shape[: value.ndim - len(event)]
    with reported_at(line.span):
        flat = [
            v
            for part in law.walk()
            for k, v in part.arguments.items()
            if not part.distribution.axes(k)
        ]
        stand_ins = [replace(value, shape=draws, rows=bool(draws)), *flat]
        if not law.stacks_components:
            common_shape(stand_ins)
        fits = (
            len(batch) <= len(draws) and common_shape([stand_ins[0], Value(shape=batch)]) == draws
        )
    if not fits:
        raise line.span.error(
            f"`{line.name}` has {describe(value)}, but its distribution describes "
            f"{' by '.join(map(str, batch))}",
            "they need the same length",
            DataError,
        )
    if not draws:
        value = replace(value, array=value.array[None], shape=(1, *value.shape), rows=False)
    law = censor_at_event(law, value)
    check_observed(scope, value, law, line.target.span)
    weights = scope.rows.weights_for(value.columns, value.shape[0]) if draws else None
    return Observed(line.name, replace(value, rows=True), law, weights, value.labels)


def stand_in(line: Statement, value: Known, law: Law) -> Observed:
    """A line whose response is yet to be simulated, so that `value` gives only its length."""
    batch, event = law_shape(law)
    if len(batch) == 1 and batch[0] not in (1, value.shape[0]):
        raise line.span.error(
            f"this describes {batch[0]:,} rows, not {value.shape[0]:,}",
            f"pass rows={batch[0]}",
            DataError,
        )
    shape = (value.shape[0], *(batch[1:] + event or value.shape[1:]))
    return Observed(line.name, known(np.ones(shape), rows=True, columns=value.columns), law)


def censor_at_event(law: Law, value: Known) -> Law:
    """`event=` as PyMC has it: a row without the event is censored at its own value."""
    if "event" not in law.arguments:
        return law
    arguments = dict(law.arguments)
    beyond = arguments.get("upper", known(np.inf))
    arguments["upper"] = apply("where", arguments.pop("event"), beyond, replace(value, rows=True))
    return replace(law, arguments=arguments)
