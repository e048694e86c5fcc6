"""`fit.save`: a fit as a record of text and numbers. docs/saving.md describes it."""

from dataclasses import asdict
from importlib.metadata import version
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.binding.encodings import encodings, used_columns
from bayesfit.model.evaluate import Evaluator
from bayesfit.model.values import Apply, Value
from bayesfit.output import check_writable
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior
from bayesfit.results.problem import Problem
from bayesfit.results.result import Result
from bayesfit.storage import fit_file
from bayesfit.version import __version__

_LIBRARIES = ("pymc", "pytensor", "arviz", "numpy", "scipy", "pandas", "formulaic")
_COLUMN_FIELDS = ("name", "values", "kind", "levels", "ordered", "declared")
MODE_FIELDS = (
    *("x", "value", "choice", "basis", "status", "edge", "reopened", "runaway", "level", "rough"),
    *("walls", "zeros", "secant"),
)


def save(fit: Result, path: str | PathLike[str]) -> None:
    check_writable(path)
    problem, bound = fit.problem, fit.problem.bound
    options = bound.options
    with np.errstate(all="ignore"):
        answers = {
            method: _posterior(answer) if isinstance(answer, Posterior) else _point(answer)
            for method, answer in fit.answers.items()
        }
    record = {
        "versions": {"bayesfit": __version__} | {name: version(name) for name in _LIBRARIES},
        "spec": str(fit.model),
        "written_spec": str(bound.written),
        "defaults": [parameter.name for parameter in bound.parameters if parameter.default],
        "turns": list(options.turns.items()),
        "latent": options.latent,
        "format_1": options.format_1,
        "weights": fit.model.weights,
        "title": fit.model.title,
        "level": fit.level,
        "seed": fit.seed,
        "findings": [asdict(finding) for finding in fit.findings],
        "columns": [
            {part: getattr(c, part) for part in _COLUMN_FIELDS} for c in used_columns(bound)
        ],
        "encodings": encodings(bound),
        "rows": problem.all_rows.names,
        "coordinates": coordinates(problem),
        "effects": effects(problem),
        "answers": answers,
    }
    has_draws = "posterior" in answers and answers["posterior"]["chains"] is not None
    fit_file.write(path, record, fit.posterior.idata if has_draws else None)


def coordinates(problem: Problem) -> list[str]:
    """A name for each element of a point. A formula's coefficients go by their rows, since the
    way that they are gathered into variables depends on how their priors were written.
    """
    prior = problem.density.prior
    places = {name: np.arange(place.start, place.stop) for name, place in prior.slices.items()}
    names = [f"{name} {i}" for name, own in places.items() for i in range(len(own))]
    for quantity in problem.rows.quantities:
        if quantity.names:
            (order,) = Evaluator([_before_mixing(quantity.value)])(places, 1)
            for position, row in zip(order[0].astype(int), quantity.names, strict=True):
                names[position] = f"coefficient {row}"
    return names


def _before_mixing(coefficients: Value) -> Value:
    if isinstance(coefficients, Apply) and coefficients.operation == "@":
        return coefficients.operands[1]
    return coefficients


def effects(problem: Problem) -> list[list[Any]]:
    return [[name, own.stop - own.start] for name, own in problem.density.effects.items()]


def _table(table: pd.DataFrame) -> dict[str, Any]:
    return {"columns": list(table.columns), "values": table.to_numpy(dtype=float)}


def _point(answer: PointEstimate) -> dict[str, Any]:
    estimate, mode = answer.estimate, answer.estimate.mode
    return {
        "table": _table(estimate.table),
        "loglik": estimate.loglik,
        "interval_method": estimate.interval_method,
        "findings": [asdict(finding) for finding in estimate.findings],
        "by_choice": np.array(estimate.by_choice, dtype=float),
        "mode": mode
        and {name: getattr(mode, name.replace("level", "flat")) for name in MODE_FIELDS},
        "values": None if mode is None else answer.problem.rows(mode.x, mode.choice),
    }


def _posterior(answer: Posterior) -> dict[str, Any]:
    sample, chains = answer.sample, answer.sample.chains
    record: dict[str, Any] = {
        "table": _table(answer.table),
        "sampler": sample.sampler,
        "findings": [asdict(finding) for finding in sample.findings],
        "ess": sample.ess,
        "r_hat": sample.r_hat,
        "checked": sample.checked,
        "chains": None,
    }
    if chains is not None:
        record["chains"] = {name: getattr(chains, name) for name in ("x", "z", "choice")}
        record["stats"] = [
            [name, values.dtype.name, values.astype(float)] for name, values in chains.stats.items()
        ]
        record["values"] = answer.problem.all_rows(*(part[:1] for part in chains.flat()))[0]
    return record
