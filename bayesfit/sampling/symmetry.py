"""Relabellings that leave the posterior as it is, as swapping two components of a mixture does.

Five components make 120 equal peaks, more than a sampler can visit fairly. Relabelling each draw at
random gives every peak its exact share (Frühwirth-Schnatter 2001). The relabellings are guessed
from peaks of equal height, and kept only if the density bears them out at other points.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesfit.density.prior import Prior
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.tolerances import TIE, TINY

_TRIED = 16  # points, at which a relabelling must leave the density unchanged
_SHUFFLES = 60  # random relabellings in a row, after which all their products are equally likely
# v, -v and 1 - v, as slope and shift.
_REFLECTIONS = np.array([[1.0, 0.0], [-1.0, 0.0], [-1.0, 1.0]])
_TIE_BREAK = 1e-5  # relative; above a mode's error, and below any real difference of values


@dataclass(frozen=True, eq=False)
class _Relabelling:
    sources: np.ndarray
    slopes: np.ndarray
    shifts: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return values[:, self.sources] * self.slopes + self.shifts


class Symmetry:
    """`modes` are the posterior's, and `log_density` takes a batch of points."""

    def __init__(
        self,
        prior: Prior,
        modes: Sequence[Mode],
        log_density: Callable[[np.ndarray], np.ndarray],
        generator: np.random.Generator,
    ) -> None:
        self.prior = prior
        self.relabellings: list[_Relabelling] = []
        twins = [mode for mode in modes[1:] if abs(mode.value - modes[0].value) < TIE]
        if not twins or prior.discrete or modes[0].basis is None:
            return
        moves = generator.standard_normal((_TRIED, modes[0].basis.shape[1])) @ modes[0].basis.T
        heights, tried = log_density(modes[0].x + moves), self._values(modes[0].x + moves)
        first, *others = self._values(np.array([mode.x for mode in (modes[0], *twins)]))
        for other in others:
            guess = _matching(first, other, generator)
            if np.allclose(log_density(self._points(guess(tried))), heights, rtol=0, atol=TIE):
                self.relabellings.append(guess)

    def relates(self, modes: Sequence[Mode]) -> bool:
        """Whether each of the other modes is a relabelling of the first."""
        return len(self.relabellings) == len(modes) - 1

    def _values(self, points: np.ndarray) -> np.ndarray:
        return np.hstack([v.reshape(len(points), -1) for v in self.prior.declared(points).values()])

    def _points(self, values: np.ndarray) -> np.ndarray:
        parameters = self.prior.parameters
        parts = np.split(values, np.cumsum([p.size for p in parameters])[:-1], axis=1)
        given = {p.name: v.reshape(-1, *p.shape) for p, v in zip(parameters, parts, strict=True)}
        return self.prior.start(given, count=len(values))

    def shuffled(self, points: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        if not self.relabellings:
            return points
        values = self._values(points)
        for turn in range(max(_SHUFFLES, len(self.relabellings))):
            chosen = generator.random(len(points)) < 0.5
            values[chosen] = self.relabellings[turn % len(self.relabellings)](values[chosen])
        moved = self._points(values)
        return np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, points)


def _matching(first: np.ndarray, other: np.ndarray, generator: np.random.Generator) -> _Relabelling:
    """The relabelling that takes one peak closest to the other. Chance decides between equals."""
    from scipy.optimize import linear_sum_assignment

    slopes, shifts = _REFLECTIONS.T[..., None, None]
    gaps = np.abs(first * slopes + shifts - other[:, None]) / (np.abs(other[:, None]) + TINY)
    gaps += _TIE_BREAK * (generator.random(gaps.shape[1:]) + 2 * (slopes < 0))
    targets, sources = linear_sum_assignment(np.minimum(gaps.min(axis=0), 1.0))
    return _Relabelling(sources, *_REFLECTIONS[gaps.argmin(axis=0)[targets, sources]].T)
