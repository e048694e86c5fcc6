"""`fit.save`: a fit as a record of text and numbers. docs/saving.md describes it."""

from dataclasses import asdict
from importlib.metadata import version
from os import PathLike

import numpy as np

from bayesfit.binding.encodings import encodings, used_columns
from bayesfit.model.bound import Bound
from bayesfit.model.recovery import held_parameters
from bayesfit.output import check_writable
from bayesfit.results.overview import has_draws
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior
from bayesfit.results.problem import Absent, Problem
from bayesfit.results.result import Result
from bayesfit.storage import fit_file
from bayesfit.storage.models import log_densities_at
from bayesfit.storage.records import Record, outline_record, table_record
from bayesfit.version import __version__
from bayesfit.wrapping.wrapped import Wrapped

_LIBRARIES = ("pymc", "pytensor", "arviz", "numpy", "scipy", "pandas", "formulaic")
_COLUMN_FIELDS = ("name", "values", "kind", "levels", "ordered", "declared")
_OFF_CENTRE = 0.1  # in unconstrained coordinates, so near that the data stays possible
_RECOVERED = 1e-7  # of a variable's standard deviation: an error that no prediction would show


def save(fit: Result, path: str | PathLike[str]) -> None:
    check_writable(path)
    with np.errstate(all="ignore"):
        answers = {
            method: _posterior(answer) if isinstance(answer, Posterior) else _point(answer)
            for method, answer in fit.answers.items()
        }
    record = {
        "versions": {"bayesfit": __version__} | {name: version(name) for name in _LIBRARIES},
        "title": fit.title,
        "level": fit.level,
        "seed": fit.seed,
        "findings": list(map(asdict, fit.findings)),
        "outline": outline_record(fit.problem.outline),
        "model": _model(fit.problem),
        "answers": answers,
    }
    fit_file.write(path, record, fit.posterior.tree(slice(None)) if has_draws(fit) else None)


def _model(problem: Problem) -> Record:
    if isinstance(source := problem.source, Absent):
        return source.record
    if isinstance(source, Wrapped):
        density, generator = problem.density, np.random.default_rng(0)
        # Off the centre, where a coefficient of 0 would hide its predictor.
        x = density.prior.centre() + _OFF_CENTRE * generator.standard_normal(density.size)
        z = _OFF_CENTRE * generator.standard_normal(density.effect_count)
        point = density.parameters(x, 0, z)
        observed = [(term.name, term.example) for term in source.declared.observed]
        return {
            "latent": source.named_latent,
            "turns": list(source.turns.items()),
            "observed": observed,
            "point": list(point.items()),
            "log_densities": log_densities_at(source, point),
        }
    return {
        "spec": str(source.spec),
        "written_spec": str(source.written),
        "defaults": [parameter.name for parameter in source.parameters if parameter.default],
        "turns": list(source.options.turns.items()),
        "latent": source.options.latent,
        "format_1": source.options.format_1,
        "weights": source.options.weights,
        "columns": [{k: getattr(c, k) for k in _COLUMN_FIELDS} for c in used_columns(source)],
        "encodings": encodings(source),
    }


def _point(answer: PointEstimate) -> Record:
    estimate, mode = answer.estimate, answer.estimate.mode
    cache = None
    if mode is not None:
        # A second point shows a change of coordinates that leaves the first where it was.
        points = np.array([mode.x, mode.x + 1])
        values = answer.problem.rows(points, mode.choice)
        cache = {"mode": asdict(mode), "points": points, "values": values}
    return {
        "table": table_record(estimate.table),
        "effects": table_record(answer.effects),
        "loglik": estimate.loglik,
        "interval_method": estimate.interval_method,
        "parameter_count": estimate.parameter_count,
        "status": estimate.status,
        "findings": list(map(asdict, estimate.findings)),
        "attempts": list(map(asdict, estimate.attempts)),
        "by_choice": np.array(estimate.by_choice, dtype=float),
        "cache": cache,
    }


def _posterior(answer: Posterior) -> Record:
    sample, held = answer.sample, []
    if answer.exists and isinstance(bound := answer.problem.source, Bound):
        recovered = held_parameters(bound, answer.quantities(wrapped=False))
        held = [
            (name, values)
            for name, values in answer.parameters().items()
            if not (np.abs(recovered[name] - values) <= _RECOVERED * values.std(axis=0)).all()
        ]
    return {
        "table": table_record(answer.table),
        "sampler": sample.sampler,
        "findings": list(map(asdict, sample.findings)),
        "attempts": list(map(asdict, sample.attempts)),
        "ess": sample.ess,
        "r_hat": sample.r_hat,
        "checked": sample.checked,
        "choice_shares": answer.stats.get("choice_shares") if answer.exists else None,
        "first_draw": answer.first_draw if answer.exists else None,
        "held": held,
    }
