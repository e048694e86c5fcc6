"""Results for other programs: strict JSON, and CSV that is safe to open in a spreadsheet."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from math import isfinite, isnan
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.results.choices import choice_tables
from bayesfit.results.overview import answer_rows, has_draws, is_doubtful
from bayesfit.results.result import Result
from bayesfit.version import __version__

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def to_json(value: Any) -> str:
    """NaN becomes null, and the infinities become the strings "inf" and "-inf"."""
    return json.dumps(_plain(value), indent=2, allow_nan=False, default=str)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return _plain(with_index(value).to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not isfinite(value):
        return None if isnan(value) else str(value)
    return None if value is pd.NA else value


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its index as columns, unless that only counts the rows."""
    if frame.index.names == [None]:
        if pd.api.types.is_integer_dtype(frame.index):
            return frame
        frame = frame.rename_axis("name")
    return frame.reset_index(allow_duplicates=True)


def fit_record(fit: Result) -> dict[str, Any]:
    """What docs/command-line.md lists."""
    record: dict[str, Any] = {
        "version": __version__,
        "title": fit.title,
        "model": fit.problem.outline.text,
        "observed": {
            line.name: {
                "distribution": line.distribution.partition("(")[0],
                "rows": line.rows,
                "labels": line.labels,
            }
            for line in fit.problem.outline.likelihoods
        },
        "level": fit.level,
        "seed": fit.seed,
    }
    for method in fit.methods:
        details = _posterior(fit) if method == "posterior" else _point(fit, method)
        record[method] = {"converged": not is_doubtful(fit, method)} | details
        record[method]["history"] = [asdict(attempt) for attempt in fit.attempts[method]]
    choices = choice_tables(fit).items()
    record["choices"] = {name: table.rename_axis("candidate") for name, table in choices}
    return record | {"findings": [asdict(finding) for finding in fit.findings]}


def _point(fit: Result, method: str) -> dict[str, Any]:
    point = fit.mle if method == "mle" else fit.map
    criteria = {"aic": point.aic, "bic": point.bic} if method == "mle" else {}
    return {
        "loglik": point.loglik,
        **criteria,
        "interval_method": point.interval_method,
        "table": answer_rows(fit, method, fit.problem.listed.names).to_dict("index"),
    }


def _posterior(fit: Result) -> dict[str, Any]:
    names = fit.problem.listed.names
    table = fit.posterior.summary(len(names))
    table["status"] = answer_rows(fit, "posterior", names)["status"]
    chains, draws = fit.posterior.shape if has_draws(fit) else (0, 0)
    return {
        "sampler": fit.posterior.sampler,
        "chains": chains,
        "draws": draws,
        "divergences": fit.posterior.divergences,
        "table": table.to_dict("index"),
    }


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = with_index(frame).rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            frame.isetitem(position, frame.iloc[:, position].map(_as_text))
    return frame.to_csv(index=False, lineterminator="\n")
