"""A spec's log density, as linear predictors and a density that acts on each row alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesfit.backend.packing import Packing
from bayesfit.backend.program import CELLS_IN_A_MICROSECOND, PRODUCTS_IN_A_MICROSECOND
from bayesfit.density.axes import Axes
from bayesfit.density.log_density import Likelihood, LogDensity, Traits, Values
from bayesfit.density.prior import Prior
from bayesfit.density.structured.effects import Effects
from bayesfit.density.structured.likelihood import Block, compile_line, gradients, hessian
from bayesfit.density.structured.preconditioner import Preconditioner
from bayesfit.density.structured.prior import spec_prior
from bayesfit.density.structured.split import NotSeparableError, Split
from bayesfit.density.structured.subset import some_rows, without_idle_effects
from bayesfit.density.structured.traits import find_traits, has_gaussian_effects
from bayesfit.errors import SpecError
from bayesfit.language.distributions import BINARY
from bayesfit.model.bound import Bound, Law, Observed, Parameter, Quantity
from bayesfit.model.evaluate import Evaluator
from bayesfit.model.pointwise import pointwise_loglik
from bayesfit.model.prior_draws import prior_draws
from bayesfit.model.values import Known, Value, walk

_LONGEST_BLOCK = 12_000  # rows, past which a line's arrays no longer fit the processor's cache
_SPARSE_PENALTY = 4  # dense products that take as long as one sparse
_TRIED_CHOICES = 50  # combinations, among which an index that is out of range would show
_MOST_COLUMNS = 4  # of the predictors, among which starts are sought
_STILL = 1e-6  # a change in a coefficient that is only rounding error


def _law_name(law: Law) -> str:
    parts = ", ".join(dict.fromkeys(map(_law_name, law.parts)))
    return f"{law.name}({parts})" if parts else law.name


def _likelihood(line: Observed) -> Likelihood:
    discrete = line.law.core.distribution.discrete
    facts = discrete, line.independent_rows, line.labels, line.law.distribution.support is BINARY
    width = line.data[0].size
    return Likelihood(line.name, _law_name(line.law), len(line.data), line.count, width, *facts)


@dataclass(frozen=True, eq=False)
class _Compiled:
    prior: Prior
    lines: list[Block]
    effects: Mapping[str, slice]
    effect_scales: frozenset[str]
    traits: Traits
    excess: Any  # of the effects' prior precision over the identity, or None


def _splits(bound: Bound, effects: list[Parameter]) -> list[Split]:
    names = frozenset(effect.name for effect in effects)
    if names and (
        any(names & parameter.law.unknowns for parameter in bound.parameters)
        or bound.with_role("other effect")
        or any(len(effect.shape) > 1 for effect in effects)
    ):
        raise NotSeparableError
    return [Split(line, names) for line in bound.observed]


def _compile(bound: Bound) -> _Compiled:
    try:
        splits = _splits(bound, effects := bound.with_role("effect"))
    except NotSeparableError:
        splits = _splits(bound, effects := [])
    terms = [e for split in splits for form in split.predictors.values() for e in form.effects]
    scales = frozenset().union(*(term.scale.unknowns for term in terms))
    packing = Packing([effect.shape for effect in effects])
    slices = {e.name: place for e, place in zip(effects, packing.slices, strict=True)}
    places: dict[Value, np.ndarray] = {}

    def locate(value: Value) -> np.ndarray:
        if value not in places:
            start = sum(taken.size for taken in places.values())
            places[value] = start + np.arange(value.size).reshape(value.shape)
        return places[value]

    starts = {name: place.start for name, place in slices.items()}
    try:
        lines = [compile_line(split, locate, starts) for split in splits]
        outer = [p for p in bound.parameters if p.name not in slices]
        prior = spec_prior(outer, list(places), bound.log_jacobians)
        last = len(prior.combinations) - 1
        with np.errstate(all="ignore"):
            for choice in {last, *range(min(_TRIED_CHOICES, last))} if prior.discrete else ():
                c = prior.forward(np.zeros(prior.size), choice, "map")[1]
                for line in lines:
                    line.value(line.inputs(c))
    except IndexError:
        raise SpecError(
            "a parameter is used as an index, but some of its values lie outside the vector; "
            "indices count from 0"
        ) from None
    multiclass = any(p.index.ndim > 1 for line in lines for p in line.predictors)
    traits = replace(find_traits(bound, slices, scales), multiclass=multiclass)
    excess = None
    if effects and not all(block.is_identity for block in bound.latent_blocks):
        precision = sparse.block_diag([block.precision for block in bound.latent_blocks])
        excess = sparse.csr_array(precision - sparse.eye_array(packing.size))
    return _Compiled(prior, lines, slices, scales, traits, excess)


class StructuredDensity(LogDensity):
    """Effects can be integrated out if they are Normal, and enter row by row."""

    def __init__(self, bound: Bound, compiled: _Compiled | None = None) -> None:
        self.bound = bound
        self._compiled = made = compiled or _compile(bound)
        self.prior, self.lines, self.traits = made.prior, made.lines, made.traits
        self.effects, self.effect_scales = made.effects, made.effect_scales
        self.likelihoods = list(map(_likelihood, bound.observed))
        self.not_integrable = {
            p.name: p.law.name * (p.role == "other effect")
            for p in (() if self.effects else bound.with_role("effect", "other effect"))
        }
        products = sum(
            (p.dense.size + (0 if p.sparse is None else _SPARSE_PENALTY * p.sparse.nnz))
            * p.index[:1].size
            for line in self.lines
            for p in line.predictors
        )
        cells = sum(line.cells for line in self.lines) + self.size
        self.cost = cells / CELLS_IN_A_MICROSECOND + products / PRODUCTS_IN_A_MICROSECOND

    @cached_property
    def pieces(self) -> list[list[Block]]:
        """Each line in blocks. Effects tie rows together, so a line that has them stays whole."""
        return [
            [line] if self.effects or len(line) < _LONGEST_BLOCK else line.in_pieces()
            for line in self.lines
        ]

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for pieces in self.pieces for block in pieces]

    @cached_property
    def latent(self) -> Effects:
        is_gaussian = has_gaussian_effects(self.bound, self.effects)
        return Effects(self.blocks, list(self.effects.values()), self._compiled.excess, is_gaussian)

    def thinned(self, rows: int) -> "StructuredDensity":
        lines = [some_rows(line, rows, self.effect_count) for line in self.lines]
        if lines == self.lines:
            return self
        effects = self.effects
        if effects and self._compiled.excess is None:  # or else those without rows still matter
            lines, effects = without_idle_effects(lines, effects)
        return StructuredDensity(self.bound, replace(self._compiled, lines=lines, effects=effects))

    def log_likelihood(self, c: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        if c.ndim == 1:
            return np.asarray(sum(block.value(block.inputs(c, z)) for block in self.blocks))
        return np.asarray(sum(block.values(c, z) for block in self.blocks))

    def likelihood_gradient(
        self, c: np.ndarray, z: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        return gradients(self.blocks, c, z)[:2]

    def likelihood_hessian(
        self, c: np.ndarray, moves: np.ndarray, z: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The effects' part of each predictor is held still."""
        matrices, gross = zip(*(hessian(each, c, moves, z) for each in self.pieces), strict=True)
        return np.sum(matrices, axis=0), np.sum(gross, axis=0)

    def parameters(self, x: np.ndarray, choice: Any = 0, z: np.ndarray | None = None) -> Values:
        z = np.zeros(self.effect_count) if z is None else z
        effects = {name: z[..., place] for name, place in self.effects.items()}
        return self.prior.declared(x, choice) | effects

    def evaluator(self, quantities: Sequence[Quantity]) -> Callable[..., list[np.ndarray]]:
        evaluate = Evaluator([quantity.value for quantity in quantities])
        return lambda x, choice, z: evaluate(self.parameters(x, choice, z), len(x))

    def prior_draws(self, count: int, generator: np.random.Generator, given: Values) -> Values:
        outer = [p for p in self.bound.parameters if p.name not in self.effects]
        return prior_draws(outer, count, generator, given)

    def pointwise(
        self, x: np.ndarray, choice: Any, z: np.ndarray | None = None
    ) -> list[np.ndarray]:
        parameters = self.parameters(x, choice, z)
        return [pointwise_loglik(line, parameters, len(x)) for line in self.bound.observed]

    def columns(self) -> list[np.ndarray]:
        lines = self.bound.observed
        values = (value for line in lines for value in walk(line.law.values))
        others = [v.array for v in values if isinstance(v, Known) and v.rows and v.ndim == 1]
        return [line.data for line in lines] + others[:_MOST_COLUMNS]

    def residuals(self) -> list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray, Any]]:
        return [part for line in self.lines if (part := line.location_and_response())]

    def mixture_weights(self, x: np.ndarray, choice: int) -> list[tuple[np.ndarray, float]]:
        return [
            (Evaluator([law.arguments["w"]])(self.parameters(x, choice), 1)[0], line.count)
            for line in self.bound.observed
            for law in line.law.walk()
            if law.distribution.mixture
        ]

    def predictor_changes(self, c: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, bool]:
        parts = [
            p.times(moves[p.index].reshape(p.width, -1)).T.reshape(-1, moves.shape[1])
            for line in self.lines
            for p in line.predictors
        ]
        shared = [moves[index.ravel()] for line in self.lines for index in line.shared]
        is_single = all(len(line.predictors) == 1 for line in self.lines)
        is_single &= not self.traits.multiclass and all(np.abs(s).max() < _STILL for s in shared)
        return np.vstack(parts + shared), is_single

    def preconditioner(self, objective: Any, kinked: np.ndarray) -> Callable[[np.ndarray], Axes]:
        return Preconditioner(objective, self.lines, self.pieces, kinked).axes

    def unsaturated(self, x: np.ndarray, move: np.ndarray, choice: int) -> np.ndarray:
        """A first layer's spread follows from its columns' own units."""
        before, after = (self.prior.forward(at, choice, "mle")[1] for at in (x, x + move))
        for predictor in (predictor for line in self.lines for predictor in line.predictors):
            spread = np.sqrt(np.mean((predictor.fixed(after) - predictor.fixed(before)) ** 2))
            cotangent = np.bincount(predictor.index.ravel(), minlength=len(before)).astype(float)
            own = self.prior.gradient(x, choice, "mle", cotangent) != 0
            move = np.where(own, move / max(2 * spread, 1), move)
        return move
