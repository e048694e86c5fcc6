"""From an unconstrained point to the parameters, their log prior, and the coefficients."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt

from bayesfit.backend.derivatives import Derivatives, without_idle_nans
from bayesfit.backend.packing import Packing
from bayesfit.backend.program import Program, Routine
from bayesfit.backend.rewrites import prepare
from bayesfit.model.values import Shape

Target = Literal["mle", "map", "posterior", "interior"]
# How much of the log prior, and of the transforms' log Jacobian, each target includes. The
# likelihood with the Jacobian alone vanishes on every edge, so its peak is in the interior.
WEIGHTS = {"mle": (0.0, 0.0), "map": (1.0, 0.0), "posterior": (1.0, 1.0), "interior": (0.0, 1.0)}
_DEEPEST_HIERARCHY = 5  # of priors on priors, through which a start is passed down
_GENERIC = 1 / np.pi  # a coordinate at which no transform's slope happens to vanish
PAST_THE_EDGE = 2000.0  # a coordinate at which every transform has rounded to its limit


@dataclass(frozen=True, eq=False)
class Variable:
    """A parameter, as the algorithms know it.

    `parents` are those that its prior depends on, and `limits` those that its support does.
    A discrete one takes the whole numbers in
    `states`. `rows` names its elements where the user sees them unchanged, and `default` marks a
    prior that bayesfit chose. `has_kink` is for a Laplace prior with a fixed centre.
    """

    name: str
    shape: Shape
    point_shape: Shape  # of its coordinates, which are fewer for shares
    transform: Any
    parents: frozenset[str] = frozenset()
    states: tuple[int, ...] = ()
    rows: tuple[str, ...] = ()
    default: bool = False
    improper: bool = False
    uniform: bool = False
    has_kink: bool = False
    limits: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_coupled(self) -> bool:
        """Whether an element rests on several coordinates, as shares and ordered values do."""
        steps = getattr(self.transform, "transform_list", [self.transform])
        return any(getattr(step, "ndim_supp", 0) for step in steps)

    @property
    def is_ordered(self) -> bool:
        return self.is_coupled and self.point_shape == self.shape


@dataclass(frozen=True, eq=False)
class PriorGraph:
    """Tensors of the `free` coordinates and the `chosen` states. `start` gives the coordinates of
    the `given` values. `kinks` has the centre and the scale of each variable that has one.
    """

    free: Sequence[Any]
    chosen: Sequence[Any]
    given: Sequence[Any]
    start: Sequence[Any]
    declared: Sequence[Any]
    coefficients: Sequence[Any]
    kinks: Sequence[Any]
    log_prior: Any
    log_jacobian: Any


def _flat(tensors: Sequence[Any]) -> Any:
    parts = [tensor.astype("float64").flatten() for tensor in tensors]
    return pt.concatenate(parts) if parts else pt.zeros((0,))


class PriorPrograms:
    """They take `data` as their last inputs, and so serve any data."""

    def __init__(self, graph: PriorGraph, data: Sequence[Any] = ()) -> None:
        leading = [*graph.free, *graph.chosen]
        self.declared = Program([*leading, *data], graph.declared)
        self.kinks = Program([*leading, *data], graph.kinks)
        self.start = Program([*leading, *graph.given, *data], [_flat(graph.start)])
        log_prior, log_jacobian, *parts = prepare(
            [graph.log_prior, graph.log_jacobian, *graph.coefficients]
        )
        weights, cotangent = [pt.dscalar(), pt.dscalar()], pt.dvector()
        total, flat = weights[0] * log_prior + weights[1] * log_jacobian, _flat(parts)
        fixed, others = [*weights, *data], [*graph.chosen, cotangent]
        self.forward = Program([*leading, *fixed], [total, flat])
        self.backward = Derivatives(
            total + (cotangent * flat).sum(), graph.free, fixed, others, also=[cotangent]
        )


class Prior:
    """A point `x` holds the continuous parameters, each mapped to the whole real line. A `choice`
    is a row of `combinations`: one state for each discrete parameter. Together they give the
    `count` coefficients that the likelihood takes, by way of arrays of at most `widest` numbers.
    """

    def __init__(
        self,
        parameters: Sequence[Variable],
        programs: PriorPrograms,
        data: Sequence[np.ndarray],
        count: int,
        widest: int = 0,
    ) -> None:
        self.parameters, self._programs, self._data = tuple(parameters), programs, data
        self.continuous = [p for p in parameters if not p.states]
        self.discrete = [p for p in parameters if p.states]
        self._packing = Packing([p.point_shape for p in self.continuous])
        self.size, self.count = self._packing.size, count
        self.widest = max(widest, count, self.size, 1)
        self.slices = {
            p.name: s for p, s in zip(self.continuous, self._packing.slices, strict=True)
        }
        self._routines: dict[tuple[str, str], Routine] = {}

    @cached_property
    def combinations(self) -> list[list[np.ndarray]]:
        each = [
            [np.reshape(states, p.shape) for states in product(p.states, repeat=p.size)]
            for p in self.discrete
        ]
        return [list(states) for states in product(*each)]

    def _inputs(self, x: np.ndarray, choice: int) -> list[np.ndarray]:
        return self._packing.split(x) + self.combinations[choice]

    @property
    def _examples(self) -> list[np.ndarray]:
        return self._inputs(np.zeros(self.size), 0)

    def _routine(self, kind: str, target: Target) -> Routine:
        if (kind, target) not in self._routines:
            examples, program = self._examples, self._programs.forward
            if kind != "forward":
                examples.append(np.zeros(self.count))
                examples += self._packing.split(np.zeros(self.size)) if kind == "second" else []
                program = getattr(self._programs.backward, kind)
            fixed = [*WEIGHTS[target], *self._data]
            self._routines[kind, target] = program.specialize(examples, fixed)
        return self._routines[kind, target]

    def forward(self, x: np.ndarray, choice: int, target: Target) -> tuple[Any, np.ndarray]:
        """The target's terms besides the likelihood, and the coefficients; also for a batch."""
        value, c = self._routine("forward", target)(*self._inputs(x, choice))
        return value, (c if c.ndim == x.ndim else np.broadcast_to(c, (len(x), self.count)))

    def gradient(
        self, x: np.ndarray, choice: int, target: Target, cotangent: np.ndarray
    ) -> np.ndarray:
        """The target's gradient, given the likelihood's in the coefficients."""
        routine, inputs = self._routine("only_first", target), self._inputs(x, choice)
        gradient = np.concatenate([np.empty(0), *routine(*inputs, cotangent)], axis=None)
        if np.isnan(gradient.sum()):
            return np.concatenate(routine.absorbing(*inputs, cotangent), axis=None)
        return gradient

    def hessian_vector_product(
        self, x: np.ndarray, choice: int, target: Target, cotangent: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Along the columns of `basis`: the gradient's change, with the likelihood's slope held at
        `cotangent`, and the moves of the coefficients.
        """
        inputs, count = self._inputs(x, choice), basis.shape[1]
        second, steps = self._routine("second", target), self._packing.split(basis.T)
        *products, moves = without_idle_nans(second, *inputs, cotangent, *steps)
        return self._packing.join(products, (count,)), np.broadcast_to(moves, (count, self.count)).T

    @cached_property
    def _declared(self) -> Routine:
        return self._programs.declared.specialize(self._examples, self._data)

    def declared(self, x: np.ndarray, choice: Any = 0) -> dict[str, np.ndarray]:
        """The parameters by name. With a batch of `x`, `choice` may be one for each."""
        if np.ndim(choice) and self.discrete:
            states = [np.array(each)[choice] for each in zip(*self.combinations, strict=True)]
        else:
            states = self.combinations[0 if np.ndim(choice) else choice]
        with np.errstate(all="ignore"):
            values = self._declared(*self._packing.split(x), *states)
        return {p.name: value for p, value in zip(self.parameters, values, strict=True)}

    def start(
        self, given: Mapping[str, np.ndarray], choice: int = 0, count: int | None = None
    ) -> np.ndarray:
        """The point with the `given` values, and the priors' centres where those are NaN. With a
        `count`, the values and the result have a first axis of that many points.
        """
        batch = () if count is None else (count,)
        values = [given.get(p.name, np.full(batch + p.shape, np.nan)) for p in self.continuous]
        x = np.zeros((*batch, self.size))
        depth = min(sum(bool(p.parents) for p in self.continuous), _DEEPEST_HIERARCHY)
        with np.errstate(all="ignore"):
            for _ in range(1 + depth):
                x = self._start(*self._inputs(np.where(np.isfinite(x), x, 0.0), choice), *values)[0]
        return np.array(x)

    @cached_property
    def _start(self) -> Routine:
        given = [np.ones(p.shape) for p in self.continuous]
        return self._programs.start.specialize(self._examples + given, self._data)

    def centre(self, choice: int = 0) -> np.ndarray:
        """The priors' centres, with zero for a coordinate that has none."""
        return np.nan_to_num(self.start({}, choice), posinf=0.0, neginf=0.0)

    def mask(self, names: Collection[str]) -> np.ndarray:
        """Which coordinates belong to those parameters."""
        found = np.zeros(self.size, dtype=bool)
        for name in self.slices.keys() & set(names):
            found[self.slices[name]] = True
        return found

    def owners(self, coordinates: np.ndarray) -> list[str]:
        """The parameters that have any nonzero entry among those coordinates."""
        return [name for name, place in self.slices.items() if coordinates[place].any()]

    @cached_property
    def flat(self) -> np.ndarray:
        """Which coordinates have an improper prior."""
        return self.mask([p.name for p in self.continuous if p.improper])

    @cached_property
    def has_only_flat(self) -> bool:
        """Whether the MAP is the MLE."""
        return all(p.uniform and not p.parents for p in self.parameters)

    @cached_property
    def bounded(self) -> np.ndarray:
        """Which coordinates are logarithms or log odds, whose natural step is 1. Those are the ones
        on which a transform's Jacobian depends.
        """
        mask = self.mask([p.name for p in self.continuous if p.transform is not None])
        if mask.any():
            with np.errstate(all="ignore"):
                x = np.full(self.size, _GENERIC)
                mask &= self.gradient(x, 0, "interior", np.zeros(self.count)) != 0
        return mask

    def has_two_ends(self, name: str) -> bool:
        """Whether that parameter's support is bounded on both sides."""
        ends = self.centre() + np.outer([-PAST_THE_EDGE, PAST_THE_EDGE], self.mask([name]))
        return bool(np.isfinite(self.declared(ends)[name]).all())

    def kinks(self, x: np.ndarray, choice: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The coordinates that have Laplace priors, with their centres and scales."""
        kinked = [p for p in self.continuous if p.has_kink]
        found = self._programs.kinks.specialize([], [*self._inputs(x, choice), *self._data])()
        parts = [np.broadcast_to(value, kinked[i // 2].shape) for i, value in enumerate(found)]
        centres, scales = (np.concatenate(parts[i::2], axis=None) for i in (0, 1))
        return np.flatnonzero(self.mask([p.name for p in kinked])), centres, scales
