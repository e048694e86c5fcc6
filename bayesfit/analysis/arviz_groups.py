"""`fit.to_arviz`: the groups that ArviZ reads besides the draws."""

from dataclasses import replace
from typing import Any

import numpy as np
from xarray import DataTree

from bayesfit import limits
from bayesfit.analysis.lines import in_chunks
from bayesfit.analysis.predictive import repeats
from bayesfit.arguments import check_whole
from bayesfit.errors import NotComputedError
from bayesfit.model.bound import Observed, Parameter
from bayesfit.model.cutting import written_out
from bayesfit.model.evaluate import Draws
from bayesfit.model.pointwise import log_densities
from bayesfit.model.prior_draws import prior_draws
from bayesfit.model.pymc_model import dimensions
from bayesfit.model.values import unknown
from bayesfit.results.inference_data import (
    Variables,
    as_dataset,
    by_row,
    free_variables,
    inference_data,
    named_parameters,
    outcomes,
)
from bayesfit.results.posterior import Posterior
from bayesfit.sampling.chains import Chains

_PRIOR_DRAWS = 500  # as PyMC takes


def _log_prior(parameter: Parameter, draws: Draws, count: int) -> tuple[Any, np.ndarray]:
    each = log_densities(parameter.law, unknown(parameter.name, parameter.shape), draws, count)
    return dict(list(dimensions(parameter.name, parameter).items())[: each.ndim - 1]), each


def _log_likelihood(line: Observed, draws: Draws, count: int) -> tuple[Any, np.ndarray]:
    parts = (part for _, part in in_chunks(line, count))
    each = [log_densities(part.law, part.value, draws, count) for part in parts if part.value]
    return by_row(line, np.concatenate(each, axis=1), 1)


def _thinned(chains: Chains, draws: int) -> Chains:
    kept = np.unique(np.arange(draws) * chains.length // draws)
    shape = chains.choice.shape
    stats = {k: v[:, kept] for k, v in chains.stats.items() if v.shape == shape}
    parts = {name: getattr(chains, name)[:, kept] for name in ("x", "z", "choice")}
    return replace(chains, stats=stats, **parts)


def with_all_groups(posterior: "Posterior", draws: int | None, seed: int) -> DataTree:
    problem, chains = posterior.problem, posterior.chains
    if draws is not None:
        chains = _thinned(chains, check_whole("draws", draws, 1, 100_000))
    bound, shape, count = problem.as_declared, chains.choice.shape, chains.choice.size
    lines = [written_out(line) for line in bound.observed]
    cells = sum(line.count * line.data[0].size for line in lines)
    if (
        is_weighted := any(e.weights is not None for e in lines)
    ) or count * cells > limits.ARRAY_CELLS:
        remedy = "" if is_weighted else "keep fewer of each chain with draws=, or "
        raise NotComputedError(
            f"to_arviz: {count:,} draws of {cells:,.0f} values are too many to write out; "
            f"{remedy}use bf.compare and fit.plot"
        )
    tree, generator = (
        inference_data(problem, chains, posterior.sampler),
        np.random.default_rng(seed),
    )

    def predictive(draws: Draws, count: int) -> Variables:
        return {
            each.name: outcomes(each, repeats(each, draws, count, generator), 1) for each in lines
        }

    with np.errstate(all="ignore"):
        free = free_variables(problem, chains)
        groups = {
            "log_likelihood": {line.name: _log_likelihood(line, free, count) for line in lines},
            "log_prior": {p.name: _log_prior(p, free, count) for p in bound.parameters},
            "posterior_predictive": predictive(free, count),
        }
        tree.update({name: DataTree(as_dataset(group, shape)) for name, group in groups.items()})
        if not any(part.distribution.improper for p in bound.parameters for part in p.law.walk()):
            count = min(count, _PRIOR_DRAWS)
            drawn = prior_draws(bound.parameters, count, generator)
            tree["prior"] = as_dataset(named_parameters(bound, drawn, count), (1, count))
            tree["prior_predictive"] = as_dataset(predictive(drawn, count), (1, count))
    return tree
