"""Draws of the parameters from their priors, each given those before it."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesfit.model.bound import Bound, Parameter
from bayesfit.model.evaluate import Draws, Evaluator
from bayesfit.model.laws import law_shape
from bayesfit.model.outcomes import Outcomes

_MOST_REJECTIONS = 2_000  # rounds, enough where one draw in a hundred is in order


def prior_draws(
    parameters: Sequence[Parameter],
    count: int,
    generator: np.random.Generator,
    fixed: Mapping[str, np.ndarray] | None = None,
) -> dict[str, np.ndarray]:
    """NaN where a prior is flat. `fixed` values take the draws' place, where they are not NaN."""
    found: dict[str, np.ndarray] = {}
    for parameter in parameters:
        given = (fixed or {}).get(parameter.name, np.full(parameter.shape, np.nan))
        drawn = np.zeros((count, *parameter.shape))
        if np.isnan(given).any():
            drawn = _draw(parameter, found, count, generator)
        found[parameter.name] = np.where(np.isnan(given), drawn, given)
    return found


def _draw(
    parameter: Parameter, earlier: Draws, count: int, generator: np.random.Generator
) -> np.ndarray:
    ordered = parameter.law.distribution.increasing
    law = parameter.law.parts[0] if ordered else parameter.law
    described, event = law_shape(law)
    outcomes = Outcomes(law, parameter.shape[: len(parameter.shape) - len(event)])
    drawn = outcomes.random(earlier, count, generator)
    if not ordered:
        return drawn
    if not described:  # elements with one distribution may be put in order; others must come so
        return np.sort(drawn)
    for _ in range(_MOST_REJECTIONS):
        if not (disordered := (np.diff(drawn) < 0).any(axis=-1, keepdims=True)).any():
            return drawn
        drawn = np.where(disordered, outcomes.random(earlier, count, generator), drawn)
    raise law.span.error(
        "draws from this prior are almost never in order", "give its elements one distribution"
    )


def reported(bound: Bound, draws: Draws, count: int) -> dict[str, np.ndarray]:
    """The draws of each row of the tables, by its name."""
    quantities = sorted(bound.quantities, key=lambda quantity: quantity.kind == "effect")
    arrays = Evaluator([quantity.value for quantity in quantities])(draws, count)
    return {
        row: values
        for quantity, array in zip(quantities, arrays, strict=True)
        for row, values in zip(
            quantity.rows, array.reshape(count, -1).T[quantity.positions], strict=True
        )
    }
