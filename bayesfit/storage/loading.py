"""`bayesfit.load`: a saved record back into a fit. Nothing is refitted, and no code is run."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.binding.binder import bind
from bayesfit.binding.declaration import Declaration
from bayesfit.data.table import Column, Table
from bayesfit.errors import BayesfitError, DataError
from bayesfit.findings import Finding
from bayesfit.language.spec import parse
from bayesfit.model.bound import Bound
from bayesfit.model.options import Options
from bayesfit.optimize.mode import Mode
from bayesfit.results.estimate import Estimate
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior
from bayesfit.results.problem import Problem
from bayesfit.results.result import Result
from bayesfit.sampling.chains import Chains
from bayesfit.sampling.sample import Sample
from bayesfit.storage import fit_file, saving
from bayesfit.storage.migration import migrated


class _MismatchError(Exception):
    """This release reads the saved spec and data otherwise than the one that saved them."""


def load_result(path: str | PathLike[str]) -> Result:
    """The fit that `Fit.save` wrote to `path`."""
    if not isinstance(path, str | PathLike):
        raise DataError(f"load takes a file's path, not a {type(path).__name__}")
    record, version = fit_file.read(path)
    try:
        with np.errstate(all="ignore"):
            return _Loader(migrated(record, version)).fit()
    except (_MismatchError, BayesfitError) as error:
        raise DataError(
            f"{path} does not hold the fit that its spec and data describe ({error}); open it with "
            "the version of bayesfit that saved it, or fit again"
        ) from None
    except (LookupError, ValueError, TypeError, AttributeError):
        raise fit_file.damaged(path) from None


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise _MismatchError(f"the {what} differ")


def _agree(now: np.ndarray, saved: np.ndarray) -> bool:
    return now.shape == saved.shape and np.allclose(now, saved, 1e-6, 1e-9, equal_nan=True)


def _findings(entries: list[dict[str, Any]]) -> tuple[Finding, ...]:
    return tuple(
        Finding(e["code"], e["method"], tuple(e["parameters"]), e["message"]) for e in entries
    )


class _Loader:
    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self.table = Table.from_columns(
            Column(**entry | {k: tuple(entry.get(k, ())) for k in ("levels", "declared")})
            for entry in record["columns"]
        )
        self.problem = Problem(self._bind(), float(record["level"]))
        self._check_encodings()
        saved = {name: position for position, name in enumerate(record["coordinates"])}
        current = saving.coordinates(self.problem)
        _require(saved.keys() == set(current), "parameters")
        _require(record["effects"] == saving.effects(self.problem), "group effects")
        _require(tuple(record["rows"]) == self.problem.all_rows.names, "rows")
        self.order = np.array([saved[name] for name in current], dtype=int)

    def _bind(self) -> Bound:
        """The spec as written tells which priors were defaults. If those have changed since,
        the one with all its priors stands.
        """
        record = self.record
        options = Options(
            record["weights"], tuple(record["latent"]), dict(record["turns"]), record["format_1"]
        )
        bound = bind(parse(record["written_spec"]), self.table, options)
        if str(bound.spec) != record["spec"]:
            bound = bind(parse(record["spec"]), self.table, options)
        marked = (replace(p, default=p.name in record["defaults"]) for p in bound.parameters)
        return replace(bound, parameters=tuple(marked))

    def _check_encodings(self) -> None:
        current = saving.encodings(self.problem.bound)
        for subject, labels, numbers in self.record["encodings"]:
            same = (s == subject and w == labels and _agree(n, numbers) for s, w, n in current)
            _require(any(same), f"encodings of {subject}")

    def fit(self) -> Result:
        record = self.record
        answers: dict[str, PointEstimate | Posterior] = {
            method: self._posterior(saved) if method == "posterior" else self._point(method, saved)
            for method, saved in record["answers"].items()
        }
        spec, latent = self.problem.bound.spec, tuple(record["latent"])
        model = Declaration(spec, record["weights"], latent, record["title"], self.table)
        return Result(
            model, self.problem, answers, _findings(record["findings"]), int(record["seed"])
        )

    def _frame(self, saved: dict[str, Any], names: tuple[str, ...]) -> pd.DataFrame:
        return pd.DataFrame(saved["values"], pd.Index(names, dtype="str"), saved["columns"])

    def _mode(self, saved: dict[str, Any]) -> Mode:
        fields = {name: saved[name] for name in saving.MODE_FIELDS}
        fields |= {k: v[self.order] for k, v in fields.items() if isinstance(v, np.ndarray)}
        places = np.argsort(self.order)
        fields |= {k: tuple(int(places[j]) for j in fields[k]) for k in ("walls", "zeros")}
        fields["flat"] = fields.pop("level")
        return Mode(**fields)

    def _point(self, method: Any, saved: dict[str, Any]) -> PointEstimate:
        rows, mode = self.problem.rows, saved["mode"] and self._mode(saved["mode"])
        if mode is not None:
            _require(_agree(rows(mode.x, mode.choice), saved["values"]), "estimates")
        estimate = Estimate(
            self._frame(saved["table"], rows.names),
            saved["loglik"],
            saved["interval_method"],
            _findings(saved["findings"]),
            mode,
            tuple(saved["by_choice"].tolist()),
        )
        return PointEstimate(method, self.problem, estimate)

    def _posterior(self, saved: dict[str, Any]) -> Posterior:
        rows, chains = self.problem.all_rows, None
        if arrays := saved["chains"]:
            stats = {name: values.astype(kind) for name, kind, values in saved["stats"]}
            x = np.ascontiguousarray(arrays["x"][..., self.order])
            chains = Chains(x, arrays["z"], arrays["choice"], stats)
            first = rows(*(part[:1] for part in chains.flat()))[0]
            _require(_agree(first, saved["values"]), "draws")
        findings = _findings(saved["findings"])
        sample = Sample(
            chains,
            saved["sampler"],
            findings,
            saved["ess"],
            saved["r_hat"],
            saved.get("checked", ""),
        )
        posterior = Posterior(self.problem, sample)
        table = self._frame(saved["table"], rows.names)
        if "median" not in table:
            table["median"] = posterior.centres(rows.names)["median"]
        vars(posterior)["_table"] = table
        return posterior
