"""What a law's arguments say of its shape and its support."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesfit.errors import DataError
from bayesfit.language.distributions import DISTRIBUTIONS
from bayesfit.language.syntax import Span
from bayesfit.model.bound import Law
from bayesfit.model.values import (
    Known,
    Shape,
    Value,
    apply,
    common_shape,
    describe,
    known,
    reported_at,
)


def make_law(name: str, span: Span, **arguments: Any) -> Law:
    values = {k: v if isinstance(v, Value) else known(v) for k, v in arguments.items()}
    return Law(DISTRIBUTIONS[name], values, span)


def law_shape(law: Law) -> tuple[Shape, Shape]:
    """The shape of the separate draws that the arguments describe, and that of one draw."""
    values, shapes = [], []
    lengths: list[int] = []
    for name, value in law.arguments.items():
        axes = min(law.distribution.axes(name), value.ndim)
        by_row = value.rows and value.ndim > axes
        values.append(replace(value, rows=by_row))
        shapes.append(value.shape[: value.ndim - axes])
        lengths += value.shape[value.ndim - axes :]
    if len(set(lengths)) > 1:
        raise law.span.error(
            f"the arguments of `{law.name}` differ in length: "
            + ", ".join(describe(value) for value in law.arguments.values()),
            kind=DataError,
        )
    event: Shape = tuple(lengths[:1]) if law.distribution.event_axes else ()
    for part in law.parts:
        batch, event = law_shape(part)
        if law.stacks_components:
            batch = batch[:-1]
        by_row = any(value.rows and value.shape[:1] == batch[:1] for value in part.values)
        columns = tuple(name for value in part.values for name in value.columns)
        levels = [value.axes for value in part.values if value.shape == batch and value.axes]
        values.append(Value(shape=batch, rows=by_row, columns=columns, axes=next(iter(levels), ())))
        shapes.append(batch)
    with reported_at(law.span):
        return common_shape(values, shapes), event


def domain_end(bound: float | str, arguments: Mapping[str, Value], beyond: float) -> Value:
    if bound == "last category":
        vector = next(arguments[n] for n in ("p", "logit_p", "cutpoints") if n in arguments)
        return known(vector.shape[-1] - ("cutpoints" not in arguments))
    return arguments.get(bound, known(beyond)) if isinstance(bound, str) else known(bound)


def support(law: Law) -> tuple[Value, Value]:
    """The least and the greatest value that the law can take."""
    domain = law.distribution.support
    arguments = dict(law.arguments)
    if law.distribution.unit_interval:
        arguments = {"lower": known(0.0), "upper": known(1.0)} | arguments
    lower, upper = (
        domain_end(domain.lower, arguments, -np.inf),
        domain_end(domain.upper, arguments, np.inf),
    )
    if not law.parts:
        return lower, upper
    inner_lower, inner_upper = support(law.parts[0])
    for part in law.parts[1:]:
        least, greatest = support(part)
        inner_lower = apply("minimum", inner_lower, least)
        inner_upper = apply("maximum", inner_upper, greatest)
    return apply("maximum", lower, inner_lower), apply("minimum", upper, inner_upper)


def fixed_support(law: Law) -> tuple[np.ndarray, np.ndarray]:
    """The same as numbers, with NaN for an end that depends on parameters."""
    lower, upper = (e.array if isinstance(e, Known) else np.array(np.nan) for e in support(law))
    return lower, upper
