"""Bayes' rule for a discrete parameter, as a table."""

import numpy as np
import pandas as pd

from bayesfit.results.overview import has_draws
from bayesfit.results.result import Result


def choice_tables(fit: Result) -> dict[str, pd.DataFrame]:
    """By candidate: `prior`, `log_likelihood`, `log_product` and `posterior`, NaN if not computed.

    The likelihood and the product are those that the MLE and the MAP maximize, so any other
    parameters are at their best. The posterior sums over them.
    """
    outline, tables = fit.problem.outline, {}
    combinations = pd.DataFrame({"prior": outline.shares})
    for column, method in (("log_likelihood", "mle"), ("log_product", "map")):
        heights = getattr(fit, method).estimate.by_choice if method in fit.answers else ()
        combinations[column] = np.array(heights) if len(heights) == len(combinations) else np.nan
    for row, candidates, values in outline.choices():
        groups = combinations.groupby(values)
        table = groups.max().assign(prior=groups["prior"].sum(min_count=1))
        table = table.reindex(pd.Index(candidates, name=row))
        table["posterior"] = fit.posterior.probabilities[row] if has_draws(fit) else np.nan
        tables[row] = table
    return tables
