"""The units in which a `linear()` is measured, read from how the model uses it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesfit.language.distributions import DISTRIBUTIONS
from bayesfit.language.spec import Spec
from bayesfit.language.syntax import Call, Name, Node, Operation, Statement
from bayesfit.language.vocabulary import written_arguments
from bayesfit.model.scope import Scope
from bayesfit.model.values import Known

_TO_PROBABILITY = ("invlogit", "invprobit", "invcloglog", "softmax")
_LOG_ODDS_ARGUMENTS = ("logit_p", "eta")
_SPREAD_ARGUMENTS = ("sigma", "b", "s")
_MEANS = ("mu", "scale", "beta", "p")
_CONSTANT = 1e-14  # a standard deviation below this share of the mean is rounding error
_SMALL_MEAN = 0.1  # stands in for a mean of 0, which has no logarithm
_VAGUE_LOG_SPREAD = 3.0  # where the model does not show the size of what is exponentiated


@dataclass(frozen=True)
class Units:
    """Where a predictor's values lie, and how far they vary, on its link's scale."""

    link: Literal["identity", "log", "logit"]
    centre: float = 0.0
    spread: float = 1.0


def moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    """The mean, and a standard deviation that is never zero."""
    weights = None if values.ndim != 1 else weights
    mean = float(np.average(values, weights=weights))
    sd = float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))
    return mean, sd if sd > _CONSTANT * abs(mean) else abs(mean) or 1.0


def _uses(spec: Spec, name: str, seen: set[str]) -> Iterator[tuple[list[Node], Statement]]:
    """Each path from a use of `name` up to a `~` line, through any named quantities."""

    def paths(node: Node) -> Iterator[list[Node]]:
        if isinstance(node, Name) and node.name == name:
            yield [node]
        for child in node.children:
            yield from ([*path, node] for path in paths(child))

    for statement in spec.statements:
        for path in paths(statement.right):
            if statement.random:
                yield path, statement
            elif statement.name not in seen:
                seen.add(statement.name)
                for rest, line in _uses(spec, statement.name, seen):
                    yield [*path, *rest], line


def _step(node: Node) -> str:
    return node.symbol if isinstance(node, Operation) else getattr(node, "function", "")


def response_of(spec: Spec, name: str, observed: set[str]) -> Statement | None:
    """The first observed line that depends on `name`, directly or through a prior."""
    for _, line in _uses(spec, name, set()):
        if line.name in observed:
            return line
        if line.name != name and (found := response_of(spec, line.name, observed)):
            return found
    return None


def infer_units(
    scope: Scope, spec: Spec, name: str, observed: set[str], response: Callable[[Statement], Known]
) -> Units | None:
    """None if the model gives no hint."""
    for path, line in _uses(spec, name, set()):
        if line.name in observed and (units := _along(scope, path, line, response(line))):
            return units
    return None


def _along(scope: Scope, path: list[Node], line: Statement, response: Known) -> Units | None:
    top = next(i for i, node in enumerate(path) if _step(node) in DISTRIBUTIONS)
    law = path[top]
    assert isinstance(law, Call)
    argument = next(k for k, node in written_arguments(law).items() if node is path[top - 1])
    steps = [(node, below) for below, node in itertools.pairwise(path[:top]) if _step(node)]
    beside: list[Node] = []
    while steps and _step(steps[0][0]) in ("+", "neg", "columns", "list"):
        node, below = steps.pop(0)
        beside += [n for n in node.children if n is not below and _step(node) == "+"]
    first = _step(steps[0][0]) if steps else ""
    if first in _TO_PROBABILITY or (not steps and argument in _LOG_ODDS_ARGUMENTS):
        return Units("logit")
    values = response.array
    if DISTRIBUTIONS[law.function].logarithmic:
        values = np.log(values[values > 0]) if (values > 0).any() else np.zeros(1)
    mean, sd = moments(values, scope.rows.weights_for(response.columns, values.size))
    plain = all(_step(node) in ("*", "/", "+") for node, _ in steps[first == "exp" :])
    if first == "exp":
        is_rate = argument == DISTRIBUTIONS[law.function].rate
        divisions = sum(_step(node) == "/" and node.children[1] is below for node, below in steps)
        sign = (-1) ** (divisions + is_rate)
        size = sd if argument in _SPREAD_ARGUMENTS else abs(mean) if argument in _MEANS else 1.0
        written = written_arguments(law).get("n") if argument == "p" else None
        if written and isinstance(trials := scope.evaluate(written), Known):
            size /= float(np.mean(trials.array)) or 1.0
        size = abs(mean) if is_rate else size
        centre = sign * np.log(size or _SMALL_MEAN)
        return Units("log", centre) if plain else Units("log", spread=_VAGUE_LOG_SPREAD)
    if not steps:
        return Units("identity", sd if argument in _SPREAD_ARGUMENTS else mean, sd)
    for node in beside:
        subject = node.children[0] if _step(node) == "neg" else node
        if scope.is_column(subject):
            return Units("identity", *moments(scope.data(subject).array, None))
    return Units("identity", mean, max(sd, abs(mean))) if plain else None
