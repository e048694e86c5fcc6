"""One answer's means, intervals and draws for some rows."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from bayesfit.analysis import lines
from bayesfit.analysis.new_groups import NewGroups, with_new_groups
from bayesfit.analysis.uncertainty import DRAWS, Linearized, Neighbourhood, posterior_draws
from bayesfit.backend.operations import compute
from bayesfit.binding.new_rows import Newcomer
from bayesfit.model.bound import Law, Observed
from bayesfit.model.evaluate import Draws
from bayesfit.model.laws import fixed_support
from bayesfit.model.outcomes import Outcomes, invert
from bayesfit.model.values import Apply, Known, Value
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior
from bayesfit.sampling.tails import has_no_mean

_INVERSE_LINKS = ("exp", "invlogit", "invprobit", "invcloglog")
# Distribution functions are smooth in the parameters, so their average needs fewer draws.
_CDF_DRAWS = 250
_REPEATS = 4  # outcomes simulated for each draw, to steady an interval's ends
_FEWEST_OUTSIDE = 10  # draws beyond an interval, for its ends to be read from them
# Gauss-Hermite nodes for the average over new groups: for an estimate, and for each of many draws.
_NODES, _NODES_FOR_DRAWS = 48, 16


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some rows: where they go in the result, their outcomes, and their new groups."""

    rows: Any
    outcomes: Outcomes
    newcomers: Collection[Newcomer] = ()

    @cached_property
    def groups(self) -> NewGroups:
        return NewGroups(self.outcomes.law, self.newcomers)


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
    if not law.distribution.mean or not isinstance(law.arguments.get("n"), Known | None):
        return None
    if "logit_p" in law.arguments:
        return law.arguments["logit_p"], "invlogit"
    mean = law.arguments.get(law.distribution.mean)
    if isinstance(mean, Apply) and mean.operation in _INVERSE_LINKS:
        return mean.operands[0], mean.operation
    return None


class Predictor:
    def __init__(
        self,
        answer: PointEstimate | Posterior,
        line: Observed,
        observation: bool,
        level: float,
        seed: int,
        wanted: int,
        groups: str | None = None,
    ) -> None:
        self.groups = groups
        self.answer, self.observation, self.level, self.seed = answer, observation, level, seed
        self.classes, self.wanted = len(lines.class_labels(line)), wanted
        self.shape = line.data.shape[1:] + ((self.classes,) if self.classes else ())
        self.draw_shape = line.data.shape[1:] if observation else self.shape
        self.is_normal = lines.uncensored(line.law).distribution.normal
        self.generator = np.random.default_rng(seed)
        self.undetermined = self.medians = 0
        self._draws: dict[int, Draws] = {}
        self.points = DRAWS
        if isinstance(answer, PointEstimate):
            self.near = Neighbourhood(answer, free_scales=groups == "average" and not observation)
            self.multiples = self.near.multiples(level, self.is_normal)
            simulated = observation and not self.is_normal and not self.classes
            many = simulated or self.near.density.prior.discrete
            self.points = max(self.near.points, DRAWS if many else 1)

    def draws(self, chunk: Chunk, count: int, by_label: bool = False) -> Draws:
        if count not in self._draws:
            if isinstance(self.answer, Posterior):
                self._draws[count] = posterior_draws(self.answer, count)
            else:
                self._draws[count] = self.near.draws(count, np.random.default_rng([self.seed, 1]))
        if self.groups == "typical":
            return chunk.groups.typical(self._draws[count], count)
        if by_label:
            return with_new_groups(self._draws[count], count, chunk.newcomers, self.seed)
        return chunk.groups.spread(self._draws[count], count, self.seed)

    def _given_effects(self, chunk: Chunk, draws: Draws, count: int) -> np.ndarray:
        if self.classes:
            return chunk.outcomes.shares(draws, count, self.classes)
        return chunk.outcomes.mean(draws, count)

    def _averaged(self, chunk: Chunk, draws: Draws, count: int) -> np.ndarray:
        order = _NODES_FOR_DRAWS if isinstance(self.answer, Posterior) else _NODES
        return chunk.groups.average(partial(self._given_effects, chunk), draws, count, order)

    def means(self, chunk: Chunk, draws: Draws, count: int) -> np.ndarray:
        """What the interval is about."""
        mean = self._averaged if self.groups == "average" else self._given_effects
        return mean(chunk, draws, count)

    def _expected(self, chunk: Chunk, draws: Draws, count: int) -> np.ndarray:
        """What `mean` is about."""
        mean = self._given_effects if self.groups == "typical" else self._averaged
        return mean(chunk, draws, count)

    def summary(self, chunk: Chunk) -> tuple[np.ndarray, ...]:
        """The mean, and the ends of the interval."""
        observation = self.observation and not self.classes
        if isinstance(self.answer, Posterior):
            draws = self.draws(chunk, DRAWS)
            means = self.means(chunk, draws, DRAWS)
            ordered = _sorted(means)
            ends = self._observation_ends(chunk) if observation else _ends(ordered, self.level)
            median = ordered[..., DRAWS // 2]
            if chunk.newcomers and self.groups is None:
                ordered = _sorted(means := self._averaged(chunk, draws, DRAWS))
                median = np.where(np.isinf(middle := ordered[..., DRAWS // 2]), median, middle)
            heavy = has_no_mean(ordered) | np.isinf(ordered[..., -1])
            heavy &= not self.classes  # whose shares must sum to 1
            self.medians += int(heavy.sum())
            return np.where(heavy, median, means.mean(axis=0)), *ends
        if observation and self.is_normal:
            found = self._normal_observation(chunk)
        else:
            found = self._around_estimate(chunk)
            if observation and self.near.mode.basis is not None:
                found[1:] = np.where(np.isnan(found[1:]), np.nan, self._observation_ends(chunk))
        return tuple(found)

    def random(self, chunk: Chunk, mean: np.ndarray, lower: np.ndarray) -> np.ndarray:
        """Draws; NaN for an observation that has no `mean`, and for a mean that has no bounds."""
        draws = self.draws(chunk, self.wanted, by_label=True)
        if not self.observation:
            return np.where(np.isnan(lower), np.nan, self.means(chunk, draws, self.wanted))
        found = chunk.outcomes.random(draws, self.wanted, self.generator)
        return np.where(np.isnan(mean[..., 0] if self.classes else mean), np.nan, found)

    def _known(self, undetermined: np.ndarray, *parts: np.ndarray) -> np.ndarray:
        self.undetermined += int(undetermined.reshape(len(undetermined), -1).any(axis=1).sum())
        return np.where(undetermined, np.nan, np.stack(parts))

    def _half_width(self, found: Linearized, noise: Any = 0.0) -> np.ndarray:
        by_rows, by_groups = self.multiples
        return np.hypot(
            by_rows * np.hypot(found.error, noise),
            by_groups * found.between * (self.groups != "typical"),
        )

    def _normal_observation(self, chunk: Chunk) -> np.ndarray:
        mean = self.near.linearize(chunk.outcomes.mean, chunk.newcomers)
        one_sd_up = chunk.outcomes.quantiles(
            self.near.at_centre(chunk.newcomers), special.ndtr(np.ones(1))
        )
        half = self._half_width(mean, one_sd_up[0] - mean.value)
        centre = self._expected(chunk, self.near.at_centre(chunk.newcomers), 1)[0]
        return self._known(mean.undetermined, centre, mean.value - half, mean.value + half)

    def _around_estimate(self, chunk: Chunk) -> np.ndarray:
        """Symmetric on the scale of the link, or else on one that keeps the mean in its range."""
        law = chunk.outcomes.law
        lower, upper = fixed_support(law)
        trials = np.asarray(upper if "n" in law.arguments and np.isfinite(upper).all() else 1.0)
        if trials.ndim and chunk.outcomes.event:
            trials = trials[..., None]
        if direct := self.groups != "average" and _linear_predictor(law):
            link, inverse = None, direct[1]
        elif self.classes or (np.all(lower >= 0) and np.all(upper <= trials)):
            link, inverse = "logit", "invlogit"
        else:
            link, inverse = ("log", "exp") if np.all(lower >= 0) else (None, "")

        def linked(draws: Draws, count: int) -> np.ndarray:
            if direct:
                return chunk.outcomes.evaluate(direct[0], draws, count)
            means = self.means(chunk, draws, count)
            return compute(link, [means / np.maximum(trials, 1)]) if link else means

        found = self.near.linearize(linked, chunk.newcomers)
        ends = found.value + np.multiply.outer([-1, 1], self._half_width(found))
        ends = trials * compute(inverse, [ends]) if inverse else ends
        mean = self._expected(chunk, self.near.at_centre(chunk.newcomers), 1)[0]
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

    def _observation_ends(self, chunk: Chunk) -> tuple[np.ndarray, ...]:
        """Quantiles of the outcome over the parameters' draws, by the best means that PyMC has."""
        outcomes = chunk.outcomes
        if outcomes.has_icdf and self.level <= 1 - _FEWEST_OUTSIDE / DRAWS:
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
