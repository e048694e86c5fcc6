"""Bayes' rule for a discrete parameter, as a table."""

import numpy as np
import pandas as pd
from scipy import special

from bayesfit.density.structured.prior import spec_prior
from bayesfit.results.overview import has_draws
from bayesfit.results.result import Result


def choice_tables(fit: Result) -> dict[str, pd.DataFrame]:
    """By candidate: `prior`, `log_likelihood`, `log_product` and `posterior`, NaN if not computed.

    The likelihood and the product are those that the MLE and the MAP maximize, so any other
    parameters are at their best. The posterior sums over them.
    """
    rows, prior = fit.problem.rows, fit.problem.density.prior
    if not prior.discrete:
        return {}
    every = np.arange(len(prior.combinations))
    x = prior.centre()
    with np.errstate(all="ignore"):
        values = rows(np.tile(x, (len(every), 1)), every)
    combinations = pd.DataFrame({"prior": _prior_shares(fit)})
    for column, method in (("log_likelihood", "mle"), ("log_product", "map")):
        heights = getattr(fit, method).estimate.by_choice if method in fit.answers else ()
        combinations[column] = np.array(heights) if len(heights) == len(every) else np.nan
    tables = {}
    for quantity in (q for q in rows.quantities if q.kind == "choice"):
        for row in quantity.rows:
            groups = combinations.groupby(values[:, rows.names.index(row)])
            table = groups.max().assign(prior=groups["prior"].sum(min_count=1))
            table = table.reindex(pd.Index(quantity.candidates, name=row))
            table["posterior"] = fit.posterior.probabilities[row] if has_draws(fit) else np.nan
            tables[row] = table
    return tables


def _prior_shares(fit: Result) -> np.ndarray:
    """Each combination's prior probability; NaN if that depends on other parameters."""
    prior = fit.problem.density.prior
    discrete = {parameter.name for parameter in prior.discrete}
    if any(parameter.parents - discrete for parameter in prior.discrete):
        return np.full(len(prior.combinations), np.nan)
    alone = spec_prior(fit.problem.bound.with_role("choice"))
    with np.errstate(all="ignore"):
        heights = [alone.forward(np.zeros(0), i, "map")[0] for i in range(len(prior.combinations))]
    return special.softmax(np.array(heights, dtype=float))
