"""The effects of groups that the fit has not seen: drawn, typical, or averaged over."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
import pandas as pd
from scipy import special

from bayesfit.binding.new_rows import Newcomer
from bayesfit.model.bound import Law
from bayesfit.model.degrees import AFFINE, degrees
from bayesfit.model.evaluate import Draws, Evaluator
from bayesfit.model.laws import law_shape
from bayesfit.model.outcomes import Outcomes
from bayesfit.model.values import Apply, Value, walk

Function = Callable[[Draws, int], np.ndarray]
_MOST_NODES = 512  # in all, where the effects do not act through one sum
_FARTHEST_SCORE = 8.0  # past which a Normal probability rounds to 1
_FEWEST_EACH = 4  # nodes along each axis of a grid; with fewer, Sobol's points do better
_OUTERMOST_SHARE = 0.01  # of an average that rests on the outermost nodes, if it has no limit
_TAIL_WEIGHT = 1e-6  # a heavier node is too near the centre to show that


def _hashed(newcomer: Newcomer, count: int, seed: int) -> np.ndarray:
    """Uniforms by draw and label. Being hashes, a label's do not depend on the other labels."""
    keys = np.array([f"{seed} {newcomer.key} {label}" for label in newcomer.labels], dtype=object)
    cells = np.arange(count * prod(newcomer.parameter.shape[1:]), dtype=np.uint64)
    hashes = pd.util.hash_array((cells[:, None] + pd.util.hash_array(keys)).ravel())
    # The top 52 bits fill a float's mantissa.
    uniforms = ((hashes >> np.uint64(12)) + 0.5) / 2.0**52
    return np.moveaxis(uniforms.reshape(count, *newcomer.parameter.shape[1:], len(keys)), -1, 1)


def _effects(newcomer: Newcomer, draws: Draws, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those with the Normal `scores`, which are by draw and group; `rows` gives each row's."""
    parameter = newcomer.parameter
    if parameter.role == "effect":
        return scores[:, rows]
    scores = np.clip(scores, -_FARTHEST_SCORE, _FARTHEST_SCORE)
    if law_shape(parameter.law)[0]:
        return Outcomes(parameter.law, parameter.shape).quantiles(
            draws, special.ndtr(scores[:, rows])
        )
    return Outcomes(parameter.law, scores.shape[1:]).quantiles(draws, special.ndtr(scores))[:, rows]


def with_new_groups(draws: Draws, count: int, newcomers: Collection[Newcomer], seed: int) -> Draws:
    """`draws`, and for each of them one effect of each new group, from the population."""
    found = dict(draws)
    for each in newcomers:
        scores = special.ndtri(_hashed(each, count, seed))
        found[each.parameter.name] = _effects(each, found, scores, each.codes)
    return found


@dataclass(frozen=True, eq=False)
class NewGroups:
    """The new effects in `law`, taken alike for all labels."""

    law: Law
    newcomers: Collection[Newcomer]

    @property
    def _width(self) -> int:
        return sum(prod(each.parameter.shape[1:]) for each in self.newcomers)

    def _at(self, draws: Draws, scores: np.ndarray) -> Draws:
        """`scores` has a row for each draw, and a column for each effect of a group."""
        found, start = dict(draws), 0
        for each in self.newcomers:
            shape = each.parameter.shape[1:]
            own = scores[:, start : (start := start + prod(shape))].reshape(len(scores), 1, *shape)
            found[each.parameter.name] = _effects(each, found, own, np.zeros_like(each.codes))
        return found

    def typical(self, draws: Draws, count: int) -> Draws:
        """With each effect at its median."""
        return self._at(draws, np.zeros((count, self._width)))

    def spread(self, draws: Draws, count: int, seed: int) -> Draws:
        """With effects that cover the population evenly, as a Latin hypercube."""
        columns = []
        for each in self.newcomers:
            generator = np.random.default_rng([seed, *each.key.encode()])
            columns += [generator.permutation(count) for _ in range(prod(each.parameter.shape[1:]))]
        places = np.reshape(columns, (self._width, count)).T
        return self._at(draws, special.ndtri((places + 0.5) / count))

    @cached_property
    def _sum(self) -> Value | None:
        """The one linear predictor through which all the effects act, if they are Normal."""
        if not all(each.parameter.role == "effect" for each in self.newcomers):
            return None
        degree = degrees(self.law.values, [each.parameter.name for each in self.newcomers])
        nonlinear = (
            v for v in walk(self.law.values) if isinstance(v, Apply) and degree[v] > AFFINE
        )
        used = {*self.law.values, *(operand for value in nonlinear for operand in value.operands)}
        sums = [value for value in used if degree[value] == AFFINE]
        return sums[0] if len(sums) == 1 and sums[0].ndim == 1 else None

    def _along_the_sum(self, draws: Draws, count: int, nodes: np.ndarray) -> Iterator[Draws]:
        """A sum of Normal effects is Normal, so one direction holds all that matters."""
        assert self._sum is not None
        evaluate, width = Evaluator([self._sum]), self._width
        corners = np.vstack([np.zeros(width), np.eye(width)])
        centre, *moved = (
            evaluate(self._at(draws, np.tile(corner, (count, 1))), count)[0] for corner in corners
        )
        slopes = np.array(moved) - centre
        slopes /= np.maximum(np.linalg.norm(slopes, axis=0), np.finfo(float).tiny)
        names = [each.parameter.name for each in self.newcomers]
        for node in nodes:
            yield {**draws, **dict(zip(names, node * slopes, strict=True))}

    def _rule(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Gauss-Hermite nodes and weights, or Sobol's points in many dimensions."""
        width = 1 if self._sum is not None else self._width
        if (each := min(order, int((_MOST_NODES + 0.5) ** (1 / width)))) < _FEWEST_EACH:
            from scipy.stats import qmc

            half = special.ndtri(qmc.Sobol(width, rng=0).random(_MOST_NODES // 2))
            return np.vstack([half, -half]), np.full(_MOST_NODES, 1 / _MOST_NODES)
        nodes, weights = special.roots_hermitenorm(each)
        places = np.array(list(product(range(each), repeat=width)))
        return nodes[places], (weights / weights.sum())[places].prod(axis=1)

    def average(self, mean: Function, draws: Draws, count: int, order: int) -> np.ndarray:
        """Of the law's `mean` over the effects; infinite where that has no limit."""
        is_linear = self.law.distribution.mean_is_location and self.newcomers
        if not self.newcomers or (is_linear and self._sum is self.law.arguments.get("mu", False)):
            return mean(self.typical(draws, count), count)
        nodes, weights = self._rule(order)
        points = (
            self._along_the_sum(draws, count, nodes[:, 0])
            if self._sum is not None
            else (self._at(draws, np.tile(node, (count, 1))) for node in nodes)
        )
        total = size = outermost = np.zeros(())
        for point, node, weight in zip(points, nodes, weights, strict=True):
            part = weight * mean(point, count)
            total, size = total + part, size + np.abs(part)
            if weight < _TAIL_WEIGHT and np.abs(node).max() == nodes.max():
                outermost = np.maximum(outermost, np.abs(part))
        return np.where(outermost > _OUTERMOST_SHARE * size, np.inf, total)
