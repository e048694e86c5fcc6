"""From an unconstrained point to the parameters, their log prior, and the coefficients."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point

from bayesfit.backend.derivatives import Derivatives, without_idle_nans
from bayesfit.backend.program import Program, Routine
from bayesfit.backend.rewrites import prepare
from bayesfit.model.bound import Parameter
from bayesfit.model.graph import Graph, compiled, input_arrays
from bayesfit.model.pymc_model import Bounds, add_parameter, fixed_bounds
from bayesfit.model.values import Value, walk

Target = Literal["mle", "map", "posterior", "interior"]
# How much of the log prior, and of the transforms' log Jacobian, each target includes. The
# likelihood with the Jacobian alone vanishes on every edge, so its peak is in the interior.
_WEIGHTS = {"mle": (0.0, 0.0), "map": (1.0, 0.0), "posterior": (1.0, 1.0), "interior": (0.0, 1.0)}


@dataclass(frozen=True)
class _Programs:
    forward: Program
    backward: Derivatives
    declared: Program
    start: Program


def _flat(tensors: Sequence[Any]) -> Any:
    parts = [tensor.astype("float64").flatten() for tensor in tensors]
    return pt.concatenate(parts) if parts else pt.zeros((0,))


def _build(
    graph: Graph,
    parameters: Sequence[Parameter],
    bounds: Sequence[Bounds],
    coefficients: Sequence[Value],
    log_jacobians: Sequence[Value],
) -> _Programs:
    with pm.Model(model=None) as model:
        for parameter, ends in zip(parameters, bounds, strict=True):
            add_parameter(graph, parameter, ends)
    variables = [graph.variables[parameter.name] for parameter in parameters]
    points = [model.rvs_to_values[variable] for variable in variables]
    zero = pt.constant(np.float64(0))
    log_prior = pt.add(zero, *(graph.tensor(value) * -1 for value in log_jacobians))
    log_jacobian = -log_prior
    given, starts = [], []
    for parameter, variable, point in zip(parameters, variables, points, strict=True):
        transform, inputs = model.rvs_to_transforms[variable], variable.owner.inputs
        log_prior += pm.logp(variable, variable, warn_rvs=False).sum()
        if transform is not None:
            log_jacobian += transform.log_jac_det(point, *inputs).sum()
        if parameter.role != "choice":
            given.append(pt.tensor(dtype="float64", shape=parameter.shape))
            start = pt.switch(pt.isnan(given[-1]), support_point(variable), given[-1])
            starts.append(start if transform is None else transform.forward(start, *inputs))
    tensors = [log_prior, log_jacobian, _flat(starts), *variables]
    tensors += [graph.tensor(value) for value in coefficients]
    log_prior, log_jacobian, start, *rest = model.replace_rvs_by_values(tensors)
    free = [
        p for p, parameter in zip(points, parameters, strict=True) if parameter.role != "choice"
    ]
    chosen = [point for point in points if point not in free]
    leading = [*free, *chosen]
    declared = Program([*leading, *graph.inputs], rest[: len(variables)])
    start_program = Program([*leading, *given, *graph.inputs], [start])
    log_prior, log_jacobian, *parts = prepare([log_prior, log_jacobian, *rest[len(variables) :]])
    weights, cotangent = [pt.dscalar(), pt.dscalar()], pt.dvector()
    total, flat = weights[0] * log_prior + weights[1] * log_jacobian, _flat(parts)
    data = [*weights, *graph.inputs]
    backward = Derivatives(
        total + (cotangent * flat).sum(), free, data, [*chosen, cotangent], also=[cotangent]
    )
    return _Programs(Program([*leading, *data], [total, flat]), backward, declared, start_program)


class Prior:
    """A point `x` holds the continuous parameters, each mapped to the whole real line. A `choice`
    is a row of `combinations`: one state for each discrete parameter.
    """

    def __init__(
        self,
        parameters: Sequence[Parameter],
        coefficients: Sequence[Value],
        log_jacobians: Sequence[Value],
    ) -> None:
        self.parameters = tuple(parameters)
        self.continuous = [p for p in parameters if p.role != "choice"]
        self.discrete = [p for p in parameters if p.role == "choice"]
        self.bounds = {p.name: fixed_bounds(p) for p in parameters}
        ends = [end for pair in self.bounds.values() for end in pair or () if end is not None]
        outline = tuple(
            (
                p.name,
                p.shape,
                p.role == "choice",
                tuple(e is None for e in self.bounds[p.name] or ()),
            )
            for p in parameters
        )
        self._programs, data = compiled(
            ("prior", outline, len(coefficients)),
            [parameter.law for parameter in parameters],
            [*coefficients, *log_jacobians, *ends],
            lambda graph: _build(
                graph, parameters, list(self.bounds.values()), coefficients, log_jacobians
            ),
        )
        self._data = input_arrays(data)
        self.rows = max((value.size for value in walk(coefficients) if value.unknowns), default=0)
        self.count = sum(value.size for value in coefficients)
        self.slices: dict[str, slice] = {}
        self._pieces = []
        self.size = 0
        for parameter in self.continuous:
            shape = parameter.shape
            if parameter.law.core.name == "Dirichlet":
                shape = (*shape[:-1], shape[-1] - 1)
            place = slice(self.size, self.size + int(np.prod(shape)))
            self.slices[parameter.name], self.size = place, place.stop
            self._pieces.append((place if shape else place.start, shape))
        self._routines: dict[tuple[str, str], Routine] = {}

    @cached_property
    def combinations(self) -> list[list[np.ndarray]]:
        each = [
            [np.reshape(states, p.shape) for states in product(p.states, repeat=p.size)]
            for p in self.discrete
        ]
        return [list(states) for states in product(*each)]

    def _parts(self, x: np.ndarray) -> list[np.ndarray]:
        return [
            x[..., place] if len(shape) < 2 else x[..., place].reshape(*x.shape[:-1], *shape)
            for place, shape in self._pieces
        ]

    def _inputs(self, x: np.ndarray, choice: int) -> list[np.ndarray]:
        return self._parts(x) + self.combinations[choice]

    def _routine(self, kind: str, target: Target) -> Routine:
        if (kind, target) not in self._routines:
            origin = np.zeros(self.size)
            examples = self._inputs(origin, 0)
            program = self._programs.forward
            if kind != "forward":
                examples.append(np.zeros(self.count))
                examples += self._parts(origin) if kind == "second" else []
                program = getattr(self._programs.backward, kind)
            fixed = [*_WEIGHTS[target], *self._data]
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
        `pull`, and the moves of the coefficients.
        """
        inputs, count = self._inputs(x, choice), basis.shape[1]
        outputs = without_idle_nans(
            self._routine("second", target), *inputs, cotangent, *self._parts(basis.T)
        )
        shapes = [shape for _, shape in self._pieces] + [(self.count,)]
        *products, moves = (
            np.broadcast_to(output, (count, *shape)).reshape(count, -1)
            for output, shape in zip(outputs, shapes, strict=True)
        )
        return np.hstack(products), moves.T

    @cached_property
    def _declared(self) -> Routine:
        return self._programs.declared.specialize(self._inputs(np.zeros(self.size), 0), self._data)

    def declared(self, x: np.ndarray, choice: Any = 0) -> dict[str, np.ndarray]:
        """The parameters by name. With a batch of `x`, `choice` may be one for each."""
        if np.ndim(choice) and self.discrete:
            states = [np.array(each)[choice] for each in zip(*self.combinations, strict=True)]
        else:
            states = self.combinations[0 if np.ndim(choice) else choice]
        with np.errstate(all="ignore"):
            values = self._declared(*self._parts(x), *states)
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
        with np.errstate(all="ignore"):
            for _ in range(1 + min(sum(bool(p.law.unknowns) for p in self.continuous), 5)):
                x = self._start(*self._inputs(np.where(np.isfinite(x), x, 0.0), choice), *values)[0]
        return np.array(x)

    @cached_property
    def _start(self) -> Routine:
        examples = [
            *self._inputs(np.zeros(self.size), 0),
            *(np.ones(p.shape) for p in self.continuous),
        ]
        return self._programs.start.specialize(examples, self._data)

    def centre(self, choice: int = 0) -> np.ndarray:
        """The priors' centres, with zero for a coordinate that has none."""
        return np.nan_to_num(self.start({}, choice), posinf=0.0, neginf=0.0)

    def mask(self, names: Collection[str]) -> np.ndarray:
        """Which coordinates belong to those parameters."""
        found = np.zeros(self.size, dtype=bool)
        for name in self.slices.keys() & set(names):
            found[self.slices[name]] = True
        return found

    @cached_property
    def flat(self) -> np.ndarray:
        """Which coordinates have an improper prior."""
        return self.mask([p.name for p in self.continuous if p.law.core.distribution.improper])

    @cached_property
    def has_only_flat(self) -> bool:
        """Whether the MAP is the MLE."""
        laws = (parameter.law for parameter in self.parameters)
        return all(law.name in ("Flat", "HalfFlat", "Uniform") and not law.unknowns for law in laws)

    @cached_property
    def bounded(self) -> np.ndarray:
        """Which coordinates are logarithms or log odds, whose natural step is 1."""
        mask = np.zeros(self.size, dtype=bool)
        for parameter in self.continuous:
            place, ends = self.slices[parameter.name], self.bounds[parameter.name]
            mask[place] = parameter.law.core.name != "MvNormal" and ends != (None, None)
            if parameter.law.name == "Ordered":
                mask[place.start + 1 : place.stop] = True
        return mask
