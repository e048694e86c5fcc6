"""Whether counts vary more than a Poisson or a binomial allows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfit.findings import Finding
from bayesfit.model.bound import Observed
from bayesfit.model.cutting import with_rows
from bayesfit.model.evaluate import Draws, Evaluator
from bayesfit.model.values import Known, apply

_CLEAR_DISPERSION = 1.25  # at which 95% intervals cover 92%
_CHANCE = 0.001  # of a false alarm, by each of two tests
_MOST_ROWS = 20_000  # with which a clear dispersion is 25 standard errors above 1


@dataclass(frozen=True, eq=False)
class _Moments:
    """The mean of each count, and its second to fourth moments about that."""

    mean: np.ndarray
    second: np.ndarray
    third: np.ndarray
    fourth: np.ndarray

    def without_zero(self, chance: np.ndarray) -> "_Moments":
        about = (0.0, self.second, self.third, self.fourth)
        m1, m2, m3, m4 = (
            (moment - chance * (-self.mean) ** k) / (1 - chance)
            for k, moment in enumerate(about, 1)
        )
        fourth = m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
        return _Moments(self.mean + m1, m2 - m1**2, m3 - 3 * m1 * m2 + 2 * m1**3, fourth)


def is_checked(line: Observed) -> bool:
    trials = line.law.arguments.get("n")
    is_count = trials is None or (isinstance(trials, Known) and trials.array.max() > 1)
    return bool(line.law.distribution.overdispersed) and is_count and line.data.size > 2


def _moments(line: Observed, parameters: Draws) -> _Moments:
    """Of a count that is not 0, if the law gives zeros a chance of their own."""
    arguments = dict(line.law.arguments)
    if "logit_p" in arguments:
        arguments["p"] = apply("invlogit", arguments["logit_p"])
    wanted = [arguments[name] for name in ("mu", "n", "p") if name in arguments]
    found = (np.broadcast_to(a[0], line.data.shape) for a in Evaluator(wanted)(parameters, 1))
    if "mu" in arguments:
        mean, p = next(found), np.zeros(())
        log_zero = -mean
    else:
        n, p = found
        mean, log_zero = n * p, n * np.log1p(-p)
    variance = mean * (1 - p)
    fourth = variance * (1 - 6 * p * (1 - p)) + 3 * variance**2
    moments = _Moments(mean, variance, variance * (1 - 2 * p), fourth)
    return moments.without_zero(np.exp(log_zero)) if "psi" in arguments else moments


def overdispersion(line: Observed, parameters: Draws, fitted: int) -> Iterator[Finding]:
    """Pearson's statistic measures it. One count where none was likely would swamp that, so the
    score test (Dean 1992) must agree. `fitted` counts the parameters.
    """
    share = min(_MOST_ROWS / len(line.data), 1)
    if share < 1:
        rows = np.random.default_rng(0).choice(len(line.data), _MOST_ROWS, replace=False)
        line = with_rows(line, np.sort(rows))
    m = _moments(line, parameters)
    usable = (m.second > 1e-9) & ((line.data > 0) | ("psi" not in line.law.arguments))
    repeats = (usable.T * line.repeats).T[usable]
    residual, second, third, fourth = (
        part[usable] for part in (line.data - m.mean, m.second, m.third, m.fourth)
    )
    if (freedom := repeats.sum() - share * fitted) < 1:
        return
    pearson = repeats @ (residual**2 / second)
    score = repeats @ (residual**2 - second - third / second * residual)
    score /= np.sqrt(repeats @ (fourth - second**2 - third**2 / second))
    is_sure = special.chdtrc(freedom, pearson) < _CHANCE and special.ndtr(-score) < _CHANCE
    if is_sure and (dispersion := pearson / freedom) > _CLEAR_DISPERSION:
        assert line.value is not None
        remedy = line.law.distribution.overdispersed
        yield Finding(
            "overdispersed",
            None,
            line.value.columns,
            f"The counts vary {dispersion:.3g} times as much as the {line.law.name} allows "
            f"(Pearson's dispersion), so all the intervals are too narrow, by a factor of about "
            f"{np.sqrt(dispersion):.2g}. Use {remedy} in a spec; or add what the "
            "model leaves out.",
        )
