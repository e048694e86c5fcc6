"""A fit's draws as ArviZ's `DataTree`, under the names that its PyMC model has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from xarray import Dataset, DataTree

from bayesfit.model.bound import Bound, Observed
from bayesfit.model.cutting import written_out
from bayesfit.model.evaluate import Draws, Evaluator
from bayesfit.model.pymc_model import dimensions, variable_name
from bayesfit.results.problem import Problem
from bayesfit.sampling.chains import Chains

_SAMPLED = ("chain", "draw")
Variables = Mapping[str, tuple[Mapping[str, Any], np.ndarray]]  # each one's axes, and its draws


def free_variables(problem: Problem, chains: Chains) -> Draws:
    found = problem.density.parameters(*chains.flat())
    for quantity in problem.bound.quantities:
        if quantity.circle:
            angles = found[quantity.name] + quantity.circle.turn
            found[quantity.name] = angles - quantity.circle.excess(angles)
    return found


def as_dataset(variables: Variables, shape: tuple[int, ...], **facts: Any) -> Dataset:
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


def named_parameters(bound: Bound, draws: Draws, count: int) -> Variables:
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


def by_row(line: Observed, array: np.ndarray, leading: int) -> tuple[dict[str, Any], np.ndarray]:
    lengths = enumerate(array.shape[leading:])
    return {variable_name(f"{line.name}_dim_{i}"): range(n) for i, n in lengths}, array


def outcomes(line: Observed, array: np.ndarray, leading: int) -> tuple[dict[str, Any], np.ndarray]:
    """ArviZ tells counts by their type."""
    is_whole = line.law.core.distribution.discrete and (np.abs(array) < 2**62).all()
    return by_row(line, array.astype(int) if is_whole else array, leading)


def inference_data(problem: Problem, chains: Chains, sampler: str) -> DataTree:
    bound, shape = problem.as_declared, chains.choice.shape
    with np.errstate(all="ignore"):
        variables = named_parameters(bound, free_variables(problem, chains), chains.choice.size)
    stats: Variables = {k: ({}, v) for k, v in chains.stats.items() if v.shape == shape}
    lines = map(written_out, bound.observed)
    groups = {
        "posterior": as_dataset(variables, shape, sampler=sampler),
        "sample_stats": as_dataset(stats, shape, sampler=sampler),
        "observed_data": as_dataset(
            {line.name: outcomes(line, line.data, 0) for line in lines}, ()
        ),
    }
    return DataTree.from_dict(groups)
