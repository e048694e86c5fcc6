"""A fit's draws as ArviZ's `DataTree`, under the names that its PyMC model has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from xarray import Dataset, DataTree

from bayesfit.density.log_density import Values
from bayesfit.model.bound import Bound, Quantity
from bayesfit.model.cutting import written_out
from bayesfit.model.pymc_model import dimensions, variable_name
from bayesfit.results.problem import Problem
from bayesfit.wrapping.wrapped import Wrapped

_SAMPLED = ("chain", "draw")
_LARGEST_COUNT = 2**62  # safely within a 64-bit integer
Variables = dict[str, tuple[Mapping[str, Any], np.ndarray]]  # each one's axes, and its draws


def as_dataset(variables: Variables, shape: tuple[int, ...], **facts: Any) -> Dataset:
    """`shape` is that of the chains and draws. A name that an axis has too gets a `_`."""
    sampled = _SAMPLED[: len(shape)]
    coords: dict[str, Any] = {name: np.arange(n) for name, n in zip(sampled, shape, strict=True)}
    coords |= {k: _labels(v) for axes, _ in variables.values() for k, v in axes.items()}
    arrays = {
        name + "_" * (name in coords): (
            (*sampled, *axes),
            np.array(array).reshape(*shape, *map(len, axes.values())),
        )
        for name, (axes, array) in variables.items()
    }
    facts |= {"inference_library": "bayesfit", "sample_dims": list(sampled)}
    return Dataset(arrays, coords, facts)


def _labels(labels: Any) -> np.ndarray:
    array = np.array(labels)
    return array if array.ndim == 1 else np.array([", ".join(map(str, each)) for each in labels])


def _axes(problem: Problem, quantity: Quantity) -> Mapping[str, Any]:
    name, value = quantity.name, quantity.value
    if isinstance(problem.source, Wrapped):
        return problem.source.axes(name, value.shape)
    if not problem.outline.is_pymc:
        return dimensions(name, value)
    names = (axis.name if axis else f"{name}_dim_{i}" for i, axis in enumerate(value.axes))
    return dict(zip(names, quantity.labels, strict=True))


def declared_variables(problem: Problem, values: Values, free: Values | None = None) -> Variables:
    """What the tables report, and then the `free` variables from which PyMC computes that."""
    found: Variables = {}
    for quantity in problem.all_listed.quantities:
        array = values[quantity.name]
        found |= {name: ({}, array[:, position]) for position, name in enumerate(quantity.names)}
        if quantity.kind == "choice" and problem.outline.is_pymc:
            array = array.astype(int)
        if not quantity.names:
            found[quantity.name] = _axes(problem, quantity), array
    for p in problem.bound.parameters if free else ():
        assert free is not None
        array = np.broadcast_to(free[p.name], (len(array), *p.shape))
        found[p.name] = dimensions(p.name, p), array.astype(int) if p.role == "choice" else array
    if problem.outline.is_pymc:
        return found
    return {variable_name(name): each for name, each in found.items()}


def by_row(problem: Problem, arrays: Values, leading: int, whole: Any = ()) -> Variables:
    """Arrays with `leading` axes of draws, by observed variable. ArviZ tells counts by their type,
    so those named in `whole` become integers.
    """
    found: Variables = {}
    for name, array in arrays.items():
        if name in whole and (np.abs(array) < _LARGEST_COUNT).all():
            array = array.astype(int)
        if isinstance(problem.source, Wrapped):
            found[name] = problem.source.axes(name, array.shape[leading:]), array
        else:
            lengths = enumerate(array.shape[leading:])
            axes = {variable_name(f"{name}_dim_{i}"): range(n) for i, n in lengths}
            found[variable_name(name)] = axes, array
    return found


def counts(problem: Problem) -> list[str]:
    return [each.name for each in problem.outline.likelihoods if each.discrete]


def observed_data(problem: Problem) -> Values:
    if isinstance(model := problem.source, Bound):
        return {line.name: written_out(line).data for line in model.observed}
    if isinstance(model, Wrapped):
        return {term.name: term.example for term in model.declared.observed}
    return dict(model.record.get("observed", ()))


def inference_data(
    problem: Problem,
    values: Values,
    free: Values | None,
    stats: Values,
    shape: tuple[int, ...],
    sampler: str,
) -> DataTree:
    observed = by_row(problem, observed_data(problem), 0, counts(problem))
    groups = {
        "posterior": as_dataset(declared_variables(problem, values, free), shape, sampler=sampler),
        "sample_stats": as_dataset({k: ({}, v) for k, v in stats.items()}, shape, sampler=sampler),
        "observed_data": as_dataset(observed, ()),
    }
    return DataTree.from_dict(groups)
