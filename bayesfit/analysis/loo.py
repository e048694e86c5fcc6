"""Leave-one-out cross-validation by importance sampling, with ArviZ's Pareto smoothing."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfit import limits
from bayesfit.analysis import lines
from bayesfit.model.bound import Observed
from bayesfit.model.pointwise import pointwise_loglik
from bayesfit.results.posterior import Posterior
from bayesfit.sampling.judging import arviz
from bayesfit.wrapping.forward import at_draws
from bayesfit.wrapping.wrapped import Wrapped

_FEWEST_DRAWS, _MOST_DRAWS = 100, 4000
_ALL_SMOOTHED = 2000  # rows
_EVEN = 0.5  # log weights within this range have no tail to smooth


@dataclass(frozen=True, eq=False)
class Scores:
    """Each row's log predictive density when it is left out. A weight repeats the row."""

    elpd: np.ndarray
    pareto_k: np.ndarray
    penalty: np.ndarray
    repeats: np.ndarray
    draws: int

    def total(self, values: np.ndarray) -> tuple[float, float]:
        """The sum over the rows, and its standard error."""
        deviations = values - np.average(values, weights=self.repeats)
        return float(self.repeats @ values), float(np.sqrt(self.repeats @ deviations**2))

    @property
    def warnings(self) -> list[str]:
        good = min(1 - 1 / np.log10(self.draws), 0.7)
        if bad := int((self.pareto_k > good).sum()):
            return [f"Pareto k is above {good:.2f} in {bad:,} rows, so LOO is not reliable"]
        return []


def _by_row(posterior: Posterior, observed: list[Observed], count: int) -> Iterator[np.ndarray]:
    """The log-likelihood by draw and row, for some of the rows at a time."""
    if isinstance(model := posterior.problem.model, Wrapped):
        kept = (np.arange(count) * posterior.size) // count
        free = {name: values[kept] for name, values in posterior.free_variables().items()}
        terms = [term.log_density for term in model.declared.observed]
        terms = [t.sum(axis=tuple(range(1, t.ndim))) if t.ndim else t[None] for t in terms]
        yield from at_draws(model.declared, terms, free)
        return
    parameters = posterior.parameters(count)
    for line in observed:
        for _, part in lines.in_chunks(line, count):
            yield pointwise_loglik(part, parameters, count)


def leave_one_out(posterior: Posterior, observed: list[Observed]) -> Scores:
    """`observed` are a spec's lines, in the order wanted."""
    ess, count = posterior.sample.ess, min(posterior.size, _MOST_DRAWS)
    repeats = np.concatenate(
        [line.repeats for line in observed] or [np.ones(int(posterior.problem.count))]
    )
    if not observed:  # all the rows are then computed at once
        count = min(count, max(limits.ARRAY_CELLS // 4 // len(repeats), _FEWEST_DRAWS))
    efficiency = 1.0 if ess is None or np.isnan(ess).all() else min(np.nanmean(ess) / count, 1.0)
    even = _EVEN if len(repeats) > _ALL_SMOOTHED else 0.0
    with np.errstate(all="ignore"):
        parts = [
            _score_rows(part, efficiency, even) for part in _by_row(posterior, observed, count)
        ]
    elpd, pareto_k, penalty = np.hstack(parts)
    return Scores(elpd, pareto_k, penalty, repeats, count)


def _score_rows(loglik: np.ndarray, efficiency: float, even: float) -> Any:
    """The elpd, Pareto k and penalty of each column. Weights within `even` are not smoothed."""
    lowest, highest = loglik.min(axis=0), loglik.max(axis=0)
    weights = np.exp(lowest - loglik)
    elpd = lowest - np.log(weights.mean(axis=0))
    in_sample = highest + np.log(np.exp(loglik - highest, out=weights).mean(axis=0))
    scores = np.array([elpd, np.zeros(len(elpd)), in_sample - elpd])
    for row in np.flatnonzero(~(highest - lowest <= even)):
        # A tail of equal values, as from a discrete parameter, needs no smoothing either.
        with suppress(ValueError):
            scores[:, row] = arviz().loo(np.array(loglik[None, :, row]), r_eff=efficiency)
    return scores
