"""One row's likelihood, prior and posterior, each as a curve whose peak is 1."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

from bayesfit.analysis.predictive import prior_rows
from bayesfit.errors import BayesfitError
from bayesfit.model.pointwise import log_prior
from bayesfit.results.overview import has_draws, is_doubtful
from bayesfit.results.problem import Absent
from bayesfit.results.result import Result
from bayesfit.sampling.judging import arviz
from bayesfit.wrapping.forward import at_draws
from bayesfit.wrapping.wrapped import Wrapped

_PROFILED = 24
_POINTS = 300
_PRIOR_DRAWS = 4000


def signed_roots(fit: Result, row: str, method: str = "mle") -> pd.Series | None:
    """The root of twice the profile's fall, negative below the estimate.

    It is nearly straight, so a few profiled points interpolate well.
    """
    if method not in fit.answers or is_doubtful(fit, method):
        return None
    point = fit.mle if method == "mle" else fit.map
    estimate = point.table["estimate"][row]
    if np.isnan(estimate) or isinstance(fit.problem.source, Absent) or point.mode.basis is None:
        return None
    heights = point.profile_curve(row, _PROFILED).groupby(level=0).max()
    if len(heights) < 3:
        return None
    values = heights.index.to_numpy()
    roots = np.sign(values - estimate) * np.sqrt(2 * np.maximum(point.mode.value - heights, 0))
    grid = np.interp(np.linspace(0, len(values) - 1, _POINTS), np.arange(len(values)), values)
    return pd.Series(PchipInterpolator(values, roots)(grid), index=grid)


def smoothed(draws: np.ndarray) -> pd.Series | None:
    """ArviZ's density estimate, without the far tails that would blur the rest."""
    draws = draws[np.isfinite(draws)]
    if len(np.unique(draws)) < 30:
        return None
    low, lower, upper, high = np.quantile(draws, [0.0005, 0.1, 0.9, 0.9995])
    reach = 4 * (upper - lower) or np.inf
    kept = draws[(draws >= max(low, lower - reach)) & (draws <= min(high, upper + reach))]
    centre, spread = kept.mean(), kept.std()
    grid, density, _ = arviz().kde((kept - centre) / spread, bw="silverman", bw_fct=1.3)
    return pd.Series(density / density.max(), index=centre + spread * grid)


@dataclass(frozen=True, eq=False)
class Curves:
    """A curve is None where it does not exist."""

    fit: Result

    def profile(self, row: str, method: str) -> pd.Series | None:
        roots = signed_roots(self.fit, row, method)
        return None if roots is None else np.exp(-(roots**2) / 2)

    def posterior(self, row: str) -> pd.Series | None:
        if not has_draws(self.fit):
            return None
        return smoothed(self.fit.posterior.unwrapped_draws(row).ravel())

    @cached_property
    def prior_draws(self) -> pd.DataFrame:
        try:
            return prior_rows(self.fit, _PRIOR_DRAWS)
        except BayesfitError:
            return pd.DataFrame(np.nan, index=[0], columns=list(self.fit.problem.listed.names))

    def prior(self, row: str, grid: np.ndarray) -> pd.Series | None:
        """Over `grid`, and relative to its highest point there."""
        heights = self._declared_prior(row, grid)
        if heights is None:
            if (curve := smoothed(self.prior_draws[row].to_numpy())) is None:
                return None
            heights = np.interp(grid, curve.index, curve, left=0, right=0)
        top = np.max(heights, initial=0, where=np.isfinite(heights))
        return pd.Series(heights / (top or 1), index=grid)

    def _declared_prior(self, row: str, grid: np.ndarray) -> np.ndarray | None:
        """The exact density, where the row has a distribution of its own with fixed arguments."""
        problem = self.fit.problem
        parameters = [] if isinstance(problem.source, Absent) else problem.density.prior.continuous
        parameter = next((p for p in parameters if row in p.rows), None)
        if parameter is None or parameter.parents or parameter.is_coupled:
            return None
        name, model = parameter.name, problem.model
        points = {name: np.multiply.outer(grid, np.ones(parameter.shape))}
        if isinstance(model, Wrapped):
            term = next(term for term in model.declared.free if term.name == name)
            (logs,) = at_draws(model.declared, [term.log_density], points)
        else:
            logs = log_prior(next(p for p in model.parameters if p.name == name), points, len(grid))
        if logs.shape[1:] != parameter.shape:  # its elements have one density together
            return None
        logs = logs.reshape(len(grid), -1)[:, parameter.rows.index(row)]
        finite = logs[np.isfinite(logs)]
        return np.exp(logs - (finite.max() if finite.size else 0))
