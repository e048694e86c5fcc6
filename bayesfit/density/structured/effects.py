"""The group effects, given all the other parameters: their mode, and the curvature around it."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bayesfit.density.precision import Factor, Layout, Pair
from bayesfit.density.structured.density import StructuredDensity
from bayesfit.density.structured.likelihood import Block, Slots

# Minus the second derivative of each row's log density, for each pair of a block's predictors.
Weights = dict[tuple[int, int], np.ndarray]


@dataclass(frozen=True, eq=False)
class Conditional:
    """The effects at their mode `z`. `value` is the joint log density there, without constants."""

    z: np.ndarray
    value: float
    factor: Factor
    slots: list[Slots]
    slopes: list[Slots]
    weights: list[Weights]

    @property
    def marginal(self) -> float:
        """Laplace's approximation to the log-likelihood."""
        return float(self.value - self.factor.half_log_determinant)


def effect_predictors(block: Block) -> list[int]:
    """The predictors in which effects appear."""
    return [k for k, predictor in enumerate(block.predictors) if predictor.effect_columns]


def row_weights(block: Block, slots: Slots) -> Weights:
    weights: Weights = {}
    for k in effect_predictors(block):
        products = block.hessian_vector_product(slots, {k: np.ones(len(block))})
        weights |= {(k, m): -products[m] for m in effect_predictors(block)}
    return weights


def positive_weights(weights: Weights) -> Weights:
    """The same weights, with any upward curvature turned downward."""
    if len(weights) <= 1:
        return {pair: np.abs(weight) for pair, weight in weights.items()}
    size = round(len(weights) ** 0.5)
    stacked = np.nan_to_num(np.stack(np.broadcast_arrays(*weights.values()), axis=-1))
    eigenvalues, vectors = np.linalg.eigh(stacked.reshape(*stacked.shape[:-1], size, size))
    turned = ((vectors * np.abs(eigenvalues)[..., None, :]) @ vectors.mT).reshape(stacked.shape)
    return {pair: turned[..., i] for i, pair in enumerate(weights)}


class Effects:
    """The standardized effects have a standard Normal density, which is all that is added here."""

    def __init__(self, density: StructuredDensity) -> None:
        self.blocks, self.count = density.blocks, density.effect_count
        self.is_gaussian = density.traits.gaussian_effects
        self.owners: list[tuple[int, int, int]] = []
        pairs = []
        for b, block in enumerate(self.blocks):
            effect_columns = [
                (k, effect)
                for k in effect_predictors(block)
                for effect in block.predictors[k].effect_columns
            ]
            for (k, first), (m, second) in combinations_with_replacement(effect_columns, 2):
                pairs.append(Pair(first, second))
                self.owners.append((b, k, m))
        repeats = [self.blocks[b].weights for b, _, _ in self.owners]
        self.layout = Layout(pairs, list(density.effect_slices.values()), repeats)

    def grams(self, weights: list[Weights]) -> list[np.ndarray]:
        pairs = zip(self.layout.pairs, self.owners, strict=True)
        return [pair.gram(weights[b][k, m]) for pair, (b, k, m) in pairs]

    def placed(self, base: list[Slots], c: np.ndarray, z: np.ndarray) -> list[Slots]:
        return [
            block.with_effects(slots, c, z) for block, slots in zip(self.blocks, base, strict=True)
        ]

    def gathered(self, slopes: list[Any], c: np.ndarray) -> np.ndarray:
        """Z' slopes, for one point or a batch."""
        total: Any = 0.0
        for block, each in zip(self.blocks, slopes, strict=True):
            for k in effect_predictors(block):
                for effect in block.predictors[k].effect_columns:
                    total = total + c[..., effect.scale, None] * effect.gather(each[k], self.count)
        return total

    def joint(self, base: list[Slots], c: np.ndarray, z: np.ndarray) -> Any:
        placed = zip(self.blocks, self.placed(base, c, z), strict=True)
        return sum(block.value(slots) for block, slots in placed) - np.vecdot(z, z) / 2

    def state(
        self, base: list[Slots], c: np.ndarray, z: np.ndarray
    ) -> tuple[float, list[Slots], list[Slots]]:
        """The joint log density, the slots, and the likelihood's slopes in them."""
        slots = self.placed(base, c, z)
        results = [block.slopes(each) for block, each in zip(self.blocks, slots, strict=True)]
        value = float(sum(result[0] for result in results) - z @ z / 2)
        return value, slots, [result[1] for result in results]

    def mode(self, c: np.ndarray, z: np.ndarray) -> Conditional | None:
        """By Newton's method from `z`. None if there is no regular mode."""
        base = [block.inputs(c) for block in self.blocks]
        value, slots, slopes = self.state(base, c, z)
        for _ in range(100):
            if not np.isfinite(value):
                return None
            weights = [row_weights(*pair) for pair in zip(self.blocks, slots, strict=True)]
            factor = self.layout.factor(self.grams(weights), c)
            regular = np.isfinite(factor.half_log_determinant)
            if not regular:
                factor = self.layout.factor(
                    self.grams([positive_weights(each) for each in weights]), c
                )
            gradient = self.gathered(slopes, c) - z
            step = factor.solve(gradient)
            gain = step @ gradient
            if not np.isfinite(gain):
                return None
            # After a step this short, the curvature has not changed in the digits that count.
            final = regular and (self.is_gaussian or gain < 1e-15)
            for _ in range(40):
                moved = self.state(base, c, z + step)
                if final or moved[0] >= value - 1e-11 * (1 + abs(value)):
                    break
                step = step / 2
            else:
                return None
            z, (value, slots, slopes) = z + step, moved
            if final:
                return Conditional(z, value, factor, slots, slopes, weights)
        return None


_EFFECTS: WeakKeyDictionary[StructuredDensity, Effects] = WeakKeyDictionary()


def effects_of(density: StructuredDensity) -> Effects:
    if density not in _EFFECTS:
        _EFFECTS[density] = Effects(density)
    return _EFFECTS[density]
