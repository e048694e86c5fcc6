"""`pm.LKJCholeskyCov`, held as standard deviations and partial correlations.

A spread of 0, or a correlation of 1, is then the edge of one coordinate, and can be found. Under
the LKJ prior the partial correlations are independent Betas (Lewandowski, Kurowicka and Joe 2009).
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.logprob.transforms import Transform

from bayesfit.wrapping.declared import Declared, Term
from bayesfit.wrapping.unconstrained import Unconstrained, transformed


def is_covariance(term: Term) -> bool:
    return isinstance(term.variable.owner.op, _LKJCholeskyCovRV) and term.example.ndim == 1


def _log_sech(y: Any) -> Any:
    return np.log(2) - (pt.softplus(2 * y) + pt.softplus(-2 * y)) / 2


class SpreadsAndPartials(Transform):
    """A packed factor's diagonal has each log sd, and the rest each partial's inverse tanh."""

    name, ndim_supp = "partials", 1

    def __init__(self, length: int) -> None:
        self.size = int(np.sqrt(2 * length))
        self.rows, self.columns = np.tril_indices(self.size)
        self.below, self.diagonal = (
            self.rows > self.columns,
            np.flatnonzero(self.rows == self.columns),
        )
        # For each entry, those of its row that come before it.
        self._before = 1.0 * (
            (self.rows[:, None] == self.rows) & (self.columns[:, None] > self.columns)
        )

    def backward(self, value: Any, *inputs: Any) -> Any:
        left = pt.exp(value[self.diagonal][self.rows] + self._before @ _log_sech(value))
        return left * pt.switch(self.below, pt.tanh(value), 1.0)

    def forward(self, value: Any, *inputs: Any) -> Any:
        after = self._before.T @ value**2
        return pt.switch(
            self.below,
            pt.arcsinh(value / pt.sqrt(after)),
            pt.log((after + value**2)[self.diagonal - self.rows[self.diagonal]])[self.rows] / 2,
        )

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        spreads = value[self.diagonal] @ (1.0 + np.arange(self.size))
        return spreads + _log_sech(value) @ (1.0 * (self.rows - self.columns))


def covariance(model: Declared, term: Term, of_latent: bool) -> Unconstrained:
    """PyMC's density is that of the factor's entries, which grows without limit as a spread goes
    to 0. The likelihood outweighs that, unless the spreads are `of_latent` variables. Then the MAP
    takes the density of the spreads and the correlations, as declared.
    """
    transform = SpreadsAndPartials(term.example.size)
    found = transformed(model, term, transform, probes=False)
    point, below, columns = found.point, transform.below, transform.columns
    *_, eta, spread = term.variable.owner.inputs
    log_sds, log_sech = point[transform.diagonal], _log_sech(point)[np.flatnonzero(below)]
    shapes = eta + (transform.size - 2 - columns[below]) / 2
    constants = pt.gammaln(2 * shapes) - 2 * pt.gammaln(shapes) - (2 * shapes - 1) * np.log(2)
    of_spreads = pm.logp(spread, pt.exp(log_sds), warn_rvs=False).sum()
    log_density = of_spreads + constants.sum() + 2 * (eta - 1) * log_sech.sum()
    log_jacobian = log_sds.sum() + log_sech @ (1.0 * transform.size - columns[below])
    (log_density,) = model.in_values([log_density])
    if not of_latent:
        log_density, log_jacobian = (
            log_density + log_jacobian - found.log_jacobian,
            found.log_jacobian,
        )
    return replace(found, log_density=log_density, log_jacobian=log_jacobian)
