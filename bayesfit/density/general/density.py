"""The log density of any PyMC model, from its own graph."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesfit.backend.building import building
from bayesfit.backend.interpreter import interpreted
from bayesfit.backend.packing import Packing
from bayesfit.backend.program import Program
from bayesfit.backend.rewrites import prepare
from bayesfit.density.axes import Axes, inverse_root
from bayesfit.density.general.function import Function
from bayesfit.density.general.latent import GraphLatent
from bayesfit.density.general.prior import graph_prior
from bayesfit.density.general.traits import find_arguments, find_traits
from bayesfit.density.log_density import Likelihood, LogDensity, Values
from bayesfit.model.bound import Quantity
from bayesfit.wrapping import graphs
from bayesfit.wrapping.declared import Term
from bayesfit.wrapping.forward import forward_draws
from bayesfit.wrapping.wrapped import Wrapped

# Distances from the priors' centres at which the form of the graph is looked at. The short ones
# serve predictors in large units, which the long one would saturate.
_DISTANCES = (0.3, 1e-2, 1e-6)
_AGREEMENT = 1e-5  # with PyTensor's own values, which may be computed in single precision
_ROUNDING = 1e-9  # of a predictor's second difference, as a share of its size
_CALL = 4.0  # microseconds for each of NumPy's calls in a value, with those of its gradient
_PROBES = 16  # random directions, which give each curvature to a factor of about 1.4
_PROBE_STEP = 1e-6  # short enough for predictors in large units
_AFFINE_SCALES = (1.0, 1e3)  # the long step shows a bend that is slight in small units
_MOST_COLUMNS = 4  # of the data that is not observed, among which starts are sought
Evaluate = Callable[[np.ndarray, np.ndarray | None], list[np.ndarray]]


def _likelihood(model: Wrapped, term: Term) -> Likelihood:
    shape, data = model.shapes[f"{term.name}~"], term.example
    if term.variable is None:  # a vector is taken to have one term for each row
        rows = shape[0] if shape else 0
        return Likelihood(term.name, "", rows, rows, independent_rows=False)
    rows = len(data) if data.ndim else 1
    has_loop = any(graphs.kind_of(step) == "Scan" for step in graphs.sources([term.log_density]))
    independent = (bool(shape) or not data.ndim) and not has_loop
    return Likelihood(
        term.name,
        term.distribution,
        rows,
        rows,
        prod(data.shape[1:]),
        term.is_discrete,
        independent,
    )


class GeneralDensity(LogDensity):
    """The coefficients are the point `x` itself, and then the discrete parameters' states."""

    def __init__(self, model: Wrapped) -> None:
        self.model, self.effect_scales = model, model.scales
        self.not_integrable = model.not_integrable
        parameters = sorted(model.parameters, key=lambda each: bool(each.states))
        self._points = [[each.point for each in part] for part in (parameters, model.latent)]
        self._packings = [Packing([p.type.shape for p in points]) for points in self._points]
        names = (each.term.name for each in model.latent)
        self.effects = dict(zip(names, self._packings[1].slices, strict=True))
        with building(), np.errstate(all="ignore"):
            self.prior = graph_prior(model, parameters)
            self.likelihoods = [_likelihood(model, term) for term in model.declared.likelihood]
            self._probes, self._opaque = self._near_the_centre(), False
            terms = [term.log_density.sum() for term in model.declared.likelihood]
            # The MLE has no prior to keep a parameter inside a support that its transform does not.
            outside = [pt.isinf(each.log_density).any() for each in parameters if each.walled]
            total = pt.add(np.float64(0), *terms, *(pt.switch(o, -np.inf, 0.0) for o in outside))
            (self._total,) = model.in_points([total])
            self._data = self._function(self._total)
            if not self._agrees_with_pytensor():
                self._opaque = True
                self._data = self._function(self._total)
            self._arguments = find_arguments(model)
            self.traits = find_traits(model, self.prior, self._arguments, self._is_affine)
        routine = self._data.routine
        self.cost, self.overhead = routine.cost, self.overhead + _CALL * routine.calls

    def _near_the_centre(self) -> list[tuple[np.ndarray, np.ndarray]]:
        generator, prior, found = np.random.default_rng(0), self.prior, []
        for distance in _DISTANCES:
            choice = int(generator.integers(len(prior.combinations)))
            x = prior.centre(choice) + distance * generator.standard_normal(prior.size)
            z = max(distance, _DISTANCES[1]) * generator.standard_normal(self.effect_count)
            found.append((prior.forward(x, choice, "mle")[1], z))
        return found

    def _function(self, scalar: Any, inner: bool = False) -> Function:
        """Of `(x, z, states)`; or, if `inner`, of `(z, c)` with derivatives in `z` alone."""
        (parameters, latent), count = self._points, len(self.prior.continuous)
        (c, z), (ready,) = self._probes[1], [scalar] if self._opaque else prepare([scalar])
        if inner:
            return Function(ready, [latent, parameters], 1, [z, c], self._opaque)
        groups = [parameters[:count], latent, parameters[count:]]
        return Function(ready, groups, 2, self._parts(c, z), self._opaque)

    def _inputs(self, c: np.ndarray, z: np.ndarray | None) -> list[np.ndarray]:
        z = np.zeros(self.effect_count) if z is None else z
        return [*self._packings[0].split(c), *self._packings[1].split(z)]

    def _parts(self, c: np.ndarray, z: np.ndarray | None) -> list[np.ndarray]:
        z = np.zeros(self.effect_count) if z is None else z
        return [c[..., : self.size], z, c[..., self.size :]]

    def _agrees_with_pytensor(self) -> bool:
        """The NumPy kernels are a shortcut, which PyTensor's own evaluation must bear out."""
        reference = interpreted([p for points in self._points for p in points], [self._total])
        ours = self.log_likelihood(*map(np.array, zip(*self._probes, strict=True)))
        for at, value in zip(self._probes[:2], ours, strict=False):
            try:
                (wanted,) = reference(*self._inputs(*at))
            except (ArithmeticError, ValueError):  # as from a matrix that has no factor there
                continue
            if np.isfinite(wanted) and not np.isclose(value, wanted, _AGREEMENT, _AGREEMENT):
                return False
        return True

    def evaluate(self, tensors: Sequence[Any]) -> Evaluate:
        """Those graphs of the model's variables, as a function of a batch of `c` and any `z`."""
        with building():
            outputs = self.model.in_points(tensors)
            outputs = prepare(outputs) if outputs and not self._opaque else outputs
            inputs = [point for points in self._points for point in points]
            routine = Program(inputs, outputs, self._opaque).specialize(
                self._inputs(*self._probes[1])
            )

        def function(c: np.ndarray, z: np.ndarray | None) -> list[np.ndarray]:
            with np.errstate(all="ignore"):
                results = routine(*self._inputs(c, z))
            return [
                np.asarray(r, float)
                if r.ndim > t.ndim
                else np.broadcast_to(r * 1.0, (len(c), *r.shape))
                for r, t in zip(results, outputs, strict=True)
            ]

        return function

    def coefficients(self, x: np.ndarray, choice: Any) -> np.ndarray:
        if not self.prior.discrete:
            return x
        states = np.array([np.concatenate(each, axis=None) for each in self.prior.combinations])
        return np.hstack([x, np.broadcast_to(states[choice], (len(x), states.shape[1]))])

    @cached_property
    def _predictors(self) -> Evaluate:
        return self.evaluate(
            [a.predictor for a in self._arguments if a.link in a.record.links(a.name)]
        )

    def _is_affine(self, names: frozenset[str]) -> bool:
        (c, z), generator = self._probes[0], np.random.default_rng(0)
        move = np.zeros(len(c))
        move[: self.size] = self.prior.mask(names) * generator.standard_normal(self.size)
        steps = np.array([-1.0, 0.0, 1.0])
        return all(
            (np.abs(np.diff(values, 2, axis=0)) <= _ROUNDING * np.abs(values).max()).all()
            for scale in _AFFINE_SCALES
            for values in self._predictors(
                c + np.outer(scale * steps, move), np.outer(scale * steps, z)
            )
        )

    @property
    def widest(self) -> int:
        return max(self.prior.widest, self._data.routine.widest)

    @cached_property
    def _joint(self) -> tuple[Function, Function]:
        parts = [
            part.sum()
            for each in self.model.latent
            for part in (each.log_density, each.log_jacobian)
        ]
        with building():
            (own,) = self.model.in_points([pt.add(*parts)])
            # Laplace's method puts this constant back.
            total = self._total + own + self.effect_count * np.log(2 * np.pi) / 2
            return self._function(total), self._function(total, inner=True)

    @cached_property
    def latent(self) -> GraphLatent:
        with np.errstate(all="ignore"):
            usable = [
                at for at in self._probes if np.isfinite(self._joint[0].value(*self._parts(*at)))
            ]
            return GraphLatent(
                *self._joint, list(self.effects.values()), self.size, usable or self._probes
            )

    def log_likelihood(self, c: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        return self._data.value(*self._parts(c, z))

    def likelihood_gradient(
        self, c: np.ndarray, z: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        value, gradient, _ = self._data.gradient(*self._parts(c, z))
        return float(value), np.append(gradient, np.zeros(len(c) - self.size))

    def likelihood_hessian(
        self, c: np.ndarray, moves: np.ndarray, z: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Given `z`, with the latent variables' own density, where a parameter may act alone."""
        function, moves = self._data if z is None else self._joint[0], moves[: self.size]
        directions = [moves.T, np.zeros(self.effect_count)]
        matrix = function.hessian_vector_product(self._parts(c, z), directions)[0] @ moves
        return matrix, np.abs(np.diag(matrix))

    @cached_property
    def _values(self) -> Evaluate:
        return self.evaluate([each.term.value for each in self.model.variables])

    def parameters(self, x: np.ndarray, choice: Any = 0, z: np.ndarray | None = None) -> Values:
        values = self._values(self.coefficients(np.atleast_2d(x), choice), z)
        names = (each.term.name for each in self.model.variables)
        return {n: v if x.ndim > 1 else v[0] for n, v in zip(names, values, strict=True)}

    def evaluator(self, quantities: Sequence[Quantity]) -> Callable[..., list[np.ndarray]]:
        evaluate = self.evaluate([self.model.tensors[quantity.name] for quantity in quantities])
        return lambda x, choice, z: evaluate(self.coefficients(x, choice), z)

    def prior_draws(self, count: int, generator: np.random.Generator, given: Values) -> Values:
        given = {
            p.name: np.broadcast_to(given[p.name], (count, *p.shape))
            for p in self.prior.parameters
            if p.name in given
        }
        names = [p.name for p in self.prior.parameters if p.name not in given]
        drawn = forward_draws(self.model.declared, names, given, count, generator) if names else {}
        for p in self.prior.continuous:
            if p.is_ordered and p.name in drawn and p.transform.name == "ordered":
                drawn[p.name] = np.sort(drawn[p.name])
        return given | drawn

    @cached_property
    def log_densities(self) -> Evaluate:
        return self.evaluate([term.log_density for term in self.model.declared.likelihood])

    def pointwise(
        self, x: np.ndarray, choice: Any, z: np.ndarray | None = None
    ) -> list[np.ndarray]:
        each = self.log_densities(self.coefficients(x, choice), z)
        return [v.reshape(*v.shape[:2], -1).sum(axis=2) if v.ndim > 1 else v[:, None] for v in each]

    def columns(self) -> list[np.ndarray]:
        observed = [term.example * 1.0 for term in self.model.declared.observed]
        arrays = graphs.data_arrays([self._total])
        return [a for a in observed + [a for a in arrays if a.ndim == 1][:_MOST_COLUMNS] if a.size]

    @cached_property
    def _residuals(self) -> list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray, Any]]:
        found: list[Any] = []
        for term in self.model.declared.observed:
            location = term.arguments.get(term.record.location) if term.record else None
            if term.record and location is not None and self.model.unknowns([location]):
                evaluate, data = self.evaluate([location]), np.atleast_1d(term.example)
                data = np.log(data) if term.record.logarithmic else data
                found.append((lambda c, f=evaluate: f(c, None)[0], data, np.ones(len(data))))
        return found

    def residuals(self) -> list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray, Any]]:
        return self._residuals

    @cached_property
    def _mixtures(self) -> tuple[Evaluate, list[float]]:
        terms = [t for t in self.model.declared.observed if t.record and t.record.mixture]
        weights = self.model.declared.in_values([t.variable.owner.inputs[1] for t in terms])
        return self.evaluate(weights), [float(term.example.size) for term in terms]

    def mixture_weights(self, x: np.ndarray, choice: int) -> list[tuple[np.ndarray, float]]:
        evaluate, counts = self._mixtures
        return list(zip(evaluate(self.coefficients(x[None], choice), None), counts, strict=True))

    def predictor_changes(self, c: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, bool] | None:
        if not self.traits.regression:
            return None
        ahead, behind = (self._predictors(c + side * moves.T, None) for side in (1, -1))
        changes = [(a - b).reshape(len(a), -1).T / 2 for a, b in zip(ahead, behind, strict=True)]
        is_single = all(values.ndim <= 2 for values in ahead) and not self.prior.bounded.any()
        return np.vstack([*changes, moves[: self.size][self.prior.bounded]]), is_single

    def preconditioner(self, objective: Any, kinked: np.ndarray) -> Callable[[np.ndarray], Axes]:
        """Each coordinate is scaled by the length of its Hessian row (Dauphin et al. 2015)."""

        def axes(x: np.ndarray) -> Axes:
            signs = np.random.default_rng(0).choice([-_PROBE_STEP, _PROBE_STEP], (_PROBES, len(x)))
            slope = objective.gradient(x)[1]
            changes = [(objective.gradient(x + move)[1] - slope) / move for move in signs]
            lengths = np.sqrt(np.mean(np.square(changes), axis=0))
            return Axes.diagonal(inverse_root(np.maximum(lengths, self.prior.bounded)))

        return axes
