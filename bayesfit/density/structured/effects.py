"""A spec's group effects, whose curvature is a sparse matrix of the rows' weights."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from bayesfit.backend.program import CELLS_IN_A_MICROSECOND
from bayesfit.density.latent import Conditional, Latent, Normal
from bayesfit.density.precision import Factor, Layout
from bayesfit.density.structured.likelihood import Block, Slots, gradients
from bayesfit.density.structured.pairs import Pair

_THIRD_DERIVATIVE_STEP = 1e-3  # in standard deviations; its square is the relative error
State = tuple[list[Slots], list[Slots]]  # each block's slots, and the likelihood's slopes in them
# Minus the second derivative of each row's log density, for each pair of a block's predictors.
Weights = dict[tuple[int, int], np.ndarray]


def effect_predictors(block: Block) -> list[int]:
    """The predictors in which effects appear."""
    return [k for k, predictor in enumerate(block.predictors) if predictor.effect_columns]


def _added(first: Slots, second: Sequence[Any]) -> Slots:
    return [a + b for a, b in zip(first, second, strict=True)]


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


class Effects(Latent):
    """The effects' prior precision is the identity plus `excess`, if that is not None."""

    def __init__(
        self, blocks: list[Block], slices: Sequence[slice], excess: Any, is_gaussian: bool
    ) -> None:
        self._excess = excess
        upper = sparse.triu(sparse.coo_array((1, 1)) if excess is None else excess)
        self._prior_entries = entries = upper.data
        self.blocks, self.is_gaussian = blocks, is_gaussian
        self.count = max(place.stop for place in slices)
        self.multipliers = np.full(self.count, -1)
        self.owners: list[tuple[int, int, int]] = []
        self.pairs = pairs = list[Pair]()
        for b, block in enumerate(blocks):
            columns = [(k, e) for k, p in enumerate(block.predictors) for e in p.effect_columns]
            for (k, first), (m, second) in combinations_with_replacement(columns, 2):
                pairs.append(Pair(first, second))
                self.owners.append((b, k, m))
            for _, effect in columns:
                self.multipliers[effect.index] = effect.scale
        lengths = [len(pair.rows) for pair in pairs]
        repeats = [blocks[b].weights for b, _, _ in self.owners]
        self._ends = np.cumsum(lengths)
        mirrored = np.repeat([pair.first is not pair.second for pair in pairs], lengths)
        self.layout = Layout(
            np.concatenate([*(pair.rows for pair in pairs), upper.row]),
            np.concatenate([*(pair.columns for pair in pairs), upper.col]),
            np.append(mirrored, upper.row != upper.col),
            slices,
            lambda: np.concatenate([*map(Pair.gram, pairs, repeats), entries]),
        )
        products = sum(len(pair.rows) for pair in pairs if pair.dense)
        self.cost = self.layout.cost + products / CELLS_IN_A_MICROSECOND
        self.cells = sum(block.cells for block in blocks) + self.layout.cells
        self._constant = 0.0
        if excess is not None:
            alone = np.append(np.zeros(sum(lengths)), entries)
            self._constant = float(self.layout.factor(alone).half_log_determinant)

    def _prior(self, z: np.ndarray) -> tuple[Any, np.ndarray]:
        """The effects' own log density, and minus its gradient."""
        product = z if self._excess is None else z + z @ self._excess
        return self._constant - np.vecdot(z, product) / 2, product

    def _grams(self, weights: list[Weights]) -> list[np.ndarray]:
        pairs = zip(self.pairs, self.owners, strict=True)
        return [pair.gram(weights[b][k, m]) for pair, (b, k, m) in pairs]

    def _factor(self, grams: list[np.ndarray], c: np.ndarray) -> Factor:
        entries = [
            gram * (c[..., pair.first.scale] * c[..., pair.second.scale])[..., None]
            for pair, gram in zip(self.pairs, grams, strict=True)
        ]
        if self._excess is not None:
            entries.append(np.tile(self._prior_entries, (*c.shape[:-1], 1)))
        return self.layout.factor(np.concatenate(entries, axis=-1))

    def placed(self, base: list[Slots], c: np.ndarray, z: np.ndarray) -> list[Slots]:
        return [block.with_effects(at, c, z) for block, at in zip(self.blocks, base, strict=True)]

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
        return sum(block.value(slots) for block, slots in placed) + self._prior(z)[0]

    def base(self, c: np.ndarray) -> list[Slots]:
        return [block.inputs(c) for block in self.blocks]

    def joint_gradient(self, c: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, cotangent, in_effects = gradients(self.blocks, c, z)
        own, product = self._prior(z)
        return value + own, cotangent, in_effects - product

    def state(self, base: list[Slots], c: np.ndarray, z: np.ndarray) -> tuple[float, State]:
        slots = self.placed(base, c, z)
        results = [block.slopes(each) for block, each in zip(self.blocks, slots, strict=True)]
        value = float(sum(result[0] for result in results) + self._prior(z)[0])
        return value, (slots, [result[1] for result in results])

    def slope(self, state: State, c: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self.gathered(state[1], c) - self._prior(z)[1]

    def curvature(self, state: State) -> list[Weights]:
        return list(map(row_weights, self.blocks, state[0]))

    def factor(self, curvature: list[Weights], c: np.ndarray, positive: bool = False) -> Factor:
        weights = list(map(positive_weights, curvature)) if positive else curvature
        return self._factor(self._grams(weights), c)

    def approximation(self, anchor: np.ndarray) -> Callable[[np.ndarray], Normal]:
        """One Newton step from the predictors that the effects' mode gives at the `anchor`."""
        z = np.zeros(self.count)
        found = self.mode(anchor, z)
        anchors = found.state[0] if found else self.placed(self.base(anchor), anchor, z)
        carriers = list(map(effect_predictors, self.blocks))

        def expansion(base: list[Slots]) -> tuple[list[Slots], list[Weights], list[np.ndarray]]:
            slopes, weights = [], []
            for block, own, slots, held in zip(self.blocks, carriers, base, anchors, strict=True):
                at = [held[k] if k in own else slot for k, slot in enumerate(slots)]
                slopes.append(block.slopes(at)[1])
                each = row_weights(block, at)
                weights.append(each if self.is_gaussian else positive_weights(each))
            return slopes, weights, self._grams(weights)

        # With nothing but these predictors in the likelihood, its expansion never changes.
        is_constant = list(map(len, carriers)) == list(map(len, anchors))
        constant = expansion(anchors) if is_constant else None

        def given(c: np.ndarray) -> Normal:
            base = self.base(c)
            slopes, weights, grams = constant or expansion(base)
            each = zip(carriers, base, anchors, slopes, weights, strict=True)
            at_zero = [
                {k: slope[k] + sum(weight[k, m] * (held[m] - slots[m]) for m in own) for k in own}
                for own, slots, held, slope, weight in each
            ]
            factor = self._factor(grams, c)
            return Normal(c, base, factor.solve(self.gathered(at_zero, c)), factor)

        return given

    def marginal_gradient(self, c: np.ndarray, found: Conditional) -> np.ndarray:
        """The marginal log-likelihood's gradient in the coefficients.

        The log determinant depends on them in three ways: through the effects' scales, through the
        rows' weights, and through the mode, which moves the weights too.
        """
        cotangent, weights = np.zeros(len(c)), found.curvature
        spreads: list[dict[tuple[int, int], Any]] = [defaultdict(float) for _ in self.blocks]
        by_pair = np.split(found.factor.covariances(), self._ends)[:-1]
        for pair, (b, k, m), covariances in zip(self.pairs, self.owners, by_pair, strict=True):
            by_row, first, second = pair.by_row(covariances), pair.first.scale, pair.second.scale
            weighted = (weights[b][k, m] * by_row).sum()
            spreads[b][k, m] += c[first] * c[second] * by_row
            cotangent[first] -= c[second] * weighted
            if pair.first is not pair.second:
                spreads[b][m, k] += c[first] * c[second] * by_row
                cotangent[second] -= c[first] * weighted
        each = list(zip(self.blocks, *found.state, spreads, strict=True))
        extras = [self._through_weights(block, slots, spread) for block, slots, _, spread in each]
        shift = None if self.is_gaussian else found.factor.solve(self.gathered(extras, c))
        for (block, slots, slopes, _), extra in zip(each, extras, strict=True):
            total = _added(slopes, extra)
            if shift is not None and effect_predictors(block):
                moves = {k: block.predictors[k].effects(c, shift) for k in effect_predictors(block)}
                total = _added(total, block.hessian_vector_product(slots, moves))
                cotangent += block.effect_gradients(slopes, c, shift)[1]
            through_scales = block.effect_gradients(total, c, found.z)[1]
            cotangent += block.pullback(total, len(c)) + through_scales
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
                moved = _added(slots, [step * direction.get(k, 0.0) for k in range(len(slots))])
                products = block.hessian_vector_product(moved, direction)
                total = _added(total, [product / (4 * step) for product in products])
        return total
