"""A model as the user declared it: parsed, but not yet joined to its data."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm

from bayesfit.arguments import as_mapping, as_names
from bayesfit.binding.binder import bind
from bayesfit.binding.expansion import bind_regression
from bayesfit.data.column import FileOptions
from bayesfit.data.table import Table, as_table
from bayesfit.errors import SpecError
from bayesfit.language.precision import with_precision
from bayesfit.language.regression import Regression, is_formula, parse_regression
from bayesfit.language.spec import Spec, parse, with_priors
from bayesfit.language.specfile import SpecFile, read_spec_file
from bayesfit.model.bound import Bound
from bayesfit.model.options import Options


@dataclass(frozen=True, repr=False)
class Declaration:
    notation: Spec | Regression
    weights: str | None = None
    latent: tuple[str, ...] | None = None
    title: str | None = field(compare=False, default=None)
    data: Any = field(compare=False, default=None)
    start: tuple[tuple[str, Any], ...] = field(compare=False, default=())
    file_options: FileOptions = field(compare=False, default_factory=FileOptions)

    def __str__(self) -> str:
        return str(self.notation)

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

    def expanded(self, bound: Bound) -> "Declaration":
        """As lines of the language, with the default priors that the data led to."""
        title = self.title or (str(self) if isinstance(self.notation, Regression) else None)
        rest = (self.data, self.start, self.file_options)
        return Declaration(bound.spec, self.weights, self.latent, title, *rest)

    @property
    def source(self) -> SpecFile:
        """Everything that this was made from."""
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


def declare(
    spec: str | PathLike[str] | Declaration,
    family: str | None,
    link: str | None,
    priors: Mapping[str, str] | None,
    weights: str | None,
    precision: str | None,
    latent: Any,
) -> Declaration:
    """`spec`, with any option that is not None in place of its own."""
    if isinstance(spec, Declaration) and all(
        option is None for option in (family, link, priors, weights, precision, latent)
    ):
        return spec
    source = spec.source if isinstance(spec, Declaration) else _read(spec)
    family, link = family or source.family, link or (None if family else source.link)
    priors = source.priors | as_mapping("priors", priors)
    precision = source.precision if precision is None else precision
    if not isinstance(precision, str | None):
        raise SpecError(f"precision must be a column's name, not {type(precision).__name__}")
    notation: Spec | Regression
    if is_formula(source.model):
        notation = parse_regression(source.model, family, link, priors, precision)
    elif family or link:
        raise SpecError("family and link belong to a formula; a spec names its own distribution")
    else:
        notation = with_priors(parse(source.model), priors) if priors else parse(source.model)
        notation = notation if precision is None else with_precision(notation, precision)
    return Declaration(
        notation,
        source.weights if weights is None else weights,
        as_names(source.latent if latent is None else latent),
        source.title,
        source.data,
        tuple(source.start.items()),
        FileOptions(source.encoding, source.sheet),
    )


def _read(spec: Any) -> SpecFile:
    if isinstance(spec, pm.Model):
        raise SpecError("a PyMC model is not a spec; give it to bayesfit.fit, by itself")
    if not isinstance(spec, str | PathLike):
        raise SpecError(
            f"a model is text, a formula or a spec file's path, not {type(spec).__name__}"
        )
    if isinstance(spec, str) and not _is_path(spec):
        return SpecFile(spec)
    return read_spec_file(Path(spec).expanduser())


def _is_path(text: str) -> bool:
    is_named_so = text.strip().lower().endswith(".toml")
    return "\n" not in text.strip() and (is_named_so or ("~" not in text and os.path.isfile(text)))
