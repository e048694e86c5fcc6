"""A fit as data: up to three answers, and what the user must know about them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.attempts import Attempt
from bayesfit.binding.declaration import Declaration
from bayesfit.errors import NotComputedError, SpecError
from bayesfit.findings import METHOD_NAMES, Finding
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior
from bayesfit.results.problem import Absent, Problem

_POINT_COLUMNS = {"estimate": "", "se": "_se", "lower": "_lower", "upper": "_upper"}
_POSTERIOR_COLUMNS = ("mean", "sd", "lower", "upper", "median")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """`model` has every default prior written out. It is the `pm.Model` if one was fitted, and None
    if that was not given to `load`. `seed` repeats the draws.
    """

    model: Any
    problem: Problem
    answers: dict[str, PointEstimate | Posterior]
    findings: tuple[Finding, ...]
    seed: int

    @property
    def methods(self) -> tuple[str, ...]:
        return tuple(method for method in METHOD_NAMES if method in self.answers)

    @property
    def declaration(self) -> Declaration:
        """For what only a spec can give."""
        _ = self.problem.bound  # which says why not, if it is missing
        return self.model

    @property
    def title(self) -> str | None:
        owner = self.problem.source if self.model is None else self.model
        return owner.title if isinstance(owner, Declaration | Absent) else None

    @property
    def attempts(self) -> dict[str, tuple[Attempt, ...]]:
        return {
            method: (answer.sample if isinstance(answer, Posterior) else answer.estimate).attempts
            for method, answer in ((method, self.answers[method]) for method in self.methods)
        }

    @property
    def level(self) -> float:
        return self.problem.level

    def answer(self, method: str) -> PointEstimate | Posterior:
        if not isinstance(method, str) or method not in METHOD_NAMES:
            raise SpecError(f'method must be "mle", "map" or "posterior", not {method!r}')
        if method not in self.answers:
            wanted = tuple(m for m in METHOD_NAMES if m in self.answers or m == method)
            raise NotComputedError(
                f"this fit has no {METHOD_NAMES[method]}, because it was not asked for; fit again "
                f"with methods={wanted}, or --methods {','.join(wanted)}"
            )
        return self.answers[method]

    def _point(self, method: str) -> PointEstimate:
        answer = self.answer(method)
        assert isinstance(answer, PointEstimate)
        return answer

    @property
    def mle(self) -> PointEstimate:
        return self._point("mle")

    @property
    def map(self) -> PointEstimate:
        return self._point("map")

    @property
    def posterior(self) -> Posterior:
        answer = self.answer("posterior")
        assert isinstance(answer, Posterior)
        return answer

    def compare(self, effects: bool = False) -> pd.DataFrame:
        """The three answers side by side; NaN for one that was not computed."""
        rows = self.problem.all_listed if effects else self.problem.listed
        columns: dict[str, pd.Series | float] = {}
        for method in ("mle", "map"):
            table = None
            if method in self.answers:
                point = self._point(method)
                table = pd.concat([point.table, point.effects]) if effects else point.table
            for column, suffix in _POINT_COLUMNS.items():
                columns[method + suffix] = np.nan if table is None else table[column]
        table = self.posterior.centres(rows.names) if "posterior" in self.answers else None
        for column in _POSTERIOR_COLUMNS:
            columns[f"posterior_{column}"] = np.nan if table is None else table[column]
        return pd.DataFrame(columns, index=rows.index)
