"""Whether counts vary more than a Poisson or a binomial allows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bayesfit.density.log_density import Values
from bayesfit.findings import Finding
from bayesfit.language.distributions import Distribution
from bayesfit.model.bound import Bound, Observed
from bayesfit.model.cutting import with_rows
from bayesfit.model.evaluate import Evaluator
from bayesfit.model.values import Known, apply
from bayesfit.wrapping.declared import Term
from bayesfit.wrapping.forward import at_draws
from bayesfit.wrapping.wrapped import Wrapped

_CLEAR_DISPERSION = 1.25  # at which 95% intervals cover 92%
_CHANCE = 0.001  # of a false alarm, by each of two tests
_MOST_ROWS = 20_000  # with which a clear dispersion is 25 standard errors above 1
_FEWEST_COUNTS = 3  # two would leave a single degree of freedom
_CERTAIN = 1e-9  # a count with less variance is fitted at a limit, and says nothing of dispersion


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


@dataclass(frozen=True, eq=False)
class _Counts:
    """`arguments` have a value for each count. `share` of all the rows are here."""

    record: Distribution
    columns: tuple[str, ...]
    data: np.ndarray
    repeats: np.ndarray
    arguments: Values
    share: float = 1.0


def _of_a_line(line: Observed, parameters: Values) -> _Counts:
    share = min(_MOST_ROWS / len(line.data), 1)
    if share < 1:
        rows = np.random.default_rng(0).choice(len(line.data), _MOST_ROWS, replace=False)
        line = with_rows(line, np.sort(rows))
    values = dict(line.law.arguments)
    if "logit_p" in values:
        values["p"] = apply("invlogit", values.pop("logit_p"))
    arrays = (array[0] for array in Evaluator(list(values.values()))(parameters, 1))
    arguments = dict(zip(values, arrays, strict=True))
    record = line.law.distribution
    return _Counts(record, line.value.columns, line.data, line.repeats, arguments, share)


def counts_of(model: Bound | Wrapped) -> list[Callable[[Values], _Counts]]:
    """For each likelihood that allows no extra variation, its counts given the parameters."""
    if isinstance(model, Bound):
        lines = (line for line in model.observed if line.law.distribution.overdispersed)
        return [
            partial(_of_a_line, line)
            for line in lines
            if (n := line.law.arguments.get("n")) is None
            or (isinstance(n, Known) and n.array.max() > 1)
        ]

    def of_a_term(term: Term, record: Distribution, parameters: Values) -> _Counts:
        draws = {name: value[None] for name, value in parameters.items()}
        arrays = at_draws(model.declared, list(term.arguments.values()), draws)
        arguments = {name: array[0] for name, array in zip(term.arguments, arrays, strict=True)}
        data = np.atleast_1d(term.example)
        return _Counts(record, (term.name,), data, np.ones(len(data)), arguments)

    terms = ((term, term.record) for term in model.declared.observed if term.arguments)
    return [partial(of_a_term, term, kind) for term, kind in terms if kind and kind.overdispersed]


def _moments(counts: _Counts) -> _Moments:
    """Of a count that is not 0, if the law gives zeros a chance of their own."""
    arguments = {k: np.broadcast_to(v, counts.data.shape) for k, v in counts.arguments.items()}
    if "mu" in arguments:
        mean, p = arguments["mu"], np.zeros(())
        log_zero = -mean
    else:
        n, p = arguments["n"], arguments["p"]
        mean, log_zero = n * p, n * np.log1p(-p)
    variance = mean * (1 - p)
    fourth = variance * (1 - 6 * p * (1 - p)) + 3 * variance**2
    moments = _Moments(mean, variance, variance * (1 - 2 * p), fourth)
    return moments.without_zero(np.exp(log_zero)) if "psi" in arguments else moments


def overdispersion(line: _Counts, fitted: int) -> Iterator[Finding]:
    """Pearson's statistic measures it. One count where none was likely would swamp that, so the
    score test (Dean 1992) must agree. `fitted` counts the parameters.
    """
    if line.data.size < _FEWEST_COUNTS or np.max(line.arguments.get("n", 2)) < 2:
        return
    m = _moments(line)
    usable = (m.second > _CERTAIN) & ((line.data > 0) | ("psi" not in line.arguments))
    repeats = (usable.T * line.repeats).T[usable]
    residual, second, third, fourth = (
        part[usable] for part in (line.data - m.mean, m.second, m.third, m.fourth)
    )
    if (freedom := repeats.sum() - line.share * fitted) < 1:
        return
    pearson = repeats @ (residual**2 / second)
    score = repeats @ (residual**2 - second - third / second * residual)
    score /= np.sqrt(repeats @ (fourth - second**2 - third**2 / second))
    is_sure = special.chdtrc(freedom, pearson) < _CHANCE and special.ndtr(-score) < _CHANCE
    if is_sure and (dispersion := pearson / freedom) > _CLEAR_DISPERSION:
        remedy = line.record.overdispersed
        yield Finding(
            "overdispersed",
            None,
            line.columns,
            f"The counts vary {dispersion:.3g} times as much as the {line.record.name} allows "
            f"(Pearson's dispersion), so all the intervals are too narrow, by a factor of about "
            f"{np.sqrt(dispersion):.2g}. Use {remedy} in a spec; or add what the "
            "model leaves out.",
        )
