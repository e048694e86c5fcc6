"""The one log density behind all three answers."""

from copy import copy
from functools import cached_property

import numpy as np

from bayesfit.density.prior import Prior
from bayesfit.density.structured.likelihood import Block, compile_line, hessian
from bayesfit.density.structured.split import NotSeparableError, Split
from bayesfit.density.structured.subset import some_rows, without_idle_effects
from bayesfit.density.structured.traits import find_traits
from bayesfit.errors import SpecError
from bayesfit.model.bound import Bound, Parameter
from bayesfit.model.values import Value


class StructuredDensity:
    """The prior of a point `x`, and the likelihood of the coefficients `c` that it gives.

    Normal group effects that enter row by row are kept apart, as standardized draws `z`, so that
    they can be integrated out. Any other effects are `not_integrable`, and are part of `x`.
    """

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self.effects: list[Parameter] = bound.with_role("effect")
        try:
            splits = self._splits()
        except NotSeparableError:
            self.effects = []
            splits = self._splits()
        self.not_integrable = [] if self.effects else bound.with_role("effect", "other effect")
        terms = [e for split in splits for form in split.predictors.values() for e in form.effects]
        self.effect_scales = frozenset().union(*(term.scale.unknowns for term in terms))
        self.effect_slices: dict[str, slice] = {}
        self.effect_count = 0
        for effect in self.effects:
            self.effect_slices[effect.name] = slice(
                self.effect_count, self.effect_count + effect.size
            )
            self.effect_count += effect.size
        starts = {name: place.start for name, place in self.effect_slices.items()}
        self._places: dict[Value, np.ndarray] = {}
        try:
            self.lines = [compile_line(split, self._locate, starts) for split in splits]
            outer = [p for p in bound.parameters if p.name not in self.effect_slices]
            self.prior = Prior(outer, list(self._places), bound.log_jacobians)
            if self.prior.discrete:
                self._try_each_choice()
        except IndexError:
            raise SpecError(
                "a parameter is used as an index, but some of its values lie outside the vector; "
                "indices count from 0"
            ) from None
        self.size = self.prior.size
        self.traits = find_traits(bound, self.effect_slices, self.effect_scales)

    def _splits(self) -> list[Split]:
        names = frozenset(effect.name for effect in self.effects)
        in_priors = any(names & parameter.law.unknowns for parameter in self.bound.parameters)
        if names and (
            in_priors
            or self.bound.with_role("other effect")
            or any(len(e.shape) > 1 for e in self.effects)
        ):
            raise NotSeparableError
        return [Split(line, names) for line in self.bound.observed]

    def _locate(self, value: Value) -> np.ndarray:
        if value not in self._places:
            start = sum(places.size for places in self._places.values())
            self._places[value] = start + np.arange(value.size).reshape(value.shape)
        return self._places[value]

    def _try_each_choice(self) -> None:
        with np.errstate(all="ignore"):
            for choice in {
                0,
                len(self.prior.combinations) - 1,
                *range(min(50, len(self.prior.combinations))),
            }:
                self.log_likelihood(self.prior.forward(np.zeros(self.prior.size), choice, "map")[1])

    @cached_property
    def pieces(self) -> list[list[Block]]:
        """Each line in blocks. Effects tie rows together, so a line that has them stays whole."""
        return [
            [line] if self.effects or len(line) < 12_000 else line.in_pieces()
            for line in self.lines
        ]

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for pieces in self.pieces for block in pieces]

    @cached_property
    def cost(self) -> float:
        """About how many microseconds the arithmetic of one evaluation takes."""
        products = sum(
            (p.dense.size + (0 if p.sparse is None else 4 * p.sparse.nnz)) * p.index[:1].size
            for line in self.lines
            for p in line.predictors
        )
        return sum(line.cells for line in self.lines) / 100 + products / 5000 + self.size / 100

    def thinned(self, rows: int) -> "StructuredDensity":
        """The model of about `rows` rows of each line, for exploring; itself if it is small."""
        lines = [some_rows(line, rows, self.effect_count) for line in self.lines]
        if lines == self.lines:
            return self
        subset = copy(self)
        for name in ("pieces", "blocks", "cost"):
            vars(subset).pop(name, None)
        subset.lines = lines
        if self.effects:
            subset.lines, subset.effect_slices = without_idle_effects(lines, self.effect_slices)
            subset.effect_count = max(place.stop for place in subset.effect_slices.values())
        return subset

    def log_likelihood(self, c: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        """For one coefficient vector or a batch. Without `z`, the effects are zero."""
        if c.ndim == 1:
            return np.asarray(sum(block.value(block.inputs(c, z)) for block in self.blocks))
        return np.asarray(sum(block.values(c, z) for block in self.blocks))

    def likelihood_gradient(
        self, c: np.ndarray, z: np.ndarray | None = None
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, and its gradient in the coefficients and in the effects."""
        value, cotangent, in_effects = 0.0, np.zeros(len(c)), np.zeros(self.effect_count)
        for block in self.blocks:
            part, slopes = block.slopes(block.inputs(c, z))
            value += float(part)
            cotangent += block.pullback(slopes, len(c))
            if z is not None:
                effects, scales = block.effect_gradients(slopes, c, z)
                in_effects += effects
                cotangent += scales
        return value, cotangent, in_effects

    def likelihood_hessian(
        self, c: np.ndarray, moves: np.ndarray, z: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`likelihood.hessian` of all the lines, with the effects' part of each predictor still."""
        matrices, gross = zip(
            *(hessian(pieces, c, moves, z) for pieces in self.pieces), strict=True
        )
        return np.sum(matrices, axis=0), np.sum(gross, axis=0)

    def parameters(
        self, x: np.ndarray, choice: int | np.ndarray = 0, z: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Every parameter by name, on the declared scale."""
        z = np.zeros(self.effect_count) if z is None else z
        effects = {name: z[..., place] for name, place in self.effect_slices.items()}
        return self.prior.declared(x, choice) | effects
