"""A Normal approximation to the effects given the rest, cheap enough to make at every draw.

It takes one Newton step from a fixed point, so it is a plain function of the other parameters.
For a Normal likelihood that is linear in the effects, it is exact.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfit.density.precision import Factor
from bayesfit.density.structured.density import StructuredDensity
from bayesfit.density.structured.effects import (
    effect_predictors,
    effects_of,
    positive_weights,
    row_weights,
)
from bayesfit.density.structured.likelihood import Slots

_BATCH_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Normal:
    """`base` holds the slots without effects, for evaluating the joint density."""

    c: np.ndarray
    base: list[Slots]
    mean: np.ndarray
    factor: Factor


class Conditionals:
    def __init__(self, density: StructuredDensity, c: np.ndarray) -> None:
        self.effects = effects = effects_of(density)
        z = np.zeros(effects.count)
        found = effects.mode(c, z)
        self._anchors = found.slots if found else [block.inputs(c, z) for block in effects.blocks]
        # With nothing but these predictors in the likelihood, its expansion never changes.
        constant = all(
            len(effect_predictors(block)) == len(block.shapes) for block in effects.blocks
        )
        self._fixed = self._expansion(self._anchors) if constant else None
        self._typical = np.random.default_rng(0).choice([-1.0, 1.0], effects.count)
        cells = sum(block.cells for block in effects.blocks) + effects.layout.cells
        self.batch = max(_BATCH_CELLS // cells, 1) if effects.layout.is_dense else 1

    def _expansion(self, base: list[Slots]) -> tuple[list[Slots], list[Any], list[np.ndarray]]:
        slopes, weights = [], []
        for block, slots, anchors in zip(self.effects.blocks, base, self._anchors, strict=True):
            at = [
                anchors[k] if k in effect_predictors(block) else slot
                for k, slot in enumerate(slots)
            ]
            slopes.append(block.slopes(at)[1])
            each = row_weights(block, at)
            if not self.effects.is_gaussian:
                each = positive_weights(each)
            weights.append(each)
        return slopes, weights, self.effects.grams(weights)

    def given(self, c: np.ndarray) -> Normal:
        """For one coefficient vector, or a batch of at most `batch`."""
        effects = self.effects
        base = [block.inputs(c) for block in effects.blocks]
        slopes, weights, grams = self._fixed or self._expansion(base)
        at_zero = [
            {
                k: slope[k]
                + sum(weight[k, m] * (anchors[m] - slots[m]) for m in effect_predictors(block))
                for k in effect_predictors(block)
            }
            for block, slots, anchors, slope, weight in zip(
                effects.blocks, base, self._anchors, slopes, weights, strict=True
            )
        ]
        factor = effects.layout.factor(grams, c)
        return Normal(c, base, factor.solve(effects.gathered(at_zero, c)), factor)

    def log_weight(self, normal: Normal, z: np.ndarray) -> Any:
        """The joint log density, in the standardized noise that gives `z`."""
        return self.effects.joint(normal.base, normal.c, z) - normal.factor.half_log_determinant

    def each_batch(self, c: np.ndarray) -> Any:
        for start in range(0, len(c), self.batch):
            place = slice(start, start + self.batch) if self.batch > 1 else start
            yield place, self.given(c[place])

    def log_marginals(self, c: np.ndarray) -> np.ndarray:
        """Exact for Normal effects. Otherwise an average over one typical draw and its mirror
        image, which feels how the likelihood's curvature changes, as the mean alone would not.
        """
        values = np.empty(len(c))
        for place, normal in self.each_batch(c):
            if self.effects.is_gaussian:
                values[place] = self.log_weight(normal, normal.mean)
            else:
                move = normal.factor.colour(np.broadcast_to(self._typical, normal.mean.shape))
                pair = [self.log_weight(normal, normal.mean + side * move) for side in (1, -1)]
                values[place] = np.mean(pair, axis=0)
        return values

    def draw(self, c: np.ndarray, noise: np.ndarray) -> np.ndarray:
        z = np.empty_like(noise)
        for place, normal in self.each_batch(c):
            z[place] = normal.mean + normal.factor.colour(noise[place])
        return z
