"""The objective with the group effects integrated out by Laplace's method.

That is exact when the effects' conditional density is Normal, as in a linear mixed model.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from bayesfit.compiler.density import Density
from bayesfit.compiler.likelihood import Block, Slots
from bayesfit.compiler.prior import Target
from bayesfit.inference.effects import Conditional, carriers, effects_of
from bayesfit.inference.objective import Curvature, Objective, finite_or_impossible

_HESSIAN_STEP = 5e-4


def make_objective(density: Density, target: Target, choice: int = 0) -> Objective:
    return (Marginal if density.effects else Objective)(density, target, choice)


class Marginal(Objective):
    def __init__(self, density: Density, target: Target, choice: int = 0) -> None:
        super().__init__(density, target, choice)
        self.effects = effects_of(density)
        layout = self.effects.layout
        steps = 3 if self.effects.is_gaussian else 10
        self.cost = steps * (150 + density.cost + layout.cells / 200 + layout.coupled**3 / 1e5)
        self._z = np.zeros(density.effect_count)

    def conditional(self, c: np.ndarray) -> Conditional | None:
        found = self.effects.mode(c, self._z)
        if found is None and self._z.any():
            found = self.effects.mode(c, np.zeros_like(self._z))
        if found is not None and not self.effects.is_gaussian:
            self._z = found.z
        return found

    def value(self, x: np.ndarray) -> float:
        rest, c = self.forward(x)
        found = self.conditional(c) if np.isfinite(rest) else None
        if found is None:
            return -np.inf
        return finite_or_impossible(float(rest + found.value - found.factor.half_log_determinant))

    def values(self, points: np.ndarray) -> np.ndarray:
        kept = self._z
        values = np.array([self.value(x) for x in points])
        self._z = kept
        return values

    def gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        rest, c = self.forward(x)
        found = self.conditional(c) if np.isfinite(rest) else None
        if found is None:
            return -np.inf, np.zeros(self.size)
        value = float(rest + found.value - found.factor.half_log_determinant)
        return self.checked(value, x, self._pull(c, found))

    def _pull(self, c: np.ndarray, found: Conditional) -> np.ndarray:
        """The marginal log-likelihood's gradient in the coefficients.

        The log determinant depends on them in three ways: through the effects' scales, through the
        rows' weights, and through the mode, which moves the weights too.
        """
        effects, pull = self.effects, np.zeros(len(c))
        spreads: list[dict[tuple[int, int], Any]] = [defaultdict(float) for _ in effects.blocks]
        entries = zip(effects.layout.pairs, effects.owners, found.factor.covariances(), strict=True)
        for pair, (b, k, m), covariances in entries:
            by_row, first, second = pair.by_row(covariances), pair.first.scale, pair.second.scale
            weighted = (found.weights[b][k, m] * by_row).sum()
            spreads[b][k, m] += c[first] * c[second] * by_row
            pull[first] -= c[second] * weighted
            if pair.first is not pair.second:
                spreads[b][m, k] += c[first] * c[second] * by_row
                pull[second] -= c[first] * weighted
        each = list(zip(effects.blocks, found.slots, found.slopes, spreads, strict=True))
        extras = [self._through_weights(*parts) for parts in each]
        shift = None if effects.is_gaussian else found.factor.solve(effects.gathered(extras, c))
        for (block, slots, slopes, _), extra in zip(each, extras, strict=True):
            total = [a + b for a, b in zip(slopes, extra, strict=True)]
            if shift is not None and carriers(block):
                moves = {k: block.predictors[k].effects(c, shift) for k in carriers(block)}
                total = [a + b for a, b in zip(total, block.bend(slots, moves), strict=True)]
                pull += block.effect_gradients(slopes, c, shift)[1]
            pull += block.pullback(total, len(c)) + block.effect_gradients(total, c, found.z)[1]
        return pull

    def _through_weights(
        self, block: Block, slots: Slots, slopes: Slots, spread: dict[tuple[int, int], Any]
    ) -> Slots:
        """The gradient of half of each row's second derivative times its variance.

        A second difference of the slopes gives it without third derivatives.
        """
        names = carriers(block)
        if len(names) > 1:
            matrix = np.array([[spread[k, m] for k in names] for m in names])
            eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(matrix.T))
            roots = (vectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]).T
        else:
            roots = np.array([[np.sqrt(np.maximum(spread[k, k], 0))] for k in names])
        step = 1.0 if self.effects.is_gaussian else 2e-3
        total = [np.zeros_like(slope) for slope in slopes]
        for root in roots:
            for signed in (step, -step):
                moved = list(slots)
                for k, direction in zip(names, root, strict=True):
                    moved[k] = slots[k] + signed * direction
                changes = zip(total, block.slopes(moved)[1], slopes, strict=True)
                total = [
                    so_far + (after - before) / (2 * step**2) for so_far, after, before in changes
                ]
        return total

    def given_effects(self, x: np.ndarray) -> Curvature:
        """The curvature that there would be if the effects were known."""
        found = self.conditional(self.forward(x)[1])
        return self.exact_curvature(x, None if found is None else found.z)

    def measure_curvature(self, x: np.ndarray) -> Curvature:
        """By differences of the gradient, in steps that suit each direction."""
        known = self.given_effects(x)
        natural = known.axes[self.bounded]
        eigenvalues, vectors = np.linalg.eigh(known.matrix)
        firm = vectors * np.maximum(np.abs(eigenvalues), 1e-3) @ vectors.T
        eigenvalues, vectors = np.linalg.eigh(firm + 10 * natural.T @ natural)
        axes = known.axes @ vectors / np.sqrt(np.maximum(eigenvalues, 1e-3))
        centre = self.gradient(x)[1]
        changes = [self.gradient(x + _HESSIAN_STEP * axis)[1] - centre for axis in axes.T]
        matrix = -np.reshape(changes, (self.size, self.size)) @ axes / _HESSIAN_STEP
        return Curvature(x, axes, (matrix + matrix.T) / 2)
