"""A spec's priors, by way of a PyMC model of its parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point

from bayesfit.density.prior import Prior, PriorGraph, PriorPrograms, Variable
from bayesfit.model.bound import Parameter
from bayesfit.model.graph import Graph, compiled, input_arrays
from bayesfit.model.laws import support
from bayesfit.model.pymc_model import Bounds, add_parameter, fixed_bounds
from bayesfit.model.values import Value, walk


def _has_kink(parameter: Parameter) -> bool:
    law, kind = parameter.law, parameter.law.distribution
    return bool(kind.kinked and kind.scale) and not law.arguments[kind.location].unknowns


def _build(
    graph: Graph,
    parameters: Sequence[Parameter],
    bounds: Sequence[Bounds],
    coefficients: Sequence[Value],
    log_jacobians: Sequence[Value],
) -> tuple[PriorPrograms, list[Any]]:
    with pm.Model(model=None) as model:
        for parameter, ends in zip(parameters, bounds, strict=True):
            add_parameter(graph, parameter, ends)
    variables = [graph.variables[parameter.name] for parameter in parameters]
    log_prior = pt.add(np.float64(0), *(graph.tensor(value) * -1 for value in log_jacobians))
    log_jacobian = -log_prior
    free, chosen, given, starts, kinks = [], [], [], [], list[Any]()
    transforms = [model.rvs_to_transforms[variable] for variable in variables]
    for parameter, variable, transform in zip(parameters, variables, transforms, strict=True):
        point, inputs = model.rvs_to_values[variable], variable.owner.inputs
        log_prior += pm.logp(variable, variable, warn_rvs=False).sum()
        if transform is not None:
            log_jacobian += transform.log_jac_det(point, *inputs).sum()
        if parameter.role == "choice":
            chosen.append(point)
            continue
        free.append(point)
        given.append(pt.tensor(dtype="float64", shape=parameter.shape))
        start = pt.switch(pt.isnan(given[-1]), support_point(variable), given[-1])
        starts.append(start if transform is None else transform.forward(start, *inputs))
        kinks += variable.owner.op.dist_params(variable.owner) if _has_kink(parameter) else []
    groups = [starts, variables, [graph.tensor(value) for value in coefficients], kinks]
    every = [log_prior, log_jacobian, *(tensor for group in groups for tensor in group)]
    log_prior, log_jacobian, *rest = model.replace_rvs_by_values(every)
    starts, declared, tensors, kinks = ([rest.pop(0) for _ in group] for group in groups)
    whole = PriorGraph(
        free, chosen, given, starts, declared, tensors, kinks, log_prior, log_jacobian
    )
    return PriorPrograms(whole, graph.inputs), transforms


def _variable(parameter: Parameter, transform: Any) -> Variable:
    law, shape = parameter.law, parameter.shape
    is_simplex = bool(law.core.distribution.event_axes and transform)
    return Variable(
        parameter.name,
        shape,
        (*shape[:-1], shape[-1] - 1) if is_simplex else shape,
        transform,
        law.unknowns,
        parameter.states,
        parameter.rows,
        parameter.default,
        law.core.distribution.improper,
        law.distribution.uniform,
        _has_kink(parameter),
        frozenset().union(*(end.unknowns for end in support(law))),
    )


def spec_prior(
    parameters: Sequence[Parameter],
    coefficients: Sequence[Value] = (),
    log_jacobians: Sequence[Value] = (),
) -> Prior:
    bounds = [fixed_bounds(p) for p in parameters]
    ends = [end for pair in bounds for end in pair or () if end is not None]
    outline = tuple(
        (p.name, p.shape, p.role == "choice", tuple(end is None for end in pair or ()))
        for p, pair in zip(parameters, bounds, strict=True)
    )
    (programs, transforms), data = compiled(
        ("prior", outline, len(coefficients)),
        [parameter.law for parameter in parameters],
        [*coefficients, *log_jacobians, *ends],
        lambda graph: _build(graph, parameters, bounds, coefficients, log_jacobians),
    )
    return Prior(
        list(map(_variable, parameters, transforms)),
        programs,
        input_arrays(data),
        sum(value.size for value in coefficients),
        max((value.size for value in walk(coefficients) if value.unknowns), default=0),
    )
