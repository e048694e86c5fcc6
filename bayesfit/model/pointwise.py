"""The log-likelihood of each row."""

from typing import Any

import numpy as np

from bayesfit.backend.rewrites import prepare
from bayesfit.model.bound import Law, Observed, Parameter
from bayesfit.model.evaluate import Draws, Evaluator
from bayesfit.model.graph import Graph
from bayesfit.model.values import Value, unknown


def log_densities(law: Law, value: Value, parameters: Draws, count: int) -> np.ndarray:
    """By draw, and then for each of the law's separate outcomes in `value`."""

    def outputs(graph: Graph) -> list[Any]:
        return prepare([graph.log_density(law, graph.tensor(value))])

    return Evaluator([value], [law], "pointwise", outputs)(parameters, count)[0]


def log_prior(parameter: Parameter, draws: Draws, count: int) -> np.ndarray:
    return log_densities(parameter.law, unknown(parameter.name, parameter.shape), draws, count)


def pointwise_loglik(line: Observed, parameters: Draws, count: int) -> np.ndarray:
    """By draw and row, given any group effects, and without weights."""
    each = log_densities(line.law, line.value, parameters, count)
    return each.sum(axis=tuple(range(2, each.ndim))) if each.ndim > 2 else each
