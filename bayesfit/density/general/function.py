"""A scalar graph of some vectors, with whatever derivatives PyTensor has or differences give."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.gradient import NullTypeGradError

from bayesfit.backend.derivatives import Derivatives, without_idle_nans
from bayesfit.backend.packing import Packing
from bayesfit.backend.program import CELLS_AT_A_TIME, Program, Routine

Vectors = Sequence[np.ndarray]  # each of which may have a first axis of points
# Relative steps at which rounding and truncation errors are about equal, for a central difference
# of exact numbers and for one of differences.
_STEP, _SECOND_STEP = 1e-5, 1e-3
_LONGEST, _REMEASUREMENTS = 1e3, 3  # such steps' length in standard errors, as a multiple of that
_CHECKING_STEPS = 10.0 ** np.arange(-3, -12, -1)  # one of these suits any units
_AGREEMENT = 1e-3  # far above a difference's error, and far below that of a wrong formula
_NO_DERIVATIVE = (NotImplementedError, NullTypeGradError, TypeError)


def _batch(vectors: Vectors) -> tuple[int, ...]:
    return max((vector.shape[:-1] for vector in vectors), key=len)


class Function:
    """Each of the `groups` of inputs is passed as one vector. It is differentiated in the first
    `varying` of them. `examples` are vectors at which it is finite, if there are any such.
    """

    def __init__(
        self,
        scalar: Any,
        groups: Sequence[Sequence[Any]],
        varying: int,
        examples: Vectors,
        opaque: bool = False,
    ) -> None:
        self._packings = [Packing([point.type.shape for point in group]) for group in groups]
        self._varying, self._examples = varying, examples
        variables, others = (
            [p for g in part for p in g] for part in (groups[:varying], groups[varying:])
        )
        self._derivatives = Derivatives(scalar, variables, [], others, opaque=opaque)

    def _split(self, vectors: Vectors) -> list[np.ndarray]:
        return [part for p, v in zip(self._packings, vectors, strict=False) for part in p.split(v)]

    def _join(self, parts: list[np.ndarray], batch: tuple[int, ...]) -> list[np.ndarray]:
        packings = self._packings[: self._varying]
        return [p.join([parts.pop(0) for _ in p.shapes], batch) for p in packings]

    def _link(self, program: Program, directions: Vectors = ()) -> Routine:
        return program.specialize([*self._split(self._examples), *self._split(directions)])

    @cached_property
    def routine(self) -> Routine:
        return self._link(self._derivatives.value)

    @cached_property
    def _first(self) -> Routine | None:
        """None if an operation has no gradient, or one that its values do not bear out."""
        try:
            routine = self._link(self._derivatives.first)
        except _NO_DERIVATIVE:
            return None
        at, generator = self._examples, np.random.default_rng(0)
        moves = [generator.standard_normal(len(vector)) for vector in at[: self._varying]]
        slopes = self._join(without_idle_nans(routine, *self._split(at))[1:], ())
        slope = sum(map(np.dot, slopes, moves))
        steps = np.append(_CHECKING_STEPS, -_CHECKING_STEPS)
        moved = [v + np.outer(steps, m) for v, m in zip(at, moves, strict=False)]
        ahead, behind = np.split(self.value(*moved, *at[self._varying :]), 2)
        misses = np.abs((ahead - behind) / (2 * _CHECKING_STEPS) - slope)
        is_wrong = np.isfinite(misses).any() and np.nanmin(misses) > _AGREEMENT * (abs(slope) + 1)
        return None if is_wrong else routine

    @cached_property
    def _second(self) -> Routine | None:
        # A loop's second derivative takes longer to build than differences take to run.
        if self._first is None or self._first.has_loops:
            return None
        try:
            return self._link(self._derivatives.second, self._examples[: self._varying])
        except _NO_DERIVATIVE:
            return None

    def _in_parts(
        self, function: Callable[..., Vectors], routine: Routine, vectors: Vectors
    ) -> Vectors:
        batch, step = _batch(vectors), max(CELLS_AT_A_TIME // routine.widest, 1)
        if not batch or batch[0] <= step:
            return function(*vectors)
        starts = range(0, batch[0], step)
        parts = [function(*(v[i : i + step] if v.ndim > 1 else v for v in vectors)) for i in starts]
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def value(self, *vectors: np.ndarray) -> np.ndarray:
        def part(*vectors: np.ndarray) -> Vectors:
            (value,), batch = self.routine(*self._split(vectors)), _batch(vectors)
            return [np.broadcast_to(value, batch) if batch else value]

        return self._in_parts(part, self.routine, vectors)[0]

    def gradient(self, *vectors: np.ndarray) -> Vectors:
        """The value, and then the gradient in each varying vector."""
        if (routine := self._first) is None:
            return self._differenced(vectors)

        def part(*vectors: np.ndarray) -> Vectors:
            inputs, batch = self._split(vectors), _batch(vectors)
            value, *slopes = routine(*inputs)
            if np.isfinite(value).any() and any(np.isnan(np.add.reduce(s, None)) for s in slopes):
                slopes = routine.absorbing(*inputs)[1:]
            return [np.broadcast_to(value, batch), *self._join(slopes, batch)]

        return self._in_parts(part, routine, vectors)

    def _differenced(self, vectors: Vectors) -> Vectors:
        if batch := _batch(vectors):
            each = (
                self._differenced([v[i] if v.ndim > 1 else v for v in vectors])
                for i in range(batch[0])
            )
            return list(map(np.array, zip(*each, strict=True)))
        found = [self.value(*vectors)]
        for k, vector in enumerate(vectors[: self._varying]):
            steps = _STEP * (1 + np.abs(vector))
            moved = vector + np.vstack([np.diag(steps), -np.diag(steps)])
            values = self.value(*vectors[:k], moved, *vectors[k + 1 :]) if len(vector) else steps
            found.append(np.subtract(*np.split(values, 2)) / (2 * steps))
        return found

    def hessian_vector_product(self, vectors: Vectors, directions: Vectors) -> Vectors:
        """There is a direction, and a result, for each varying vector."""
        if (routine := self._second) is None:
            return self._differenced_product(vectors, directions)
        count = len(vectors)

        def part(*both: np.ndarray) -> Vectors:
            inputs = [*self._split(both[:count]), *self._split(both[count:])]
            return self._join(without_idle_nans(routine, *inputs), _batch(both))

        return self._in_parts(part, routine, [*vectors, *directions])

    def _differenced_product(self, vectors: Vectors, directions: Vectors) -> Vectors:
        """Each direction is measured again if its step proves long beside its standard error."""
        pairs, batch = list(zip(vectors, directions, strict=False)), _batch([*vectors, *directions])
        sizes = [
            (np.abs(d) / (1 + np.abs(v))).max(axis=-1, initial=np.finfo(float).tiny)
            for v, d in pairs
        ]
        relative = _SECOND_STEP if self._first is None else _STEP
        steps = np.broadcast_to(
            relative / np.maximum.reduce(np.broadcast_arrays(*sizes)), batch
        ).reshape(-1, 1)
        rest = [np.vstack([v, v]) if v.ndim > 1 else v for v in vectors[len(pairs) :]]
        for _ in range(_REMEASUREMENTS):
            moved = [np.vstack([v + steps * d, v - steps * d]) for v, d in pairs]
            slopes = self.gradient(*moved, *rest)[1:]
            products = [np.subtract(*np.split(slope, 2)) / (2 * steps) for slope in slopes]
            curvatures = sum(np.vecdot(p, d) for p, d in zip(products, directions, strict=True))
            errors = steps * np.sqrt(np.abs(curvatures))[:, None]
            errors = np.where(np.isfinite(errors), errors, 1.0)
            if not (errors > _LONGEST * relative).any():
                break
            steps = steps / np.maximum(errors / (np.sqrt(_LONGEST) * relative), 1)
        return [product.reshape(*batch, product.shape[-1]) for product in products]
