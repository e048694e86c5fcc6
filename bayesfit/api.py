"""The library's front door: text to a model, and a model and data to a fit."""

import inspect
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfit.binding.binder import bind
from bayesfit.binding.bound import Bound
from bayesfit.binding.expansion import bind_regression
from bayesfit.binding.options import Options
from bayesfit.compiler.model import build_model
from bayesfit.data.column import FileOptions
from bayesfit.data.table import Table, as_table
from bayesfit.errors import SpecError, listing, suggest
from bayesfit.inference.findings import METHOD_NAMES
from bayesfit.inference.locate import locate
from bayesfit.inference.marginal import make_objective
from bayesfit.language.precision import with_precision
from bayesfit.language.regression import Regression, is_formula, parse_regression
from bayesfit.language.spec import Spec, parse, with_priors
from bayesfit.language.specfile import SpecFile, read_spec_file
from bayesfit.pipeline import solve
from bayesfit.results.fit import Fit
from bayesfit.results.point import check_level
from bayesfit.results.problem import Problem
from bayesfit.sampling.sample import Settings

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm

    from bayesfit.explain import Explanation

METHODS = tuple(METHOD_NAMES)
_SAMPLERS = ("auto", "nuts")


def _read(spec: Any) -> SpecFile:
    if not isinstance(spec, str | PathLike):
        raise SpecError(
            f"a model is text, a formula or a spec file's path, not {type(spec).__name__}"
        )
    if isinstance(spec, str):
        one_line = "\n" not in spec.strip()
        if not (
            one_line
            and (spec.strip().lower().endswith(".toml") or ("~" not in spec and _is_file(spec)))
        ):
            return SpecFile(spec)
    return read_spec_file(Path(spec).expanduser())


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except (OSError, ValueError):
        return False


def as_mapping(name: str, option: Any) -> dict[str, Any]:
    if option is not None and not hasattr(option, "items"):
        raise SpecError(f"{name} must be a dict by parameter name, not {type(option).__name__}")
    return {} if option is None else dict(option.items())


def _names(latent: Any) -> tuple[str, ...] | None:
    if latent is None:
        return None
    names = tuple(latent) if isinstance(latent, list | tuple | set) else (latent,)
    if not all(isinstance(name, str) for name in names):
        raise SpecError('latent must list parameters by name, as in ["theta"]')
    return names


def refuse_unknown(options: Iterable[str], *functions: Any) -> None:
    known = [name for function in functions for name in inspect.signature(function).parameters]
    for name in options:
        if name not in known:
            public = [option for option in known if option not in ("self", "unknown", "options")]
            hint = suggest(name, public, f"the options are {listing(dict.fromkeys(public), 20)}")
            raise SpecError(f"`{name}` is not an option; {hint}")


@dataclass(frozen=True, init=False, repr=False)
class Model:
    """A parsed, immutable model: lines of the model language, a formula, or a spec file."""

    notation: Spec | Regression
    weights: str | None
    latent: tuple[str, ...] | None
    title: str | None = field(compare=False)
    data: Any = field(compare=False)
    start: Mapping[str, Any] = field(compare=False)
    file_options: FileOptions = field(compare=False, default_factory=FileOptions)

    def __init__(
        self,
        spec: "str | PathLike[str] | Model",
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
        source = spec.source if isinstance(spec, Model) else _read(spec)
        family, link = family or source.family, link or (None if family else source.link)
        priors = source.priors | as_mapping("priors", priors)
        precision = source.precision if precision is None else precision
        if not isinstance(precision, str | None):
            raise SpecError(f"precision must be a column's name, not {type(precision).__name__}")
        notation: Spec | Regression
        if is_formula(source.model):
            notation = parse_regression(source.model, family, link, priors, precision)
        elif family or link:
            raise SpecError(
                "family and link belong to a formula; a spec names its own distribution"
            )
        else:
            notation = with_priors(parse(source.model), priors) if priors else parse(source.model)
            notation = notation if precision is None else with_precision(notation, precision)
        weights = source.weights if weights is None else weights
        start = MappingProxyType(dict(source.start))
        vars(self).update(
            notation=notation,
            weights=weights,
            latent=_names(source.latent if latent is None else latent),
            title=source.title,
            data=source.data,
            start=start,
            file_options=FileOptions(source.encoding, source.sheet),
        )

    @property
    def source(self) -> SpecFile:
        """Everything that this model was made from."""
        source = SpecFile(
            str(self),
            self.data,
            self.title,
            weights=self.weights,
            latent=self.latent,
            start=dict(self.start),
            encoding=self.file_options.encoding,
            sheet=self.file_options.sheet,
        )
        if isinstance(formula := self.notation, Regression):
            return replace(
                source,
                family=formula.family.name,
                link=formula.link,
                priors=dict(formula.priors),
                precision=formula.precision,
            )
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_source, (self.source,)

    def __str__(self) -> str:
        return str(self.notation)

    def __repr__(self) -> str:
        return f"Model({str(self)!r})"

    def table(
        self, data: Any = None, encoding: str | None = None, sheet: str | int | None = None
    ) -> Table:
        """`data`, or else the spec file's own, which is read as that file says."""
        own = self.file_options if data is None else FileOptions()
        wanted = frozenset(word.strip("`") for word in re.findall(r"`[^`]+`|[\w.]+", str(self)))
        options = FileOptions(
            encoding or own.encoding, own.sheet if sheet is None else sheet, wanted
        )
        return as_table(self.data if data is None else data, options)

    def bind(self, data: Any = None) -> Bound:
        table, options = self.table(data), Options(self.weights, self.latent)
        with np.errstate(all="ignore"):
            if isinstance(self.notation, Regression):
                return bind_regression(self.notation, table, options)
            return bind(self.notation, table, options)

    def expanded(self, bound: Bound) -> "Model":
        """This model as lines of the language, with the default priors that the data led to."""
        title = self.title or (str(self) if isinstance(self.notation, Regression) else None)
        model = object.__new__(Model)
        vars(model).update(vars(self), notation=bound.spec, title=title)
        return model

    def to_pymc(self, data: Any = None) -> "pm.Model":
        return build_model(self.bind(data))

    def explain(self, data: Any = None) -> "Explanation":
        """The objective that the MLE and the MAP minimize, as losses and penalties."""
        from bayesfit.explain import explain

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
        from bayesfit.results.simulate import simulate

        return simulate(self, data, values, rows, draws, seed)

    def loglik(
        self, data: Any = None, values: Mapping[str, Any] | None = None, /, **named: Any
    ) -> float:
        """The log-likelihood at the given values, with any group effects integrated out."""
        problem = Problem(self.bind(data))
        if problem.density.tangled:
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
        if sampler not in _SAMPLERS:
            raise SpecError(f"sampler must be one of {listing(_SAMPLERS)}, not `{sampler}`")
        seed = secrets.randbelow(2**31) if seed is None else check_whole("seed", seed, 0, 2**63)
        draws = None if draws is None else check_whole("draws", draws, 20, 100_000)
        settings = Settings(sampler, check_whole("ess", ess, 50, 100_000), draws, seed, progress)
        wanted, level = _methods(methods), check_level(level)
        problem = Problem(self.bind(self.table(data, encoding, sheet)), level)
        problem, answers, findings = solve(
            problem, wanted, dict(self.start) | as_mapping("start", start), settings
        )
        return Fit(self.expanded(problem.bound), problem, answers, findings, seed)


def _from_source(source: SpecFile) -> Model:
    model = Model(
        source.model,
        family=source.family,
        link=source.link,
        priors=source.priors,
        weights=source.weights,
        precision=source.precision,
        latent=source.latent,
    )
    vars(model).update(
        title=source.title,
        data=source.data,
        start=MappingProxyType(source.start),
        file_options=FileOptions(source.encoding, source.sheet),
    )
    return model


def check_whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not least <= value <= most
    ):
        raise SpecError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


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


def fit(spec: "str | PathLike[str] | Model", data: Any = None, **options: Any) -> Fit:
    """The MLE, the MAP and the posterior of a model.

    `spec` is model text, a formula, a spec file's path or a `Model`. `data` is a pandas or polars
    frame, a dict of arrays and numbers, or a file's path. The options are those of `Model`
    (`family`, `link`, `priors`, `weights`, `precision`, `latent`) and of `Model.fit` (`methods`,
    `start`, `seed`, `level`, `sampler`, `ess`, `draws`, `progress`, `encoding`, `sheet`).
    """
    describing, fitting = split_options(options)
    return Model(spec, **describing).fit(data, **fitting)
