"""The log-likelihood of each row."""

from typing import Any

import numpy as np

from bayesfit.backend.rewrites import prepare
from bayesfit.binding.bound import Observed
from bayesfit.compiler.evaluate import Draws, Evaluator
from bayesfit.compiler.graph import Graph


def pointwise_loglik(line: Observed, parameters: Draws, count: int) -> np.ndarray:
    """By draw and row, given any group effects, and without weights."""
    value = line.value
    assert value is not None

    def outputs(graph: Graph) -> list[Any]:
        (each,) = prepare([graph.log_density(line.law, graph.tensor(value))])
        return [each.sum(axis=tuple(range(1, each.ndim)))]

    return Evaluator([value], [line.law], "pointwise", outputs)(parameters, count)[0]
