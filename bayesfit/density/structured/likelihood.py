"""The log-likelihood of an observed line, and its derivatives, in blocks of rows."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesfit.backend.derivatives import Derivatives, without_idle_nans
from bayesfit.backend.program import Routine
from bayesfit.backend.rewrites import prepare
from bayesfit.density.structured.predictor import LinearPredictor, assemble
from bayesfit.density.structured.reduction import reduce_normal
from bayesfit.density.structured.split import Split
from bayesfit.model.bound import Law
from bayesfit.model.evaluate import Evaluator
from bayesfit.model.graph import Graph, compiled, input_arrays
from bayesfit.model.values import Known, Unknown, Value, known

# Sized so that a step's temporary arrays stay in the processor's cache.
_CELLS_AT_A_TIME = 40_000
_BLOCK_ROWS = (8_192, 32_768)
_BLOCKS = 32  # in a line, as far as those sizes allow, since each has its own routines to link
_NARROWEST_BATCH = 16  # points; a matrix product with fewer is bound by memory

Slots = list[np.ndarray]  # a value for each predictor, then for each shared slot


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of one line. `shared` holds each shared slot's places in the coefficients.

    The last `summaries` rows each stand for a part of all the data's rows.
    """

    law: Law
    slots: tuple[Unknown, ...]
    density: Derivatives
    predictors: tuple[LinearPredictor, ...]
    shared: tuple[np.ndarray, ...]
    sources: tuple[Known, ...]  # the law's data, of which `data` holds this block's rows
    data: tuple[Known, ...]
    response: np.ndarray
    weights: np.ndarray
    summaries: int = 0

    def __len__(self) -> int:
        return len(self.response)

    def rows(self, rows: Any, weight: Any = 1.0) -> "Block":
        return replace(
            self,
            predictors=tuple(predictor.rows(rows) for predictor in self.predictors),
            data=tuple(known(v.array[rows], rows=True) if v.rows else v for v in self.data),
            response=self.response[rows],
            weights=self.weights[rows] * weight,
        )

    def in_pieces(self) -> list["Block"]:
        size = int(np.clip(len(self) // _BLOCKS, *_BLOCK_ROWS))
        count = max(round(len(self) / size), 1)
        ends = np.linspace(0, len(self), count + 1).astype(int)
        return [self.rows(slice(*pair)) for pair in itertools.pairwise(ends)]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        by_row = [(len(self), *predictor.index.shape[1:]) for predictor in self.predictors]
        return by_row + [index.shape for index in self.shared]

    @cached_property
    def columns(self) -> list[tuple[int, Any]]:
        """Each predictor's number, with the index of each value that it has for a row."""
        return [
            (k, j) for k, p in enumerate(self.predictors) for j in np.ndindex(p.index.shape[1:])
        ]

    @cached_property
    def cells(self) -> int:
        """About how many numbers each step of the density handles."""
        widths = [int(np.prod(shape[1:])) for shape in self.shapes[: len(self.predictors)]]
        widths += [max(v.size // (v.shape[0] if v.rows else 1), 1) for v in self.law.values]
        return len(self) * max([*widths, len(self.law.parts), self.response[0].size])

    def _routine(self, program: Any, copies: int = 1) -> Routine:
        examples = [np.zeros(shape) for shape in self.shapes] * copies
        return program.specialize(examples, [self.response, self.weights, *input_arrays(self.data)])

    @cached_property
    def _value(self) -> Routine:
        return self._routine(self.density.value)

    @cached_property
    def _first(self) -> Routine:
        return self._routine(self.density.first)

    @cached_property
    def _second(self) -> Routine:
        return self._routine(self.density.second, copies=2)

    def inputs(self, c: np.ndarray, z: np.ndarray | None = None) -> Slots:
        slots = [predictor.fixed(c) for predictor in self.predictors]
        slots += [c[..., index] for index in self.shared]
        return slots if z is None else self.with_effects(slots, c, z)

    def with_effects(self, slots: Slots, c: np.ndarray, z: np.ndarray) -> Slots:
        moved = [
            eta + predictor.effects(c, z) if predictor.effect_columns else eta
            for eta, predictor in zip(slots, self.predictors, strict=False)
        ]
        return moved + slots[len(moved) :]

    def location_and_response(
        self,
    ) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray, np.ndarray] | None:
        """As `LogDensity.residuals` lists them."""
        core = self.law.core
        location = core.arguments.get(core.distribution.location)
        is_mixture = any(law.distribution.mixture for law in self.law.walk())
        if is_mixture or not (location and location.unknowns):
            return None
        names, response = [slot.name for slot in self.slots], self.response
        stand_ins = dict(zip(self.sources, self.data, strict=True))
        shapes = dict(zip(names, self.shapes, strict=True))
        evaluate = Evaluator([location], stand_ins=stand_ins, shapes=shapes)
        if core.distribution.logarithmic:
            response = np.log(np.maximum(response, response[response > 0].min(initial=1.0)))

        def fitted(c: np.ndarray) -> np.ndarray:
            return evaluate(dict(zip(names, self.inputs(c), strict=True)), len(c))[0]

        return fitted, response, self.weights

    def value(self, slots: Slots) -> Any:
        return self._value(*slots)[0]

    def values(self, c: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        """For a batch of coefficient vectors."""
        step = max(_CELLS_AT_A_TIME // self.cells, 1)
        stride = step * max(_NARROWEST_BATCH // step, 1)
        totals = np.empty(len(c))
        for start in range(0, len(c), stride):
            batch = slice(start, start + stride)
            slots, part = self.inputs(c[batch], None if z is None else z[batch]), totals[batch]
            for i in range(0, len(part), step):
                part[i : i + step] = self.value([slot[i : i + step] for slot in slots])
        return totals

    def slopes(self, slots: Slots) -> tuple[Any, Slots]:
        """The log-likelihood, and its gradient in each slot."""
        value, *gradient = self._first(*slots)
        if np.isfinite(value).any() and any(np.isnan(np.add.reduce(g, None)) for g in gradient):
            gradient = self._first.absorbing(*slots)[1:]
        return value, gradient

    def hessian_vector_product(self, slots: Slots, directions: Mapping[int, np.ndarray]) -> Slots:
        """The change of `slopes` along a direction, which is zero in the slots not named."""
        steps = [
            directions[k] if k in directions else np.zeros(s) for k, s in enumerate(self.shapes)
        ]
        return without_idle_nans(self._second, *slots, *steps)

    def pullback(self, gradient: Slots, count: int) -> np.ndarray:
        """The gradient in the coefficients, apart from the scales of effects."""
        total = np.zeros(count)
        for predictor, slope in zip(self.predictors, gradient, strict=False):
            total += predictor.pullback(slope, count)
        for index, slope in zip(self.shared, gradient[len(self.predictors) :], strict=True):
            total[index] += slope
        return total

    def effect_gradients(
        self, gradient: Slots, c: np.ndarray, z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient in the effects, and in the coefficients that scale them."""
        in_effects, in_scales = np.zeros(len(z)), np.zeros(len(c))
        for predictor, slope in zip(self.predictors, gradient, strict=False):
            for effect in predictor.effect_columns:
                gathered = effect.gather(slope, len(z))
                in_effects += c[effect.scale] * gathered
                in_scales[effect.scale] += gathered @ z
        return in_effects, in_scales

    def curvature(self, slots: Slots) -> dict[tuple[int, int], np.ndarray]:
        """Second derivatives between the `parts`: X'WX for each pair, the later one first."""
        count, columns, pieces = len(self.predictors), self.columns, {}
        for a, (k, j) in enumerate(columns):
            direction = np.zeros(self.shapes[k])
            direction[:, *j] = 1.0
            products = self.hessian_vector_product(slots, {k: direction})
            for b, (m, i) in enumerate(columns[: a + 1]):
                pieces[a, b] = self.predictors[k].gram(products[m][:, *i], self.predictors[m])
        sizes = [index.size for index in self.shared]
        total, step, last = sum(sizes), max(_CELLS_AT_A_TIME // self.cells, 1), len(columns)
        found: list[list[np.ndarray]] = []
        for start in range(0, total, step):
            units = np.eye(min(step, total - start), total, start)
            parts = np.split(units, np.cumsum(sizes)[:-1], axis=1)
            moves = {count + k: p.reshape(-1, *self.shapes[count + k]) for k, p in enumerate(parts)}
            products = self.hessian_vector_product(slots, moves)
            products = [
                np.broadcast_to(b, (len(units), *s))
                for b, s in zip(products, self.shapes, strict=True)
            ]
            across = [self.predictors[k].transposed(products[k][:, :, *j].T).T for k, j in columns]
            among = np.hstack([b.reshape(len(units), -1) for b in products[count:]])
            found.append([*across, among])
        for b, rows in enumerate(zip(*found, strict=True)):
            pieces[last, b] = np.vstack(rows)
        return pieces

    def parts(self, moves: np.ndarray) -> list[np.ndarray]:
        """Moves of the coefficients, as each predictor column and the shared slots see them."""
        predictors = self.predictors
        found = [predictors[k].mixed(moves[predictors[k].index[:, *j]]) for k, j in self.columns]
        places = np.concatenate([np.empty(0, np.intp), *(index.ravel() for index in self.shared)])
        return [*found, moves[places]]


def gradients(
    blocks: Sequence[Block], c: np.ndarray, z: np.ndarray | None
) -> tuple[float, np.ndarray, np.ndarray]:
    """The log-likelihood, and its gradient in the coefficients and in the effects."""
    value, cotangent, in_effects = 0.0, np.zeros(len(c)), np.zeros(0 if z is None else len(z))
    for block in blocks:
        part, slopes = block.slopes(block.inputs(c, z))
        value += float(part)
        cotangent += block.pullback(slopes, len(c))
        if z is not None:
            effects, scales = block.effect_gradients(slopes, c, z)
            in_effects += effects
            cotangent += scales
    return value, cotangent, in_effects


def hessian(
    pieces: Sequence[Block], c: np.ndarray, moves: np.ndarray, z: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The Hessian of one line's log-likelihood along `moves` of the coefficients; and the size
    that its diagonal would have if no two columns cancelled, which shows what is rounding error.
    """
    sums: dict[tuple[int, int], Any] = {}
    for block in pieces:
        for pair, piece in block.curvature(block.inputs(c, z)).items():
            sums[pair] = sums.get(pair, 0.0) + piece
    parts = pieces[0].parts(moves)
    total = np.zeros((moves.shape[1],) * 2)
    for (a, b), piece in sums.items():
        term = parts[a].T @ (piece @ parts[b])
        total += term if a == b else term + term.T
    gross = np.zeros(moves.shape[1])
    for a, (k, j) in enumerate(pieces[0].columns):
        predictor, diagonal = pieces[0].predictors[k], np.diag(sums[a, a])
        if predictor.mixer is not None:
            mixer = predictor.mixed(np.eye(predictor.width))
            diagonal = ((sums[a, a] @ mixer) * mixer).sum(axis=0)
        gross += np.abs(diagonal) @ moves[predictor.index[:, *j]] ** 2
    return total, gross


def compile_line(
    split: Split, locate: Callable[[Value], np.ndarray], effect_starts: Mapping[str, int]
) -> Block:
    law, line = split.law, split.line
    slots = (*split.predictors, *split.shared)

    def build(graph: Graph) -> Derivatives:
        variables = [graph.declare(slot) for slot in slots]
        response = graph.declare(Unknown(name="response", shape=line.data.shape, rows=True))
        weights = graph.declare(Unknown(name="weights", shape=line.data.shape[:1], rows=True))
        (each,) = prepare([graph.log_density(law, response)])
        total = (each.sum(axis=tuple(range(1, each.ndim))) * weights).sum()
        return Derivatives(total, variables, [response, weights, *graph.inputs])

    density, data = compiled(("likelihood", line.data.shape[1:]), [law], slots, build)
    predictors = [
        assemble(form, slot.shape, locate, effect_starts) for slot, form in split.predictors.items()
    ]
    response, weights, summaries = line.data, line.weights, 0
    is_normal = law.distribution.gaussian and not law.distribution.logarithmic
    has_one_sigma = not any(value.rows for name, value in law.arguments.items() if name != "mu")
    can_reduce = is_normal and has_one_sigma and [law.arguments.get("mu")] == list(split.predictors)
    if can_reduce and (reduced := reduce_normal(predictors[0], response, weights)):
        predictors[0], response, weights, summaries = reduced
    return Block(
        law,
        slots,
        density,
        tuple(predictor.conditioned() for predictor in predictors),
        tuple(locate(value) for value in split.shared.values()),
        tuple(data),
        tuple(data),
        response,
        np.broadcast_to(1.0, response.shape[:1]) if weights is None else weights,
        summaries,
    )
