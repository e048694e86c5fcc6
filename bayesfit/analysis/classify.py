"""`fit.classify`: Bayes' rule on the fitted class densities."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesfit.analysis import lines
from bayesfit.analysis.new_groups import with_new_groups
from bayesfit.analysis.uncertainty import DRAWS, Neighbourhood, posterior_draws
from bayesfit.binding.laws import bind_law, check_observed
from bayesfit.binding.new_data import NewData, faithful_column, inputs
from bayesfit.binding.new_rows import NewRows
from bayesfit.binding.observed import censor_at_event
from bayesfit.data.table import Column, as_table
from bayesfit.errors import DataError, SpecError, listing, suggest
from bayesfit.model.bound import Bound, Observed
from bayesfit.model.pointwise import pointwise_loglik
from bayesfit.results.posterior import Posterior
from bayesfit.results.result import Result

_MOST_CLASSES = 1000  # each costs a pass over the rows; more suggest a column of measurements


def classify(fit: Result, new: Any, column: str, method: str, shares: Any) -> pd.DataFrame:
    bound, answer = fit.problem.bound, fit.answer(method)
    evidence = _lines_that_use(bound, column)
    labels, examples, counts = _classes(bound, column)
    statements = [lines.statement_of(bound, line) for line in evidence]
    roots = [node for statement in statements for node in (statement.target, statement.right)]
    length = len(bound.rows.kept[column])
    data = NewData(bound, as_table(new), roots, length, given=[column])
    found = np.full((data.length, len(labels)), np.nan)
    with np.errstate(all="ignore"):
        log_shares = np.log(_shares(shares, labels, counts))
        near = None if isinstance(answer, Posterior) else Neighbourhood(answer)
        draws = posterior_draws(answer, DRAWS) if isinstance(answer, Posterior) else {}
        step = min(lines.rows_at_a_time(line, near.points if near else DRAWS) for line in evidence)
        for rows in data.chunks(step):
            for k, example in enumerate(examples):
                scope = NewRows(data, rows, {column: example})
                observed = [_observe(scope, bound, line) for line in evidence]

                def log_density(at: Any, count: int, each: list[Observed] = observed) -> Any:
                    return sum(pointwise_loglik(line, at, count) for line in each)

                if near is None:
                    at = with_new_groups(draws, DRAWS, scope.newcomers, fit.seed)
                    found[rows, k] = special.logsumexp(log_density(at, DRAWS), axis=0)
                else:
                    density = near.linearize(log_density, scope.newcomers)
                    found[rows, k] = np.where(density.undetermined, np.nan, density.value)
        probabilities = special.softmax(found + log_shares, axis=1)
    return pd.DataFrame(probabilities, data.index, pd.Index(labels, dtype="str", name=column))


def _lines_that_use(bound: Bound, column: str) -> list[Observed]:
    kept = bound.rows.kept
    used = {
        line: [
            name for name in inputs(bound, [lines.statement_of(bound, line).right]) if name in kept
        ]
        for line in bound.observed
    }
    if found := [line for line, names in used.items() if column in names]:
        return found
    known = list(dict.fromkeys(name for names in used.values() for name in names))
    remedy = f"they depend on {listing(known)}" if known else "declare them as in mu[sex]"
    if any(column in line.value.columns for line in bound.observed):
        remedy = "it is the response, so use predict()"
    raise SpecError(
        f"classify: no distribution in the model depends on a column `{column}`; "
        f"{suggest(str(column), known, remedy)}"
    )


def _classes(bound: Bound, column: str) -> tuple[tuple[str, ...], list[Column], np.ndarray]:
    """The labels, a cell of the training data that holds each, and their numbers of rows."""
    rows = bound.rows
    factor = rows.tables[column].factor(column)
    if len(factor.levels) > _MOST_CLASSES or factor.values.ndim != 1:
        raise DataError(
            f"classify: `{column}` has {len(factor.levels):,} distinct values; name a column with "
            f"at most {_MOST_CLASSES:,} classes"
        )
    codes, cells = factor.values.astype(int), faithful_column(rows.tables[column], column, True)
    firsts = np.unique(codes, return_index=True)[1]
    examples = [replace(cells, values=cells.values[first]) for first in firsts]
    return factor.levels, examples, np.bincount(codes, rows.weights.get(column))


def _shares(shares: Any, labels: tuple[str, ...], counts: np.ndarray) -> np.ndarray:
    if shares is None or (isinstance(shares, str) and shares == "equal"):
        return counts if shares is None else np.ones(len(labels))
    if hasattr(shares, "items"):
        by_label = {str(label): share for label, share in shares.items()}
        shares = [by_label.get(label) for label in labels] if len(by_label) == len(labels) else []
    try:
        numbers = np.asarray(shares, dtype=float)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if numbers.shape != counts.shape or not (numbers.min() >= 0 and 0 < numbers.sum() < np.inf):
        raise SpecError(
            f'shares must be "equal", or a number that is 0 or more for each of {listing(labels)}'
        )
    return numbers


def _observe(scope: NewRows, bound: Bound, line: Observed) -> Observed:
    statement = lines.statement_of(bound, line)
    if line.labels and scope.has_labels(statement.target):
        value = scope.codes(statement.target, line.labels, "the fit has no probability for it")
    else:
        value = scope.data(statement.target)
    law = censor_at_event(bind_law(scope, statement.right), value)
    check_observed(scope, value, law, statement.target.span)
    return Observed(line.name, value, law)
