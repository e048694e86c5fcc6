"""Correlation and covariance matrices, held as standard deviations and partial correlations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfit import limits
from bayesfit.binding.parameters import Parameters, as_scale
from bayesfit.model.bound import Law
from bayesfit.model.laws import make_law
from bayesfit.model.terms import Declared, Equations
from bayesfit.model.values import Value, apply, known


@dataclass(frozen=True, eq=False)
class Correlations:
    """Of `size` variables, from their `partial` correlations r and `log_rest`, log(1 - r**2)."""

    size: int
    partial: Value
    log_rest: Value

    @cached_property
    def factor(self) -> Value:
        """The Cholesky factor."""
        if self.size == 1:
            return known([[1.0]])
        places = np.zeros((self.size, self.size))
        places[np.tril_indices(self.size, -1)] = 1 + np.arange(self.partial.size)

        def lower_triangle(entries: Value) -> Value:
            return apply("take", apply("join", known([0.0]), entries), known(places))

        remaining = apply("exp_cumsum_before", lower_triangle(apply("*", 0.5, self.log_rest)))
        unit = apply("+", lower_triangle(self.partial), known(np.eye(self.size)))
        return apply("*", unit, remaining)

    def matching(self, covariance: np.ndarray) -> Equations:
        """Each partial correlation is a plain one, once the earlier variables are swept out."""
        found = np.empty(covariance.shape)
        for k in range(self.size):
            sds, own = standard_deviations(covariance), covariance[:, k]
            found[:, :, k] = np.clip(own / (sds * sds[:, [k]]), -1, 1)
            covariance = covariance - own[:, :, None] * (own / own[:, [k]])[:, None]
        yield self.partial, found[:, *np.tril_indices(self.size, -1)]


def standard_deviations(covariance: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 0))


def lkj(parameters: Parameters, name: str, size: int, law: Law) -> Correlations:
    """Under LKJ the partial correlations are independent Betas (Lewandowski, Kurowicka and Joe
    2009), so each edge of the set of correlation matrices is the edge of one parameter.
    """
    if size > limits.COVARIANCE_DIMENSION:
        raise law.span.error(f"a covariance has at most {limits.COVARIANCE_DIMENSION} dimensions")
    if size == 1:
        return Correlations(1, known([]), known([]))
    excess = (size - 2 - np.tril_indices(size, -1)[1]) / 2
    shape = apply("+", law.arguments.get("eta", 1.0), known(excess))
    beta = make_law("Beta", law.span, alpha=shape, beta=shape)
    unit = parameters.add(parameters.fresh(f"{name}_partial"), excess.shape, beta)
    log_rest = apply("+", np.log(4.0), apply("log", unit), apply("log1p", apply("neg", unit)))
    if size > 2:
        parameters.log_jacobians.append(apply("@", known(excess), log_rest))
    return Correlations(size, apply("+", apply("*", 2.0, unit), -1.0), log_rest)


@dataclass(frozen=True, eq=False)
class Covariance:
    name: str
    sds: Value
    correlations: Correlations

    @classmethod
    def declare(cls, parameters: Parameters, name: str, size: int, law: Law) -> "Covariance":
        sds = parameters.add(parameters.fresh(f"{name}_sd"), (size,), as_scale(law.parts[0]))
        return cls(name, sds, lkj(parameters, name, size, law))

    @property
    def value(self) -> Value:
        factor = apply("*", apply("columns", self.sds), self.correlations.factor)
        return apply("@", factor, apply("transpose", factor))

    def equations(self, declared: Declared) -> Equations:
        yield self.sds, standard_deviations(declared[self.name])
        yield from self.correlations.matching(declared[self.name])
