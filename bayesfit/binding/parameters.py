"""Declarations to parameters: choices, covariance matrices, group effects and all the rest."""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from bayesfit import limits
from bayesfit.language.syntax import Node, Operation, Span
from bayesfit.language.vocabulary import written_arguments
from bayesfit.model.bound import Circle, Law, Parameter, Quantity
from bayesfit.model.laws import fixed_support, make_law, support
from bayesfit.model.scope import Scope
from bayesfit.model.values import (
    Apply,
    Axis,
    Known,
    Shape,
    Unknown,
    Value,
    apply,
    axis_labels,
    column,
    element,
    is_operation,
    known,
    reshape,
    take,
    unknown,
    with_axes,
)

Axes = tuple[Axis | None, ...]
_NEVER_NEGATIVE = ("exp", "sqrt", "abs", "relu", "invlogit", "softmax")
_SUM_TOLERANCE = 1e-3  # for probabilities that were typed to a few places


class Parameters:
    """Collects the free variables of a model. Each method gives what the user named."""

    def __init__(self, taken: set[str], signed_scales: bool = False) -> None:
        self.found: dict[str, Parameter] = {}
        self.log_jacobians: list[Value] = []
        self._taken, self._signed_scales = taken, signed_scales

    def fresh(self, name: str) -> str:
        """A name for a variable of our own, which none of the user's has."""
        while name in self._taken or name in self.found:
            name += "_"
        return name

    def add(self, name: str, shape: Shape, law: Law, axes: Axes = (), **facts: Any) -> Value:
        for part in law.walk():
            if not part.distribution.as_prior:
                raise part.span.error(f"`{part.name}` describes data, and cannot be a prior")
        if prod(shape) + sum(p.size for p in self.found.values()) > limits.PARAMETERS:
            raise too_many_parameters(law.span)
        axes = axes if any(axes) else ()
        self.found[name] = Parameter(name, shape, law, axes=axes, **facts)
        return unknown(name, shape, axes)

    def _choice(self, name: str, shape: Shape, law: Law, axes: Axes, states: range) -> Value:
        choices = [p for p in self.found.values() if p.role == "choice"]
        digits = prod(shape) * np.log(len(states))
        digits += sum(p.size * np.log(len(p.states)) for p in choices)
        if digits > np.log(limits.CHOICE_COMBINATIONS + 0.5):
            raise law.span.error(
                "the discrete parameters have more than the limit of "
                f"{limits.CHOICE_COMBINATIONS:,} combinations",
                "list fewer candidates; for an unknown class in each row, use a Mixture",
            )
        return self.add(name, shape, law, axes, role="choice", states=tuple(states))

    def listed(self, scope: Scope, name: str, shape: Shape, axes: Axes, call: Node) -> Quantity:
        """A `Choice`, and its candidates."""
        listed = written_arguments(call)["candidates"]
        assert isinstance(listed, Operation)
        numbers = [scope.data(node) for node in listed.operands]
        if not numbers or any(number.shape for number in numbers):
            raise listed.span.error("`Choice` takes single numbers", "{0.5: 0.8, 0.6: 0.2}")
        candidates = np.array([number.array for number in numbers])
        shares = np.full(len(candidates), 1 / len(candidates))
        if listed.symbol == "dict":
            candidates, shares = candidates[::2], candidates[1::2]
        if len(set(candidates)) < len(candidates):
            raise listed.span.error("a candidate is listed twice", "list each once")
        if (shares < 0).any() or abs(shares.sum() - 1) > _SUM_TOLERANCE:
            raise listed.span.error(
                f"the probabilities must be 0 or more and sum to 1, not {shares.sum():.6g}",
                "write thirds and the like as 1/3",
            )
        law = make_law("Categorical", call.span, p=shares / shares.sum())
        index = self._choice(self.fresh(f"{name}_index"), shape, law, axes, range(len(shares)))
        value = with_axes(apply("take", known(candidates), index), axes)
        return Quantity(name, value, "choice", candidates=tuple(candidates))

    def discrete(self, name: str, shape: Shape, law: Law, axes: Axes) -> Quantity:
        """A parameter with a discrete prior, and its candidates."""
        lower, upper = fixed_support(law)
        if not (np.isfinite(lower).all() and np.isfinite(upper).all()):
            raise law.span.error(
                f"`{name}` is not in the data, so it is a parameter, and `{law.name}` gives it "
                "no fixed, finite list of values",
                "if it is data, check its spelling; if not, list its candidates with Choice({...})",
            )
        least = int(np.ceil(lower.min()))
        states = range(least, min(int(upper.max()), least + limits.CHOICE_COMBINATIONS) + 1)
        value = self._choice(name, shape, law, axes, states)
        return Quantity(name, value, "choice", candidates=tuple(np.array(states, dtype=float)))

    def ordered(self, name: str, shape: Shape, law: Law, axes: Axes, **facts: Any) -> Value:
        ends = [end.item() if end.size == 1 else None for end in fixed_support(law)]
        if len(shape) != 1 or law.core.distribution.discrete:
            raise law.span.error(
                "`Ordered` makes a vector of continuous values", f"{name}[3] ~ ..."
            )
        if ends not in ([0, np.inf], [-np.inf, np.inf]):
            raise law.span.error(
                "`Ordered` takes a distribution on all numbers, or all positive ones"
            )
        return self.add(name, shape, law, axes, **facts)

    def angle(self, name: str, shape: Shape, law: Law, axes: Axes, turn: np.ndarray) -> Quantity:
        """It is held less its `turn`, which moves the cut in its circle by that much."""
        lower, upper = fixed_support(law)
        if law.distribution.circular:
            centre = apply("+", law.arguments.get("mu", 0.0), known(-turn))
            law = replace(law, arguments={**law.arguments, "mu": centre})
        value = with_axes(apply("+", self.add(name, shape, law, axes), known(turn)), axes)
        parts = (lower, upper - lower, turn)
        circle = Circle(*(np.broadcast_to(part, shape) for part in parts))
        return Quantity(name, value, "parameter", circle=circle)

    def standard_normal(self, name: str, length: int, axis: Axis | None, span: Span) -> Value:
        law = make_law("Normal", span, mu=0.0, sigma=1.0)
        return self.add(self.fresh(name), (length,), law, (axis,), role="effect")

    def correlated(
        self, name: str, factor: Value, length: int, axis: Axis | None, span: Span
    ) -> list[Value]:
        """Columns of effects with mean zero and covariance `factor @ factor.T`."""
        size = factor.shape[0]
        draws = [self.standard_normal(f"{name}_z{k}", length, axis, span) for k in range(size)]
        return [
            apply("+", *(apply("*", element(factor, j, k), draws[k]) for k in range(j + 1)))
            for j in range(size)
        ]

    def effect(self, name: str, shape: Shape, law: Law, axes: Axes) -> Value:
        """A group effect, held as `location + scale * draw` wherever its law allows."""
        distribution, arguments = law.distribution, dict(law.arguments)
        first = axes[0] if axes else None
        if "cov" in distribution.arguments and len(shape) <= 2:
            mean = arguments.get("mu", known(0.0))
            if len(shape) == 1 and (split := _fixed_precision(arguments.get("tau"))):
                fixed = replace(law, arguments={"mu": known(np.zeros(shape)), "tau": split[0]})
                draw = self.add(self.fresh(f"{name}_z"), shape, fixed, role="effect")
                return with_axes(
                    apply("+", mean, apply("*", apply("**", split[1], -0.5), draw)), axes
                )
            factor = self._factor(law)
            if factor.ndim == 2 and len(shape) == 1:
                draw = self.standard_normal(f"{name}_z", shape[0], None, law.span)
                return with_axes(apply("+", mean, apply("@", factor, draw)), axes)
            if factor.ndim == 2:
                columns = self.correlated(name, factor, shape[0], first, law.span)
                centred = [apply("+", _column(mean, j), c) for j, c in enumerate(columns)]
                return with_axes(apply("columns", *centred), axes)
        if (
            not distribution.scale
            or "lam" in arguments
            or ("tau" in arguments and "sigma" in arguments)
        ):
            return self.add(name, shape, law, axes, role="other effect")
        location = arguments.pop(distribution.location, known(0.0))
        scale = arguments.pop(distribution.scale, known(1.0))
        scale = self._never_negative(scale)
        if "tau" in arguments:
            scale = apply("**", self._never_negative(arguments.pop("tau")), -0.5)
        if not distribution.gaussian:
            arguments |= {distribution.location: known(0.0), distribution.scale: known(1.0)}
            standard = replace(law, arguments=arguments)
            draw = self.add(self.fresh(f"{name}_z"), shape, standard, axes, role="other effect")
        elif len(shape) == 1:
            draw = self.standard_normal(f"{name}_z", shape[0], first, law.span)
        elif len(shape) == 2 and (location.shape or scale.shape or not any(axes[1:])):
            parts = [
                replace(law, arguments={"mu": _column(location, j), "sigma": _column(scale, j)})
                for j in range(shape[1])
            ]
            columns = [
                self.effect(f"{name}_{j}", shape[:1], part, (first,))
                for j, part in enumerate(parts)
            ]
            return with_axes(apply("columns", *columns), axes)
        else:
            draw = self.standard_normal(f"{name}_z", prod(shape), _cells(axes, shape), law.span)
        value = apply("+", location, apply("*", scale, draw))
        value = apply("exp", value) if distribution.logarithmic else value
        return with_axes(value if value.shape == shape else reshape(value, shape), axes)

    def _never_negative(self, scale: Value) -> Value:
        """`location + scale * draw` would take a negative scale, which the law itself does not.
        Where the sign is one parameter's, its prior is cut off at 0; elsewhere the density is.
        """
        doubtful = [] if self._signed_scales else self._signs(scale)
        if len(doubtful) == 1 and isinstance(leaf := doubtful[0], Unknown):
            parameter = self.found[leaf.name]
            if parameter.role == "continuous" and not parameter.law.unknowns:
                self.found[leaf.name] = replace(parameter, law=as_scale(parameter.law))
                return scale
        return apply("**", apply("sqrt", scale), 2.0) if doubtful else scale

    def _signs(self, value: Value) -> list[Value]:
        """The factors of `value` that may be negative."""
        if isinstance(value, Known):
            return [] if value.array.min() >= 0 else [value]
        if isinstance(value, Unknown):
            return self._signs(support(self.found[value.name].law)[0]) and [value]
        assert isinstance(value, Apply)
        first, last = value.operands[0], value.operands[-1]
        is_even = value.operation == "**" and isinstance(last, Known) and not (last.array % 2).any()
        if is_even or value.operation in _NEVER_NEGATIVE:
            return []
        if value.operation in ("take", "**", "flatten", "reshape"):
            return self._signs(first)
        signs = [sign for operand in value.operands for sign in self._signs(operand)]
        if value.operation in ("*", "/"):
            return signs
        return [value] if signs or value.operation not in ("+", "list", "columns", "@") else []

    def _factor(self, law: Law) -> Value:
        arguments = law.arguments
        if "chol" in arguments:
            return arguments["chol"]
        if "cov" not in arguments and "tau" not in arguments:
            raise law.span.error("`MvNormal` needs `cov`", "write MvNormal(mu, cov)")
        matrix = arguments["cov"] if "cov" in arguments else apply("inverse", arguments["tau"])
        if isinstance(matrix, Apply) and is_operation(matrix.operands[-1], "transpose"):
            return matrix.operands[0]  # a Covariance, which is built from its factor
        return apply("cholesky", matrix)


def _fixed_precision(matrix: Value | None) -> tuple[Known, Value] | None:
    """A known matrix and the number that multiplies it. Kept as it is, it stays sparse."""
    if isinstance(matrix, Known):
        return (replace(matrix, rows=False), known(1.0)) if matrix.ndim == 2 else None
    if not (isinstance(matrix, Apply) and matrix.operation in ("*", "/")):
        return None
    inner, *numbers = sorted(matrix.operands, key=lambda operand: -operand.ndim)
    is_divisor = matrix.operation == "/" and inner is not matrix.operands[0]
    if is_divisor or any(n.ndim for n in numbers) or not (found := _fixed_precision(inner)):
        return None
    return found[0], apply(matrix.operation, found[1], *numbers)


def _cells(axes: Axes, shape: Shape) -> Axis:
    """One axis over all the cells of an array."""
    labels = map(", ".join, product(*axis_labels(shape, axes)))
    return Axis(", ".join(axis.name for axis in axes if axis), tuple(labels))


def _column(value: Value, position: int) -> Value:
    """The part of an argument that broadcasts to one column of a matrix."""
    if value.ndim == 0:
        return value
    position = min(position, value.shape[-1] - 1)
    return take(value, known(position)) if value.ndim == 1 else column(value, position)


def as_scale(law: Law) -> Law:
    """The prior of a standard deviation, cut off at 0."""
    lower, upper = support(law)
    if law.core.distribution.discrete or (isinstance(upper, Known) and (upper.array <= 0).any()):
        raise law.span.error(
            "the prior of a standard deviation must be continuous, and allow positive numbers",
            "such as HalfNormal(1)",
        )
    if not isinstance(lower, Known) or (lower.array >= 0).all():
        return law
    if law.distribution.improper:
        return make_law("HalfFlat", law.span)
    if law.distribution.increasing:
        return replace(law, parts=(as_scale(law.parts[0]),))
    if law.distribution.truncates or law.distribution.uniform:
        return replace(law, arguments={**law.arguments, "lower": apply("maximum", lower, 0.0)})
    return replace(make_law("Truncated", law.span, lower=0.0), parts=(law,))


def too_many_parameters(span: Span) -> Exception:
    return span.error(f"the model has more than the limit of {limits.PARAMETERS:,} parameters")
