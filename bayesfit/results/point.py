"""The MLE or the MAP."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesfit.arguments import check_level
from bayesfit.density.latent import Conditional
from bayesfit.density.marginal import conditional_at, make_objective
from bayesfit.errors import NotComputedError, SpecError, listing, suggest
from bayesfit.findings import METHOD_NAMES, no_answer
from bayesfit.intervals.profile import Profiler
from bayesfit.intervals.row_estimates import row_estimates
from bayesfit.intervals.small_samples import normal_multiple
from bayesfit.optimize.kinks import smooth_near
from bayesfit.optimize.locate import locate
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.peaks import Start
from bayesfit.optimize.search import Searcher
from bayesfit.results.estimate import COLUMNS, Estimate
from bayesfit.results.problem import Problem

_STEP = 1e-4  # in standard deviations, for a slope by differences
_SAME_LOGLIK = 1e-3  # a smaller difference is within the searches' own error
_FEW_EFFECTS = 200  # up to which a noise vector for each costs next to nothing
_SIGN_TRIALS = 8  # all of which a difference of two effects passes once in 256 times
_PLOTTED_ROOT = 3.6  # where the likelihood is 0.15% of its peak, and a curve has met the axis


class PointEstimate:
    def __init__(
        self,
        method: Literal["mle", "map"],
        problem: Problem,
        estimate: Estimate,
        saved_effects: pd.DataFrame | None = None,
    ) -> None:
        self.method, self.problem, self.estimate = method, problem, estimate
        self._saved_effects = saved_effects

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return PointEstimate, (self.method, self.problem, self.estimate, self._saved_effects)

    def __repr__(self) -> str:
        return f"{METHOD_NAMES[self.method]}; intervals: {self.interval_method}\n{self.table!r}"

    @property
    def table(self) -> pd.DataFrame:
        """`estimate`, `se`, `lower` and `upper` for each row."""
        return self.estimate.table.copy()

    @property
    def interval_method(self) -> str:
        return self.estimate.interval_method

    @property
    def loglik(self) -> float:
        """The log-likelihood with all its constants, and any group effects integrated out."""
        return self.estimate.loglik

    @property
    def parameter_count(self) -> int:
        """The number of free parameters that the data can tell apart."""
        return self.estimate.parameter_count

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.problem.count) * self.parameter_count - 2 * self.loglik)

    @property
    def exists(self) -> bool:
        return self.estimate.status != "none"

    @cached_property
    def mode(self) -> Mode:
        """Where a saved one is not in today's coordinates, it is found again from the table."""
        if not self.exists:
            raise no_answer(METHOD_NAMES[self.method], self.estimate.findings)
        if self.estimate.mode is not None:
            return self.estimate.mode
        rows, estimates = self.problem.rows, self.estimate.table["estimate"]
        given = estimates[np.isfinite(self.estimate.table["se"]) & (rows.kinds == "parameter")]
        start = Start(locate(rows, given.to_dict(), "load", inside=False).x, given=True)
        mode = Searcher(rows.density, start).search(self.method).best
        with np.errstate(all="ignore"):
            loglik = make_objective(rows.density, "mle", mode.choice).value(mode.x)
        if not abs(loglik - self.loglik) < _SAME_LOGLIK:
            raise NotComputedError(
                f"the model no longer gives the saved {METHOD_NAMES[self.method]}; fit it again"
            )
        return mode

    def conditional_at(self, x: np.ndarray) -> Conditional | None:
        return conditional_at(self.problem.density, x, self.mode.choice)

    def effects_at(self, x: np.ndarray) -> np.ndarray:
        found = self.conditional_at(x)
        return np.full(self.problem.density.effect_count, np.nan) if found is None else found.z

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each group effect's conditional mode and standard deviation, given the estimates."""
        if self._saved_effects is not None:
            return self._saved_effects
        names = self.problem.listed_effects.index
        table = pd.DataFrame(np.nan, index=names, columns=list(COLUMNS))
        if not (self.exists and len(names)) or (found := self.conditional_at(self.mode.x)) is None:
            return table
        with np.errstate(all="ignore"):
            centre = self.problem.effect_rows(self.mode.x, self.mode.choice, found.z)
            errors = np.sqrt(self._variances(found))
        reach = normal_multiple(self.problem.level) * errors
        table[:] = np.column_stack([centre, errors, centre - reach, centre + reach])
        return table

    def _variances(self, found: Conditional) -> np.ndarray:
        rows, mode, layout = self.problem.effect_rows, self.mode, found.factor.layout

        def summed(colours: np.ndarray, signs: np.ndarray | float) -> np.ndarray:
            total = np.zeros(len(rows.names))
            for noise in layout.noise_basis(colours):
                moves = _STEP * np.array([found.factor.colour(each * signs) for each in noise])
                points = np.broadcast_to(mode.x, (len(moves), len(mode.x)))
                ahead, behind = (rows(points, mode.choice, found.z + s * moves) for s in (1, -1))
                total += (((ahead - behind) / (2 * _STEP)) ** 2).sum(axis=0)
            return total

        # Blocks can share a noise vector, unless a row spans several, as a difference does.
        shared = summed(layout.colours, 1.0)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_SIGN_TRIALS, layout.count))
        trials = (summed(layout.colours, each) for each in signs)
        agree = (np.allclose(trial, shared, _STEP, 0, equal_nan=True) for trial in trials)
        if layout.groups == 1 or (layout.count > _FEW_EFFECTS and all(agree)):
            return shared
        return summed(np.arange(layout.count), 1.0)

    @cached_property
    def _profiler(self) -> Profiler:
        mode, rows = self.mode, self.problem.rows
        if mode.basis is None:
            raise NotComputedError("this model is too large to profile; use the posterior")
        with np.errstate(all="ignore"):
            objective = smooth_near(make_objective(rows.density, self.method, mode.choice), mode)
            return Profiler(objective, rows, mode, row_estimates(rows, mode))

    def _position(self, name: str) -> int:
        names = self.problem.listed.names
        if name not in names:
            hint = suggest(str(name), names, f"the rows are {listing(names)}")
            raise SpecError(f"there is no row `{name}`; {hint}")
        return names.index(name)

    def profile(
        self, rows: str | Sequence[str] | None = None, level: float | None = None
    ) -> pd.DataFrame:
        """Profile intervals at the usual chi-square cutoff, as R's `confint` gives them."""
        every = self.problem.rows
        names = [rows] if isinstance(rows, str) else list(every.names if rows is None else rows)
        root = normal_multiple(check_level(self.problem.level if level is None else level))
        positions = [self._position(name) for name in names]
        table = self.estimate.table.iloc[positions][["estimate", "lower", "upper"]].copy()
        with np.errstate(all="ignore"):
            for i, row in enumerate(positions):
                if every.kinds[row] != "choice" and not np.isnan(table.iat[i, 0]):
                    profiler = self._profiler
                    excess = every.circle[row].excess(profiler.at_mode.estimates[row])
                    table.iloc[i, 1:] = np.array(profiler.ends(row, np.full(2, root))) - excess
        return table

    def profile_curve(self, row: str, points: int = 40) -> pd.Series:
        """The profile log-likelihood (for the MAP, log posterior density), by the row's value."""
        position = self._position(row)
        for name, _, candidates in self.problem.outline.choices():
            if name == row and self.exists:
                heights = pd.Series(self.estimate.by_choice, name=row)
                return heights.groupby(candidates, sort=False).max()
        with np.errstate(all="ignore"):
            values, profile = self._profiler.curve(position, _PLOTTED_ROOT, points)
        return pd.Series(profile, index=values, name=row)
