"""The numbers that every view shows: some rows of each answer, and whether to believe them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesfit.results.estimate import COLUMNS
from bayesfit.results.result import Result

_ABSENT = ("not_identified", "unbounded", "no_marginal", "not_converged")


def leading_rows(fit: Result, most: int) -> list[str]:
    """At most `most` rows, shared out so that a long vector does not crowd out the rest."""
    rows = fit.problem.listed
    ranks = [rank for quantity in rows.quantities for rank in range(len(quantity.rows))]
    return [rows.names[i] for i in sorted(np.argsort(ranks, kind="stable")[:most])]


def has_draws(fit: Result) -> bool:
    return "posterior" in fit.answers and fit.posterior.exists


def is_doubtful(fit: Result, method: str) -> bool:
    return any(f.code == "not_converged" and f.method == method for f in fit.findings)


def answer_rows(fit: Result, method: str, names: Sequence[str]) -> pd.DataFrame:
    """`estimate`, `se`, `lower`, `upper` and `status`, which is `ok`, `none` or a finding's code.

    For the posterior, the first two are its mean and sd; with `heavy_tails`, its median and NaN.
    """
    if method == "posterior":
        table = _posterior_rows(fit, names)
    else:
        point = fit.mle if method == "mle" else fit.map
        table = point.table
        if not set(names) <= set(table.index):
            table = pd.concat([table, point.effects])
        table = table.loc[list(names)]
    return table.assign(status=_statuses(fit, method, table["estimate"]))


def _posterior_rows(fit: Result, names: Sequence[str]) -> pd.DataFrame:
    table = fit.posterior.centres(names)
    table["mean"] = table["mean"].fillna(table.pop("median"))
    return table.set_axis(list(COLUMNS), axis="columns")


def _statuses(fit: Result, method: str, estimates: pd.Series) -> list[str]:
    named: dict[str, set[str]] = {}
    for finding in fit.findings:
        if finding.method == method:
            named.setdefault(finding.code, set()).update(finding.parameters)

    def status(name: str, estimate: float) -> str:
        if np.isnan(estimate):
            return next((code for code in _ABSENT if name in named.get(code, ())), "none")
        if "not_converged" in named:
            return "not_converged"
        if np.isinf(estimate):
            return "infinite"
        return next((c for c in ("boundary", "heavy_tails") if name in named.get(c, ())), "ok")

    return [status(str(name), estimate) for name, estimate in estimates.items()]


def shifts(fit: Result) -> pd.Series:
    """Each row's move from MLE to MAP, in the MLE's standard errors; NaN if it has none."""
    mle, mode = fit.mle.table, fit.map.table
    moves, circle = mode["estimate"] - mle["estimate"], fit.problem.listed.circle
    # An angle's move is the short way round.
    moves -= circle.excess(moves.to_numpy() + circle.lower + circle.period / 2)
    moves /= mle["se"].where(mle["se"] > 0)
    return moves.where(np.isfinite(moves))


def prior_shifts(fit: Result) -> pd.Series:
    return shifts(fit)[fit.problem.listed.kinds == "parameter"]
