"""A saved fit's model, built again from its record or given by the user."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesfit.binding.binder import bind
from bayesfit.binding.encodings import encodings
from bayesfit.data.table import Column, Table
from bayesfit.errors import DataError
from bayesfit.language.spec import parse
from bayesfit.model.bound import Bound
from bayesfit.model.options import Options
from bayesfit.storage.records import Record, agree, with_tuples
from bayesfit.wrapping.forward import at_draws
from bayesfit.wrapping.wrapped import Wrapped, wrap


def require(holds: Any, what: str) -> None:
    if not holds:
        raise DataError(f"the {what} differ")


def bound_again(record: Record) -> Bound:
    """The spec as written tells which priors were defaults. If those have changed since, the one
    with all its priors stands.
    """
    table = Table.from_columns(Column(**with_tuples(entry)) for entry in record["columns"])
    turns = dict(record["turns"])
    options = Options(record["weights"], tuple(record["latent"]), turns, record["format_1"])
    bound = bind(parse(record["written_spec"]), table, options)
    if str(bound.spec) != record["spec"]:
        bound = bind(parse(record["spec"]), table, options)
    current = encodings(bound)
    for subject, labels, numbers in record["encodings"]:
        same = (s == subject and w == labels and agree(n, numbers) for s, w, n in current)
        require(any(same), f"encodings of {subject}")
    marked = (replace(p, default=p.name in record["defaults"]) for p in bound.parameters)
    return replace(bound, parameters=tuple(marked))


def wrapped_again(record: Record, model: Any) -> Wrapped:
    latent = None if record["latent"] is None else tuple(record["latent"])
    wrapped = wrap(model, latent, dict(record["turns"]))
    now, saved = {t.name: t.example for t in wrapped.declared.observed}, dict(record["observed"])
    require(now.keys() == saved.keys(), "observed variables")
    require(all(np.array_equal(now[name], saved[name]) for name in now), "observed values")
    point = dict(record["point"])
    shapes = {each.term.name: each.term.example.shape for each in wrapped.variables}
    require(shapes == {name: np.shape(value) for name, value in point.items()}, "variables")
    require(agree(log_densities_at(wrapped, point), record["log_densities"]), "log densities")
    return wrapped


def log_densities_at(model: Wrapped, point: dict[str, np.ndarray]) -> np.ndarray:
    """Of each variable and `Potential`, which tells one model from another."""
    terms = [*(each.term for each in model.variables), *model.declared.likelihood]
    values = {name: np.asarray(value)[None] for name, value in point.items()}
    return np.hstack(at_draws(model.declared, [term.log_density.sum() for term in terms], values))
