"""`fit.sensitivity`: how much the prior mattered."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesfit.errors import NotComputedError
from bayesfit.model.pointwise import log_prior
from bayesfit.results.overview import has_draws, shifts
from bayesfit.results.posterior import Posterior
from bayesfit.results.result import Result
from bayesfit.sampling.judging import arviz
from bayesfit.wrapping.forward import at_draws
from bayesfit.wrapping.wrapped import Wrapped

_POWERS = (0.99, 1.01)
_SENSITIVE = 0.05  # ArviZ's threshold
_SMALL_SHIFT = 0.25
_DRAWS_AT_A_TIME = 500


def sensitivity(fit: Result) -> pd.DataFrame:
    has_shift = "mle" in fit.answers and "map" in fit.answers
    if not has_shift and not has_draws(fit):
        raise NotComputedError(
            "sensitivity needs the MLE and the MAP, or posterior draws; fit again without methods="
        )
    both = fit.compare()
    table = both[["mle", "map"]].copy()
    moved = both["map"] - both["mle"]
    table["shift"] = shifts(fit).mask(moved == 0, 0.0) if has_shift else np.nan
    table["prior"] = table["likelihood"] = np.nan
    if has_draws(fit):
        with np.errstate(all="ignore"):
            table["prior"], table["likelihood"] = (
                _power_scaled(fit.posterior, logs) for logs in _log_densities(fit.posterior)
            )
    only_map = has_shift & ~np.isfinite(both["mle"]) & np.isfinite(both["map"])
    unmeasured = moved.abs() > 1e-9 * both["mle"].abs()
    table["verdict"] = [
        _verdict(row.shift, row.prior, row.likelihood, *facts)
        for row, *facts in zip(table.itertuples(), only_map, unmeasured, strict=True)
    ]
    return table


def _verdict(shift: float, prior: float, likelihood: float, only_map: bool, moved: bool) -> str:
    if only_map:
        return "the prior decides: the data alone gives no estimate"
    if prior >= _SENSITIVE and likelihood >= _SENSITIVE:
        return "the prior matters, and may conflict with the data"
    if prior >= _SENSITIVE:
        return "the prior decides: the data says little"
    if abs(shift) >= _SMALL_SHIFT or (moved and np.isnan(shift)):
        return "the prior moves the estimate"
    return "unknown" if np.isnan(shift) and np.isnan(prior) else "the prior hardly matters"


def _log_densities(posterior: Posterior) -> list[np.ndarray]:
    """The log prior and the log-likelihood of each draw. The group effects' density is in neither:
    it belongs to the model, and is no belief to vary.
    """
    model, density = posterior.problem.model, posterior.problem.density
    draws, count, prior = posterior.parameters(), posterior.size, density.prior
    if isinstance(model, Wrapped):
        own = [e.term for e in model.parameters if e.term.name not in model.not_integrable]
        parts = (own, model.declared.likelihood)
        totals = [sum((term.log_density.sum() for term in terms), pt.zeros(())) for terms in parts]
        return at_draws(model.declared, totals, posterior.free_variables())
    each = (
        log_prior(p, draws, count).reshape(count, -1).sum(axis=1)
        for p in model.with_role("continuous", "choice")
    )
    z = np.hstack([np.zeros((count, 0)), *(draws[name] for name in density.effects)])
    choices, found = np.zeros(count, dtype=int), np.empty(count)
    for p in prior.discrete:  # in the order of `combinations`
        for states in draws[p.name].reshape(count, -1).T:
            choices = choices * len(p.states) + np.searchsorted(p.states, states)
    for choice in np.unique(choices).tolist():
        rows = np.flatnonzero(choices == choice)
        for part in np.array_split(rows, -(-len(rows) // _DRAWS_AT_A_TIME)):
            x = prior.start({name: v[part] for name, v in draws.items()}, choice, len(part))
            coefficients = prior.forward(x, choice, "mle")[1]
            found[part] = density.log_likelihood(coefficients, z[part] if z.size else None)
    return [sum(each, np.zeros(count)), found]


def _power_scaled(posterior: Posterior, log_density: np.ndarray) -> list[float]:
    """How fast each row's posterior changes as that density is raised to a power near 1."""
    names = posterior.problem.listed.names
    if np.ptp(log_density) < 1e-9:
        return [0.0] * len(names)
    by_chain = log_density.reshape(posterior.shape)
    try:
        logs = [arviz().power_scale_lw(by_chain, power, axis=(-2, -1)) for power in _POWERS]
    except ValueError:  # a tail of equal values, as from a discrete parameter, needs no smoothing
        logs = [(power - 1) * by_chain for power in _POWERS]
    weights = [np.exp(each - each.max()) for each in logs]
    return [
        float(arviz().power_scale_sense(draws, *weights, *_POWERS)) if np.ptp(draws) else 0.0
        for draws in map(posterior.unwrapped_draws, names)
    ]
