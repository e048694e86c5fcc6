"""The priors of a PyMC model's parameters. The likelihood takes their coordinates themselves."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
import pytensor.tensor as pt

from bayesfit.backend.building import building
from bayesfit.backend.rewrites import prepare
from bayesfit.density.general.function import Function
from bayesfit.density.prior import WEIGHTS, Prior, PriorGraph, PriorPrograms, Target, Variable
from bayesfit.wrapping.unconstrained import Unconstrained
from bayesfit.wrapping.wrapped import Wrapped

_OFF_CENTRE = 0.3  # where a gradient is checked, since a symmetric prior's is 0 at the centre


class GraphPrior(Prior):
    """A user's prior may lack derivatives, as `Interpolated` does, so `Function` supplies them."""

    def __init__(self, parameters: list[Variable], graph: PriorGraph, count: int) -> None:
        super().__init__(parameters, PriorPrograms(graph), [], count)
        self._graph, self._functions = graph, dict[Target, Function]()

    def _states(self, choice: int) -> np.ndarray:
        return np.concatenate([np.empty(0), *self.combinations[choice]], axis=None)

    def _function(self, target: Target) -> Function:
        if target not in self._functions:
            graph = self._graph
            terms = compress([graph.log_prior, graph.log_jacobian], WEIGHTS[target])
            near = self.centre() + np.random.default_rng(0).normal(0, _OFF_CENTRE, self.size)
            with building():
                (total,) = prepare([pt.add(np.float64(0), *terms)])
            groups, examples = [graph.free, graph.chosen], [near, self._states(0)]
            self._functions[target] = Function(total, groups, 1, examples)
        return self._functions[target]

    def gradient(
        self, x: np.ndarray, choice: int, target: Target, cotangent: np.ndarray
    ) -> np.ndarray:
        if target == "mle":
            return cotangent[: self.size].copy()
        return cotangent[: self.size] + self._function(target).gradient(x, self._states(choice))[1]

    def hessian_vector_product(
        self, x: np.ndarray, choice: int, target: Target, cotangent: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        moves = np.pad(basis, [(0, self.count - self.size), (0, 0)])
        if target == "mle":
            return np.zeros_like(basis.T), moves
        at = [x, self._states(choice)]
        return self._function(target).hessian_vector_product(at, [basis.T])[0], moves


def _has_kink(model: Wrapped, each: Unconstrained) -> bool:
    record, arguments = each.term.record, each.term.arguments
    is_laplace = record and record.kinked and record.scale and each.transform is None
    return bool(record and is_laplace and not model.unknowns([arguments[record.location]]))


def _variable(model: Wrapped, each: Unconstrained, rows: Mapping[str, tuple[str, ...]]) -> Variable:
    term, record = each.term, each.term.record
    return Variable(
        term.name,
        term.example.shape,
        each.point.type.shape,
        each.transform,
        model.declared.parents[term.name],
        each.states,
        () if term.name in model.turns else rows.get(term.name, ()),
        improper=bool(record and record.improper),
        uniform=bool(record and record.uniform),
        has_kink=_has_kink(model, each),
        limits=model.unknowns([term.value]) - {term.name},
    )


def graph_prior(model: Wrapped, parameters: list[Unconstrained]) -> Prior:
    """Of those parameters, among which the continuous ones come first."""
    rows = {q.name: q.rows for q in model.quantities if q.kind != "effect"}
    variables = [_variable(model, each, rows) for each in parameters]
    continuous = [each for each in parameters if not each.states]
    zero, points = np.float64(0), [each.point for each in parameters]
    kinked = (each.term for each, v in zip(parameters, variables, strict=True) if v.has_kink)
    groups = [
        [each.start for each in continuous],
        [each.term.value for each in parameters],
        [argument for term in kinked for argument in term.arguments.values()],
        [pt.add(zero, *(each.log_density.sum() for each in parameters))],
        [pt.add(zero, *(each.log_jacobian.sum() for each in parameters))],
    ]
    tensors = model.in_points([tensor for group in groups for tensor in group])
    start, declared, kinks, (log_prior,), (log_jacobian,) = (
        [tensors.pop(0) for _ in g] for g in groups
    )
    for i, each in enumerate(parameters):
        if each.term.name in model.turns:  # it is held less its turn, as a spec's angle is
            declared[i] = declared[i] - model.turns[each.term.name]
    free, chosen = points[: len(continuous)], points[len(continuous) :]
    given = [each.given for each in continuous]
    graph = PriorGraph(free, chosen, given, start, declared, points, kinks, log_prior, log_jacobian)
    count = sum(int(np.prod(point.type.shape)) for point in points)
    return GraphPrior(variables, graph, count)
