"""The priors of a PyMC model's parameters. The likelihood takes their coordinates themselves."""

from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt

from bayesfit.density.prior import Prior, PriorGraph, PriorPrograms, Variable
from bayesfit.wrapping.unconstrained import Unconstrained
from bayesfit.wrapping.wrapped import Wrapped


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
    return Prior(variables, PriorPrograms(graph), [], count)
