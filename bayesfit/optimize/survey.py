"""A look at the whole prior, by tempering. It starts from no mode, and depends on no seed.

One population starts from the prior and ends at the posterior. The MLE owes nothing to the prior,
so a second starts from the whole support and ends at the likelihood.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfit.density.landscape import Landscape
from bayesfit.density.log_density import LogDensity
from bayesfit.density.prior import Target
from bayesfit.optimize.basins import local_maxima, summits
from bayesfit.optimize.prior_points import StandIn, from_prior, whole_support
from bayesfit.optimize.tempering import Stage, mixture_density, resample_roots, temper

# The first look takes this many rows and at most this many points. `effort` multiplies both.
_ROWS, _POINTS = 200, 500
_WORK = 40_000  # microseconds for a population of the first look, which nobody notices
_ROWS_FOR_A_PARAMETER = 10  # fewer would leave a subset's posterior close to the prior
_STAGES = 30  # about how many the two populations take together
_MOST_WORK = 10_000_000  # microseconds of tempering, where the rows cannot be thinned
_MOST_TEMPERED = 40  # dimensions, past which random moves no longer carry a population
_MOST_MOVES = 12  # at each stage; more would mix better, but take the time from the population
_SLICE_POINTS, _SLICE_MOVES = 64, 3  # few, since spreads and shapes alone make a simple landscape
# The least population whose differences still point in every direction, and its growth with them.
_FEWEST_POINTS, _POINTS_EACH = 32, 16
_EVALUATIONS_EACH = 20  # about how many tempering takes, for each point and dimension
_OUTLINE = 400  # draws that outline the prior, however small the population
_COMPARED = 250  # points, among which the summits are sought; every pair's distance is taken
_LOWEST_RANK = 0.9  # squared, so the lowest fifth, which lie in the far tails, are not compared
_KEPT = 2_000  # points, that stand for the posterior: enough to show a region with 0.1% of it
_STEPS_FOR_A_PEAK = 25  # in a scan, on average, so that the narrowest peaks get a few
_FEW_PEAKS, _REFINEMENT = 4, 4  # fewer are no sign of a fine pattern; the steps' growth if there is


@dataclass(frozen=True, eq=False)
class Population:
    """Rough draws from the posterior, with weights that sum to 1. They show where its mass is, but
    not how much. Only the coordinates that are `free` were moved. It `is_whole` if they all were,
    on all the rows, until the likelihood had its full power.
    """

    points: np.ndarray
    weights: np.ndarray
    free: np.ndarray
    is_whole: bool


@dataclass(frozen=True, eq=False)
class _Run:
    stand_in: StandIn
    stages: list[Stage]

    @cached_property
    def scores(self) -> np.ndarray:
        return np.vstack([np.zeros((0, self.stand_in.size)), *(s.points for s in self.stages)])

    @cached_property
    def likelihood(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(stage.likelihood for stage in self.stages)])


class Survey:
    """`anchor` is any reasonable point. Where the whole look would be slow and the density is
    concave in its coefficients, those stay at the anchor's, and only spreads and shapes move. The
    two sets are nearly orthogonal (Cox and Reid 1987), so the coefficients would hardly follow.
    That is a slice, and for it the second population serves both ends.
    """

    def __init__(self, density: LogDensity, choice: int, anchor: np.ndarray, effort: int) -> None:
        self.prior, self.choice, self.anchor, self.effort = density.prior, choice, anchor, effort
        self.generator = np.random.default_rng([effort, choice])
        concave = density.traits.concave
        rows = max(_ROWS, 0 if concave else _ROWS_FOR_A_PARAMETER * density.size) * effort
        self.landscape = Landscape(density.thinned(rows), anchor, choice)
        self.has_all_rows = self.landscape.density is density
        self.free = np.ones(density.size, dtype=bool)
        if concave and not (self.has_all_rows and self._affordable >= self._fewest):
            self.free = ~self.prior.mask(concave)
        size, self.is_slice = int(self.free.sum()), not self.free.all()
        self.count = int(np.clip(self._affordable, self._fewest, _POINTS * effort))
        self.moves = min(2 + size, _MOST_MOVES) if size <= _MOST_TEMPERED else 0
        if self.is_slice:
            self.count, self.moves = _SLICE_POINTS * effort, min(self.moves, _SLICE_MOVES)
        work = _STAGES * self.count * self.moves * self.landscape.cost
        if self.has_all_rows and work > _MOST_WORK * effort:
            self.moves = 0  # the first draws alone then show where to climb from
        wide = whole_support(density, anchor, max(self.count, _OUTLINE), self.generator)
        self._drawn = from_prior(density, choice, wide, self.free, self.generator)[:, self.free]
        self._wide = np.vstack([wide[:, self.free], self._drawn])
        self._runs = [] if self.is_slice else [self._tempered("posterior")]
        if self.is_slice or not self.prior.flat.all():
            self._runs.append(self._tempered("mle"))

    @property
    def _fewest(self) -> int:
        return _FEWEST_POINTS + _POINTS_EACH * min(int(self.free.sum()), _MOST_TEMPERED)

    @property
    def _affordable(self) -> float:
        """The size of a population that takes the time allowed."""
        return _WORK * self.effort**2 / (_EVALUATIONS_EACH * self.free.sum() * self.landscape.cost)

    def _placed(self, values: np.ndarray) -> np.ndarray:
        points = np.tile(self.anchor, (len(values), 1))
        points[:, self.free] = values
        return points

    def _tempered(self, target: Target) -> _Run:
        stand_in = StandIn(self._wide, self.prior.flat[self.free] | (target == "mle"))
        logs = self.prior.flat & self.prior.bounded & (target != "mle")

        def parts(scores: np.ndarray) -> tuple[np.ndarray, ...]:
            x = self._placed(stand_in.values(scores))
            rest, likelihood = self.landscape.parts(x, target, self.choice)
            # A flat prior on a positive number leaves its logarithm's Jacobian in `rest`.
            return rest - x[:, logs].sum(axis=1) + stand_in.log_density(scores), likelihood

        first = stand_in.draw(self._drawn[: self.count], self.generator)
        return _Run(stand_in, temper(parts, first, self.moves, self.generator))

    @cached_property
    def _seen(self) -> tuple[np.ndarray, np.ndarray]:
        """Every stage's points, and their log-likelihoods."""
        values = np.vstack([run.stand_in.values(run.scores) for run in self._runs])
        return values, np.concatenate([run.likelihood for run in self._runs])

    def _heights(self, target: Target, values: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
        if target == "mle" or not len(values):
            return likelihood
        heights = likelihood + self.prior.forward(self._placed(values), self.choice, target)[0]
        return np.where(heights < np.inf, heights, -np.inf)

    def values(self, points: np.ndarray, target: Target) -> np.ndarray:
        return self.landscape.values(points, target, self.choice)

    def summits(self, target: Target) -> np.ndarray:
        """The best point of each basin of the target, the highest first."""
        values, likelihood = self._seen
        depths, firsts = np.unique(-self._heights(target, values, likelihood), return_index=True)
        firsts = firsts[np.isfinite(depths)]
        if not len(firsts):
            return self._placed(values[:0])
        # The high points densely, and the low ones thinly.
        shares = np.linspace(0, _LOWEST_RANK, min(_COMPARED * self.effort, self.count // 2)) ** 2
        points = self._placed(values[firsts[np.unique((shares * len(firsts)).astype(int))]])
        return summits(points, lambda points: self.values(points, target))

    def completed(self, x: np.ndarray, held: np.ndarray, target: Target) -> np.ndarray:
        """`x`, with the best values from the whole support in the coordinates not `held`."""
        points = np.where(held, x, self._placed(self._wide))
        return points[self.values(points, target).argmax()]

    def scan(self, x: np.ndarray, target: Target) -> tuple[np.ndarray, int]:
        """The peaks along each coordinate's whole range through `x`, the highest first; and the
        most that one coordinate has. The steps shrink until they resolve them.
        """
        found, heights, most = [np.zeros((0, len(x)))], [np.zeros(0)], 0
        for j, wide in zip(np.flatnonzero(self.free)[:_MOST_TEMPERED], self._wide.T, strict=False):
            count = self.count
            while True:
                points = np.tile(x, (count + 1, 1))
                points[:, j] = np.sort(np.append(np.quantile(wide, np.linspace(0, 1, count)), x[j]))
                along = self.values(points, target)
                tops = local_maxima(along)
                is_slow = count * self.landscape.cost > _WORK * self.effort**2
                if count > _STEPS_FOR_A_PEAK * len(tops) or len(tops) < _FEW_PEAKS or is_slow:
                    break
                count *= _REFINEMENT
            tops, most = tops[points[tops, j] != x[j]], max(most, len(tops))
            found.append(points[tops])
            heights.append(along[tops])
        return np.vstack(found)[np.argsort(-np.concatenate(heights), kind="stable")], most

    @cached_property
    def population(self) -> Population | None:
        run = self._runs[0]
        if not run.stages:
            return None
        is_whole = bool(self.has_all_rows and not self.is_slice and run.stages[-1].power == 1)
        values = run.stand_in.values(run.scores)
        logs = self._heights("posterior", values, run.likelihood) - mixture_density(run.stages)
        roots = special.softmax((logs + run.stand_in.log_slope(run.scores)) / 2)
        picks, weights = resample_roots(roots, _KEPT if is_whole else self._fewest, self.generator)
        return Population(self._placed(values[picks]), weights / weights.sum(), self.free, is_whole)
