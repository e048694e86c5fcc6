"""The three answers on more and more of the rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesfit.errors import BayesfitError, NotComputedError
from bayesfit.model.bound import Bound
from bayesfit.pipeline import solve
from bayesfit.results.overview import answer_rows
from bayesfit.results.problem import Problem
from bayesfit.results.result import Result
from bayesfit.sampling.sample import Settings

_STEPS = 8
_ESS = 200


def _row_names(bound: Bound, drawn: Sequence[str]) -> list[str]:
    """A group may be missing, unless its effect is drawn."""
    return [row for q in bound.quantities for row in q.rows if q.kind != "effect" or row in drawn]


def growth(fit: Result, names: Sequence[str]) -> pd.DataFrame:
    """`answer_rows` by method, row name and number of data rows, which are added at random.

    The priors stay those of the whole fit. A subset that cannot be fitted is left out.
    """
    rows = fit.problem.bound.rows
    responses = (name for line in fit.problem.bound.observed for name in line.value.columns)
    columns = [name for name in responses if name in rows.kept]
    longest = max(columns, key=lambda name: len(rows.kept[name]), default=None)
    if longest is None or len(rows.kept[longest]) < 2:
        raise NotComputedError("this fit has one row of data, so there are no rows to add")
    order = np.random.default_rng(fit.seed).permutation(rows.kept[longest])
    length = len(rows.source.factor(longest).values)
    density = fit.problem.density
    least = min(density.size + 2 + 3 * density.effect_count, len(order) // 4 or 1)
    wanted, fits = _row_names(fit.problem.bound, names), {}
    settings = Settings(ess=_ESS, seed=fit.seed)
    for count in np.unique(np.geomspace(least, len(order), _STEPS).round().astype(int))[:-1]:
        subset = rows.source.take(np.sort(order[:count]), length)
        try:
            problem = Problem(fit.declaration.bind(subset), fit.level)
            # With a level missing, the coefficients may be contrasts with another one.
            if _row_names(problem.bound, names) == wanted:
                solved = solve(problem, fit.methods, dict(fit.declaration.start), settings)
                fits[count] = Result(fit.model, *solved, fit.seed)
        except BayesfitError:
            continue
    fits[len(order)] = fit
    tables = {
        (method, count): answer_rows(each, method, names)
        for count, each in fits.items()
        for method in fit.methods
    }
    return pd.concat(tables, names=["method", "rows", "name"]).reset_index()
