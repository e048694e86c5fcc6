"""Each answer as values of the parameters: a centre, small moves around it, and draws."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfit.analysis.new_groups import Function
from bayesfit.binding.new_rows import Newcomer
from bayesfit.density.marginal import make_objective
from bayesfit.density.precision import Factor
from bayesfit.intervals.row_estimates import row_estimates
from bayesfit.intervals.satterthwaite import find_freedom
from bayesfit.intervals.small_samples import residual_freedom, t_multiple
from bayesfit.model.evaluate import Draws
from bayesfit.optimize.separation import examine
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior

DRAWS = 1000
_STEP = 0.004
_MOST_EFFECT_MOVES = 500


def posterior_draws(posterior: Posterior, count: int) -> Draws:
    """Exactly `count`, evenly spaced along the chains."""
    if posterior.problem.outline.is_continuous:
        return posterior.parameters(count)
    # The probabilities are exact, so keep to them.
    choice = np.searchsorted(np.cumsum(posterior.shares), (np.arange(count) + 0.5) / count)
    return posterior.problem.density.parameters(np.zeros((count, 0)), choice)


@dataclass(frozen=True, eq=False)
class Linearized:
    """A function at the estimate, its standard error, and its spread between new groups. It is
    `undetermined` where it moves in a direction that the data says nothing about.
    """

    value: np.ndarray
    error: np.ndarray
    between: np.ndarray
    undetermined: np.ndarray


class Neighbourhood:
    """The MLE or the MAP, with the Normal approximation around it.

    The group effects follow the other parameters, and vary around their conditional mode. Their
    standard deviations and correlations are taken as known, as in lme4, unless `free_scales`.
    """

    def __init__(self, answer: PointEstimate, free_scales: bool = False) -> None:
        self.free_scales = free_scales
        self.answer, self.mode, self.density = answer, answer.mode, answer.problem.density
        self.z = answer.effects_at(self.mode.x)
        self.centre = self._at(self.mode.x[None], self.z[None])

    def _at(self, x: np.ndarray, z: np.ndarray) -> Draws:
        return self.density.parameters(x, self.mode.choice, z)

    def at_centre(self, newcomers: Collection[Newcomer] = ()) -> Draws:
        return {**self.centre, **_typical(newcomers)}

    def multiples(self, level: float, small_samples: bool) -> tuple[float, float]:
        """The half width of an interval in standard errors: of a part that the rows determine,
        and of a new group's effect, which only the groups do.
        """
        rows, mode, tail = self.answer.problem.rows, self.mode, (1 + level) / 2
        normal = float(special.ndtri(tail))
        if not small_samples or self.answer.method != "mle" or mode.basis is None or not rows.names:
            return normal, normal
        by_rows = float(t_multiple(*residual_freedom(self.density, mode), level))
        if not self.density.effects:
            return by_rows if self.density.spreads.any() else normal, normal
        objective = make_objective(self.density, self.answer.method, mode.choice)
        freedom = find_freedom(objective, rows, mode, row_estimates(rows, mode).slopes)
        if freedom is None:
            return by_rows, normal
        return by_rows, float(t_multiple(freedom.counts, freedom.left, level).max())

    def rivals(self, level: float, newcomers: Collection[Newcomer]) -> tuple[Draws, int]:
        """The estimate with each of the discrete candidates that the data does not rule out."""
        heights = np.array(self.answer.estimate.by_choice)
        falls = 2 * (heights.max() - heights)
        choices = np.flatnonzero(falls <= special.chdtri(1, 1 - level))
        choices = choices[np.argsort(falls[choices])][:DRAWS]
        points = np.tile(self.mode.x, (len(choices), 1))
        return self.density.parameters(points, choices, self.z) | _typical(newcomers), len(choices)

    @cached_property
    def _factor(self) -> Factor | None:
        found = self.answer.conditional_at(self.mode.x)
        return None if found is None else found.factor

    def _moves(self, directions: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Small steps along those columns: their sizes, and the changes in `x` and the effects."""
        x = self.mode.x
        directions = np.zeros((len(x), 0)) if directions is None else directions
        steps = _STEP / np.abs(directions[self.density.prior.bounded]).max(axis=0, initial=1.0)
        moves, follow = (directions * steps).T, self.answer.effects_at
        changes = [(follow(x + move) - follow(x - move)) / 2 for move in moves]
        return steps, moves, np.reshape(changes, (len(moves), len(self.z)))

    @cached_property
    def _regular(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        prior, basis = self.density.prior, self.mode.basis
        held = prior.mask(self.density.effect_scales) & prior.bounded & (not self.free_scales)
        return self._moves(None if basis is None else basis * ~held[:, None])

    def _effect_noise(self, count: int, generator: np.random.Generator) -> np.ndarray:
        noise = generator.standard_normal((count, len(self.z)))
        return noise if self._factor is None else np.array([self._factor.colour(n) for n in noise])

    def _effect_moves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        factor = self._factor
        if factor is None:
            changes = np.zeros((0, len(self.z)))
        elif factor.layout.side + factor.layout.coupled > _MOST_EFFECT_MOVES:
            changes = self._effect_noise(_MOST_EFFECT_MOVES, np.random.default_rng(0))
            changes /= np.sqrt(_MOST_EFFECT_MOVES)
        else:
            noises = factor.layout.noise_basis()
            changes = np.array([factor.colour(each) for noise in noises for each in noise])
        count = len(changes)
        return np.full(count, _STEP), np.zeros((count, len(self.mode.x))), _STEP * changes

    def _undetermined_directions(self) -> np.ndarray | None:
        mode, rows = self.mode, self.answer.problem.rows
        if mode.runaway is None or mode.flat is None:
            return mode.flat
        return examine(rows, mode, np.zeros(len(rows.names), bool), np.zeros(len(rows.names)))[1]

    @cached_property
    def _stencil(self) -> tuple[Draws, np.ndarray, np.ndarray]:
        """The centre, a point off any edge, and then pairs of points on either side; the pairs'
        steps; and the kind of each pair.
        """
        mode = self.mode
        kinds = [
            ("regular", self._regular),
            ("regular", self._effect_moves()),
            ("undetermined", self._moves(self._undetermined_directions())),
            ("irregular", self._moves(None if mode.runaway is None else mode.flat)),
            ("irregular", self._moves(mode.rough)),
        ]
        steps, dx, dz = (np.concatenate([moves[i] for _, moves in kinds]) for i in range(3))
        x = np.vstack([mode.x, mode.inside, mode.x + dx, mode.x - dx])
        z = np.vstack([self.z, self.z, self.z + dz, self.z - dz])
        names = np.array([kind for kind, moves in kinds for _ in moves[0]], dtype=str)
        return self._at(x, z), steps, names

    @property
    def points(self) -> int:
        """How many points `linearize` evaluates at once."""
        return 2 + 2 * len(self._stencil[1])

    def linearize(self, function: Function, newcomers: Collection[Newcomer] = ()) -> Linearized:
        """The error is NaN where the estimate is at a limit, and has none."""
        points, steps, kinds = self._stencil
        values = function({**points, **_typical(newcomers)}, self.points)
        centre, inside = values[:2]
        ahead, behind = np.split(values[2:], 2)
        squares = np.square((ahead - behind).T / (2 * steps)).T
        error, between = np.sqrt(squares[kinds == "regular"].sum(axis=0)), np.zeros(centre.shape)
        for newcomer in newcomers:
            moved = np.multiply.outer([_STEP, -_STEP], np.ones(newcomer.parameter.shape))
            ends = function({**self.at_centre(newcomers), newcomer.parameter.name: moved}, 2)
            between = np.hypot(between, (ends[0] - ends[1]) / (2 * _STEP))
        noise = np.square(1e-3 * error + 1e-9 * np.abs(centre))
        irregular = (squares[kinds == "irregular"] > noise).any(axis=0)
        irregular |= (np.square(inside - centre) > 1e10 * noise) | np.isinf(centre)
        return Linearized(
            centre,
            np.where(irregular | (self.mode.basis is None), np.nan, error),
            between,
            (squares[kinds == "undetermined"] > noise).any(axis=0),
        )

    def draws(self, count: int, generator: np.random.Generator) -> Draws:
        steps, dx, dz = self._regular
        noise = generator.standard_normal(((count + 1) // 2, len(steps))) / steps
        moves = noise @ dx, noise @ dz + self._effect_noise(len(noise), generator)
        # Mirrored pairs keep the draws centred on the estimate.
        x, z = (np.stack([m, -m], axis=1).reshape(2 * len(m), m.shape[1])[:count] for m in moves)
        return self._at(self.mode.x + x, self.z + z)


def _typical(newcomers: Collection[Newcomer]) -> dict[str, np.ndarray]:
    return {each.parameter.name: np.zeros(each.parameter.shape) for each in newcomers}


def typical_draws(answer: PointEstimate | Posterior, count: int) -> tuple[Draws, int]:
    """The estimate alone, or `count` of the posterior's draws; and how many that is."""
    if isinstance(answer, Posterior):
        return posterior_draws(answer, count), count
    return Neighbourhood(answer).centre, 1
