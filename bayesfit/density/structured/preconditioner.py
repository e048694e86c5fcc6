"""Coordinates in which a large model's curvature is about 1, found without its Hessian.

Each row of a predictor is given the mean curvature of all of them. What is left is the design's
Gram matrix, which holds the columns' units, means and correlations.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfit.density.axes import Axes, inverse_root
from bayesfit.density.cholesky import inverse_factor
from bayesfit.density.objective import Objective
from bayesfit.density.structured.likelihood import Block
from bayesfit.density.structured.predictor import SAMPLED_ROWS, LinearPredictor

_WIDEST_GRAM = 4_000  # columns: 128 MB, and about a second to factor
_MOST_INTERCEPTS = 30  # each takes a gradient
_LEAST_THINNING, _NARROWEST_SAMPLED = 10, 100  # a smaller design's whole Gram matrix is quick
# Between independent columns, n r² is a chi-square with mean 1 that passes 40 once in 4e9 pairs.
_MEAN_BY_CHANCE, _MOST_BY_CHANCE = 1.1, 40
_PROBES = 48  # random gradients, which give each scale to about 10%
_STEP = 1e-5  # relative, for a difference of gradients: truncation against rounding
# In standard errors, for an intercept's row of the Hessian; and the relative error of that row.
_INTERCEPT_STEP, _INTERCEPT_ERROR = 1e-3, 1e-4
_JITTERS = (1e-11, 1e-6)  # the first that makes a Gram matrix of collinear columns invertible


def _gram(pieces: Sequence[Block], whole: Block, slot: int) -> np.ndarray:
    predictor = whole.predictors[slot]
    if (whole.weights != 1).any():
        parts = ((block.predictors[slot], block.weights) for block in pieces)
        gram = sum((part.gram(weights, part) for part, weights in parts), np.zeros(()))
    else:
        gram = _plain_gram(predictor)
    if predictor.mixer is None:
        return gram
    mixer = predictor.mixed(np.eye(predictor.width))
    return mixer.T @ gram @ mixer


def _gram_if_uncorrelated(dense: np.ndarray) -> np.ndarray | None:
    """From the moments of a long design, if a sample shows no more correlation than chance."""
    step = len(dense) // SAMPLED_ROWS
    if step < _LEAST_THINNING or dense.shape[1] < _NARROWEST_SAMPLED:
        return None
    means = np.ones(len(dense)) @ dense / len(dense)
    sample = dense[::step] - means
    products = sample.T @ sample
    variances = np.diag(products) / len(sample)
    squares = products**2 / np.outer(variances, variances * len(sample))
    np.fill_diagonal(squares, 1)
    if not (squares.mean() < _MEAN_BY_CHANCE and squares.max() < _MOST_BY_CHANCE):
        return None
    return len(dense) * (np.outer(means, means) + np.diag(variances))


def _plain_gram(predictor: LinearPredictor) -> np.ndarray:
    """Without weights the product is symmetric, which halves the work and copies nothing."""
    dense, thin = predictor.dense, predictor.sparse
    if (square := _gram_if_uncorrelated(dense)) is None:
        square = dense.T @ dense
    if thin is None:
        return square
    cross = thin.T @ dense
    return np.block([[square, cross.T], [cross, (thin.T @ thin).toarray()]])


@dataclass(frozen=True, eq=False)
class _Design:
    """The coordinates that multiply a predictor's columns: a column of `places` for each class."""

    line: int
    slot: int
    places: np.ndarray
    gram: np.ndarray


class Preconditioner:
    """With `kinked` coordinates there are no blocks, so that each can stop exactly at its kink."""

    def __init__(
        self,
        objective: Objective,
        lines: Sequence[Block],
        pieces: Sequence[Sequence[Block]],
        kinked: np.ndarray,
    ) -> None:
        self.objective, self.lines, self.pieces, self.kinked = objective, lines, pieces, kinked
        self._generator = np.random.default_rng(0)

    def _signs(self, shape: tuple[int, ...]) -> np.ndarray:
        return 2.0 * self._generator.integers(0, 2, shape) - 1

    @cached_property
    def _sources(self) -> np.ndarray:
        """The coordinate of which each coefficient is a copy, or -1."""
        marks = np.linspace(0.1, 0.9, self.objective.size) / np.pi
        c = self.objective.forward(marks)[1]
        found = np.minimum(np.searchsorted(marks, c), len(marks) - 1)
        return np.where(marks[found] == c, found, -1)

    @cached_property
    def _designs(self) -> list[_Design]:
        found, taken = [], np.zeros(self.objective.size, dtype=bool)
        for line, pieces in enumerate(() if self.kinked.size else self.pieces):
            for slot, predictor in enumerate(pieces[0].predictors):
                if not 0 < predictor.width <= _WIDEST_GRAM:
                    continue
                sources = self._sources[predictor.index].reshape(predictor.width, -1)
                own = (sources >= 0).all(axis=1)
                places = sources[own]
                if not own.any() or taken[places].any() or np.unique(places).size < places.size:
                    continue
                taken[places] = True
                gram = _gram(pieces, self.lines[line], slot)
                # The other columns' coefficients follow these, as a centred intercept does.
                cross = gram[np.ix_(~own, own)]
                explained = cross.T @ np.linalg.pinv(gram[np.ix_(~own, ~own)]) @ cross
                found.append(_Design(line, slot, places, gram[np.ix_(own, own)] - explained))
        return found

    def _row_curvatures(self, block: Block, c: np.ndarray) -> Iterator[float]:
        """For each slot, the mean curvature of its elements; in a predictor, for a weight of 1."""
        slots = block.inputs(c)
        slopes = block.slopes(slots)[1]
        for k, slot in enumerate(slots):
            by_row, size = k < len(block.predictors), np.abs(slot).mean()
            step = _STEP * (size + (by_row or not size))
            signs = self._signs(slot.shape)
            moved = block.slopes([*slots[:k], slot + step * signs, *slots[k + 1 :]])[1][k]
            curvature = abs(np.mean(signs * (moved - slopes[k]))) / step
            if not curvature > 0:  # a likelihood made of straight pieces
                curvature = np.mean(slopes[k] ** 2)
            yield curvature / (block.weights.mean() if by_row else 1)

    def _prior_curvature(self, x: np.ndarray) -> np.ndarray:
        objective, step = self.objective, _STEP * (1 + np.abs(x))
        still = np.zeros(objective.prior.count)
        before, after = (
            objective.prior.gradient(at, objective.choice, objective.target, still)
            for at in (x, x + step)
        )
        curvature = np.abs(np.nan_to_num((before - after) / step))
        curvature[self.kinked] = after[self.kinked] ** 2
        # No logarithm's first step is longer than 1.
        steepness = np.maximum(np.abs(objective.gradient(x)[1]), 1)
        return np.maximum(curvature, objective.bounded * steepness)

    def _probe(self, x: np.ndarray, curvatures: list[list[float]]) -> np.ndarray:
        """A random gradient whose covariance is the likelihood's curvature."""
        count = self.objective.prior.count
        cotangent = np.zeros(count)
        for pieces, each in zip(self.pieces, curvatures, strict=True):
            for block in pieces:
                noise = [self._signs(s) * w**0.5 for s, w in zip(block.shapes, each, strict=True)]
                for k in range(len(block.predictors)):
                    noise[k] = (noise[k].T * np.sqrt(block.weights)).T
                cotangent += block.pullback(noise, count)
        return self.objective.prior.gradient(x, self.objective.choice, "mle", cotangent)

    def _intercepts(self, left: np.ndarray) -> np.ndarray:
        """Of the coordinates that are `left`, those of the small, smooth parameters."""
        found = left & ~self.objective.bounded & (not self.objective.density.traits.layered)
        found[self.kinked] = False
        for place in self.objective.prior.slices.values():
            found[place] &= found[place].sum() <= _MOST_INTERCEPTS
        return np.flatnonzero(found)[:_MOST_INTERCEPTS]

    def _shear(self, x: np.ndarray, intercepts: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """How the intercepts' best values follow each other coordinate."""
        rows = np.zeros((len(intercepts), len(x)))
        slope = self.objective.gradient(x)[1] if len(intercepts) else 0.0
        for row, j in zip(rows, intercepts, strict=True):
            moved = x.copy()
            moved[j] += _INTERCEPT_STEP * scales[j]
            row[:] = (slope - self.objective.gradient(moved)[1]) / _INTERCEPT_STEP
        own = rows[:, intercepts] * scales[intercepts]
        shear = -scales[intercepts, None] * (np.linalg.pinv(own, rtol=_INTERCEPT_ERROR) @ rows)
        shear[:, intercepts] = shear[:, self.objective.bounded] = 0
        return shear

    def axes(self, x: np.ndarray) -> Axes:
        c = self.objective.forward(x)[1]
        curvatures = [list(self._row_curvatures(pieces[0], c)) for pieces in self.pieces]
        prior, left = self._prior_curvature(x), np.ones(len(x), dtype=bool)
        blocks = []
        for design in self._designs:
            # One factor for all classes, so that no step shifts them all alike, which is idle.
            matrix = design.gram * curvatures[design.line][design.slot]
            matrix += np.diag(prior[design.places].mean(axis=1))
            blocks.append((design.places, _whitening(matrix)))
            left[design.places] = False
        scales, intercepts = np.ones(len(x)), self._intercepts(left)
        shear = np.zeros((0, len(x)))
        if left.any():
            probes = np.array([self._probe(x, curvatures) for _ in range(_PROBES)])
            shear = self._shear(x, intercepts, inverse_root((probes**2).mean(axis=0) + prior))
            probes += probes[:, intercepts] @ shear
            diagonal = (probes**2).mean(axis=0) + prior + prior[intercepts] @ shear**2
            scales[left] = inverse_root(diagonal)[left]
        return Axes(scales, tuple(blocks), intercepts, shear)


def _whitening(matrix: np.ndarray) -> np.ndarray:
    scales = inverse_root(np.diag(matrix))
    matrix = np.nan_to_num(matrix * np.outer(scales, scales))
    for jitter in _JITTERS:
        np.fill_diagonal(matrix, 1 + jitter)
        if (factor := inverse_factor(matrix, 0)) is not None:
            return scales[:, None] * factor
    return np.diag(scales)
