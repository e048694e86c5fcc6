"""What the checks of a fit draw: repeats of the data, prior draws, fitted values and residuals."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from bayesfit.analysis import lines
from bayesfit.analysis.uncertainty import posterior_draws, typical_draws
from bayesfit.model.bound import Law, Observed
from bayesfit.model.cutting import batch_of
from bayesfit.model.evaluate import Draws, Evaluator
from bayesfit.model.outcomes import Outcomes
from bayesfit.model.prior_draws import prior_draws, reported
from bayesfit.results.result import Result
from bayesfit.wrapping.forward import forward_draws
from bayesfit.wrapping.wrapped import Wrapped

_RANKED_AMONG = 200  # simulated outcomes, where a law has no distribution function
_DRAWN_CELLS = 10_000_000  # draws times rows, which bounds the time of a check
_FEWEST_AVERAGED, _MOST_AVERAGED = 20, 500  # draws; more would not change a plot
_FARTHEST_TAIL = 1e-16  # the least probability that can be taken from 1
MOST_DRAWS = 100_000  # that a user may ask for; each becomes a column or a copy of the data
MOST_SEED = 2**63  # a 64-bit integer


def _posterior_count(fit: Result) -> int:
    """Fewer draws for more rows, of which each then tells less."""
    rows = sum(line.data.size for line in fit.problem.bound.observed)
    return int(np.clip(_DRAWN_CELLS // rows, _FEWEST_AVERAGED, _MOST_AVERAGED))


def repeats(line: Observed, draws: Draws, count: int, generator: np.random.Generator) -> np.ndarray:
    found = np.empty((count, *line.data.shape))
    for rows, part in lines.in_chunks(line, count):
        found[:, rows] = Outcomes(part.law, batch_of(part)).random(draws, count, generator)
    return found


def replicate(
    fit: Result, source: Literal["prior", "posterior"], count: int
) -> dict[str, np.ndarray]:
    """`count` repeats of each line's data, for the same groups. Times that `event=` censors are
    uncensored. A repeat is NaN where a prior is flat, or where its arguments overflow.
    """
    bound, generator = fit.problem.bound, np.random.default_rng(fit.seed)
    with np.errstate(all="ignore"):
        if source == "prior":
            draws: Draws = prior_draws(bound.parameters, count, generator)
        else:
            draws = posterior_draws(fit.posterior, count)
        whole = [replace(line, law=lines.generating_law(bound, line)) for line in bound.observed]
        return {line.name: repeats(line, draws, count, generator) for line in whole}


def prior_rows(fit: Result, count: int) -> pd.DataFrame:
    """Draws from the prior, with a column for each row of the tables; NaN where it is flat."""
    model, listed = fit.problem.model, fit.problem.listed
    generator = np.random.default_rng(fit.seed)
    if not isinstance(model, Wrapped):
        return pd.DataFrame(reported(model, prior_draws(model.parameters, count, generator), count))
    names = [quantity.name for quantity in listed.quantities]
    drawn = forward_draws(model.declared, names, {}, count, generator)
    values = np.hstack([drawn[name].reshape(count, -1) for name in names])
    return pd.DataFrame(values, columns=list(listed.names), dtype=float)


def fitted(fit: Result, line: Observed, method: str) -> np.ndarray:
    """Each training row's mean without censoring; for classes, the mean of the class's number."""
    found, classes = np.empty(line.data.shape), len(lines.class_labels(line))
    with np.errstate(all="ignore"):
        draws, count = typical_draws(fit.answer(method), _posterior_count(fit))
        for rows, part in lines.in_chunks(line, count):
            outcomes = Outcomes(lines.uncensored(part.law), batch_of(part))
            if classes:
                means = outcomes.shares(draws, count, classes) @ np.arange(classes)
            else:
                means = outcomes.mean(draws, count)
            found[rows] = means.mean(axis=0)
    return found


def quantile_residuals(fit: Result, method: str) -> dict[str, np.ndarray]:
    """Dunn and Smyth's residuals, standard Normal if the model is right. A count or a censored
    value takes a random place among the probabilities that it covers.
    """
    found, generator = {}, np.random.default_rng(fit.seed)
    with np.errstate(all="ignore"):
        draws, count = typical_draws(fit.answer(method), _posterior_count(fit))
        for line in fit.problem.bound.observed:
            found[line.name] = np.empty(line.data.shape)
            for rows, part in lines.in_chunks(line, count):
                below, upto = _covered(part, draws, count, generator)
                places = below + generator.random(below.shape) * (upto - below)
                places = np.clip(places, _FARTHEST_TAIL, 1 - _FARTHEST_TAIL)
                found[line.name][rows] = special.ndtri(places)
    return found


def _covered(
    line: Observed, draws: Draws, count: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The probability of an outcome below each value, and of one up to it."""
    data = line.data
    outcomes = Outcomes(lines.uncensored(line.law), batch_of(line))
    if outcomes.has_cdf:
        upto = outcomes.cdf(draws, count, data).mean(axis=0)
        before = data - 1 if outcomes.discrete else np.nextafter(data, -np.inf)
        below = np.nan_to_num(outcomes.cdf(draws, count, before).mean(axis=0))
    else:
        below, upto = np.zeros(data.shape), np.ones(data.shape)
        rounds = -(-_RANKED_AMONG // count)
        for _ in range(rounds):
            drawn = outcomes.random(draws, count, generator)
            below += (drawn < data).sum(axis=0)
            upto += (drawn <= data).sum(axis=0)
        below, upto = below / (rounds * count + 1), upto / (rounds * count + 1)
    left, right = censored_rows(line.law, data, draws, count)
    return np.where(left, 0.0, below), np.where(right, 1.0, upto)


def censored_rows(law: Law, data: np.ndarray, draws: Draws, count: int) -> list[np.ndarray]:
    """Which values are censored from below, and which from above."""
    found = []
    for name in ("lower", "upper"):
        edge = law.arguments.get(name) if law.distribution.censors else None
        at = np.nan if edge is None else Evaluator([edge])(draws, count)[0][0]
        found.append(data == at)
    return found
