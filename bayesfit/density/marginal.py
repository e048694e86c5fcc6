"""The objective with the group effects integrated out by Laplace's method.

That is exact when the effects' conditional density is Normal, as in a linear mixed model.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from bayesfit.density.objective import NO_CURVATURE, Curvature, Objective
from bayesfit.density.prior import Target
from bayesfit.density.structured.density import StructuredDensity
from bayesfit.density.structured.effects import Conditional, effect_predictors, effects_of
from bayesfit.density.structured.likelihood import Block, Slots

_HESSIAN_STEP = 1e-4
_STEEP = 1e4  # a curvature at which that step is a hundredth of a standard error
_REMEASUREMENTS = 2
_THIRD_DERIVATIVE_STEP = 1e-3


def make_objective(density: StructuredDensity, target: Target, choice: int = 0) -> Objective:
    return (Marginal if density.effects else Objective)(density, target, choice)


class Marginal(Objective):
    def __init__(self, density: StructuredDensity, target: Target, choice: int = 0) -> None:
        super().__init__(density, target, choice)
        self.effects = effects_of(density)
        layout = self.effects.layout
        steps = 3 if self.effects.is_gaussian else 10
        self.cost = steps * (150 + density.cost + layout.cost)
        self._z = np.zeros(density.effect_count)

    def conditional(self, c: np.ndarray) -> Conditional | None:
        found = self.effects.mode(c, self._z)
        if found is None and self._z.any():
            found = self.effects.mode(c, np.zeros_like(self._z))
        if found is not None and not self.effects.is_gaussian:
            self._z = found.z
        return found

    def likelihood(self, c: np.ndarray) -> float:
        found = self.conditional(c)
        return -np.inf if found is None else found.marginal

    def likelihood_gradient(self, c: np.ndarray) -> tuple[float, np.ndarray]:
        found = self.conditional(c)
        return (
            (-np.inf, np.zeros(0))
            if found is None
            else (found.marginal, self._marginal_gradient(c, found))
        )

    def values(self, points: np.ndarray) -> np.ndarray:
        kept = self._z
        values = np.array([self.value(x) for x in points])
        self._z = kept
        return values

    def _marginal_gradient(self, c: np.ndarray, found: Conditional) -> np.ndarray:
        """The marginal log-likelihood's gradient in the coefficients.

        The log determinant depends on them in three ways: through the effects' scales, through the
        rows' weights, and through the mode, which moves the weights too.
        """
        effects, cotangent = self.effects, np.zeros(len(c))
        spreads: list[dict[tuple[int, int], Any]] = [defaultdict(float) for _ in effects.blocks]
        entries = zip(effects.layout.pairs, effects.owners, found.factor.covariances(), strict=True)
        for pair, (b, k, m), covariances in entries:
            by_row, first, second = pair.by_row(covariances), pair.first.scale, pair.second.scale
            weighted = (found.weights[b][k, m] * by_row).sum()
            spreads[b][k, m] += c[first] * c[second] * by_row
            cotangent[first] -= c[second] * weighted
            if pair.first is not pair.second:
                spreads[b][m, k] += c[first] * c[second] * by_row
                cotangent[second] -= c[first] * weighted
        each = list(zip(effects.blocks, found.slots, found.slopes, spreads, strict=True))
        extras = [self._through_weights(block, slots, spread) for block, slots, _, spread in each]
        shift = None if effects.is_gaussian else found.factor.solve(effects.gathered(extras, c))
        for (block, slots, slopes, _), extra in zip(each, extras, strict=True):
            total = [a + b for a, b in zip(slopes, extra, strict=True)]
            if shift is not None and effect_predictors(block):
                moves = {k: block.predictors[k].effects(c, shift) for k in effect_predictors(block)}
                total = [
                    a + b
                    for a, b in zip(total, block.hessian_vector_product(slots, moves), strict=True)
                ]
                cotangent += block.effect_gradients(slopes, c, shift)[1]
            cotangent += (
                block.pullback(total, len(c)) + block.effect_gradients(total, c, found.z)[1]
            )
        return cotangent

    def _through_weights(
        self, block: Block, slots: Slots, spread: dict[tuple[int, int], Any]
    ) -> Slots:
        """The gradient of half of each row's second derivative times its variance.

        A difference of second derivatives gives it without a graph of the third.
        """
        names = effect_predictors(block)
        if len(names) > 1:
            matrix = np.array([[spread[k, m] for k in names] for m in names])
            eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(matrix.T))
            roots = (vectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]).T
        else:
            roots = np.array([[np.sqrt(np.maximum(spread[k, k], 0))] for k in names])
        total = [np.zeros(shape) for shape in block.shapes]
        for root in roots:
            direction = dict(zip(names, root, strict=True))
            for step in (_THIRD_DERIVATIVE_STEP, -_THIRD_DERIVATIVE_STEP):
                moved = [
                    slot + step * direction[k] if k in direction else slot
                    for k, slot in enumerate(slots)
                ]
                for so_far, products in zip(
                    total, block.hessian_vector_product(moved, direction), strict=True
                ):
                    so_far += products / (4 * step)
        return total

    def given_effects(self, x: np.ndarray) -> Curvature:
        """The curvature that there would be if the effects were known.

        Their scales would then have none, so those, and every logarithm, are given some.
        """
        found = self.conditional(self.forward(x)[1])
        along = self.hessian_along(x, np.zeros_like(self._z) if found is None else found.z)
        scales = self.bounded | self.prior.mask(self.density.effect_scales)

        def stiffened(axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            matrix, gross = along(axes)
            return matrix + 10 * axes[scales].T @ axes[scales], gross

        return self.scaled_curvature(x, stiffened)

    def measure_curvature(self, x: np.ndarray) -> Curvature:
        """By differences of the gradient, in steps that suit each direction."""
        known = self.given_effects(x)
        eigenvalues, vectors = np.linalg.eigh(known.matrix)
        eigenvalues = np.abs(eigenvalues)
        # What moves no predictor and no scale is exactly flat; differences would only add noise.
        live = eigenvalues > NO_CURVATURE
        axes = known.axes @ vectors / np.sqrt(np.where(live, np.maximum(eigenvalues, 1e-5), 1.0))
        centre, matrix = self.gradient(x)[1], np.zeros((self.size, self.size))
        for remeasured in range(_REMEASUREMENTS + 1):
            for i in np.flatnonzero(live):
                change = self.gradient(x + _HESSIAN_STEP * axes[:, i])[1] - centre
                matrix[i] = -(change @ axes) * live / _HESSIAN_STEP
            matrix = (matrix + matrix.T) / 2
            if remeasured == _REMEASUREMENTS or not np.abs(matrix).max() > _STEEP:
                break
            # The steps crossed a narrow ridge, as the scales of nearly equal effects make.
            eigenvalues, vectors = np.linalg.eigh(matrix[np.ix_(live, live)])
            axes[:, live] = axes[:, live] @ vectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1))
        return replace(known, axes=axes, matrix=matrix)
