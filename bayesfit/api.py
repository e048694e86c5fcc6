"""The library's front door: text to a model, and a model and data to a fit."""

import inspect
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import fields
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm

from bayesfit.arguments import as_mapping, as_names, check_level, check_whole, refuse_unknown
from bayesfit.binding.declaration import Declaration, declare
from bayesfit.density.marginal import make_objective
from bayesfit.errors import SpecError, listing, suggest
from bayesfit.findings import METHOD_NAMES
from bayesfit.fitted import Fit
from bayesfit.model.pymc_model import build_model
from bayesfit.optimize.locate import locate
from bayesfit.pipeline import solve
from bayesfit.results.problem import Problem
from bayesfit.sampling.sample import Settings
from bayesfit.wrapping.wrapped import wrap

if TYPE_CHECKING:
    import pandas as pd

    from bayesfit.analysis.explain import Explanation

METHODS = tuple(METHOD_NAMES)
_SAMPLERS = ("auto", "nuts")
# Fewer draws cannot be judged by R-hat or ESS; more would fill the memory before they helped.
_DRAWS, _ESS = (20, 100_000), (50, 100_000)


class Model(Declaration):
    """A parsed, immutable model: lines of the model language, a formula, or a spec file."""

    def __init__(
        self,
        spec: "str | PathLike[str] | Declaration",
        *,
        family: str | None = None,
        link: str | None = None,
        priors: Mapping[str, str] | None = None,
        weights: str | None = None,
        precision: str | None = None,
        latent: str | Iterable[str] | None = None,
        **unknown: Any,
    ) -> None:
        refuse_unknown(unknown, Model)
        made = declare(spec, family, link, priors, weights, precision, latent)
        super().__init__(*(getattr(made, part.name) for part in fields(made)))

    def __repr__(self) -> str:
        return f"Model({str(self)!r})"

    def to_pymc(self, data: Any = None) -> pm.Model:
        return build_model(self.bind(data))

    def explain(self, data: Any = None) -> "Explanation":
        """The objective that the MLE and the MAP minimize, as losses and penalties."""
        from bayesfit.analysis.explain import explain

        return explain(self, data)

    def simulate(
        self,
        data: Any = None,
        *,
        values: Mapping[str, Any] | None = None,
        rows: int | None = None,
        draws: int = 1,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """Draws data from the prior or, for the parameters in `values`, from those."""
        from bayesfit.analysis.simulate import simulate

        return simulate(self, data, values, rows, draws, seed)

    def loglik(
        self, data: Any = None, values: Mapping[str, Any] | None = None, /, **named: Any
    ) -> float:
        """The log-likelihood at the given values, with any group effects integrated out."""
        problem = Problem(self.bind(data))
        if problem.density.not_integrable:
            raise SpecError(
                "this model's group effects cannot be integrated out, so it has no likelihood"
            )
        point = locate(problem.rows, as_mapping("values", values) | named, "loglik", inside=False)
        if point.missing:
            raise SpecError(f"loglik: give a value for {listing(point.missing)} too")
        with np.errstate(all="ignore"):
            return make_objective(problem.density, "mle", point.choice).value(point.x)

    def fit(
        self,
        data: Any = None,
        *,
        methods: str | Iterable[str] = METHODS,
        start: Mapping[str, Any] | None = None,
        seed: int | None = None,
        level: float = 0.95,
        sampler: str = "auto",
        ess: int = 1000,
        draws: int | None = None,
        progress: bool | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
        **unknown: Any,
    ) -> Fit:
        """docs/api.md describes the options."""
        refuse_unknown(unknown, Model.fit)
        wanted, level = _methods(methods), check_level(level)
        settings = _settings(sampler, ess, draws, seed, progress)
        problem = Problem(self.bind(self.table(data, encoding, sheet)), level)
        start = dict(self.start) | as_mapping("start", start)
        problem, answers, findings = solve(problem, wanted, start, settings)
        return Fit(Model(self.expanded(problem.bound)), problem, answers, findings, settings.seed)


def _fit_pymc(
    model: pm.Model,
    *,
    latent: str | Iterable[str] | None = None,
    methods: str | Iterable[str] = METHODS,
    start: Mapping[str, Any] | None = None,
    seed: int | None = None,
    level: float = 0.95,
    sampler: str = "auto",
    ess: int = 1000,
    draws: int | None = None,
    progress: bool | None = None,
) -> Fit:
    wanted, level = _methods(methods), check_level(level)
    settings = _settings(sampler, ess, draws, seed, progress)
    wrapped = wrap(model, as_names(latent))
    start = dict(wrapped.start) | as_mapping("start", start)
    return Fit(model, *solve(Problem(wrapped, level), wanted, start, settings), settings.seed)


def _settings(
    sampler: str, ess: int, draws: int | None, seed: int | None, progress: bool | None
) -> Settings:
    if sampler not in _SAMPLERS:
        raise SpecError(f"sampler must be one of {listing(_SAMPLERS)}, not `{sampler}`")
    seed = secrets.randbelow(2**31) if seed is None else check_whole("seed", seed, 0, 2**63)
    draws = None if draws is None else check_whole("draws", draws, *_DRAWS)
    return Settings(sampler, check_whole("ess", ess, *_ESS), draws, seed, progress)


def _methods(methods: Any) -> tuple[str, ...]:
    listed = (
        methods.split(",")
        if isinstance(methods, str)
        else methods
        if isinstance(methods, Iterable)
        else ()
    )
    names = tuple(str(name).strip().lower() for name in listed)
    for name in names or ("",):
        if name not in METHODS:
            hint = suggest(name, METHODS, f"choose from {listing(METHODS)}")
            raise SpecError(f"methods: `{name}` is not a method; {hint}")
    return names


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that describe a `Model`, and those of `Model.fit`."""
    refuse_unknown(options, Model, Model.fit)
    describing = {k: v for k, v in options.items() if k in inspect.signature(Model).parameters}
    return describing, {k: v for k, v in options.items() if k not in describing}


def fit(spec: "str | PathLike[str] | Model | pm.Model", data: Any = None, **options: Any) -> Fit:
    """The MLE, the MAP and the posterior of a model.

    `spec` is model text, a formula, a spec file's path, a `Model`, or a `pm.Model`, which holds its
    own data. `data` is a pandas or polars frame, a dict of arrays and numbers, or a file's path.
    The options are those of `Model` (`family`, `link`, `priors`, `weights`, `precision`, `latent`)
    and of `Model.fit` (`methods`, `start`, `seed`, `level`, `sampler`, `ess`, `draws`, `progress`,
    `encoding`, `sheet`).
    """
    if isinstance(spec, pm.Model):
        refuse_unknown(options, _fit_pymc, Model, Model.fit)
        own = inspect.signature(_fit_pymc).parameters
        if others := ["data"] * (data is not None) + [name for name in options if name not in own]:
            raise SpecError(
                f"a PyMC model holds its own data and distributions; leave out {listing(others)}"
            )
        return _fit_pymc(spec, **options)
    describing, fitting = split_options(options)
    return Model(spec, **describing).fit(data, **fitting)


def load(path: str | PathLike[str], model: pm.Model | None = None) -> Fit:
    """The fit that `Fit.save` wrote to `path`. A PyMC `model` is not saved, but can be given."""
    from bayesfit.storage.loading import load_result

    found = load_result(path, model)
    fitted = Model(found.model) if isinstance(found.model, Declaration) else found.model
    return Fit(fitted, found.problem, found.answers, found.findings, found.seed)
