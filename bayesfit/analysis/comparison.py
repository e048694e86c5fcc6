"""`bayesfit.compare`: several fits of the same data, side by side."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from bayesfit.analysis import lines
from bayesfit.analysis.loo import leave_one_out
from bayesfit.data.column import spell
from bayesfit.errors import DataError, NotComputedError, SpecError
from bayesfit.findings import ALARMS
from bayesfit.model.bound import Observed
from bayesfit.results.inference_data import observed_data
from bayesfit.results.overview import has_draws
from bayesfit.results.result import Result

_BY_MLE = ["parameters", "loglik", "aic", "bic"]
_BY_LOO = ["elpd_loo", "elpd_se", "p_loo", "elpd_diff", "diff_se", "max_pareto_k"]
_BY_TEST = ["lr_statistic", "lr_df", "p_value"]


def compare(fits: Mapping[str, Result], *, test: bool = False) -> pd.DataFrame:
    """AIC and BIC from each MLE, and PSIS-LOO from each posterior, one row for each fit.

    With `test`, each model is tested against the next smaller one, which must be nested in it.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise SpecError('compare takes two or more fits by name, as in {"small": a, "large": b}')
    for name, fit in fits.items():
        if not isinstance(fit, Result):
            raise SpecError(f"compare: `{name}` is a {type(fit).__name__}, not a fit")
    first = next(iter(fits))
    ordered = {name: _matching_lines(first, fits[first], name, fit) for name, fit in fits.items()}
    table = pd.DataFrame(np.nan, pd.Index(list(fits), name="model"), _BY_MLE + _BY_LOO)
    notes: dict[str, list[str]] = {name: _alarms(fit) for name, fit in fits.items()}
    scores = {}
    for name, fit in fits.items():
        if "mle" in fit.answers and np.isfinite((mle := fit.mle).loglik):
            table.loc[name, _BY_MLE] = [mle.parameter_count, mle.loglik, mle.aic, mle.bic]
        if has_draws(fit) and not all(e.independent_rows for e in fit.problem.outline.likelihoods):
            notes[name].append("its rows are not independent, so none can be left out for LOO")
        elif has_draws(fit):
            scores[name] = leave_one_out(fit.posterior, ordered[name])
            notes[name] += scores[name].warnings
    if not scores and table["loglik"].isna().all():
        raise NotComputedError("compare needs each fit's MLE or its posterior; these have neither")
    for name, score in scores.items():
        best = max(scores.values(), key=lambda each: each.total(each.elpd)[0])
        table.loc[name, _BY_LOO] = [
            *score.total(score.elpd),
            score.total(score.penalty)[0],
            *score.total(score.elpd - best.elpd),
            score.pareto_k.max(),
        ]
    if test:
        _test_likelihood_ratios(fits, table, notes)
    return table.assign(warning=["; ".join(notes[name]) for name in fits])


def _alarms(fit: Result) -> list[str]:
    found = (f for f in fit.findings if f.code in ALARMS and f.method != "map")
    return list(dict.fromkeys(f"{finding.method}: {finding.code}" for finding in found))


def _spelt(line: Observed, as_labels: bool) -> np.ndarray:
    if not as_labels:
        return line.data
    seen, codes = np.unique(line.data, return_inverse=True)
    labels = [line.labels[int(code)] for code in seen] if line.labels else spell(seen, "number")
    return np.array(labels, dtype=object)[codes]


def _difference(fit: Result, line: Observed, other_fit: Result, other: Observed) -> str:
    """Why the two lines' likelihoods cannot be compared, or nothing."""
    if len(line.data) != len(other.data):
        return (
            f"they were fitted to different rows ({len(line.data):,} and {len(other.data):,}); "
            "drop the rows with a gap in any model's columns before fitting"
        )
    bounds = fit.problem.bound, other_fit.problem.bound
    lost = [{loss.of for loss in bound.rows.dropped} for bound in bounds]
    kept, other_kept = map(lines.kept_rows, bounds, (line, other))
    if lost[0] & lost[1] and not np.array_equal(kept, other_kept):
        return "they left out different rows; drop the rows with gaps before fitting"
    as_labels = bool(line.labels or other.labels)
    if not np.array_equal(_spelt(line, as_labels), _spelt(other, as_labels)):
        return (
            "their responses hold different values, as with other rows, or `y` against `log(y)`; "
            "fit the same column in both, such as `y` with the lognormal family"
        )
    if not np.array_equal(line.repeats, other.repeats):
        return "their rows have different weights; use the same for both"
    if line.law.core.distribution.discrete != other.law.core.distribution.discrete:
        return (
            f"one likelihood is discrete and the other continuous ({line.law.core.name} and "
            f"{other.law.core.name}), and a probability is not comparable with a density"
        )
    is_discrete = line.law.core.distribution.discrete
    if not is_discrete and not np.array_equal(line.censored, other.censored):
        return "they censor different rows, and a probability is not comparable with a density"
    return ""


def _other_data(*fits: Result) -> str:
    """As `_difference`, where a PyMC model tells no more than its observed values."""
    seen = []
    for problem in (fit.problem for fit in fits):
        likelihoods, data = problem.density.likelihoods, observed_data(problem)
        if not all(each.distribution for each in likelihoods):
            return "a Potential does not show its data; compare fit.mle.loglik or fit.mle.aic"
        if any(each.count != each.rows for each in likelihoods):
            return "only one has weights; repeat the rows in both"
        values = np.concatenate(list(data.values()), axis=None)
        seen.append(
            (values, np.repeat([e.discrete for e in likelihoods], [v.size for v in data.values()]))
        )
    if not np.array_equal(seen[0][0], seen[1][0]):
        return "they observe different values; observe the same rows, in the same order, in both"
    is_alike = np.array_equal(seen[0][1], seen[1][1])
    return "" if is_alike else "one likelihood is discrete and the other continuous"


def _matching_lines(first: str, reference: Result, name: str, fit: Result) -> list[Observed]:
    """The fit's lines in the order of the reference's; refuses a fit to other data."""
    refusal = f"`{first}` and `{name}` cannot be compared"
    if any(each.problem.outline.is_pymc for each in (reference, fit)):
        if reason := _other_data(reference, fit):
            raise DataError(f"{refusal}: {reason}")
        return [] if fit.problem.outline.is_pymc else list(fit.problem.bound.observed)
    remaining, found = list(fit.problem.bound.observed), []
    if len(remaining) != len(reference.problem.bound.observed):
        raise DataError(f"{refusal}: they observe different variables; observe the same in both")
    for line in reference.problem.bound.observed:
        remaining.sort(key=lambda other: other.name != line.name)
        reasons = [_difference(reference, line, fit, other) for other in remaining]
        if all(reasons):
            raise DataError(f"{refusal}: {reasons[0]}")
        found.append(remaining.pop(reasons.index("")))
    return found


def _test_likelihood_ratios(
    fits: Mapping[str, Result], table: pd.DataFrame, notes: dict[str, list[str]]
) -> None:
    table[_BY_TEST] = np.nan
    for name in table.index[table["loglik"].isna()]:
        raise NotComputedError(f"the likelihood-ratio test needs an MLE, and `{name}` has none")
    for small, large in pairwise(table["parameters"].sort_values().index):
        freedom, gain = (table.loc[large] - table.loc[small])[["parameters", "loglik"]]
        if freedom == 0 or gain < -1e-4:
            reason = "as many parameters" if freedom == 0 else "a higher likelihood"
            raise SpecError(
                f"the likelihood-ratio test needs nested models, but `{small}` has {reason} "
                f"{'as' if freedom == 0 else 'than'} `{large}`; read the AIC or LOO instead"
            )
        statistic = 2 * max(gain, 0.0)
        table.loc[large, _BY_TEST] = [statistic, freedom, special.chdtrc(freedom, statistic)]
        effects = [len(fits[name].problem.density.effects) for name in (small, large)]
        if effects[1] > effects[0]:
            notes[large].append("the test is of a variance of 0, so its p-value is too large")
