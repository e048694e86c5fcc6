"""`fit.to_arviz`: the groups that ArviZ reads besides the draws."""

from contextlib import suppress

import numpy as np
from xarray import DataTree

from bayesfit import limits
from bayesfit.analysis.lines import in_chunks
from bayesfit.analysis.predictive import MOST_DRAWS, repeats
from bayesfit.arguments import check_whole
from bayesfit.density.log_density import Values
from bayesfit.errors import NotComputedError, SpecError
from bayesfit.model.cutting import written_out
from bayesfit.model.evaluate import Evaluator
from bayesfit.model.pointwise import log_densities, log_prior
from bayesfit.model.prior_draws import prior_draws
from bayesfit.model.pymc_model import dimensions, variable_name
from bayesfit.results.inference_data import (
    Variables,
    as_dataset,
    by_row,
    counts,
    declared_variables,
)
from bayesfit.results.posterior import Posterior
from bayesfit.results.problem import Problem
from bayesfit.wrapping.forward import at_draws, forward_draws
from bayesfit.wrapping.wrapped import Wrapped

_PRIOR_DRAWS = 500  # as PyMC takes


def _of_a_spec(
    problem: Problem, free: Values, count: int, generator: np.random.Generator
) -> dict[str, Variables]:
    bound = problem.as_declared
    lines = [written_out(line) for line in bound.observed]
    if any(line.weights is not None for line in lines):
        raise NotComputedError(
            "to_arviz: the weighted rows are too many to write out; use bf.compare and fit.plot"
        )

    def predictive(draws: Values, count: int) -> Variables:
        drawn = {line.name: repeats(line, draws, count, generator) for line in lines}
        return by_row(problem, drawn, 1, counts(problem))

    log_likelihood, log_priors = {}, Variables()
    for line in lines:
        parts = (part for _, part in in_chunks(line, count))
        each = [log_densities(part.law, part.value, free, count) for part in parts]
        log_likelihood[line.name] = np.concatenate(each, axis=1)
    for p in bound.parameters:
        logs = log_prior(p, free, count)
        axes = dict(list(dimensions(p.name, p).items())[: logs.ndim - 1])
        log_priors[variable_name(p.name)] = axes, logs
    groups = {
        "log_likelihood": by_row(problem, log_likelihood, 1),
        "log_prior": log_priors,
        "posterior_predictive": predictive(free, count),
    }
    if not any(part.distribution.improper for p in bound.parameters for part in p.law.walk()):
        count = min(count, _PRIOR_DRAWS)
        drawn = prior_draws(bound.parameters, count, generator)
        arrays = Evaluator([quantity.value for quantity in bound.quantities])(drawn, count)
        values = dict(zip((quantity.name for quantity in bound.quantities), arrays, strict=True))
        groups["prior"] = declared_variables(problem, values, drawn)
        groups["prior_predictive"] = predictive(drawn, count)
    return groups


def _of_a_pymc_model(
    problem: Problem, model: Wrapped, free: Values, count: int, generator: np.random.Generator
) -> dict[str, Variables]:
    """A group that PyMC cannot draw, as from a flat prior, is left out."""
    declared, groups = model.declared, {}
    own = [each.term for each in model.variables]
    for group, terms in (("log_likelihood", declared.observed), ("log_prior", own)):
        logs = at_draws(declared, [term.log_density for term in terms], free) if terms else []
        groups[group] = by_row(problem, {t.name: v for t, v in zip(terms, logs, strict=True)}, 1)
    observed = [term.name for term in declared.observed]
    with suppress(SpecError):
        drawn = forward_draws(declared, observed, free, count, generator)
        groups["posterior_predictive"] = by_row(problem, drawn, 1)
    with suppress(SpecError):
        names = [*(quantity.name for quantity in model.quantities), *observed]
        drawn = forward_draws(declared, names, {}, min(count, _PRIOR_DRAWS), generator)
        groups["prior"] = declared_variables(problem, drawn)
        groups["prior_predictive"] = by_row(problem, {name: drawn[name] for name in observed}, 1)
    return {name: group for name, group in groups.items() if group}


def with_all_groups(posterior: Posterior, draws: int | None, seed: int) -> DataTree:
    problem, (chains, length), model = posterior.problem, posterior.shape, posterior.problem.model
    draws = length if draws is None else check_whole("draws", draws, 1, MOST_DRAWS)
    thinned = np.unique(np.arange(draws) * length // draws)
    kept = (np.arange(chains)[:, None] * length + thinned).ravel()
    if len(kept) * (cells := problem.density.observations) > limits.ARRAY_CELLS:
        raise NotComputedError(
            f"to_arviz: {len(kept):,} draws of {cells:,.0f} values are too many to write out; "
            "keep fewer of each chain with draws=, or use bf.compare and fit.plot"
        )
    tree, generator = posterior.tree(thinned, with_free=True), np.random.default_rng(seed)
    free = {name: values[kept] for name, values in posterior.free_variables().items()}
    with np.errstate(all="ignore"):
        if isinstance(model, Wrapped):
            groups = _of_a_pymc_model(problem, model, free, len(kept), generator)
        else:
            groups = _of_a_spec(problem, free, len(kept), generator)
    for name, group in groups.items():
        is_prior = name.startswith("prior")
        shape = (1, min(len(kept), _PRIOR_DRAWS)) if is_prior else (chains, len(thinned))
        tree[name] = as_dataset(group, shape)
    return tree
