"""`bayesfit.load`: a saved record back into a fit. No code is run."""

import warnings
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pymc as pm

from bayesfit.attempts import Attempt
from bayesfit.binding.declaration import Declaration
from bayesfit.density.estimands import RowNames
from bayesfit.errors import BayesfitError, DataError, SpecError
from bayesfit.findings import Finding
from bayesfit.model.bound import Bound
from bayesfit.model.evaluate import Evaluator
from bayesfit.optimize.mode import Mode
from bayesfit.results.estimate import Estimate
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior, SavedDraws
from bayesfit.results.problem import Absent, Problem
from bayesfit.results.result import Result
from bayesfit.sampling.sample import Sample
from bayesfit.storage import fit_file, records
from bayesfit.storage.migration import migrated
from bayesfit.storage.models import bound_again, require, wrapped_again
from bayesfit.storage.records import Record, agree, each_of

_NEEDS_THE_MODEL = (
    "this needs the PyMC model, which is code and so is not saved; build it again, and pass it as "
    "bayesfit.load(path, model=...)"
)


def load_result(path: str | PathLike[str], model: pm.Model | None = None) -> Result:
    if not isinstance(path, str | PathLike):
        raise DataError(f"load takes a file's path, not a {type(path).__name__}")
    record, version, groups = fit_file.read(path)
    try:
        with np.errstate(all="ignore"):
            record = migrated(record, version)
            problem = _problem(path, record, model)
            answers = {
                method: _posterior(problem, saved, groups)
                if method == "posterior"
                else _point(problem, method, saved)
                for method, saved in record["answers"].items()
            }
    except SpecError:
        raise
    except DataError as error:
        remedy = "give the model that was fitted" if model else "fit again"
        raise DataError(f"{path} does not hold the fit of this model ({error}); {remedy}") from None
    except (LookupError, ValueError, TypeError, AttributeError):
        raise fit_file.damaged(path) from None
    fitted: Any = model
    if isinstance(bound := problem.source, Bound):
        options = bound.options
        fitted = Declaration(
            bound.spec, options.weights, options.latent, record["title"], bound.rows.source
        )
    findings = each_of(Finding, record["findings"])
    return Result(fitted, problem, answers, findings, int(record["seed"]))


def _problem(path: object, record: Record, model: pm.Model | None) -> Problem:
    """The results open even where the model cannot be had."""
    outline, level = records.outline_of(record["outline"]), float(record["level"])
    if model is not None and not (outline.is_pymc and isinstance(model, pm.Model)):
        raise SpecError(
            "load: model= takes a pm.Model, and is only for the fit of one; leave it out"
        )
    absent = Problem(Absent(outline, _NEEDS_THE_MODEL, record["model"]), level)
    if outline.is_pymc and model is None:
        return absent
    try:
        source = wrapped_again(record["model"], model) if model else bound_again(record["model"])
        problem = Problem(source, level)
        require(problem.all_listed.names == absent.all_listed.names, "rows")
        if outline.choices():
            require(agree(problem.outline.candidates, outline.candidates), "discrete values")
    except BayesfitError as error:
        if model is not None:
            raise
        remedy = (
            f"this version of bayesfit reads the model in {path} otherwise than the one that saved "
            f"it ({error}), so it has only the saved tables and draws; to predict, fit again"
        )
        warnings.warn(remedy, stacklevel=4)
        return Problem(Absent(outline, remedy, record["model"], record["title"]), level)
    return problem


def _mode(problem: Problem, cache: Record | None) -> Mode | None:
    """It is in the coordinates of the release that saved it, so it is used only if they hold."""
    if cache is None or isinstance(problem.source, Absent):
        return None
    mode = Mode(**records.with_tuples(cache["mode"]))
    if len(mode.x) != problem.density.size:
        return None
    return mode if agree(problem.rows(cache["points"], mode.choice), cache["values"]) else None


def _point(problem: Problem, method: Any, saved: Record) -> PointEstimate:
    estimate = Estimate(
        records.table_of(saved["table"], problem.listed),
        saved["loglik"],
        saved["interval_method"],
        each_of(Finding, saved["findings"]),
        saved["parameter_count"],
        saved["status"],
        each_of(Attempt, saved["attempts"]),
        _mode(problem, saved["cache"]),
        tuple(saved["by_choice"].tolist()),
    )
    effects = saved["effects"] and records.table_of(saved["effects"], problem.listed_effects)
    return PointEstimate(method, problem, estimate, effects)


def _row_draws(rows: RowNames, variables: dict[str, np.ndarray]) -> np.ndarray:
    """By row, chain and draw. The file's names may be shortened, so they go by their order."""
    arrays, parts = iter(variables.values()), []
    for quantity in rows.quantities:
        own = np.stack([next(arrays) for _ in quantity.names or [quantity.name]], axis=-1)
        parts.append(np.moveaxis(own.reshape(*own.shape[:2], -1), -1, 0)[quantity.positions])
    draws = np.concatenate(parts, dtype=float)
    if np.isfinite(rows.circle.turn).any():  # an angle's lie around its peak
        draws[:] = rows.unwrapped(draws.T).T
    return draws


def _posterior(problem: Problem, saved: Record, groups: dict[str, Any]) -> Posterior:
    findings, attempts = each_of(Finding, saved["findings"]), each_of(Attempt, saved["attempts"])
    sample = Sample(
        None, saved["sampler"], findings, saved["ess"], saved["r_hat"], saved["checked"], attempts
    )
    if saved["first_draw"] is None:
        return Posterior(problem, sample)
    rows = _row_draws(problem.all_listed, groups["posterior"])
    require(agree(rows[:, 0, 0], saved["first_draw"]), "draws")
    stats = dict(groups.get("sample_stats", {}))
    stats |= {} if saved["choice_shares"] is None else {"choice_shares": saved["choice_shares"]}
    table = records.table_of(saved["table"], problem.all_listed)
    draws = SavedDraws(rows, stats, table, dict(saved["held"]))
    posterior = Posterior(problem, sample, draws)
    if draws.held and not _holds(posterior):
        return Posterior(problem, sample, replace(draws, held={}))
    return posterior


def _holds(posterior: Posterior) -> bool:
    """Whether the free variables that were saved still give the reported draws."""
    if not isinstance(bound := posterior.problem.source, Bound):
        return True
    values, wanted = posterior.parameters(1), posterior.quantities([0], wrapped=False)
    if any(values[p.name].shape[1:] != p.shape for p in bound.parameters):
        return False
    found = Evaluator([quantity.value for quantity in bound.quantities])(values, 1)
    return all(agree(now, wanted[q.name]) for q, now in zip(bound.quantities, found, strict=True))
