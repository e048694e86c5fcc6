"""`fit.predict`: the mean or a new observation of each row, with its interval."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesfit import limits
from bayesfit.backend.operations import compute
from bayesfit.binding.bound import Bound, Law, Observed
from bayesfit.binding.laws import bind_law, law_shape, support, written_arguments
from bayesfit.binding.new_data import Newcomer, NewData, inputs
from bayesfit.binding.values import Apply, Known, Value
from bayesfit.compiler.draws import Outcomes, invert
from bayesfit.compiler.evaluate import Draws, Evaluator
from bayesfit.data.table import Table, as_table
from bayesfit.errors import DataError, SpecError
from bayesfit.inference.findings import METHOD_NAMES
from bayesfit.language.syntax import Call, Number
from bayesfit.results import lines
from bayesfit.results.overview import is_doubtful
from bayesfit.results.point import PointEstimate, check_level
from bayesfit.results.posterior import Posterior
from bayesfit.results.uncertainty import (
    DRAWS,
    Linearized,
    Neighbourhood,
    posterior_draws,
    with_new_groups,
)
from bayesfit.sampling.tails import has_no_mean

if TYPE_CHECKING:
    from bayesfit.results.fit import Fit

_INTERVALS = ("mean", "observation")
_INVERSE_LINKS = ("exp", "invlogit", "invprobit", "invcloglog")
# The argument that is the mean, or the mean for each trial.
_MEAN_ARGUMENTS = {"Bernoulli": "p", "Binomial": "p"} | dict.fromkeys(
    ("Beta", "Normal", "StudentT", "Poisson", "NegativeBinomial"), "mu"
)
# Distribution functions are smooth in the parameters, so their average needs fewer draws.
_CDF_DRAWS = 250
_REPEATS = 4


@dataclass(frozen=True, eq=False)
class _Chunk:
    """Some rows: where they go in the result, their outcomes, and their new groups."""

    rows: Any
    outcomes: Outcomes
    newcomers: Collection[Newcomer] = ()


def predict(
    fit: "Fit",
    new: Any,
    method: str,
    interval: str,
    level: float | None,
    draws: int | None,
    response: str | None,
    seed: int | None,
) -> pd.DataFrame:
    from bayesfit.api import check_whole

    if not isinstance(interval, str) or interval not in _INTERVALS:
        raise SpecError(f'interval must be "mean" or "observation", not {interval!r}')
    bound, answer = fit.problem.bound, fit.answer(method)
    line = lines.choose_line(bound, response)
    count = 0 if draws is None else check_whole("draws", draws, 1, 100_000)
    seed = fit.seed if seed is None else check_whole("seed", seed, 0, 2**63)
    level = check_level(fit.level if level is None else level)
    with np.errstate(all="ignore"):
        predictor = _Predictor(answer, line, interval == "observation", level, seed, count)
        source = _training_rows if new is None else _new_rows
        index, chunks = source(bound, line, new, max(predictor.points, count))
        cells = len(index) * count * int(np.prod(predictor.draw_shape))
        if cells > limits.ARRAY_CELLS:
            raise SpecError(
                f"draws: {cells:,} numbers are past the limit of {limits.ARRAY_CELLS:,}; ask for "
                "fewer draws, or predict fewer rows at a time"
            )
        summary = np.full((len(index), *predictor.shape, 3), np.nan)
        drawn = np.full((len(index), *predictor.draw_shape, count), np.nan)
        for chunk in chunks:
            found = predictor.summary(chunk)
            summary[chunk.rows] = np.stack(found, axis=-1)
            if count:
                drawn[chunk.rows] = np.moveaxis(predictor.random(chunk, *found[:2]), 0, -1)
    if is_doubtful(fit, method):
        warnings.warn(
            f"the {METHOD_NAMES[method]} did not converge, so its predictions cannot be trusted; "
            "fit.findings has the remedy",
            stacklevel=3,
        )
    if predictor.undetermined:
        warnings.warn(
            f"{predictor.undetermined:,} predictions are NaN: they rest on parameters that the "
            f"training rows leave undetermined in the {METHOD_NAMES[method]}; use the posterior",
            stacklevel=3,
        )
    if predictor.medians:
        warnings.warn(
            f"for {predictor.medians:,} predictions, `mean` holds the median: their posteriors "
            "have such heavy tails that the mean does not exist, or rests on a few draws",
            stacklevel=3,
        )
    return _frame(line, index, summary, drawn)


def _training_rows(
    bound: Bound, line: Observed, _: None, points: int
) -> tuple[pd.Index, Iterator[_Chunk]]:
    kept, index = lines.kept_rows(bound, line), bound.scope.rows.source.index
    chunks = (
        _Chunk(rows, Outcomes(lines.uncensored(part.law), lines.batch_of(part)))
        for rows, part in lines.in_chunks(line, points)
    )
    return (pd.RangeIndex(kept[-1] + 1) if index is None else index)[kept], chunks


def _predicted_call(bound: Bound, line: Observed, table: Table) -> Call:
    """The line's right side without censoring; with one trial, if the trials are counted from a
    response that the table lacks.
    """
    statement = lines.statement_of(bound, line)
    call = statement.right
    assert isinstance(call, Call)
    while call.function == "Censored":
        call = written_arguments(call)["dist"]
        assert isinstance(call, Call)
    written = written_arguments(call)
    counted = set(inputs(bound, [written["n"]])) if "n" in written else set()
    if counted & set(inputs(bound, [statement.target])) and not counted <= set(table):
        written["n"] = Number(written["n"].span, 1.0)
    return replace(call, arguments=(), keywords=tuple(written.items()))


def _new_rows(
    bound: Bound, line: Observed, new: Any, points: int
) -> tuple[pd.Index, Iterator[_Chunk]]:
    table = as_table(new)
    call = _predicted_call(bound, line, table)
    data = NewData(bound, table, [call], len(line.data))

    def chunks() -> Iterator[_Chunk]:
        for rows in data.chunks(lines.rows_at_a_time(line, points)):
            binder = data.binder(rows)
            law, batch = bind_law(binder, call), (len(rows), *lines.batch_of(line)[1:])
            described = law_shape(law)[0]
            if len(described) == len(batch) and described[0] not in (1, len(rows)):
                raise call.span.error(
                    "this has a value for each training row, and none for a new one",
                    "index its parameters by a column, as in a[school]",
                    DataError,
                )
            yield _Chunk(rows, Outcomes(law, batch), list(binder.newcomers.values()))

    return data.index, chunks()


def _frame(line: Observed, index: pd.Index, summary: np.ndarray, drawn: np.ndarray) -> pd.DataFrame:
    assert line.value is not None
    classes, width = lines.class_labels(line), int(np.prod(summary.shape[1:-1]))
    names = classes or line.value.columns
    if len(names) != width:
        names = tuple(f"{line.name}[{j}]" for j in range(width))

    def table(values: np.ndarray, parts: list[str]) -> pd.DataFrame:
        if values.ndim > 2:
            parts = [n if part == "mean" else f"{n}_{part}" for n in names for part in parts]
        return pd.DataFrame(values.reshape(len(index), len(parts)), columns=parts, copy=False)

    frame = table(summary, ["mean", "lower", "upper"])
    if count := drawn.shape[-1]:
        draws = table(drawn, [f"draw_{i}" for i in range(count)])
        if classes and drawn.ndim == 2:
            codes = draws.fillna(-1).astype(int)
            draws = pd.DataFrame({k: pd.Categorical.from_codes(codes[k], classes) for k in codes})
        frame = pd.concat([frame, draws], axis=1)
    return frame.set_axis(index)


def _sorted(values: np.ndarray) -> np.ndarray:
    """With the draws in order along the last axis, which is faster than `np.quantile`."""
    ordered = np.array(np.moveaxis(values, 0, -1), order="C")
    ordered.sort()
    return ordered


def _ends(ordered: np.ndarray, level: float, whole: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The equal-tailed interval, from the result of `_sorted`."""
    places = np.array([1 - level, 1 + level]) / 2 * ordered.shape[-1] - 0.5
    places = np.clip(np.round(places) if whole else places, 0, ordered.shape[-1] - 1)
    below, above = (ordered[..., side(places).astype(int)] for side in (np.floor, np.ceil))
    ends = np.where(below == above, below, below + (places % 1) * (above - below))
    ends[np.isnan(ordered[..., -1])] = np.nan
    return ends[..., 0], ends[..., 1]


def _linear_predictor(law: Law) -> tuple[Value, str] | None:
    """The value of which the mean is a plain inverse link, and that link."""
    if law.name not in _MEAN_ARGUMENTS or not isinstance(law.arguments.get("n"), Known | None):
        return None
    if "logit_p" in law.arguments:
        return law.arguments["logit_p"], "invlogit"
    mean = law.arguments.get(_MEAN_ARGUMENTS[law.name])
    if isinstance(mean, Apply) and mean.operation in _INVERSE_LINKS:
        return mean.operands[0], mean.operation
    return None


def _evaluated(value: Value, chunk: _Chunk, draws: Draws, count: int) -> np.ndarray:
    return chunk.outcomes.spread(Evaluator([value])(draws, count)[0])


class _Predictor:
    def __init__(
        self,
        answer: PointEstimate | Posterior,
        line: Observed,
        observation: bool,
        level: float,
        seed: int,
        wanted: int,
    ) -> None:
        self.answer, self.observation, self.level, self.seed = answer, observation, level, seed
        self.classes, self.wanted = len(lines.class_labels(line)), wanted
        self.shape = line.data.shape[1:] + ((self.classes,) if self.classes else ())
        self.draw_shape = line.data.shape[1:] if observation else self.shape
        self.is_normal = lines.uncensored(line.law).name == "Normal"
        self.generator = np.random.default_rng(seed)
        self.undetermined = self.medians = 0
        self._draws: dict[int, Draws] = {}
        self.points = DRAWS
        if isinstance(answer, PointEstimate):
            self.near = Neighbourhood(answer)
            self.multiples = self.near.multiples(level, self.is_normal)
            simulated = observation and not self.is_normal and not self.classes
            many = simulated or self.near.density.prior.discrete
            self.points = max(self.near.points, DRAWS if many else 1)

    def draws(self, chunk: _Chunk, count: int) -> Draws:
        if count not in self._draws:
            if isinstance(self.answer, Posterior):
                self._draws[count] = posterior_draws(self.answer, count)
            else:
                self._draws[count] = self.near.draws(count, np.random.default_rng([self.seed, 1]))
        return with_new_groups(self._draws[count], count, chunk.newcomers, self.seed)

    def means(self, chunk: _Chunk, draws: Draws, count: int) -> np.ndarray:
        if self.classes:
            return chunk.outcomes.shares(draws, count, self.classes)
        return chunk.outcomes.mean(draws, count)

    def summary(self, chunk: _Chunk) -> tuple[np.ndarray, ...]:
        """The mean, and the ends of the interval."""
        observation = self.observation and not self.classes
        if isinstance(self.answer, Posterior):
            means = self.means(chunk, self.draws(chunk, DRAWS), DRAWS)
            ordered = _sorted(means)
            ends = self._observation_ends(chunk) if observation else _ends(ordered, self.level)
            heavy = has_no_mean(ordered) & (not self.classes)  # whose shares must sum to 1
            self.medians += int(heavy.sum())
            return np.where(heavy, ordered[..., DRAWS // 2], means.mean(axis=0)), *ends
        if observation and self.is_normal:
            found = self._normal_observation(chunk)
        else:
            found = self._around_estimate(chunk)
            if observation and self.near.mode.basis is not None:
                found[1:] = np.where(np.isnan(found[1:]), np.nan, self._observation_ends(chunk))
        return tuple(found)

    def random(self, chunk: _Chunk, mean: np.ndarray, lower: np.ndarray) -> np.ndarray:
        """Draws; NaN for an observation that has no `mean`, and for a mean that has no bounds."""
        draws = self.draws(chunk, self.wanted)
        if not self.observation:
            return np.where(np.isnan(lower), np.nan, self.means(chunk, draws, self.wanted))
        found = chunk.outcomes.random(draws, self.wanted, self.generator)
        return np.where(np.isnan(mean[..., 0] if self.classes else mean), np.nan, found)

    def _known(self, undetermined: np.ndarray, *parts: np.ndarray) -> np.ndarray:
        self.undetermined += int(undetermined.reshape(len(undetermined), -1).any(axis=1).sum())
        return np.where(undetermined, np.nan, np.stack(parts))

    def _reach(self, found: Linearized, noise: Any = 0.0) -> np.ndarray:
        """Half the width of the interval."""
        by_rows, by_groups = self.multiples
        return np.hypot(by_rows * np.hypot(found.error, noise), by_groups * found.between)

    def _normal_observation(self, chunk: _Chunk) -> np.ndarray:
        mean = self.near.linearize(chunk.outcomes.mean, chunk.newcomers)
        one_sd_up = chunk.outcomes.quantiles(
            self.near.at_centre(chunk.newcomers), special.ndtr(np.ones(1))
        )
        reach = self._reach(mean, one_sd_up[0] - mean.value)
        return self._known(mean.undetermined, mean.value, mean.value - reach, mean.value + reach)

    def _around_estimate(self, chunk: _Chunk) -> np.ndarray:
        """Symmetric on the scale of the link, or else on one that keeps the mean in its range."""
        law = chunk.outcomes.law
        lower, upper = (end.array if isinstance(end, Known) else np.nan for end in support(law))
        trials = np.asarray(upper if "n" in law.arguments and np.isfinite(upper).all() else 1.0)
        if trials.ndim and chunk.outcomes.event:
            trials = trials[..., None]
        if direct := _linear_predictor(law):
            link, inverse = None, direct[1]
        elif self.classes or (np.all(lower >= 0) and np.all(upper <= trials)):
            link, inverse = "logit", "invlogit"
        else:
            link, inverse = ("log", "exp") if np.all(lower >= 0) else (None, "")

        def linked(draws: Draws, count: int) -> np.ndarray:
            if direct:
                return _evaluated(direct[0], chunk, draws, count)
            means = self.means(chunk, draws, count)
            return compute(link, [means / np.maximum(trials, 1)]) if link else means

        found = self.near.linearize(linked, chunk.newcomers)
        ends = found.value + np.multiply.outer([-1, 1], self._reach(found))
        ends = trials * compute(inverse, [ends]) if inverse else ends
        mean = self.means(chunk, self.near.at_centre(chunk.newcomers), 1)[0]
        # A probability that rounds to 0 or 1 has no logit to take the slope of.
        rounded = np.isinf(found.value) & self.near.mode.is_regular
        ends = np.where(rounded, mean, ends)
        if self.near.density.prior.discrete:
            rivals = self.means(chunk, *self.near.rivals(self.level, chunk.newcomers))
            ends = np.stack(
                [np.minimum(ends[0], rivals.min(0)), np.maximum(ends[1], rivals.max(0))]
            )
        return self._known(found.undetermined, mean, *ends)

    @cached_property
    def _levels(self) -> np.ndarray:
        """One for each draw, evenly spread, and shared by all rows."""
        return (np.random.default_rng([self.seed, 2]).permutation(DRAWS) + 0.5) / DRAWS

    def _observation_ends(self, chunk: _Chunk) -> tuple[np.ndarray, ...]:
        """Quantiles of the outcome over the parameters' draws, by the best means that PyMC has."""
        outcomes = chunk.outcomes
        if outcomes.has_icdf and self.level <= 1 - 10 / DRAWS:
            return _ends(
                _sorted(outcomes.quantiles(self.draws(chunk, DRAWS), self._levels)), self.level
            )
        if outcomes.has_cdf:
            draws = self.draws(chunk, _CDF_DRAWS)
            return tuple(
                invert(
                    lambda at: outcomes.cdf(draws, _CDF_DRAWS, at).mean(axis=0),
                    np.full(outcomes.batch, (1 + side * self.level) / 2),
                    outcomes.discrete,
                )
                for side in (-1, 1)
            )
        arguments = outcomes.arguments(self.draws(chunk, DRAWS), DRAWS)
        each = []
        for j in range(arguments[0].shape[1]):  # every outcome takes the same random numbers
            own = [np.repeat(array[:, j], _REPEATS, axis=0) for array in arguments]
            try:
                drawn = outcomes.sample(own, _REPEATS * DRAWS, np.random.default_rng(self.seed))
            except ValueError:
                drawn = np.full((1, *outcomes.event), np.nan)
            each.append(_ends(_sorted(drawn), self.level, outcomes.discrete))
        return tuple(np.swapaxes(each, 0, 1).reshape(2, *outcomes.batch, *outcomes.event))
