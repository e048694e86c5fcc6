"""A fit's draws as ArviZ's `DataTree`, under the names that its PyMC model has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from xarray import Dataset, DataTree

from bayesfit import limits
from bayesfit.binding.bound import Bound, Observed, Parameter
from bayesfit.binding.values import unknown
from bayesfit.compiler.cutting import written_out
from bayesfit.compiler.evaluate import Draws, Evaluator
from bayesfit.compiler.model import dimensions, variable_name
from bayesfit.compiler.pointwise import log_densities
from bayesfit.compiler.prior_draws import prior_draws
from bayesfit.errors import NotComputedError
from bayesfit.results.lines import in_chunks
from bayesfit.results.predictive import repeats
from bayesfit.results.problem import Problem
from bayesfit.sampling.chains import Chains

if TYPE_CHECKING:
    from bayesfit.results.posterior import Posterior

_SAMPLED = ("chain", "draw")
_PRIOR_DRAWS = 500  # as PyMC takes
_Variables = Mapping[str, tuple[Mapping[str, Any], np.ndarray]]  # each one's axes, and its draws


def _free_variables(problem: Problem, chains: Chains) -> Draws:
    found = problem.density.parameters(*chains.flat())
    for quantity in problem.bound.quantities:
        if quantity.circle:
            angles = found[quantity.name] + quantity.circle.turn
            found[quantity.name] = angles - quantity.circle.excess(angles)
    return found


def _dataset(variables: _Variables, shape: tuple[int, ...], **facts: Any) -> Dataset:
    """`shape` is that of the chains and draws. A name that an axis has too gets a `_`."""
    sampled = _SAMPLED[: len(shape)]
    coords = {name: np.arange(n) for name, n in zip(sampled, shape, strict=True)}
    coords |= {k: np.array(v) for axes, _ in variables.values() for k, v in axes.items()}
    arrays = {
        variable_name(name) + "_" * (variable_name(name) in coords): (
            (*sampled, *axes),
            np.array(array).reshape(*shape, *map(len, axes.values())),
        )
        for name, (axes, array) in variables.items()
    }
    facts |= {"inference_library": "bayesfit", "sample_dims": list(sampled)}
    return Dataset(arrays, coords, facts)


def _parameters(bound: Bound, draws: Draws, count: int) -> _Variables:
    """What the tables report, and then the free variables from which PyMC computes that."""
    quantities = sorted(bound.quantities, key=lambda quantity: quantity.kind == "effect")
    found: dict[str, Any] = {}
    arrays = Evaluator([quantity.value for quantity in quantities])(draws, count)
    for quantity, array in zip(quantities, arrays, strict=True):
        found |= {name: ({}, array[:, position]) for position, name in enumerate(quantity.names)}
        if not quantity.names:
            found[quantity.name] = dimensions(quantity.name, quantity.value), array
    for p in bound.parameters:
        array = np.broadcast_to(draws[p.name], (count, *p.shape))
        found[p.name] = dimensions(p.name, p), array.astype(int) if p.role == "choice" else array
    return found


def _by_row(line: Observed, array: np.ndarray, leading: int) -> tuple[dict[str, Any], np.ndarray]:
    lengths = enumerate(array.shape[leading:])
    return {variable_name(f"{line.name}_dim_{i}"): range(n) for i, n in lengths}, array


def _outcomes(line: Observed, array: np.ndarray, leading: int) -> tuple[dict[str, Any], np.ndarray]:
    """ArviZ tells counts by their type."""
    is_whole = line.law.core.distribution.discrete and (np.abs(array) < 2**62).all()
    return _by_row(line, array.astype(int) if is_whole else array, leading)


def inference_data(problem: Problem, chains: Chains, sampler: str) -> DataTree:
    bound, shape = problem.as_declared, chains.choice.shape
    with np.errstate(all="ignore"):
        variables = _parameters(bound, _free_variables(problem, chains), chains.choice.size)
    stats: _Variables = {k: ({}, v) for k, v in chains.stats.items() if v.shape == shape}
    lines = map(written_out, bound.observed)
    groups = {
        "posterior": _dataset(variables, shape, sampler=sampler),
        "sample_stats": _dataset(stats, shape, sampler=sampler),
        "observed_data": _dataset({line.name: _outcomes(line, line.data, 0) for line in lines}, ()),
    }
    return DataTree.from_dict(groups)


def _log_prior(parameter: Parameter, draws: Draws, count: int) -> tuple[Any, np.ndarray]:
    each = log_densities(parameter.law, unknown(parameter.name, parameter.shape), draws, count)
    return dict(list(dimensions(parameter.name, parameter).items())[: each.ndim - 1]), each


def _log_likelihood(line: Observed, draws: Draws, count: int) -> tuple[Any, np.ndarray]:
    parts = (part for _, part in in_chunks(line, count))
    each = [log_densities(part.law, part.value, draws, count) for part in parts if part.value]
    return _by_row(line, np.concatenate(each, axis=1), 1)


def _thinned(chains: Chains, draws: int) -> Chains:
    kept = np.unique(np.arange(draws) * chains.length // draws)
    shape = chains.choice.shape
    stats = {k: v[:, kept] for k, v in chains.stats.items() if v.shape == shape}
    parts = {name: getattr(chains, name)[:, kept] for name in ("x", "z", "choice")}
    return replace(chains, stats=stats, **parts)


def with_all_groups(posterior: "Posterior", draws: int | None, seed: int) -> DataTree:
    from bayesfit.api import check_whole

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

    def predictive(draws: Draws, count: int) -> _Variables:
        return {
            each.name: _outcomes(each, repeats(each, draws, count, generator), 1) for each in lines
        }

    with np.errstate(all="ignore"):
        free = _free_variables(problem, chains)
        groups = {
            "log_likelihood": {line.name: _log_likelihood(line, free, count) for line in lines},
            "log_prior": {p.name: _log_prior(p, free, count) for p in bound.parameters},
            "posterior_predictive": predictive(free, count),
        }
        tree.update({name: DataTree(_dataset(group, shape)) for name, group in groups.items()})
        if not any(part.distribution.improper for p in bound.parameters for part in p.law.walk()):
            count = min(count, _PRIOR_DRAWS)
            drawn = prior_draws(bound.parameters, count, generator)
            tree["prior"] = _dataset(_parameters(bound, drawn, count), (1, count))
            tree["prior_predictive"] = _dataset(predictive(drawn, count), (1, count))
    return tree
