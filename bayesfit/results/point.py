"""The MLE or the MAP."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from bayesfit.arguments import check_level
from bayesfit.density.marginal import Marginal, make_objective
from bayesfit.density.structured.effects import Conditional
from bayesfit.errors import NotComputedError, SpecError, listing, suggest
from bayesfit.findings import METHOD_NAMES, no_answer
from bayesfit.intervals.profile import Profiler
from bayesfit.intervals.row_estimates import row_estimates
from bayesfit.optimize.kinks import smooth_near
from bayesfit.optimize.mode import Mode
from bayesfit.results.estimate import COLUMNS, Estimate
from bayesfit.results.problem import Problem


class PointEstimate:
    def __init__(self, method: Literal["mle", "map"], problem: Problem, estimate: Estimate) -> None:
        self.method, self.problem, self.estimate = method, problem, estimate

    def __reduce__(self) -> tuple[type, tuple[str, Problem, Estimate]]:
        return PointEstimate, (self.method, self.problem, self.estimate)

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
        mode, prior = self.estimate.mode, self.problem.density.prior
        count = prior.size + sum(parameter.size for parameter in prior.discrete)
        if (
            mode is not None
            and mode.flat is not None
            and mode.runaway is None
            and mode.edge is None
        ):
            count -= mode.flat.shape[1] * (mode.basis is not None)
        return count - (len(mode.zeros) if mode else 0)

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.problem.count) * self.parameter_count - 2 * self.loglik)

    @property
    def mode(self) -> Mode:
        if self.estimate.mode is None:
            raise no_answer(METHOD_NAMES[self.method], self.estimate.findings)
        return self.estimate.mode

    def conditional_at(self, x: np.ndarray) -> Conditional | None:
        """The standardized effects given the point `x`, if there are any and they have a mode."""
        if not self.problem.density.effects:
            return None
        objective = Marginal(self.problem.density, "mle", self.mode.choice)
        with np.errstate(all="ignore"):
            return objective.conditional(objective.forward(x)[1])

    def effects_at(self, x: np.ndarray) -> np.ndarray:
        found = self.conditional_at(x)
        return np.full(self.problem.density.effect_count, np.nan) if found is None else found.z

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each group effect's conditional mode and standard deviation, given the estimates."""
        rows, mode = self.problem.effect_rows, self.estimate.mode
        table = pd.DataFrame(np.nan, index=pd.Index(rows.names, dtype="str"), columns=list(COLUMNS))
        if mode is None or (found := self.conditional_at(mode.x)) is None:
            return table
        with np.errstate(all="ignore"):
            centre = rows(mode.x, mode.choice, found.z)
            variances = np.zeros(len(centre))
            for noise in found.factor.layout.noise_basis():
                moves = 1e-4 * np.array([found.factor.colour(each) for each in noise])
                points = np.broadcast_to(mode.x, (len(moves), len(mode.x)))
                ahead, behind = (rows(points, mode.choice, found.z + s * moves) for s in (1, -1))
                variances += (((ahead - behind) / 2e-4) ** 2).sum(axis=0)
        errors = np.sqrt(variances)
        reach = special.ndtri((1 + self.problem.level) / 2) * errors
        table[:] = np.column_stack([centre, errors, centre - reach, centre + reach])
        return table

    @cached_property
    def _profiler(self) -> Profiler:
        mode, rows = self.mode, self.problem.rows
        if mode.basis is None:
            raise NotComputedError("this model is too large to profile; use the posterior")
        with np.errstate(all="ignore"):
            objective = smooth_near(make_objective(rows.density, self.method, mode.choice), mode)
            return Profiler(objective, rows, mode, row_estimates(rows, mode))

    def _position(self, name: str) -> int:
        names = self.problem.rows.names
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
        root = special.ndtri((1 + check_level(self.problem.level if level is None else level)) / 2)
        positions = [self._position(name) for name in names]
        table = self.estimate.table.iloc[positions][["estimate", "lower", "upper"]].copy()
        with np.errstate(all="ignore"):
            for i, row in enumerate(positions):
                if every.kinds[row] != "choice" and not np.isnan(table.iat[i, 0]):
                    table.iloc[i, 1:] = self._profiler.ends(row, np.full(2, root))
        return table

    def profile_curve(self, row: str, points: int = 40) -> pd.Series:
        """The profile log-likelihood (for the MAP, log posterior density), by the row's value."""
        position, rows = self._position(row), self.problem.rows
        with np.errstate(all="ignore"):
            if rows.kinds[position] == "choice":
                every = np.arange(len(self.estimate.by_choice))
                candidates = rows(np.tile(self.mode.x, (len(every), 1)), every)[:, position]
                return (
                    pd.Series(self.estimate.by_choice, name=row)
                    .groupby(candidates, sort=False)
                    .max()
                )
            values, heights = self._profiler.curve(position, 3.6, points)
        return pd.Series(heights, index=values, name=row)
